"""Where an entry's files are: a path as people write it, `hf:ORG/NAME@REVISION`, or `hub_from`."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from tokcompat.core.json_types import Json

PREFIX = "hf:"
NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
REVISION = re.compile(r"(?!.*\.\.)\w[\w./+-]*")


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
    return bool(globs) and _matcher(tuple(globs))(path)


@cache
def _matcher(globs: tuple[str, ...]) -> Callable[[str], bool]:
    from wcmatch import glob

    # A path means itself, even with brackets in its name.
    named = [spelling for each in globs for spelling in (each, glob.escape(each, unix=True))]
    patterns = [*named, *(posixpath.normpath(f"{each}/**") for each in named)]
    return glob.compile(patterns, flags=glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX).match


class HubModel(NamedTuple):
    name: str
    revision: str | None = None

    def __str__(self) -> str:
        return f"{PREFIX}{self.name}@{self.revision}" if self.revision else f"{PREFIX}{self.name}"


class HubFrom(NamedTuple):
    """A config that names a model: by the keys that hold its name and revision, or else in its program's own way."""

    file: str
    name: str | None = None
    revision: str | None = None
    # The section to read, where it sets up several models.
    select: str | None = None

    def __str__(self) -> str:
        key = self.name or self.select
        return self.file + (f"#{key}" if key else "") + (f"@{self.revision}" if self.revision else "")


def parse_model(text: str) -> HubModel | None:
    """ORG/NAME[@REVISION], with or without `hf:` or `hf://`. None for anything else."""
    name, at, revision = re.sub(r"^hf:(//)?\s*", "", text.strip()).partition("@")
    is_sound = NAME.fullmatch(name) and (not at or REVISION.fullmatch(revision))
    return HubModel(name, revision or None) if is_sound else None


def model_at(path: str) -> HubModel | None:
    return parse_model(path) if path.startswith(PREFIX) else None


def normal_path(path: str) -> str:
    return str(model_at(path) or normal(path))


def hub_from_of(entry: Json) -> HubFrom | None:
    if "config" in entry:
        return HubFrom(normal(entry["config"]), select=entry.get("select"))
    keys = entry.get("hub_from")
    return HubFrom(normal(keys["file"]), keys["name"], keys.get("revision")) if keys else None


def path_of(entry: Json) -> str:
    """With `config` or `hub_from` there is no path, so the file and its keys stand in for one."""
    return str(hub_from_of(entry) or normal_path(entry["path"]))
