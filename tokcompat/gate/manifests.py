"""The manifest before and after a change."""

from __future__ import annotations

import re
from typing import NamedTuple

from tokcompat.core import limits
from tokcompat.core.errors import BrokenFile, TokcompatError
from tokcompat.core.names import is_runtime_file
from tokcompat.formats.dependency_files import text_of
from tokcompat.gate.change import Change
from tokcompat.gate.dependencies import Dependencies, Moves, moves
from tokcompat.manifest import DEFAULT_PATH, reader
from tokcompat.manifest.contents import Manifest
from tokcompat.sources.snapshot import Snapshot
from tokcompat.sources.tracked import file_at, head_at


class Manifests(NamedTuple):
    # On the target and in the candidate; an empty one where there is none.
    before: Manifest
    after: Manifest
    is_edited: bool
    # What is wrong with the target's, which then holds only what could be salvaged.
    error: BrokenFile | None

    def dependencies_at(self, snapshot: Snapshot) -> Dependencies:
        entries = (*self.before.entries.values(), *self.after.entries.values())
        keys = (self.before.runtime, self.after.runtime, *(entry.runtime for entry in entries))
        named = frozenset(key.value for key in keys if key and is_runtime_file(key.value))
        return Dependencies(snapshot, self.before.exclude, named)

    def moves(self, change: Change) -> Moves:
        return moves(self.dependencies_at(change.target), self.dependencies_at(change.candidate))

    def words_in_broken(self, change: Change) -> set[str]:
        """Whatever could be a value in the target's manifest. Its text is all that is left of one that is not YAML."""
        text = text_of(head_at(change.target, self.before.path, limits.MANIFEST_BYTES))
        # A path is a word, or all that stands in quotes or after a key.
        patterns = (r"""[^\s"',{}\[\]]+""", r"""["']([^"'\n]+)["']""", r"(?m): +(.+?)(?: #.*)?$")
        return {word for pattern in patterns for word in re.findall(pattern, text)}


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
        return reader.salvage(content, path), error.but(revision=snapshot.revision)
