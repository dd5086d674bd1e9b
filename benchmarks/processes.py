"""Measuring one whole process, children included."""

import subprocess
import time
from contextlib import suppress
from pathlib import Path


def seconds(command, folder, status):
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, capture_output=True)
    elapsed = time.perf_counter() - start
    assert done.returncode == status, (command, done.stdout[-2000:], done.stderr[-2000:])
    return elapsed


def peak_memory(command, folder, status):
    """The highest sum of resident bytes over the process tree. Sampling takes time, so it has a run of its own."""
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    peak = 0
    while process.poll() is None:
        peak = max(peak, _resident(process.pid))
        time.sleep(0.01)
    assert process.returncode == status, command
    return peak


def timed_with_memory(command, folder, status):
    """Both from one run, for work so long that the sampling does not show."""
    start = time.perf_counter()
    peak = peak_memory(command, folder, status)
    return time.perf_counter() - start, peak


def _resident(pid):
    total = 0
    # The process may end at any moment.
    with suppress(OSError):
        total += int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096
        for task in Path(f"/proc/{pid}/task").iterdir():
            total += sum(map(_resident, (task / "children").read_text().split()))
    return total
