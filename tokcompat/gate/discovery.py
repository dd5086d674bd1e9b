"""Finds tokenizers that no manifest lists."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from tokcompat.core.errors import BrokenFile
from tokcompat.core.source import RankSettings
from tokcompat.gate.sides import Side, holds_tokenizer, is_only_a_word_list, same_files, side_at, vocabularies
from tokcompat.gate.triage import could_be_custom_code, is_named_like_tokenizer_file
from tokcompat.sources.members import differing, module_folders
from tokcompat.sources.names import SIDE_FILES, TEMPLATE_FOLDER
from tokcompat.sources.snapshot import Snapshot, join, parent

# With one of these a folder is a single tokenizer, however many copies of its vocabulary it holds.
_MARKS_OF_ONE = frozenset({"tokenizer.json", "tokenizer_config.json"})


def tokenizers_among(snapshot: Snapshot, files: Iterable[str]) -> list[str]:
    """The paths of the tokenizers in the folders of these files."""
    return [path for folder in _folders(files) for path in _tokenizers_in(folder, snapshot)]


def changed_tokenizers(target: Snapshot, candidate: Snapshot, files: Iterable[str]) -> tuple[list[str], list[str]]:
    """Among the folders of these changed files: the target's tokenizers that differ now, and the new ones."""
    changed: list[str] = []
    new: list[str] = []
    files = list(files)
    for folder in sorted({*_folders(files), *module_folders(target, files)}):
        before = _tokenizers_in(folder, target, candidate)
        changed += [path for path in before if not same_files(plain_side(target, path), plain_side(candidate, path))]
        new += [path for path in _tokenizers_in(folder, candidate, target) if path not in before]
        if (
            before
            and folder not in before
            and _is_reconfigured(plain_side(target, folder), plain_side(candidate, folder))
        ):
            changed.append(folder)
    return changed, new


def links_to(snapshot: Snapshot, files: Collection[str]) -> Iterator[str]:
    """The links that lead to one of these files, or to its folder. A tokenizer changes when what it links to does."""
    destinations = {*files, *map(parent, files)}
    for path in snapshot.walk() if files else ():
        name = posixpath.basename(path)
        is_link = snapshot.listing(parent(path))[name].kind == "link"
        # In a partial clone, each link that is followed is a download.
        if is_link and (
            name == TEMPLATE_FOLDER or is_named_like_tokenizer_file(name) or could_be_custom_code(snapshot, path)
        ):
            with suppress(BrokenFile):
                if (found := snapshot.resolve(path)) and found[0] in destinations:
                    yield path


def plain_side(snapshot: Snapshot, path: str) -> Side:
    return side_at(snapshot, path, RankSettings())


def _folders(files: Iterable[str]) -> list[str]:
    folders = {parent(path) for path in files}
    return sorted({parent(each) if posixpath.basename(each) == TEMPLATE_FOLDER else each for each in folders})


def _tokenizers_in(folder: str, snapshot: Snapshot, other: Snapshot | None = None) -> list[str]:
    """Two revisions must divide a folder alike, so it is taken file by file if either has it so."""
    side = plain_side(snapshot, folder)
    if side.members is None or side.members.only or not holds_tokenizer(side) or is_only_a_word_list(side):
        return []
    if _is_a_collection(side) or (other and _is_a_collection(plain_side(other, folder))):
        return [join(folder, name) for name in vocabularies(side)] or [folder]
    return [folder]


def _is_a_collection(side: Side) -> bool:
    if side.members is None or side.is_empty or _MARKS_OF_ONE.intersection(side.members.by_name):
        return False
    return len(vocabularies(side)) > 1 and not ("config.json" in side.members.by_name and _loads_by_name(side))


def _is_reconfigured(old: Side, new: Side) -> bool:
    """Side files are no part of any one file of a collection, but they do bear on the one that libraries load."""
    if old.members is None or new.members is None:
        return False
    return not SIDE_FILES.isdisjoint(differing(old.members, new.members)) and _loads_by_name(old)


def _loads_by_name(side: Side) -> bool:
    from tokcompat.formats.inventory import is_conventional

    return any(map(is_conventional, vocabularies(side)))
