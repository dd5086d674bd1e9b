"""The content behind a Git LFS pointer, downloaded only when it is opened and always checked against the pointer."""

from __future__ import annotations

import hashlib
import re
import shlex
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from tokcompat import limits
from tokcompat.errors import Unavailable
from tokcompat.sources import File
from tokcompat.sources.git import Repository, to_system
from tokcompat.sources.snapshot import Snapshot

_POINTER = re.compile(
    rb"version https://(?:git-lfs|hawser)\.github\.com/spec/v1\r?\n"
    rb"(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\r?\nsize ([0-9]+)\s*"
)
# Filters would leave the pointer in place, and eight retries would make a refusal slow.
_SETTINGS = ("lfs.fetchinclude=", "lfs.fetchexclude=", "lfs.transfer.maxretries=1", "lfs.dialtimeout=10")


class Pointer(NamedTuple):
    sha256: str
    size: int
    text: bytes


def behind_pointer(snapshot: Snapshot, file: File, real_path: str) -> File | None:
    """The file that a small file points to, or None if it is no pointer."""
    try:
        with file.open() as stream:
            text = stream.read(limits.LFS_POINTER_BYTES)
    except Unavailable:
        return None
    match = _POINTER.fullmatch(text)
    if match is None:
        return None
    pointer = Pointer(match[1].decode(), int(match[2]), text.replace(b"\r\n", b"\n"))
    remote = not _stored(snapshot.repository, pointer).is_file()
    return File(file.path, pointer.size, partial(_open, snapshot, pointer, file.path, real_path), remote)


def _open(snapshot: Snapshot, pointer: Pointer, shown: str, real_path: str) -> IO[bytes]:
    repository = snapshot.repository
    stored, checked_out = _stored(repository, pointer), repository.on_disk(real_path)
    # Weights are opened for their header alone, and git-lfs checked their hash when it stored them.
    is_weights = real_path.endswith(".safetensors") or pointer.size > limits.FILE_BYTES
    for copy, trusted in ((stored, is_weights), (checked_out, False)):
        if copy.is_file() and copy.stat().st_size == pointer.size:
            stream = copy.open("rb")
            if trusted or _matches(stream, pointer):
                return stream
            stream.close()
    remote, path = repository.remote or "origin", shlex.quote(real_path)
    fetch = f"`git lfs fetch {remote} {snapshot.revision or 'HEAD'} --include {path}`"
    try:
        if stored.is_file():
            raise Unavailable("Its Git LFS object does not match its hash.", f"Delete {stored} and run {fetch}.")
        return _download(repository, pointer, real_path, fetch)
    except Unavailable as error:
        error.path, error.revision = shown, snapshot.revision
        raise


def _download(repository: Repository, pointer: Pointer, path: str, fetch: str) -> IO[bytes]:
    repository.env.pop("GIT_LFS_SKIP_SMUDGE", None)
    # git-lfs installs its hooks whenever it runs. A folder that is thrown away keeps them out of the user's.
    with tempfile.TemporaryDirectory() as hooks, ExitStack() as unless_verified:
        content = unless_verified.enter_context(tempfile.TemporaryFile())
        settings = [word for setting in (*_SETTINGS, f"core.hooksPath={hooks}") for word in ("-c", setting)]
        command = (*settings, "lfs", "smudge", "--", path)
        done = repository.run(*command, input=pointer.text, stdout=content, timeout=limits.DOWNLOAD_SECONDS)
        # On failure it prints the pointer, and its exit status cannot be relied on.
        if _matches(content, pointer):
            unless_verified.pop_all()
            return content
    if b"not a git command" in done.stderr:
        raise Unavailable("It is stored in Git LFS, and git-lfs is not installed.", f"Install it and run {fetch}.")
    raise Unavailable(
        f"Its Git LFS object {pointer.sha256[:12]} is not here and could not be downloaded.",
        f"Run {fetch}. If the server does not have it, its author must run `git lfs push --all`.",
    )


def _stored(repository: Repository, pointer: Pointer) -> Path:
    storage = repository.common_dir / to_system(repository.config.get("lfs.storage") or "lfs")
    return storage / "objects" / pointer.sha256[:2] / pointer.sha256[2:4] / pointer.sha256


def _matches(stream: IO[bytes], pointer: Pointer) -> bool:
    digest = hashlib.sha256()
    stream.seek(0)
    while chunk := stream.read(limits.MIB):
        digest.update(chunk)
    stream.seek(0)
    return digest.hexdigest() == pointer.sha256
