"""One side of a comparison, whose files are listed and opened only when that is needed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

from tokcompat.core.errors import BrokenFile, TokcompatError
from tokcompat.core.source import RankSettings, Source
from tokcompat.sources.members import Members, differing, members
from tokcompat.sources.names import SIDE_FILES, suggests_tokenizer
from tokcompat.sources.snapshot import Snapshot
from tokcompat.sources.tracked import from_snapshot


@dataclass(frozen=True, eq=False)
class Side:
    path: str
    # As a reader knows it, such as "3f2a9c1" or "released/chat".
    label: str
    ranks: RankSettings
    load: Callable[[], Source]
    # None for files that are not in the repository, or whose path cannot be followed.
    members: Members | None = None

    @cached_property
    def source(self) -> Source:
        return self.load()

    @property
    def is_empty(self) -> bool:
        return self.members is not None and not self.members.by_name


def side_at(snapshot: Snapshot, path: str, ranks: RankSettings, label: str | None = None) -> Side:
    try:
        found = members(snapshot, path)
    except BrokenFile:
        # Loading raises this again, at a point where it is known whose fault it is.
        found = None
    return Side(path, label or snapshot.revision or path, ranks, partial(from_snapshot, snapshot, path, ranks), found)


def without(side: Side, name: str) -> Side:
    def load() -> Source:
        return replace(side.source, files={key: file for key, file in side.source.files.items() if key != name})

    if side.members is None:
        return replace(side, load=load)
    by_name = {key: member for key, member in side.members.by_name.items() if key != name}
    return replace(side, load=load, members=side.members._replace(by_name=by_name))


def same_files(one: Side, other: Side) -> bool:
    """True only where object ids prove it. A file that is no part of the tokenizer may differ."""
    if one.members is None or other.members is None or one.ranks != other.ranks:
        return False
    names = differing(one.members, other.members)
    if not names:
        return True
    if one.members.only or other.members.only or any(name in SIDE_FILES or suggests_tokenizer(name) for name in names):
        return False
    from tokcompat.formats.embedding import has_same_rows
    from tokcompat.formats.inventory import tokenizer_files

    try:
        if any(name.endswith(".safetensors") for name in names) and has_same_rows(one.source, other.source):
            names = {name for name in names if not name.endswith(".safetensors")}
        return all(names.isdisjoint(tokenizer_files(_narrowed(side.source, names))) for side in (one, other))
    except TokcompatError:
        return False


def _narrowed(source: Source, names: set[str]) -> Source:
    """These files, and what decides whether custom code is loaded. Looking at the rest could mean a download."""
    kept = (name for name in source.files if name in names or name == "tokenizer_config.json" or name.endswith(".py"))
    return replace(source, files={name: source.files[name] for name in kept})


def holds_tokenizer(side: Side) -> bool:
    """Files that cannot be read may be one, so they count, and comparing them then reports why."""
    if side.is_empty:
        return False
    from tokcompat.formats import inventory

    try:
        return inventory.holds_tokenizer(side.source)
    except TokcompatError:
        return True


def is_only_a_word_list(side: Side) -> bool:
    from tokcompat.formats import inventory

    try:
        return inventory.is_only_a_word_list(side.source)
    except TokcompatError:
        return False


def vocabularies(side: Side) -> tuple[str, ...]:
    from tokcompat.formats.inventory import vocabulary_files

    try:
        return vocabulary_files(side.source)
    except TokcompatError:
        return ()


def needs_download(side: Side) -> bool:
    files = side.source.files.items()
    return any(
        file.remote and (side.source.only or name in SIDE_FILES or suggests_tokenizer(name)) for name, file in files
    )
