"""A tokenizer in a repository, at a commit, in the index or in the working tree."""

from __future__ import annotations

import io
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

from tokcompat.core import limits
from tokcompat.core.errors import BrokenFile, TokcompatError
from tokcompat.core.names import FROM_ABOVE, is_surely_read, suggests_tokenizer
from tokcompat.core.source import File, RankSettings, Source
from tokcompat.sources.folder import disk_file, from_path
from tokcompat.sources.git import Repository
from tokcompat.sources.members import Member, Members, members
from tokcompat.sources.snapshot import Disk, Snapshot, join, parent

_READ_WHOLE_BYTES = _LARGEST_SETTINGS = 256 * 1024


def from_snapshot(snapshot: Snapshot, path: str, ranks: RankSettings | None = None) -> Source:
    """A path that does not exist gives a source with no files."""
    return from_path(Path(path)) if isinstance(snapshot, Disk) else from_members(members(snapshot, path), path, ranks)


def from_members(found: Members, path: str, ranks: RankSettings | None = None) -> Source:
    snapshot, by_name, only = found
    folder = parent(path) if only else path
    optional = {name: member for name, member in by_name.items() if not only and not is_surely_read(name)}
    absent = _absent_blobs(snapshot.repository, [member.item.oid for member in optional.values() if member.item.oid])
    in_lfs = _in_lfs(snapshot.repository, [each.real_path for each in optional.values() if each.item.oid in absent])
    files = {}
    for name, member in by_name.items():
        shown = member.real_path if name in FROM_ABOVE or (only and name != only) else join(folder, name)
        if name in optional and member.item.oid in absent and member.real_path not in in_lfs:
            # In a partial clone even asking for the size would download it, and it may be weights.
            files[name] = File(shown, limits.FILE_BYTES, partial(_open_late, snapshot, shown, member), remote=True)
        else:
            files[name] = member_file(snapshot, shown, member)
    return Source(path, files, only, snapshot.revision, ranks or RankSettings())


def file_at(snapshot: Snapshot, path: str) -> File | None:
    found = snapshot.resolve(path)
    return member_file(snapshot, path, Member(*found)) if found and found[1].kind != "folder" else None


def head_at(snapshot: Snapshot, path: str, size: int) -> bytes:
    """The start of a file, to tell what it is. Empty if it is not there, cannot be read or would be a download."""
    with suppress(TokcompatError):
        file = file_at(snapshot, path)
        if file and not file.remote:
            with file.open() as stream:
                return stream.read(size)
    return b""


def settings_at(snapshot: Snapshot, path: str) -> bytes:
    """A file that is to be searched for settings or pins. A vocabulary has none, and would take long."""
    if (
        suggests_tokenizer(path.rpartition("/")[2])
        and len(head_at(snapshot, path, _LARGEST_SETTINGS + 1)) > _LARGEST_SETTINGS
    ):
        return b""
    return head_at(snapshot, path, limits.DEPLOY_FILE_BYTES)


def member_file(snapshot: Snapshot, shown: str, member: Member) -> File:
    if isinstance(snapshot, Disk):
        return disk_file(Path(member.real_path))
    repository, (kind, oid) = snapshot.repository, member.item
    if kind == "conflict":
        return _refused(snapshot, shown, "It has an unresolved merge conflict.", "Resolve it and `git add` the file.")
    if kind == "link" or (oid is None and not _stays_inside(repository, member.real_path)):
        cause = "It is a link that leads nowhere, or out of the repository."
        return replace(_refused(snapshot, shown, cause, "Commit the file itself."), remote=True)
    if oid is None:
        on_disk = disk_file(repository.on_disk(member.real_path))
        file = replace(on_disk, path=shown, open=partial(_open_as, on_disk, shown))
    else:
        size = repository.size(oid)
        file = File(shown, size, partial(_open_blob, repository, oid, size))
    if 0 < file.size < limits.LFS_POINTER_BYTES and _names_a_hash(file):
        from tokcompat.sources import lfs

        return lfs.behind_pointer(snapshot, file, member.real_path) or file
    return file


def _names_a_hash(file: File) -> bool:
    """As every LFS pointer does. Importing what follows one takes a tenth of a second."""
    with suppress(TokcompatError), file.open() as stream:
        return b"sha256:" in stream.read()
    return False


def _absent_blobs(repository: Repository, oids: list[str]) -> set[str]:
    """Which blobs a partial clone has yet to download."""
    if not oids or not repository.is_partial:
        return set()
    # With --missing, rev-list does not fetch; it then lists just the objects that are here.
    here = repository.output("rev-list", "--objects", "--ignore-missing", "--missing=allow-any", *oids, "--")
    return set(oids).difference(here.split())


def _in_lfs(repository: Repository, paths: list[str]) -> set[str]:
    """Which of these paths .gitattributes gives to Git LFS, so that their blobs are only pointers."""
    fields = repository.output("check-attr", "-z", "filter", "--", *paths).split("\0") if paths else []
    return {path for path, value in zip(fields[::3], fields[2::3], strict=False) if value == "lfs"}


def _stays_inside(repository: Repository, path: str) -> bool:
    return repository.on_disk(path).resolve().is_relative_to(repository.root.resolve())


def _open_blob(repository: Repository, oid: str, size: int) -> IO[bytes]:
    return io.BytesIO(repository.content(oid)) if size <= _READ_WHOLE_BYTES else repository.stream(oid)


def _open_late(snapshot: Snapshot, shown: str, member: Member) -> IO[bytes]:
    return member_file(snapshot, shown, member).open()


def _open_as(file: File, shown: str) -> IO[bytes]:
    try:
        return file.open()
    except TokcompatError as error:
        raise error.but(path=shown) from None


def _refused(snapshot: Snapshot, shown: str, cause: str, fix: str) -> File:
    def refuse() -> IO[bytes]:
        raise BrokenFile(cause, fix, shown).but(revision=snapshot.revision)

    return File(shown, 0, refuse)
