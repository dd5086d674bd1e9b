"""Which files of a snapshot belong to a path, found from names and object ids alone."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tokcompat.core.errors import BrokenFile
from tokcompat.core.names import (
    FROM_ABOVE,
    TEMPLATE_FOLDER,
    gguf_of_modelfile,
    is_modelfile,
    is_module_folder,
    may_matter,
    other_half,
)
from tokcompat.sources.snapshot import Item, Snapshot, join, parent


class Member(NamedTuple):
    """A file with its links followed. `item` is still a link if that leads nowhere, or out of the repository."""

    real_path: str
    item: Item


class Members(NamedTuple):
    snapshot: Snapshot
    by_name: dict[str, Member]
    # As in `Source`: the file's name, when the path is one file.
    only: str | None = None


def members(snapshot: Snapshot, path: str) -> Members:
    """The files that may be part of a tokenizer at `path`; none if there is no such path."""
    found = snapshot.resolve(path)
    if found is None:
        return Members(snapshot, {})
    if found[1].kind == "folder":
        return Members(snapshot, _in_folder(snapshot, found[0]))
    name = posixpath.basename(path)
    by_name = {name: Member(*found)}
    half = other_half(name)
    if half and (other := snapshot.resolve(join(parent(path), half))) and other[1].kind != "folder":
        by_name[half] = Member(*other)
    model = gguf_of_modelfile(_content(snapshot, Member(*found))) if is_modelfile(name) else None
    if (
        model
        and not model.startswith("/")
        and (gguf := followed(snapshot, posixpath.normpath(join(parent(path), model))))
    ):
        by_name["model.gguf"] = gguf
    return Members(snapshot, by_name, name)


def _content(snapshot: Snapshot, member: Member) -> bytes:
    if member.item.kind != "file":
        return b""
    repository, oid = snapshot.repository, member.item.oid
    return repository.content(oid) if oid else repository.on_disk(member.real_path).read_bytes()


def module_folders(snapshot: Snapshot, files: Iterable[str]) -> Iterator[str]:
    """The folders of sentence-transformers' modules that take one of these files from the folder above."""
    for folder in {parent(path) for path in files if posixpath.basename(path) in FROM_ABOVE}:
        if (found := snapshot.resolve(folder)) and found[1].kind == "folder":
            yield from (join(folder, name) for name in snapshot.listing(found[0]) if is_module_folder(name))


def followed(snapshot: Snapshot, path: str) -> Member | None:
    """None where the path leads nowhere, or out of the repository."""
    try:
        found = snapshot.resolve(path)
    except BrokenFile:
        return None
    return found and Member(*found)


def files_under(snapshot: Snapshot, path: str) -> Iterator[str]:
    """Every file under a folder, or under a link to one, named from `path`."""
    found = followed(snapshot, path)
    if found and found.item.kind == "folder":
        yield from (join(path, file.removeprefix(f"{found.real_path}/")) for file in snapshot.walk(found.real_path))


def could_be_custom_code(snapshot: Snapshot, path: str) -> bool:
    """A tokenizer's own code can import any module beside it."""
    return path.endswith(".py") and snapshot.item_at(join(parent(path), "tokenizer_config.json")) is not None


def differing(one: Members, other: Members) -> set[str]:
    """The names whose content is not known to be the same. Equal LFS pointers are equal blobs, so they count too."""
    names = one.by_name.keys() ^ other.by_name.keys()
    for name in one.by_name.keys() & other.by_name.keys():
        first, second = (side.snapshot.content_id(*side.by_name[name]) for side in (one, other))
        if first is None or first != second:
            names.add(name)
    return names


def _in_folder(snapshot: Snapshot, folder: str) -> dict[str, Member]:
    named = {name: Member(join(folder, name), item) for name, item in snapshot.listing(folder).items()}
    if TEMPLATE_FOLDER in named:
        real, item = snapshot.resolve(join(folder, TEMPLATE_FOLDER)) or named[TEMPLATE_FOLDER]
        if item.kind == "folder":
            templates = snapshot.listing(real).items()
            named |= {f"{TEMPLATE_FOLDER}/{name}": Member(join(real, name), each) for name, each in templates}
    if is_module_folder(posixpath.basename(folder)):
        above = snapshot.listing(parent(folder))
        named = {name: Member(join(parent(folder), name), above[name]) for name in FROM_ABOVE if name in above} | named
    kept = {name: member for name, member in sorted(named.items()) if may_matter(name)}
    # Weights are often linked in from elsewhere. That is an error only for a file that has to be read.
    kept |= {
        name: followed(snapshot, each.real_path) or each for name, each in kept.items() if each.item.kind == "link"
    }
    return {name: member for name, member in kept.items() if member.item.kind not in ("folder", "submodule")}
