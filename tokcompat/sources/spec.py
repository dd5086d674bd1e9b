"""A tokenizer as a command line names it: a path, `git:REV:PATH` or `hf:ORG/NAME[@REV]`."""

from __future__ import annotations

import atexit
import os
import posixpath
from pathlib import Path

from tokcompat.core.errors import TokcompatError
from tokcompat.core.source import Source
from tokcompat.sources.folder import from_path
from tokcompat.sources.git import Repository, from_system
from tokcompat.sources.history import find_commit
from tokcompat.sources.snapshot import Snapshot
from tokcompat.sources.tracked import from_snapshot


def open_source(spec: str, offline: bool = False) -> Source:
    if spec.startswith("git:"):
        return _from_git(from_system(spec))
    if spec.startswith("hf:"):
        from tokcompat.sources.hub import from_hub

        name, _, revision = spec.removeprefix("hf:").removeprefix("//").partition("@")
        return from_hub(name, revision or None, offline=offline)
    if not spec:
        raise TokcompatError("The path is empty.", "Give a path, git:REV:PATH or hf:ORG/NAME.")
    return from_path(Path(spec))


def _from_git(spec: str) -> Source:
    revision, colon, path = spec.removeprefix("git:").partition(":")
    if not revision or not colon:
        raise TokcompatError("It lacks a revision or a path.", "Write git:REV:PATH, as in git:main:models/chat.", spec)
    repository = Repository(Path.cwd(), os.environ)
    # The files are read later, by whoever gets the source.
    atexit.register(repository.close)
    path = path.replace("\\", "/")
    # As in git's own REV:PATH, a path is from the root unless it starts with a dot folder.
    path = posixpath.normpath(repository.prefix + path if path.split("/")[0] in (".", "..") else path)
    snapshot = Snapshot(repository, find_commit(repository, revision))
    if snapshot.resolve(path) is None:
        fix = "Give the path from the repository's root."
        raise TokcompatError("There is no such file or folder.", fix, path).but(revision=snapshot.revision)
    return from_snapshot(snapshot, path)
