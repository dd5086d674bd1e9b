"""Remembers the hook's reports, so that later commits on a branch do not pay for its tokenizer change again.

The check that is remembered sees only the target and the changes within reach, and both are in the key that its report
is filed under. So no file can have a say in a report without being in its key.
"""

from __future__ import annotations

import hashlib
import os
import pickle
import sys
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tokcompat.core import limits
from tokcompat.core.decision import Report
from tokcompat.core.errors import Transient
from tokcompat.gate.change import Change
from tokcompat.sources.history import boundary

# On a runner, a pull request's own code may have run in this clone.
_IN_CI = ("GITHUB_ACTIONS", "GITLAB_CI")
_RECHECK = "TOKCOMPAT_RECHECK"
_SETTINGS = ("TOKCOMPAT_", "HF_", "HUGGINGFACE_", "TRANSFORMERS_", "TIKTOKEN_", "XDG_CACHE_HOME")

# From a change to its report, and whether all that it compared is fixed by object ids and release numbers.
Check = Callable[[Change], tuple[Report, bool]]


class Memo(NamedTuple):
    report: Report
    # The object that each tag or branch stood for.
    names: Mapping[str, str | None]
    # The folder of installed runtimes, and its state.
    runtimes: tuple[str, str]


def remembering(change: Change, within_reach: Collection[str], check: Check) -> Report:
    checkout = change.checkout
    # Only the index and commits have an object id for every file.
    has_ids = checkout.staged or checkout.pushed is not None
    if not has_ids or not change.is_proposed or change.lost or any(map(checkout.env.get, _IN_CI)):
        return check(change)[0]
    change, repository = change._replace(candidate=change.candidate.with_only(within_reach)), checkout.repository
    # No commit can put a file in git's own folder, and whoever can write there can install a hook.
    path = repository.common_dir / "tokcompat" / "reports" / _key(change)
    # Whatever is wrong with the memory costs a check, and no more.
    with suppress(Exception):
        if not checkout.env.get(_RECHECK) and (report := _recall(path, change)):
            return report._replace(target=change.description, is_remembered=True)
    failures, repository.names, repository.is_repeatable = Transient.count, {}, True
    report, is_fixed = check(change)
    with suppress(OSError, RecursionError):
        path.unlink(missing_ok=True)
        if is_fixed and repository.is_repeatable and Transient.count == failures and not report.errors:
            from tokcompat.runtimes.environments import cache_folder

            _store(path, Memo(report, repository.names, (str(cache_folder()), _state(str(cache_folder())))))
    return report


def _key(change: Change) -> str:
    checkout = change.checkout
    request = checkout.manifest_path, checkout.manifest_named, checkout.runtime, checkout.offline
    settings = sorted(each for each in checkout.env.items() if each[0].startswith(_SETTINGS) and each[0] != _RECHECK)
    history = checkout.repository.root, change.target.commit, boundary(checkout.repository)
    program = sys.version, sorted(_stamps(str(Path(__file__).parents[1]))), list(map(_packages_in, sys.path))
    # A chat template can read the date.
    today = time.strftime("%Y-%m-%d")
    inputs = request, settings, history, sorted(change.candidate.changes.items()), program, today
    return hashlib.sha256(ascii(inputs).encode()).hexdigest()


def _stamps(folder: str) -> Iterator[tuple[str, int, int, int]]:
    """Two builds with one version number can differ, and reading all the code would take too long."""
    for entry in os.scandir(folder):
        if not entry.is_dir():
            status = entry.stat()
            yield entry.path, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        elif entry.name != "__pycache__":
            yield from _stamps(entry.path)


def _packages_in(folder: str) -> list[str]:
    """An installer puts each one's version in the name of its metadata."""
    names = os.listdir(folder) if os.path.isdir(folder) else []
    return sorted(name for name in names if name.endswith((".dist-info", ".egg-info")))


def _state(runtimes: str) -> str:
    return ascii([(each.name, _packages_in(str(each))) for each in sorted(Path(runtimes).glob("*"))])


def _recall(path: Path, change: Change) -> Report | None:
    with path.open("rb") as file:
        checksum, content = file.read(32), file.read(limits.REMEMBERED_REPORT_BYTES)
    if checksum != _checksum(path, content):
        return None
    memo: Memo = pickle.loads(content)
    now = {name: found[0] if (found := change.checkout.repository.read(name)) else None for name in memo.names}
    return memo.report if now == memo.names and _state(memo.runtimes[0]) == memo.runtimes[1] else None


def _store(path: Path, memo: Memo) -> None:
    content = pickle.dumps(memo)
    if len(content) <= limits.REMEMBERED_REPORT_BYTES:
        path.parent.mkdir(parents=True, exist_ok=True)
        # A file that is cut short, or that two runs write at once, fails its checksum.
        path.write_bytes(_checksum(path, content) + content)
        newest_first = sorted(path.parent.iterdir(), key=os.path.getmtime, reverse=True)
        for old in newest_first[limits.REMEMBERED_REPORTS :]:
            old.unlink()


def _checksum(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()
