"""Runs git. Nothing here changes the user's tree, index or refs."""

from __future__ import annotations

import io
import os
import re
import subprocess
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING

from tokcompat.core import processes
from tokcompat.core.errors import NoRepository, Unavailable

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_ENVIRONMENT = {
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
    # A server that has sent nothing for this long is not going to.
    "GIT_HTTP_LOW_SPEED_LIMIT": "1",
    "GIT_HTTP_LOW_SPEED_TIME": "20",
    "LC_ALL": "C",
}
_FIND_FOLDERS = ("rev-parse", "--show-toplevel", "--absolute-git-dir", "--git-common-dir", "--show-prefix")
_LIST_TREES = ("diff-tree", "--stdin", "-z", "--raw", "--no-abbrev", "--ignore-submodules=none")
# By the length of an id: SHA-1 and SHA-256.
_EMPTY_TREES = {
    40: "4b825dc642cb6eb9a060e54bf8d69288fbee4904",
    64: "6ef19b41225c5369f1c104d45d8d85efa9b057b53b14b4b9b939dd74decc5321",
}
# A check gives these nothing but object ids, or learns from them only where objects are kept.
_REPEATABLE = (
    ("merge-base", "--is-ancestor"),
    ("rev-list", "--first-parent"),
    ("ls-tree", "-r"),
    ("config", "--list"),
    ("cat-file", "--batch"),
    ("cat-file", "--batch-check"),
)
_SMALL_BYTES = 16_384
_FOREIGN_OWNER = re.compile("dubious ownership|unsafe repository")


def decode(output: bytes) -> str:
    """Git's paths are UTF-8, whatever the locale."""
    return output.decode("utf-8", "surrogateescape")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def to_system(text: str) -> str:
    """Spell a path from git or a manifest so that the system gets its UTF-8 bytes, whatever the locale."""
    return os.fsdecode(encode(text))


def from_system(text: str) -> str:
    return decode(os.fsencode(text))


def complaint(stderr: bytes) -> str:
    """The line of git's error output that says what went wrong."""
    lines = [line.strip() for line in stderr.decode("utf-8", "replace").splitlines() if line.strip()]
    serious = [line.partition(": ")[2] for line in lines if line.startswith(("fatal: ", "error: "))]
    return (serious or lines or ["no reason given"])[0].rstrip(".")


class Repository:
    """The repository around a folder. Objects are read through long-lived processes, so `close` it."""

    def __init__(self, cwd: Path, env: Mapping[str, str]) -> None:
        # GIT_INDEX_FILE must stay: under `git commit -a` it names the index that is being committed.
        self.env = processes.without_working_directory(env) | _ENVIRONMENT
        if not (program := processes.find_program("git", env)):
            raise _cannot_run("it is not on PATH")
        self.program = program
        self.env.update({name: str(cwd / env[name]) for name in ("GIT_DIR", "GIT_WORK_TREE") if env.get(name)})
        self.root = cwd
        # What its answers have rested on besides object ids: the names that it resolved, and any other command.
        self.names: dict[str, str | None] = {}
        self.is_repeatable = True
        found = self.run(*_FIND_FOLDERS)
        if _FOREIGN_OWNER.search(decode(found.stderr)) and (checkout := _job_checkout(cwd, env)):
            # Unlike safe.directory, naming the repository works for one process in every release of git.
            self.env |= {"GIT_DIR": str(checkout / ".git"), "GIT_WORK_TREE": str(checkout)}
            found = self.run(*_FIND_FOLDERS)
        if found.returncode:
            raise _no_repository(cwd, complaint(found.stderr))
        root, git_dir, common_dir, prefix = os.fsdecode(found.stdout).split("\n")[:4]
        self.root, self.git_dir, self.common_dir = Path(root), Path(git_dir), cwd / common_dir
        # Where the command was started, from the root: empty, or with a final slash.
        self.prefix = from_system(prefix)
        self._readers: dict[tuple[str, ...], subprocess.Popen[bytes]] = {}
        self._lock = threading.RLock()
        # Held while history may be fetched: git cannot deepen a clone twice at once.
        self.fetching = threading.RLock()

    def close(self) -> None:
        with self._lock:
            while self._readers:
                _stop(self._readers.popitem()[1])

    def on_disk(self, path: str) -> Path:
        return self.root / to_system(path)

    def run(
        self, *args: str, timeout: float | None = None, input: bytes = b"", stdout: IO[bytes] | int = subprocess.PIPE
    ) -> subprocess.CompletedProcess[bytes]:
        command = [self.program, *map(to_system, args)]
        self.is_repeatable &= args[:2] in _REPEATABLE
        try:
            return processes.run(command, self.root, self.env, input, timeout, stdout)
        except subprocess.TimeoutExpired:
            return subprocess.CompletedProcess(command, 1, b"", f"no answer in {timeout:.0f} seconds".encode())
        except OSError as error:
            raise _cannot_run(error.strerror) from None

    def output(self, *args: str) -> str:
        done = self.run(*args)
        if done.returncode:
            raise Unavailable(f"`git {args[0]}` failed: {complaint(done.stderr)}.", "Run `git status` and `git fsck`.")
        return decode(done.stdout)

    def small_blobs(self, oids: Iterable[str]) -> dict[str, bytes]:
        """The content of those that are no larger than `_SMALL_BYTES`, or of none if git fails."""
        from tempfile import TemporaryFile

        sizes = self.run("cat-file", "--batch-check", "--buffer", input="\n".join(oids).encode()).stdout
        small = (oid for oid, size in re.findall(rb"(\w+) blob (\d+)", sizes) if int(size) <= _SMALL_BYTES)
        # Git writes each blob by itself, and a pipe would wake us for each.
        with TemporaryFile() as output:
            if self.run("cat-file", "--batch", "--buffer", input=b"\n".join(small), stdout=output).returncode:
                return {}
            output.seek(0)
            headers = iter(lambda: output.readline().split(), [])
            return {oid.decode(): output.read(int(size) + 1)[:-1] for oid, _, size in headers}

    @property
    def is_partial(self) -> bool:
        """Whether this is a partial clone, in which asking about a blob may download it."""
        return any(key.endswith((".promisor", ".partialclone")) for key in self.config)

    @cached_property
    def config(self) -> dict[str, str]:
        pairs = (entry.partition("\n") for entry in self.output("config", "--list", "-z").split("\0"))
        return {key: value for key, _, value in pairs}

    @cached_property
    def remote(self) -> str | None:
        """The remote to fetch from: origin, else the first."""
        names = [key[7:-4] for key in self.config if key.startswith("remote.") and key.endswith(".url")]
        return "origin" if "origin" in names else next(iter(names), None)

    def read(self, name: str) -> tuple[str, bytes] | None:
        """The id and the whole content of the object that `name` stands for, if there is one."""
        with self._lock:
            found = self._ask("--batch", name)
            if not found or found[0] != name:
                self.names[name] = found[0] if found else None
            if found is None:
                return None
            oid, size, stream = found
            return oid, stream.read(size + 1)[:-1]

    def content(self, oid: str) -> bytes:
        found = self.read(oid)
        if found is None:
            raise _missing(oid)
        return found[1]

    def size(self, oid: str) -> int:
        with self._lock:
            found = self._ask("--batch-check", oid)
        if found is None:
            raise _missing(oid)
        return found[1]

    def stream(self, oid: str) -> IO[bytes]:
        return io.BufferedReader(_Blob(self._start("cat-file", "blob", oid), oid), 1 << 16)

    def tree(self, oid: str) -> str:
        """What is directly in a tree, as raw additions. Unlike ls-tree, diff-tree can answer many from one process."""
        with self._lock:
            # It repeats the pair of ids first, and then the slash, which no name can hold.
            answer = self._send(_LIST_TREES, f"{_EMPTY_TREES[len(oid)]} {oid}\n/")
            lines = [answer.readline()]
            while lines[-1] and not lines[-1].endswith(b"/\n"):
                lines.append(answer.readline())
        if len(lines) < 2 or not lines[-1]:
            self.close()
            raise _missing(oid)
        return decode(b"".join(lines[1:]).removesuffix(b"/\n"))

    def _ask(self, mode: str, name: str) -> tuple[str, int, IO[bytes]] | None:
        # Names go through standard input, where none can be taken for an option.
        if any(character in name for character in "\r\n\0"):
            return None
        answer = self._send(("cat-file", mode), name)
        header = answer.readline().split()
        if not header:
            # cat-file gives up when a partial clone cannot fetch the object.
            _stop(self._readers.pop(("cat-file", mode)))
        if not header or not header[-1].isdigit():
            return None
        return header[0].decode(), int(header[-1]), answer

    def _send(self, command: tuple[str, ...], line: str) -> IO[bytes]:
        if command not in self._readers:
            self._readers[command] = self._start(*command)
        reader = self._readers[command]
        assert reader.stdin and reader.stdout
        with suppress(OSError):
            reader.stdin.write(encode(line) + b"\n")
            reader.stdin.flush()
        return reader.stdout

    def _start(self, *args: str) -> subprocess.Popen[bytes]:
        pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
        return subprocess.Popen(
            [self.program, *args], cwd=self.root, env=self.env, stdin=pipe, stdout=pipe, stderr=quiet
        )


class _Blob(io.RawIOBase):
    """A blob as git writes it out, so that reading the start of a large one costs no more than that."""

    def __init__(self, process: subprocess.Popen[bytes], oid: str) -> None:
        self._process = process
        self._oid = oid

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: WriteableBuffer) -> int:
        assert isinstance(self._process.stdout, io.BufferedReader)
        count = self._process.stdout.readinto1(buffer)
        if not count and self._process.wait():
            raise _missing(self._oid)
        return count

    def close(self) -> None:
        _stop(self._process)
        super().close()


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    for pipe in (process.stdin, process.stdout):
        with suppress(OSError):
            assert pipe
            pipe.close()
    process.wait()


def _cannot_run(reason: str | None) -> Unavailable:
    return Unavailable(f"git cannot be run: {reason}.", "Install git and put it on PATH.")


def _missing(oid: str) -> Unavailable:
    return Unavailable(
        f"Git object {oid[:12]} is not in this clone and could not be fetched.",
        f"Make sure that the remote can be reached, then run `git fetch origin {oid}`.",
    )


def _job_checkout(cwd: Path, env: Mapping[str, str]) -> Path | None:
    """The repository that a GitHub job checked out. In a `container:` job it belongs to the runner's user, not ours."""
    if env.get("GITHUB_ACTIONS") != "true" or not env.get("GITHUB_WORKSPACE"):
        return None
    workspace, here = Path(env["GITHUB_WORKSPACE"]).resolve(), cwd.resolve()
    inside = (folder for folder in (here, *here.parents) if folder.is_relative_to(workspace))
    return next((folder for folder in inside if (folder / ".git").exists()), None)


def _no_repository(cwd: Path, reason: str) -> NoRepository:
    if _FOREIGN_OWNER.search(reason):
        fix = "If you trust it, run `git config --global --add safe.directory` with the repository's path."
    else:
        fix = "Run this inside a git checkout. `tokcompat diff OLD NEW` compares two paths without one."
    return NoRepository(f"There is no git repository to work in: {reason}.", fix, cwd.as_posix())
