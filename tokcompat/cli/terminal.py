"""Writing to files and the standard streams, whatever their encoding and whether or not anyone still reads them."""

from __future__ import annotations

import errno
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from tokcompat.core.errors import TokcompatError, unwritable
from tokcompat.reports.escape import without_log_commands

# Stand-ins for the signs that reports draw with. Anything else that the terminal lacks becomes an escape.
_ASCII = {"→": "->", "│": "|", "·": "_", "…": "...", "█": "#", "░": "-", "×": "x"}
_QUIET_SECONDS = 0.7


def on_github() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def wants_colour() -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    return os.environ.get("FORCE_COLOR", "0") not in ("", "0") or _understands_escapes(sys.stdout)


def show(text: str) -> None:
    """Write for a person, in the terminal's own encoding."""
    _write(sys.stdout, without_log_commands(text) if on_github() else text, None)


def emit(text: str) -> None:
    """Write for a program: always UTF-8, with LF line ends."""
    _write(sys.stdout, text, "utf-8")


def complain(line: str) -> None:
    with suppress(TokcompatError):
        _write(sys.stderr, f"{without_log_commands(line) if on_github() else line}\n", None)


def write_file(path: Path, text: str, mode: str = "w") -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode, encoding="utf-8", errors="backslashreplace", newline="\n") as file:
            file.write(text)
    except OSError as error:
        raise unwritable("The report", error, path.as_posix()) from None


@contextmanager
def progress() -> Iterator[Callable[[str], None] | None]:
    """One line on a terminal's standard error that names the current step, once the work has turned out to be long."""
    if not _understands_escapes(sys.stderr):
        yield None
        return
    import shutil
    import threading

    from tokcompat.core.quoting import visible

    step, done, start = ["Checking"], threading.Event(), time.monotonic()

    def draw() -> None:
        if done.wait(_QUIET_SECONDS):
            return
        with suppress(TokcompatError):
            while not done.is_set():
                line = f"{time.monotonic() - start:.0f} s  {visible(step[0])}"
                _write(sys.stderr, f"\r{line[: shutil.get_terminal_size().columns - 1]}\x1b[K", None)
                done.wait(0.2)
            _write(sys.stderr, "\r\x1b[K", None)

    def tell(name: str) -> None:
        step[0] = name

    thread = threading.Thread(target=draw, daemon=True)
    thread.start()
    try:
        yield tell
    finally:
        done.set()
        thread.join()


def _understands_escapes(stream: TextIO | None) -> bool:
    if stream is None or not stream.isatty() or os.environ.get("TERM") == "dumb":
        return False
    # The old Windows console prints them as text.
    return os.name != "nt" or any(name in os.environ for name in ("WT_SESSION", "TERM", "TERM_PROGRAM"))


def _write(stream: TextIO | None, text: str, encoding: str | None) -> None:
    if stream is None:
        return
    try:
        if not hasattr(stream, "buffer"):
            stream.write(text)
            return
        stream.flush()
        stream.buffer.write(_encode(text, encoding or stream.encoding))
        stream.buffer.flush()
    except OSError as error:
        # Python flushes again at exit, and would turn a second failure into status 120.
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
        # A reader that has seen enough, such as `head`, changes no verdict. Windows calls that EINVAL.
        if error.errno not in (errno.EPIPE, errno.EINVAL):
            raise TokcompatError(f"The output cannot be written: {error.strerror}.", "Send it elsewhere.") from None


def _encode(text: str, encoding: str) -> bytes:
    try:
        return text.encode(encoding)
    except UnicodeEncodeError:
        missing = {ord(sign): plain for sign, plain in _ASCII.items() if not sign.encode(encoding, "ignore")}
        return text.translate(missing).encode(encoding, "backslashreplace")
