"""A tokenizer as a command line names it: a path, `git:REV:PATH`, `hf:ORG/NAME[@REV]` or a server's address."""

from __future__ import annotations

import atexit
import os
import posixpath
import re
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from tokcompat.core.errors import TokcompatError
from tokcompat.core.source import Source
from tokcompat.sources.folder import from_path
from tokcompat.sources.git import Repository, from_system
from tokcompat.sources.history import find_commit, short
from tokcompat.sources.snapshot import Snapshot
from tokcompat.sources.tracked import from_snapshot


def open_source(spec: str, offline: bool = False) -> Source:
    if spec.startswith("git:"):
        return replace(from_snapshot(*in_repository(spec)), revision=short(spec.split(":")[1]))
    if spec.startswith("hf:"):
        from tokcompat.sources.hub import from_hub

        name, _, revision = spec.removeprefix("hf:").removeprefix("//").partition("@")
        source = from_hub(name, revision or None, offline=offline)
        return replace(source, revision=short(revision)) if revision else source
    if spec.lower().startswith(("http://", "https://")):
        return _server(spec)
    if not spec:
        raise TokcompatError("The path is empty.", "Give a path, git:REV:PATH or hf:ORG/NAME.")
    return from_path(Path(spec))


def _server(spec: str) -> Source:
    """Also as people copy it from a client's settings, with /v1 or a route after it."""
    try:
        parts = urlsplit(spec.strip())
        is_sound = parts.hostname and parts.port != 0 and not (parts.username or parts.query) and spec.isascii()
    except ValueError:
        is_sound = False
    if not is_sound:
        fix = "Write http://HOST:PORT, and put any key in TOKCOMPAT_SERVER_KEY."
        raise TokcompatError("A server's address has a host, and no password or query.", fix)
    if parts.hostname == "huggingface.co":
        raise TokcompatError("This is a page of the Hub, not a server.", "Write hf:ORG/NAME.", spec)
    path = re.sub(r"(/v1(/chat/completions|/completions|/models)?)?/*$", "", parts.path, count=1)
    return Source(f"{parts.scheme}://{parts.netloc}{path}", {}, is_server=True)


def in_repository(spec: str) -> tuple[Snapshot, str]:
    """The revision and the path of git:REV:PATH."""
    revision, colon, path = from_system(spec).removeprefix("git:").partition(":")
    if not (revision and colon):
        raise TokcompatError("It lacks a revision or a path.", "Write git:REV:PATH, as in git:main:models/chat.", spec)
    repository = Repository(Path.cwd(), os.environ)
    # The files are read later, by whoever gets the source.
    atexit.register(repository.close)
    snapshot, path = Snapshot(repository, find_commit(repository, revision)), path.replace("\\", "/")
    # As in git's own REV:PATH, a path is from the root unless it starts with a dot folder.
    path = posixpath.normpath(repository.prefix + path if path.split("/")[0] in (".", "..") else path)
    if snapshot.resolve(path) is None:
        fix = "Give the path from the repository's root."
        raise TokcompatError("There is no such file or folder.", fix, path).but(revision=snapshot.revision)
    return snapshot, path
