"""Turns a pin into files."""

from __future__ import annotations

import posixpath
from dataclasses import replace
from functools import cache

from tokcompat.core.source import Source
from tokcompat.gate.sides import Side, side_at
from tokcompat.manifest.model import Pin
from tokcompat.sources.git import Repository
from tokcompat.sources.history import find_commit, is_full_id, is_id, is_tag, short
from tokcompat.sources.snapshot import Snapshot, join


class Baselines:
    """Entries usually share a pinned commit, so each is looked for once."""

    def __init__(self, repository: Repository) -> None:
        self.snapshot = cache(lambda revision: Snapshot(repository, find_commit(repository, revision)))
        self.is_tag = cache(lambda name: is_tag(repository, name))

    def side(self, pin: Pin, entry: Side, holder: Snapshot) -> Side:
        """`holder` is where a `dir` is read. An entry that is one file is compared with the file of that name."""
        only = entry.members.only if entry.members else None
        if pin.kind == "hub":
            label = f"{pin.name}@{short(pin.revision or 'main')}"
            return Side(f"hf:{pin.name}", label, pin.ranks, lambda: _from_hub(pin, entry.path, only))
        snapshot, label = (holder, pin.name) if pin.kind == "dir" else (self.snapshot(pin.name), short(pin.name))
        side = side_at(snapshot, pin.path, pin.ranks, label)
        if only and side.members and not side.members.only and only in side.members.by_name:
            return side_at(snapshot, join(pin.path, only), pin.ranks, label)
        return side

    def can_move(self, pin: Pin, entry_path: str) -> bool:
        if pin.kind == "hub":
            return not is_full_id(pin.revision or "")
        if pin.kind == "dir":
            return pin.path == entry_path
        is_commit_id = is_id(pin.name) and (self.snapshot(pin.name).commit or "").startswith(pin.name.lower())
        return not is_commit_id and not self.is_tag(pin.name)


def _from_hub(pin: Pin, entry_path: str, only: str | None) -> Source:
    from tokcompat.sources.hub import from_hub

    source = from_hub(pin.name, pin.revision, pin.path)
    if not source.files and pin.path == entry_path:
        # A `path` that merely repeats the entry's says nothing about the Hub repository's layout.
        pin = replace(pin, path=".")
        source = from_hub(pin.name, pin.revision)
    if only and not source.only and only in source.files:
        source = from_hub(pin.name, pin.revision, posixpath.normpath(join(pin.path, only)))
    return replace(source, ranks=pin.ranks)
