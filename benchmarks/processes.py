"""Measuring one whole process, children included."""

import statistics
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

SCRIPTS = Path(sys.executable).parent
TOKCOMPAT = [SCRIPTS / "tokcompat"] if (SCRIPTS / "tokcompat").exists() else [sys.executable, "-m", "tokcompat"]
_SAMPLING_SECONDS = 0.025


class Cost(NamedTuple):
    seconds: float
    # The highest sum of resident bytes over the process tree.
    memory: float


def cost(command, folder, status):
    peaks, ended = [0], threading.Event()

    def sample():
        while not ended.wait(_SAMPLING_SECONDS):
            peaks.append(_resident(process.pid))

    start = time.perf_counter()
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        threading.Thread(target=sample, daemon=True).start()
        output, _ = process.communicate()
    elapsed = time.perf_counter() - start
    ended.set()
    assert process.returncode == status, (command, output[-2000:])
    return Cost(elapsed, max(peaks))


def medians(commands, runs):
    """Each command is (words, folder, expected status). They take turns, so that drift reaches all alike."""
    rounds = [[cost(*command) for command in commands] for _ in range(runs)]
    return [Cost(*map(statistics.median, zip(*costs, strict=True))) for costs in zip(*rounds, strict=True)]


def _resident(pid):
    total = 0
    # The process may end at any moment.
    with suppress(OSError):
        total += int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096
        for task in Path(f"/proc/{pid}/task").iterdir():
            total += sum(map(_resident, (task / "children").read_text().split()))
    return total
