"""Turns a pin into files."""

from __future__ import annotations

import posixpath
from dataclasses import replace
from functools import lru_cache

from tokcompat.core.source import Source
from tokcompat.gate.files import TokenizerFiles
from tokcompat.gate.served import files_of, hub_files
from tokcompat.manifest.hub_models import HubModel, model_at
from tokcompat.manifest.model import Pin
from tokcompat.sources.git import Repository
from tokcompat.sources.history import find_commit, is_ancestor, is_full_id, is_id, is_tag, short
from tokcompat.sources.snapshot import Snapshot, join

# Entries usually share a pin, so each is looked for once.
_commit = lru_cache(find_commit)
_snapshot = lru_cache(Snapshot)
_is_tag = lru_cache(is_tag)


def pinned_files(pin: Pin, entry: TokenizerFiles, holder: Snapshot, offline: bool = False) -> TokenizerFiles:
    """`holder` is where a `dir` is read. An entry that is one file is compared with the file of that name."""
    if pin.kind == "hub":
        whole = hub_files(HubModel(pin.name, pin.revision), pin.ranks, offline)
        is_whole = pin.path == "." and not entry.only
        return whole if is_whole else replace(whole, load=lambda: _from_hub(pin, entry, offline), model=None)
    snapshot, label = pinned_snapshot(pin, holder), short(pin.name) if pin.kind == "git" else pin.name
    files = files_of(snapshot, pin, label, offline)
    if entry.only and not files.only and entry.only in files.by_name:
        files = files_of(snapshot, replace(pin, path=join(pin.path, entry.only)), label)
    # An override that is only the entry's may be younger than the pin.
    return files if pin.states_path else files.without_missing_override()


def pinned_snapshot(pin: Pin, holder: Snapshot) -> Snapshot:
    return _snapshot(holder.repository, _commit(holder.repository, pin.name)) if pin.kind == "git" else holder


def can_move(repository: Repository, pin: Pin, entry_path: str) -> bool:
    if pin.kind == "hub":
        return not is_full_id(pin.revision or "")
    if pin.kind == "dir":
        return pin.path == entry_path
    if (model := model_at(pin.path)) and not is_full_id(model.revision or ""):
        return True
    is_commit_id = is_id(pin.name) and _commit(repository, pin.name).startswith(pin.name.lower())
    return not is_commit_id and not _is_tag(repository, pin.name)


def is_unmerged(pin: Pin, target: Snapshot) -> bool:
    commit = _commit(target.repository, pin.name) if pin.kind == "git" else target.commit
    return commit != target.commit and not is_ancestor(target.repository, commit or "", target.commit or "")


def _from_hub(pin: Pin, entry: TokenizerFiles, offline: bool) -> Source:
    from tokcompat.sources.hub import from_hub

    source = from_hub(pin.name, pin.revision, pin.path, offline)
    if not source.files and pin.path == entry.path:
        # A `path` that merely repeats the entry's says nothing about the Hub repository's layout.
        pin = replace(pin, path=".")
        source = from_hub(pin.name, pin.revision, offline=offline)
    if entry.only and not source.only and entry.only in source.files:
        source = from_hub(pin.name, pin.revision, posixpath.normpath(join(pin.path, entry.only)), offline)
    return replace(source, ranks=pin.ranks)
