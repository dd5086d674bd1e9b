"""The manifest before and after a change."""

from __future__ import annotations

from typing import NamedTuple

from tokcompat.core.errors import BrokenFile, TokcompatError
from tokcompat.gate.change import Change
from tokcompat.manifest import DEFAULT_PATH, reader
from tokcompat.manifest.model import Manifest
from tokcompat.sources.snapshot import Snapshot
from tokcompat.sources.tracked import file_at


class Manifests(NamedTuple):
    # On the target and in the candidate; an empty one where there is none.
    before: Manifest
    after: Manifest
    is_edited: bool
    # What is wrong with the target's, which then holds only what could be salvaged.
    error: BrokenFile | None

    @property
    def guards_all(self) -> bool:
        """Until the target has a sound list of what is guarded, every tokenizer is."""
        return not self.before.lists_tokenizers or self.error is not None


def read_manifests(change: Change) -> Manifests:
    path, is_edited = change.checkout.manifest_path, _is_edited(change)
    after, error = read_at(change.candidate, path)
    if is_edited and error:
        raise error
    before, error = read_at(change.target, _path_on_target(change)) if is_edited else (after, error)
    if error is None and change.checkout.manifest_named and not before.tree and not after.tree:
        fix = "Check the path, `git add` it, or run `tokcompat init`."
        raise TokcompatError("There is no such manifest.", fix, path)
    return Manifests(before, after, is_edited, error)


def _is_edited(change: Change) -> bool:
    path = change.checkout.manifest_path
    try:
        return change.target.resolve(path) != change.candidate.resolve(path)
    except BrokenFile:
        return True


def _path_on_target(change: Change) -> str:
    """A manifest that has just moved from the default place brings its past along."""
    path = change.checkout.manifest_path
    has_moved = change.candidate.item_at(DEFAULT_PATH) is None and change.target.resolve(path) is None
    return DEFAULT_PATH if has_moved else path


def read_at(snapshot: Snapshot, path: str) -> tuple[Manifest, BrokenFile | None]:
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
