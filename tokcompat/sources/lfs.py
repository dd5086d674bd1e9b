"""The content behind a Git LFS pointer, downloaded only when it is opened.

A whole file is checked against its pointer. Weights are opened for their header alone, so their download is stopped
as soon as that has arrived.
"""

from __future__ import annotations

import hashlib
import re
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, NamedTuple

from tokcompat.core import limits
from tokcompat.core.errors import Unavailable
from tokcompat.core.scratch import scratch_folder
from tokcompat.core.source import File
from tokcompat.sources.downloads import open_header
from tokcompat.sources.git import Repository, to_system
from tokcompat.sources.snapshot import Snapshot

_POINTER = re.compile(
    rb"version https://(?:git-lfs|hawser)\.github\.com/spec/v1\r?\n"
    rb"(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\r?\nsize ([0-9]+)\s*"
)
# Filters would leave the pointer in place, and eight retries would make a refusal slow.
_SETTINGS = ("lfs.fetchinclude=", "lfs.fetchexclude=", "lfs.transfer.maxretries=1", "lfs.dialtimeout=10")
_POLL_SECONDS = 0.001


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
    return File(
        file.path, pointer.size, partial(_open, snapshot, pointer, file.path, real_path), remote, pointer.sha256
    )


def _open(snapshot: Snapshot, pointer: Pointer, shown: str, real_path: str) -> IO[bytes]:
    repository = snapshot.repository
    stored, checked_out = _stored(repository, pointer), repository.on_disk(real_path)
    # git-lfs checked the hash of weights when it stored them.
    is_weights = shown.endswith((".safetensors", ".gguf")) or pointer.size > limits.FILE_BYTES
    for copy, trusted in ((stored, is_weights), (checked_out, False)):
        if copy.is_file() and copy.stat().st_size == pointer.size:
            stream = copy.open("rb")
            if trusted or _matches(stream, pointer):
                return stream
            stream.close()
    remote, path = repository.remote or "origin", shlex.quote(real_path)
    fetch = f"`git lfs fetch {remote} {snapshot.revision or 'HEAD'} --include {path}`"

    def unavailable(cause: str, fix: str) -> Unavailable:
        return Unavailable(cause, fix, shown).but(revision=snapshot.revision)

    def failure(stderr: bytes) -> Unavailable:
        if b"not a git command" in stderr:
            return unavailable("It is stored in Git LFS, and git-lfs is not installed.", f"Install it and run {fetch}.")
        return unavailable(
            f"Its Git LFS object {pointer.sha256[:12]} is not here and could not be downloaded.",
            f"Run {fetch}. If the server does not have it, its author must run `git lfs push --all`.",
        )

    if stored.is_file():
        raise unavailable("Its Git LFS object does not match its hash.", f"Delete {stored} and run {fetch}.")
    repository.env = {name: value for name, value in repository.env.items() if name != "GIT_LFS_SKIP_SMUDGE"}
    if is_weights:
        return open_header(pointer.size, partial(_first_bytes, repository, pointer, failure))
    return _download(repository, pointer, real_path, failure)


def _smudge(path: str, scratch: Path, *settings: str) -> list[str]:
    # git-lfs installs its hooks whenever it runs. A folder that is thrown away keeps them out of the user's.
    options = [word for setting in (*_SETTINGS, f"core.hooksPath={scratch}", *settings) for word in ("-c", setting)]
    return [*options, "lfs", "smudge", "--", path]


def _download(
    repository: Repository, pointer: Pointer, path: str, failure: Callable[[bytes], Unavailable]
) -> IO[bytes]:
    with scratch_folder() as scratch, ExitStack() as unless_verified:
        content = unless_verified.enter_context(tempfile.TemporaryFile())
        command = _smudge(path, scratch)
        done = repository.run(*command, input=pointer.text, stdout=content, timeout=limits.DOWNLOAD_SECONDS)
        # On failure it prints the pointer, and its exit status cannot be relied on.
        if _matches(content, pointer):
            unless_verified.pop_all()
            return content
    raise failure(done.stderr)


def _first_bytes(
    repository: Repository, pointer: Pointer, failure: Callable[[bytes], Unavailable], count: int
) -> bytes:
    start, stderr = _download_start(repository, pointer, count)
    if len(start) < count:
        raise failure(stderr)
    return start


# A file is opened several times in a check, and a failure is as worth remembering as a success.
@lru_cache(maxsize=16)
def _download_start(repository: Repository, pointer: Pointer, count: int) -> tuple[bytes, bytes]:
    """The first bytes, fewer on failure, and what git-lfs said.

    git-lfs knows the server and the credentials, but writes nothing out until it has the whole file. So it is given
    a storage of its own, and stopped once enough has arrived there.
    """
    with scratch_folder() as scratch:
        storage, config, log = (Path(scratch, name) for name in ("storage", "config", "log"))
        repository.output("config", "--file", str(config), "lfs.storage", str(storage))
        # Set outright, the storage would also be taken for that of a remote on this machine.
        only_here = re.sub(r"[][*?]", r"\\\g<0>", repository.git_dir.as_posix())
        command = _smudge(pointer.sha256, scratch, f"includeIf.gitdir:{only_here}.path={config}")

        def growing() -> list[Path]:
            # A file that is wanted whole is left to arrive, so that git-lfs checks its hash.
            return list(storage.glob(f"incomplete/{pointer.sha256}*")) if count < pointer.size else []

        _run_until(repository, command, pointer.text, log, lambda: _holds(growing(), count))
        for path in (*storage.glob(f"objects/*/*/{pointer.sha256}"), *growing()):
            with path.open("rb") as stream:
                return stream.read(count), log.read_bytes()
        return b"", log.read_bytes()


def _run_until(repository: Repository, command: list[str], stdin: bytes, log: Path, enough: Callable[[], bool]) -> None:
    deadline = time.monotonic() + limits.DOWNLOAD_SECONDS
    with log.open("wb") as stderr:
        process = subprocess.Popen(
            [repository.program, *command],
            cwd=repository.root,
            env=repository.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=stderr,
        )
    try:
        assert process.stdin
        with suppress(BrokenPipeError), process.stdin:
            process.stdin.write(stdin)
        while process.poll() is None and time.monotonic() < deadline and not enough():
            time.sleep(_POLL_SECONDS)
    finally:
        # git hands this signal on to git-lfs, as it could not a kill.
        process.terminate()
        process.wait()


def _holds(paths: Iterable[Path], count: int) -> bool:
    # git-lfs may move a file at any moment.
    with suppress(FileNotFoundError):
        return any(path.stat().st_size >= count for path in paths)
    return False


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
