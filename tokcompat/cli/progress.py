"""One line on a terminal's standard error that names the current step, once the work has turned out to be long."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tokcompat.cli.terminal import understands_escapes
from tokcompat.core.quoting import visible

_QUIET_SECONDS, _REDRAW_SECONDS = 0.7, 0.2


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
