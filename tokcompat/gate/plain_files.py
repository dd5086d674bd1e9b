"""Tells that a changed file is no part of any tokenizer from that file alone, however many others lie beside it."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Iterator
from contextlib import suppress

from tokcompat.core.errors import TokcompatError
from tokcompat.formats import inventory
from tokcompat.gate.change import Change
from tokcompat.sources.members import Member, Members, could_be_custom_code, followed
from tokcompat.sources.names import TEMPLATE_FOLDER, is_named_like_tokenizer_file, is_usual_member
from tokcompat.sources.snapshot import Snapshot, parent
from tokcompat.sources.tracked import from_members


def worth_a_search(change: Change, files: Collection[str]) -> list[str]:
    """Those of the changed files whose folder may hold a changed tokenizer, and the links that lead to any of them."""
    links = change.target.links() if files else []
    by_folder: dict[str, list[str]] = {}
    for path in files:
        by_folder.setdefault(parent(path), []).append(path)
    # A link beside a file can give it a second name, under which it reads differently.
    with_links = set(map(parent, links))
    plain = {
        folder for folder, paths in by_folder.items() if folder not in with_links and _are_plain(change, folder, paths)
    }
    return [*(path for path in files if parent(path) not in plain), *_leading_to(change.target, links, files)]


def _are_plain(change: Change, folder: str, paths: Collection[str]) -> bool:
    """Whether neither name nor content marks any of these as a tokenizer's, before the change or after it."""
    if any(
        is_usual_member(posixpath.basename(path)) or path.endswith((".py", ".safetensors", ".jinja")) for path in paths
    ):
        return False
    candidate = change.candidate
    for snapshot, item_at in ((candidate, candidate.item_at), (change.target, candidate.replaced_at)):
        found = {posixpath.basename(path): Member(path, item) for path in paths if (item := item_at(path))}
        if any(member.item.kind != "file" for member in found.values()) or _reads_any(Members(snapshot, found), folder):
            return False
    return True


def _reads_any(files: Members, folder: str) -> bool:
    with suppress(TokcompatError):
        return bool(inventory.tokenizer_files(from_members(files, folder)))
    return True


def _leading_to(snapshot: Snapshot, links: Collection[str], files: Collection[str]) -> Iterator[str]:
    """The links that lead to one of these files, or to its folder. A tokenizer changes when what it links to does."""
    destinations = {*files, *map(parent, files)}
    for path in links:
        name = posixpath.basename(path)
        # In a partial clone, each link that is followed is a download.
        matters = name == TEMPLATE_FOLDER or is_named_like_tokenizer_file(name) or could_be_custom_code(snapshot, path)
        if matters and (found := followed(snapshot, path)) and found.real_path in destinations:
            yield path
