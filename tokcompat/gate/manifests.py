"""The manifest on each side of a change."""

from __future__ import annotations

from typing import NamedTuple

from tokcompat.core.errors import BrokenFile, TokcompatError
from tokcompat.gate.change import Change
from tokcompat.manifest import DEFAULT_PATH, reader
from tokcompat.manifest.model import Manifest
from tokcompat.sources.snapshot import Snapshot
from tokcompat.sources.tracked import file_at


class Both(NamedTuple):
    before: Manifest
    after: Manifest
    # What is wrong with each, in which case it holds only what could be salvaged.
    broken_before: BrokenFile | None
    broken_after: BrokenFile | None


def read_both(change: Change) -> Both:
    path = change.manifest_path
    after, broken_after = _read(change.candidate, path)
    if not is_edited(change):
        before, broken_before = after, broken_after
    elif broken_after:
        raise broken_after
    else:
        before, broken_before = _read(change.target, _path_on_target(change))
    if broken_before is None and change.manifest_named and not before.tree and not after.tree:
        raise TokcompatError(
            "There is no such manifest.", "Check the path, `git add` it, or run `tokcompat init`.", path
        )
    return Both(before, after, broken_before, broken_after)


def is_edited(change: Change) -> bool:
    try:
        return change.target.resolve(change.manifest_path) != change.candidate.resolve(change.manifest_path)
    except BrokenFile:
        return True


def _path_on_target(change: Change) -> str:
    """A manifest that has just moved from the default place brings its past along."""
    path, target, candidate = change.manifest_path, change.target, change.candidate
    has_moved = path != DEFAULT_PATH and DEFAULT_PATH not in candidate.listing(".") and target.resolve(path) is None
    return DEFAULT_PATH if has_moved else path


def _read(snapshot: Snapshot, path: str) -> tuple[Manifest, BrokenFile | None]:
    content = b""
    try:
        file = file_at(snapshot, path)
        if file is None:
            return Manifest(path), None
        content = reader.content_of(file)
        return reader.read(content, path), None
    except BrokenFile as error:
        error.revision = snapshot.revision
        return reader.salvage(content, path), error
