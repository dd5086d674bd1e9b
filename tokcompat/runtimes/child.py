"""A child process for the libraries, which panic, abort, hang and exhaust memory on bad files."""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from tokcompat.core import limits

# -I keeps the working directory off the path: a module in the checked repository must never be imported.
_START = "import sys; sys.path[:] = sys.argv[1:]; from tokcompat.engines.worker import serve; serve()"
_SINGLE_THREADED = {
    "TOKENIZERS_PARALLELISM": "false",
    "RAYON_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "RUST_BACKTRACE": "0",
}


class ChildFailed(Exception):
    """The child refused a request, or died of it."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class Child:
    """Answers one request at a time. Sending and receiving are apart so that two children can work at once."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-c", _START, *_import_path()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, **_SINGLE_THREADED},
        )
        self._seconds = 0.0
        self._timed_out = False

    def send(self, seconds: float, method: str, *arguments: Any) -> None:
        """`seconds` is CPU time, so that a busy machine does not turn a sound file into a refused one."""
        assert self._process.stdin
        self._seconds = seconds
        # If the child has died, `receive` says so.
        with suppress(OSError):
            pickle.dump((seconds, method, arguments), self._process.stdin, pickle.HIGHEST_PROTOCOL)
            self._process.stdin.flush()

    def receive(self) -> Any:
        assert self._process.stdout
        timer = threading.Timer(self._seconds * limits.WALL_SECONDS_PER_CPU_SECOND, self._time_out)
        timer.daemon = True
        timer.start()
        try:
            done, answer = pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError):
            raise ChildFailed(self._cause_of_death()) from None
        finally:
            timer.cancel()
        if not done:
            raise ChildFailed(answer)
        return answer

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        self.kill()
        self._process.wait()
        for pipe in (self._process.stdin, self._process.stdout):
            with suppress(OSError):
                assert pipe
                pipe.close()

    def _cause_of_death(self) -> str:
        status = self._process.wait()
        if self._timed_out:
            return f"it did not finish within {self._seconds * limits.WALL_SECONDS_PER_CPU_SECOND:.0f} seconds"
        if sys.platform != "win32" and status == -signal.SIGPROF:
            return f"it did not finish within {self._seconds:.0f} seconds of CPU time"
        return "it crashed or ran out of memory"

    def _time_out(self) -> None:
        self._timed_out = True
        self.kill()


def _import_path() -> list[str]:
    here = Path.cwd()
    package_root = str(Path(__file__).parents[2])
    return [entry for entry in sys.path if entry and Path(entry) != here] + [package_root]
