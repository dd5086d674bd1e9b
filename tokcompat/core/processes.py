"""Starting other programs: never one that lies in the checkout, and never so that it outlives the run."""

from __future__ import annotations

import atexit
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import IO

_SUFFIXES = (".exe", ".cmd", ".bat") if sys.platform == "win32" else ("",)
_SECONDS_TO_TIDY_UP = 2


def find_program(name: str, env: Mapping[str, str] = os.environ) -> str | None:
    """The program's absolute path. On Windows, `shutil.which` and a bare name look in the working directory first."""
    paths = (os.path.join(folder, name + suffix) for folder in _search_path(env) for suffix in _SUFFIXES)
    return next((path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), None)


def without_working_directory(env: Mapping[str, str]) -> dict[str, str]:
    """The environment for a program that starts others by name, as git does git-lfs."""
    return {**env, "PATH": os.pathsep.join(_search_path(env)), "NoDefaultCurrentDirectoryInExePath": "1"}


def run(
    command: Sequence[str | Path],
    cwd: str | Path,
    env: Mapping[str, str],
    input: bytes = b"",
    timeout: float | None = None,
    stdout: IO[bytes] | int = subprocess.PIPE,
) -> subprocess.CompletedProcess[bytes]:
    """As `subprocess.run`, but the program is asked to stop before it is killed, so git removes its lock files."""
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=cwd, env=env, stdin=pipe, stdout=stdout, stderr=pipe) as process:
        # An interrupt unwinds only the main thread.
        stop = atexit.register(partial(_stop, process))
        try:
            output, errors = process.communicate(input, timeout)
        finally:
            stop()
            atexit.unregister(stop)
    return subprocess.CompletedProcess(command, process.returncode, output, errors)


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(_SECONDS_TO_TIDY_UP)
    except subprocess.TimeoutExpired:
        process.kill()


def _search_path(env: Mapping[str, str]) -> list[str]:
    return [folder for folder in os.get_exec_path(env) if os.path.isabs(folder)]
