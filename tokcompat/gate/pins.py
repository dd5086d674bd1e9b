"""Turns a pin into files."""

from __future__ import annotations

import posixpath
from dataclasses import replace
from functools import lru_cache

from tokcompat.core.source import Source
from tokcompat.gate.files import TokenizerFiles, files_at
from tokcompat.manifest.model import Pin
from tokcompat.sources.git import Repository
from tokcompat.sources.history import find_commit, is_ancestor, is_full_id, is_id, is_tag, short
from tokcompat.sources.snapshot import Snapshot, join

# Entries usually share a pin, so each is looked for once.
_commit = lru_cache(find_commit)
_is_tag = lru_cache(is_tag)


def pinned_files(pin: Pin, entry: TokenizerFiles, holder: Snapshot) -> TokenizerFiles:
    """`holder` is where a `dir` is read. An entry that is one file is compared with the file of that name."""
    if pin.kind == "hub":
        label = f"{pin.name}@{short(pin.revision or 'main')}"
        return TokenizerFiles(f"hf:{pin.name}", label, pin.ranks, lambda: _from_hub(pin, entry))
    snapshot, label = pinned_snapshot(pin, holder), short(pin.name) if pin.kind == "git" else pin.name
    files = files_at(snapshot, pin.path, pin.ranks, label)
    if entry.only and not files.only and entry.only in files.by_name:
        return files_at(snapshot, join(pin.path, entry.only), pin.ranks, label)
    return files


def pinned_snapshot(pin: Pin, holder: Snapshot) -> Snapshot:
    return Snapshot(holder.repository, _commit(holder.repository, pin.name)) if pin.kind == "git" else holder


def can_move(repository: Repository, pin: Pin, entry_path: str) -> bool:
    if pin.kind == "hub":
        return not is_full_id(pin.revision or "")
    if pin.kind == "dir":
        return pin.path == entry_path
    is_commit_id = is_id(pin.name) and _commit(repository, pin.name).startswith(pin.name.lower())
    return not is_commit_id and not _is_tag(repository, pin.name)


def is_unmerged(pin: Pin, target: Snapshot) -> bool:
    commit = _commit(target.repository, pin.name) if pin.kind == "git" else target.commit
    return commit != target.commit and not is_ancestor(target.repository, commit or "", target.commit or "")


def _from_hub(pin: Pin, entry: TokenizerFiles) -> Source:
    from tokcompat.sources.hub import from_hub

    source = from_hub(pin.name, pin.revision, pin.path)
    if not source.files and pin.path == entry.path:
        # A `path` that merely repeats the entry's says nothing about the Hub repository's layout.
        pin = replace(pin, path=".")
        source = from_hub(pin.name, pin.revision)
    if entry.only and not source.only and entry.only in source.files:
        source = from_hub(pin.name, pin.revision, posixpath.normpath(join(pin.path, entry.only)))
    return replace(source, ranks=pin.ranks)
