"""A repository's files at a commit, in the index or in the working tree.

The last two are a commit plus changes, so the cost of looking at one follows what changed, not the repository's size.
"""

from __future__ import annotations

import os
import posixpath
import re
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import filterfalse
from pathlib import Path
from typing import Literal, NamedTuple

from tokcompat.core import limits
from tokcompat.core.batching import batches
from tokcompat.core.errors import BrokenFile
from tokcompat.sources.git import Repository, decode, from_system
from tokcompat.sources.history import short

Kind = Literal["file", "link", "folder", "submodule", "conflict"]
_KINDS: dict[str, Kind] = {"040000": "folder", "120000": "link", "160000": "submodule"}
_FILES_AT_ONCE = 10_000


class Item(NamedTuple):
    kind: Kind
    # None where git does not have the content: it is on disk.
    oid: str | None = None


class Snapshot:
    """Paths are from the repository's root, which is ".". A change to None is a deletion."""

    def __init__(
        self,
        repository: Repository,
        commit: str | None,
        changes: Mapping[str, Item | None] | None = None,
        replaced: Mapping[str, Item | None] | None = None,
    ) -> None:
        self.repository = repository
        self.commit = commit
        self.changes = changes or {}
        self.revision = short(commit) if commit and changes is None else None
        self._replaced = replaced or {}
        self._edits = _by_folder(self.changes)
        self._trees: dict[str, dict[str, Item]] = {}
        self._disk_ids: dict[str, str | None] = {}

    def listing(self, folder: str) -> Mapping[str, Item]:
        """What is directly in a folder, whose path holds no links."""
        if folder not in self._edits:
            return self._committed(folder)
        return {name: item for name, item in (self._committed(folder) | self._edits[folder]).items() if item}

    def item_at(self, path: str) -> Item | None:
        """Follows no link."""
        folder, name = parent(path), posixpath.basename(path)
        edits = self._edits.get(folder, {})
        # Git has told what a changed path held, which spares listing its folder.
        return edits[name] if name in edits else self._replaced.get(path) or self._committed(folder).get(name)

    def replaced_at(self, path: str) -> Item | None:
        """What the commit has at a changed path."""
        if path in self._replaced:
            return self._replaced[path]
        return self._committed(parent(path)).get(posixpath.basename(path))

    def without_changes(self) -> Snapshot:
        return Snapshot(self.repository, self.commit, None, self._replaced)

    def with_only(self, paths: Iterable[str]) -> Snapshot:
        """The commit with only these of the changes."""
        return Snapshot(self.repository, self.commit, {path: self.changes[path] for path in paths}, self._replaced)

    def links(self) -> list[str]:
        """Every link in the commit."""
        return re.findall(r"\x00120000 blob \w+\t([^\x00]+)", f"\0{_whole_tree(self.repository, self.commit)}")

    @cached_property
    def paths(self) -> Sequence[str]:
        """Of every file and link. Git lists them many times faster than `walk` would."""
        committed = _blobs(self.repository, self.commit)
        edits = {join(folder, name): item for folder, items in self._edits.items() for name, item in items.items()}
        written = (path for path, item in edits.items() if item and item.kind not in ("folder", "submodule"))
        return [*filterfalse(edits.__contains__, committed), *written]

    def small_files(self, paths: Sequence[str]) -> Iterator[tuple[str, bytes]]:
        """Those of the paths that are small files of the commit, with their content, read many at a time."""
        if self.repository.is_partial or not paths:
            return
        blobs, links = _blobs(self.repository, self.commit), set(self.links())
        for batch in batches(
            [path for path in paths if path not in self.changes and path not in links], _FILES_AT_ONCE
        ):
            contents = self.repository.small_blobs({blobs[path] for path in batch})
            yield from ((path, contents[blobs[path]]) for path in batch if blobs[path] in contents)

    def resolve(self, path: str) -> tuple[str, Item] | None:
        """Follow links to the real path and what is there. No link may lead out of the repository."""
        real, item, links = ".", Item("folder"), 0
        pending = path.split("/")[::-1]
        while pending:
            name = pending.pop()
            if name in ("", "."):
                continue
            if item.kind != "folder":
                return None
            if name == "..":
                if real == ".":
                    raise self._broken(path, "It leads out of the repository.")
                real = parent(real)
                continue
            found = self.item_at(join(real, name))
            if found is None:
                return None
            if found.kind == "submodule":
                raise self._broken(
                    path, f"{join(real, name)} is a submodule, whose files this repository does not hold."
                )
            if found.kind != "link":
                real, item = join(real, name), found
                continue
            links += 1
            destination = self._destination(join(real, name), found)
            if links > limits.LINK_HOPS:
                raise self._broken(path, "Its links go round in a circle.")
            if destination.startswith(("/", "\\")) or destination[1:2] == ":":
                raise self._broken(path, "It leads out of the repository.")
            pending += destination.split("/")[::-1]
        return real, item

    def content_id(self, path: str, item: Item) -> str | None:
        """The blob that a file is, or would be if it were staged. None for weights on disk, which take too long."""
        if item.oid is None and item.kind == "file" and path not in self._disk_ids:
            place = self.repository.on_disk(path)
            is_small = os.path.isfile(place) and place.stat().st_size <= limits.FILE_BYTES
            is_weights = not is_small or path.endswith((".safetensors", ".gguf"))
            self._disk_ids[path] = None if is_weights else _hash_file(self.repository, path)
        return item.oid or self._disk_ids.get(path)

    def walk(self, folder: str) -> Iterator[str]:
        """The path of every file and link under a folder."""
        pending = [folder]
        while pending:
            current = pending.pop()
            for name, item in self.listing(current).items():
                if item.kind == "folder":
                    pending.append(join(current, name))
                elif item.kind != "submodule":
                    yield join(current, name)

    def _committed(self, folder: str) -> dict[str, Item]:
        if folder not in self._trees:
            if folder == ".":
                tree = self.commit and self.repository.content(self.commit).split(maxsplit=2)[1].decode()
            else:
                item = self._committed(parent(folder)).get(posixpath.basename(folder))
                tree = item.oid if item and item.kind == "folder" else None
            self._trees[folder] = _read_tree(self.repository, tree) if tree else {}
        return self._trees[folder]

    def _destination(self, path: str, link: Item) -> str:
        if link.oid:
            return decode(self.repository.content(link.oid))
        return from_system(os.readlink(self.repository.on_disk(path))).replace(os.sep, "/")

    def _broken(self, path: str, cause: str) -> BrokenFile:
        return BrokenFile(cause, "Commit the files themselves to this repository.", path).but(revision=self.revision)


class Disk(Snapshot):
    """The files as a program started here finds them: with no repository, and wherever a path leads."""

    def __init__(self, searched: Path) -> None:
        self.searched, self.commit, self.revision = searched, None, None

    def listing(self, folder: str) -> Mapping[str, Item]:
        return {each.name: Item("folder" if each.is_dir() else "file") for each in Path(folder).iterdir()}

    @cached_property
    def paths(self) -> Sequence[str]:
        return [each.as_posix() for each in self.searched.rglob("*")]

    def resolve(self, path: str) -> tuple[str, Item] | None:
        return (path, Item("folder" if os.path.isdir(path) else "file")) if os.path.exists(path) else None


def join(folder: str, name: str) -> str:
    return name if folder == "." else f"{folder}/{name}"


def parent(path: str) -> str:
    return posixpath.dirname(path) or "."


# Choosing the target and judging the change both look at it.
@lru_cache(maxsize=2)
def index(repository: Repository, base: str | None) -> Snapshot:
    """What `git commit` would record, as changes to `base`."""
    return _as_changes(repository, "diff-index", base, "--cached", "--ita-invisible-in-index")


def commit_over(repository: Repository, base: str | None, commit: str) -> Snapshot:
    """A commit, as changes to `base`."""
    return _as_changes(repository, "diff-tree", base, "-r", commit)


def working_tree(repository: Repository, base: str | None) -> tuple[Snapshot, frozenset[str]]:
    """What `git add --all` would stage, as changes to `base`; and which of those paths are untracked.

    Files that match the index are read from git, so line-end conversion and sparse checkouts make no difference.
    """
    changes = dict(index(repository, base).changes)
    untracked = set()
    listing = repository.output("ls-files", "-z", "-v", "--cached", "--modified", "--others", "--exclude-standard")
    for line in listing.split("\0")[:-1]:
        tag, path = line[0], line[2:].rstrip("/")
        # C is modified and ? is untracked. Git does not look at an h, which is marked assume-unchanged.
        if tag in "Cc?" or (tag == "h" and _differs_from_index(repository, path)):
            changes[path] = _on_disk(repository, path)
        if tag == "?":
            untracked.add(path)
    return Snapshot(repository, base, changes), frozenset(untracked)


def _as_changes(repository: Repository, command: str, base: str | None, *rest: str) -> Snapshot:
    start = base or repository.output("hash-object", "-t", "tree", "--stdin").strip()
    output = repository.output(command, "-z", "--raw", "--no-renames", "--no-abbrev", start, *rest, "--")
    return Snapshot(repository, base, _parse_raw(output), dict(_replaced(output)))


def _parse_raw(output: str) -> dict[str, Item | None]:
    changes: dict[str, Item | None] = {}
    for path, (_, mode, _, oid, status) in _rows(output):
        changes[path] = None if status == "D" else Item("conflict" if status == "U" else _KINDS.get(mode, "file"), oid)
    return changes


def _replaced(output: str) -> Iterator[tuple[str, Item | None]]:
    for path, (mode, _, oid, _, status) in _rows(output):
        if status != "U":
            yield path, None if status == "A" else Item(_KINDS.get(mode.removeprefix(":"), "file"), oid)


def _rows(output: str) -> Iterator[tuple[str, list[str]]]:
    """Of a raw diff: each path, with its old and new mode, its old and new id, and its status."""
    fields = output.split("\0")
    return ((path, row.split(" ")) for row, path in zip(fields[::2], fields[1::2], strict=False))


def _differs_from_index(repository: Repository, path: str) -> bool:
    return _hash_file(repository, path) != repository.output("rev-parse", f":0:{path}").strip()


def _hash_file(repository: Repository, path: str) -> str | None:
    return decode(repository.run("hash-object", "--", path).stdout).strip() or None


def _on_disk(repository: Repository, path: str) -> Item | None:
    place = repository.on_disk(path)
    try:
        mode = place.lstat().st_mode
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError:
        # Reading it will say what is wrong, if it turns out to matter.
        return Item("file")
    if stat.S_ISDIR(mode):
        return Item("submodule") if (place / ".git").exists() else None
    return Item("link" if stat.S_ISLNK(mode) else "file")


def _by_folder(changes: Mapping[str, Item | None]) -> dict[str, dict[str, Item | None]]:
    edits: dict[str, dict[str, Item | None]] = {}
    for path, item in changes.items():
        edits.setdefault(parent(path), {})[posixpath.basename(path)] = item
    for folder in {parent(path) for path, item in changes.items() if item}:
        while folder != ".":
            siblings, name = edits.setdefault(parent(folder), {}), posixpath.basename(folder)
            siblings[name] = siblings.get(name) or Item("folder")
            folder = parent(folder)
    return edits


@lru_cache(maxsize=4)
def _whole_tree(repository: Repository, commit: str | None) -> str:
    return repository.output("ls-tree", "-r", "-z", commit) if commit else ""


@lru_cache(maxsize=4)
def _blobs(repository: Repository, commit: str | None) -> dict[str, str]:
    return {path: oid for oid, path in re.findall(r" blob (\w+)\t([^\x00]+)", _whole_tree(repository, commit))}


# Target, candidate and baselines share most of their trees.
@lru_cache(maxsize=4096)
def _read_tree(repository: Repository, oid: str) -> dict[str, Item]:
    return {name: item for name, item in _parse_raw(repository.tree(oid)).items() if item}
