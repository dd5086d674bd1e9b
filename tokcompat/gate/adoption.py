"""The entries that `init` writes."""

from __future__ import annotations

import posixpath
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from tokcompat.gate.change import Change
from tokcompat.gate.discovery import plain_side, tokenizers_among
from tokcompat.gate.sides import holds_tokenizer, same_files
from tokcompat.gate.triage import could_be_tokenizer_file
from tokcompat.manifest.model import Manifest
from tokcompat.manifest.version import FIRST
from tokcompat.manifest.writing import Value
from tokcompat.sources.git import from_system
from tokcompat.sources.snapshot import parent

_OTHER_PEOPLES_FOLDERS = ("node_modules", "site-packages")


class Adopted(NamedTuple):
    name: str
    path: str
    # Always a commit of the default branch: one on a feature branch would not survive a squash or rebase merge.
    commit: str | None
    differs_from_pin: bool

    def as_data(self) -> dict[str, Value]:
        entry: dict[str, Value] = {"path": self.path, "version": str(FIRST)}
        return entry | {"baseline": {"git": self.commit, **entry}} if self.commit else entry


def adopt(change: Change, manifest: Manifest) -> Iterator[Adopted]:
    """The working tree's tokenizers that the manifest does not mention."""
    entries = manifest.entries.values()
    known = {each.path for each in entries} | {each.pin.path for each in entries if each.pin and each.pin.kind == "dir"}
    files = (path for path in change.candidate.walk() if could_be_tokenizer_file(path) and not _is_foreign(path))
    paths = [path for path in tokenizers_among(change.candidate, files) if not _overlaps(change, path, known)]
    names = _names(paths, from_system(change.target.repository.root.name), manifest.entries)
    for name, path in zip(names, paths, strict=True):
        merged = plain_side(change.target, path)
        commit = change.target.commit if holds_tokenizer(merged) else None
        yield Adopted(name, path, commit, bool(commit) and not same_files(merged, plain_side(change.candidate, path)))


def _is_foreign(path: str) -> bool:
    return any(name.startswith(".") or name in _OTHER_PEOPLES_FOLDERS for name in path.split("/")[:-1])


def _overlaps(change: Change, path: str, known: Collection[str]) -> bool:
    found = plain_side(change.candidate, path).members
    if found and found.only:
        return path in known or parent(path) in known
    return path in known or any(member.real_path in known for member in (found.by_name.values() if found else ()))


def _names(paths: Sequence[str], root: str, taken: Collection[str]) -> Iterator[str]:
    """The last part of each path; the whole path where that is not unique."""
    brief = [root if path == "." else posixpath.basename(path) for path in paths]
    uses = Counter([*brief, *taken])
    for path, name in zip(paths, brief, strict=True):
        name = name if uses[name] == 1 else path
        while name in taken:
            name += "-2"
        yield name
