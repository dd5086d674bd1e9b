"""Paths as people write them in a manifest."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence


def normal(path: str) -> str:
    """With forward slashes, and without a leading `./` or a final slash. The root is "."."""
    return posixpath.normpath(path.replace("\\", "/"))


def flaw(path: str) -> tuple[str, str] | None:
    """Why a path cannot be used, and the fix."""
    if any(character < " " for character in path):
        return "holds a control character", "Within double quotes a backslash starts an escape, so use forward slashes."
    path = normal(path)
    if path.startswith("/") or path[1:3] == ":/" or path.split("/")[0] in ("..", "~"):
        return "leads out of the repository", "Give a path inside it, from its root."
    return None


def is_within(path: str, globs: Sequence[str]) -> bool:
    """Whether a glob names the path, or a folder that it is in."""
    if not globs:
        return False
    from wcmatch import glob

    # A path means itself, even with brackets in its name.
    named = [spelling for each in globs for spelling in (each, glob.escape(each, unix=True))]
    patterns = [*named, *(posixpath.normpath(f"{each}/**") for each in named)]
    return glob.globmatch(path, patterns, flags=glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX)
