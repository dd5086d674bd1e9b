"""Writes reports and progress to files and the standard streams, whatever their encoding, even if nobody reads them."""

from __future__ import annotations

import errno
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from tokcompat.core.errors import TokcompatError, unwritable
from tokcompat.core.phrasing import visible
from tokcompat.reports.markup import without_log_commands

# Stand-ins for the signs that reports draw with. Anything else that the terminal lacks becomes an escape.
_ASCII = {"→": "->", "│": "|", "·": "_", "…": "...", "█": "#", "░": "-", "×": "x"}
_QUIET_SECONDS, _REDRAW_SECONDS = 0.7, 0.2


def on_github() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def wants_colour() -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    return os.environ.get("FORCE_COLOR", "0") not in ("", "0") or understands_escapes(sys.stdout)


def show(text: str) -> None:
    """Write for a person, in the terminal's own encoding."""
    _write(sys.stdout, without_log_commands(text) if on_github() else text, None)


def say(line: str) -> None:
    """One line for a person, which may quote users' text."""
    show(f"{visible(line)}\n")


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


def understands_escapes(stream: TextIO | None) -> bool:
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


@contextmanager
def showing_progress() -> Iterator[Callable[[str], None] | None]:
    if not understands_escapes(sys.stderr):
        yield None
        return
    steps, done = ["Checking"], threading.Event()
    thread = threading.Thread(target=_draw, args=(steps, done), daemon=True)
    thread.start()
    try:
        yield steps.append
    finally:
        done.set()
        thread.join()


def _draw(steps: list[str], done: threading.Event) -> None:
    if done.wait(_QUIET_SECONDS):
        return
    from shutil import get_terminal_size

    from tqdm import tqdm

    columns, rows = get_terminal_size()
    with tqdm(bar_format="{elapsed}  {desc}", leave=False, ncols=columns - 1, nrows=rows) as line:
        while not done.is_set():
            line.set_description_str(visible(steps[-1]))
            done.wait(_REDRAW_SECONDS)
