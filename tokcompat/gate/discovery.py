"""Finds tokenizers that no manifest lists."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import suppress

from tokcompat.core.errors import TokcompatError
from tokcompat.core.names import (
    CLASS_FILES,
    SIDE_FILES,
    TEMPLATE_FOLDER,
    could_be_tokenizer_file,
    is_named_like_tokenizer_file,
    is_usual_member,
    is_vendored,
)
from tokcompat.formats import inventory
from tokcompat.gate.change import Change
from tokcompat.gate.files import TokenizerFiles, files_at
from tokcompat.gate.quick import worth_a_search
from tokcompat.manifest.paths import is_within
from tokcompat.sources.members import could_be_custom_code, files_under, module_folders
from tokcompat.sources.snapshot import Snapshot, join, parent

# With one of these a folder is a single tokenizer, however many copies of its vocabulary it holds.
_MARKS_OF_ONE = frozenset({"tokenizer.json", "tokenizer_config.json"})


def tokenizers_among(snapshot: Snapshot, files: Iterable[str]) -> list[str]:
    """The paths of the tokenizers in the folders of these files."""
    return [path for folder in _folders(files) for path in _tokenizers_in(files_at(snapshot, folder))]


def searched_paths(snapshot: Snapshot, exclude: Sequence[str], wanted: Callable[[str], bool]) -> list[str]:
    """Where tokenizers and templates that did not change are looked for."""
    return [path for path in filter(wanted, snapshot.paths) if not is_vendored(path) and not is_within(path, exclude)]


def every_tokenizer(snapshot: Snapshot, exclude: Sequence[str]) -> list[str]:
    files = searched_paths(snapshot, (), could_be_tokenizer_file)
    # Most files of a large repository are plainly something else, and opening them a folder at a time is slow.
    unnamed = [path for path in files if not _is_telling(path.rpartition("/")[2])]
    plain = {
        path
        for path, content in snapshot.small_files(unnamed)
        if not (
            content.startswith(b"version ") or inventory.sniff(path.rpartition("/")[2], content[: inventory.HEAD_BYTES])
        )
    }
    found = tokenizers_among(snapshot, (path for path in files if not (path in plain or is_within(path, exclude))))
    return [path for path in found if not is_within(path, exclude)]


def _is_telling(name: str) -> bool:
    return name in CLASS_FILES or is_usual_member(name) or name.endswith(".jinja")


def changed_tokenizers(change: Change, covered: Container[str], exclude: Sequence[str]) -> tuple[list[str], list[str]]:
    """The target's tokenizers that differ now, and the new ones."""
    target, candidate = change.target, change.candidate
    files = [
        path for path in candidate.changes if could_be_tokenizer_file(path) or could_be_custom_code(candidate, path)
    ]
    for link in (path for path, item in candidate.changes.items() if item and item.kind == "link"):
        files += filter(is_named_like_tokenizer_file, files_under(target, link))
    files = [
        path for path in worth_a_search(change, [path for path in files if path not in covered]) if path not in covered
    ]
    # Only now, since a tokenizer that is not excluded may link to a file that is.
    files = [path for path in files if not is_within(path, exclude)]
    changed: list[str] = []
    new: list[str] = []
    for folder in sorted({*_folders(files), *module_folders(target, files)}):
        old, now = files_at(target, folder), files_at(candidate, folder)
        before, after = (
            [path for path in _tokenizers_in(*sides) if not is_within(path, exclude)]
            for sides in ((old, now), (now, old))
        )
        changed += [path for path in before if not files_at(target, path).same_as(files_at(candidate, path))]
        new += [path for path in after if path not in before]
        # Side files are no part of any one file of a collection, but they do bear on the one that libraries load.
        if before and folder not in before and SIDE_FILES & old.differing(now) and _loads_by_name(old):
            changed.append(folder)
    return changed, new


def moves(
    change: Change, changed: Sequence[str], new: Sequence[str], newly_listed: Sequence[str]
) -> tuple[dict[str, str], dict[str, str]]:
    """Where the tokenizers that are gone went: those that are unchanged, and those that were edited on the way.

    The latter are guessed by likeness. The two are then compared, so a wrong guess passes nothing.
    """
    old = {path: files_at(change.target, path) for path in changed}
    gone = [path for path in changed if not files_at(change.candidate, path).holds_tokenizer]
    arrived = {path: files_at(change.candidate, path) for path in (*new, *newly_listed) if gone}
    copies = {path: [now for now, files in arrived.items() if old[path].same_as(files)] for path in changed}
    free = [path for path in new if not any(path in each for each in copies.values())]
    edited = {}
    for path in gone:
        if free and not copies[path]:
            edited[path] = max(free, key=lambda now: _likeness(old[path], arrived[now]))
            free.remove(edited[path])
    return {path: copies[path][0] for path in gone if copies[path]}, edited


def _likeness(old: TokenizerFiles, new: TokenizerFiles) -> tuple[int, bool]:
    return len(old.by_name.keys() - old.differing(new)), posixpath.basename(old.path) == posixpath.basename(new.path)


def _folders(files: Iterable[str]) -> list[str]:
    folders = {parent(path) for path in files}
    return sorted({parent(each) if posixpath.basename(each) == TEMPLATE_FOLDER else each for each in folders})


def _tokenizers_in(folder: TokenizerFiles, other: TokenizerFiles | None = None) -> list[str]:
    """Two revisions must divide a folder alike, so it is taken file by file if either has it so."""
    if folder.members is None or folder.only or not folder.holds_tokenizer:
        return []
    with suppress(TokcompatError):
        if inventory.is_only_a_word_list(folder.source):
            return []
    if _is_a_collection(folder) or (other and _is_a_collection(other)):
        return [join(folder.path, name) for name in folder.vocabularies] or [folder.path]
    return [folder.path]


def _is_a_collection(folder: TokenizerFiles) -> bool:
    if not folder.by_name or _MARKS_OF_ONE.intersection(folder.by_name):
        return False
    return len(folder.vocabularies) > 1 and not ("config.json" in folder.by_name and _loads_by_name(folder))


def _loads_by_name(folder: TokenizerFiles) -> bool:
    return any(map(inventory.is_conventional, folder.vocabularies))
