"""Remembers the hook's reports, so that later commits on a branch do not pay for its tokenizer change again.

A report is filed under all that is known before the check, and holds all that the check then read. It is used again
only if each of those inputs is still what it was.
"""

from __future__ import annotations

import hashlib
import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from tokcompat.core import limits
from tokcompat.core.decision import Report
from tokcompat.core.errors import TokcompatError
from tokcompat.core.inputs import Input, recording, releases_in
from tokcompat.gate.change import Change
from tokcompat.gate.stored_reports import from_data, to_data
from tokcompat.sources.history import boundary
from tokcompat.sources.snapshot import Item

# On a runner, a pull request's own code may have run in this clone.
_IN_CI = ("GITHUB_ACTIONS", "GITLAB_CI")
_RECHECK = "TOKCOMPAT_RECHECK"
_SETTINGS = ("TOKCOMPAT_", "HF_", "HUGGINGFACE_", "TRANSFORMERS_", "TIKTOKEN_", "XDG_CACHE_HOME")


def remembering(change: Change, check: Callable[[], Report]) -> Report:
    if not _can_remember(change):
        return check()
    # No commit can put a file in git's own folder.
    path = change.checkout.repository.common_dir / "tokcompat" / "reports" / _key(change)
    # Whatever is wrong with the memory costs a check, and no more.
    with suppress(OSError, ValueError, LookupError, TypeError, TokcompatError):
        if not change.checkout.env.get(_RECHECK) and (report := _recall(path, change)):
            return report._replace(target=change.description, is_remembered=True)
    with recording() as inputs:
        report = check()
    with suppress(OSError, ValueError, TypeError, RecursionError, TokcompatError):
        path.unlink(missing_ok=True)
        _store(path, change, inputs, report)
    return report


def _can_remember(change: Change) -> bool:
    """Only the index and commits have an object id for every file."""
    checkout = change.checkout
    has_ids = checkout.staged or checkout.pushed is not None
    return has_ids and change.is_proposed and not change.lost and not any(map(checkout.env.get, _IN_CI))


def _key(change: Change) -> str:
    checkout = change.checkout
    request = checkout.manifest_path, checkout.manifest_named, checkout.runtime, checkout.offline
    settings = sorted(each for each in checkout.env.items() if each[0].startswith(_SETTINGS) and each[0] != _RECHECK)
    history = checkout.repository.root, change.target.commit, boundary(checkout.repository)
    program = sys.version, sorted(_stamps(str(Path(__file__).parents[1]))), list(map(releases_in, sys.path))
    # A chat template can read the date.
    today = time.strftime("%Y-%m-%d")
    return _digest(ascii((request, settings, history, sorted(change.candidate.changes.items()), program, today)))


def _stamps(folder: str) -> Iterator[tuple[str, int, int, int]]:
    """Two builds with one version number can differ, and reading all the code would take too long."""
    for entry in os.scandir(folder):
        if not entry.is_dir():
            status = entry.stat()
            yield entry.path, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        elif entry.name != "__pycache__":
            yield from _stamps(entry.path)


def _recall(path: Path, change: Change) -> Report | None:
    with path.open(encoding="ascii") as file:
        checksum, _, content = file.read(limits.REMEMBERED_REPORT_BYTES).partition("\n")
    if checksum != _digest(path.name + content):
        return None
    stored = json.loads(content)
    if any(_look_up(Input(kind, name), change) != found for kind, name, found in stored["inputs"]):
        return None
    report: Report = from_data(stored["report"])
    return report


def _store(path: Path, change: Change, inputs: set[Input], report: Report) -> None:
    if report.errors or any(each.kind == "unrepeatable" for each in inputs):
        return
    now = {each: _look_up(each, change) for each in inputs}
    if any(each.found not in (None, found) for each, found in now.items()):
        return
    rows = [(each.kind, each.name, found) for each, found in now.items()]
    content = json.dumps({"inputs": rows, "report": to_data(report)})
    text = f"{_digest(path.name + content)}\n{content}"
    if len(text) > limits.REMEMBERED_REPORT_BYTES or from_data(json.loads(content)["report"]) != report:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    # A file that is cut short, or that two runs write at once, fails its checksum.
    path.write_text(text, "ascii")
    newest_first = sorted(path.parent.iterdir(), key=os.path.getmtime, reverse=True)
    for old in newest_first[limits.REMEMBERED_REPORTS :]:
        old.unlink()


def _look_up(read: Input, change: Change) -> str:
    candidate = change.candidate
    if read.kind == "packages":
        return releases_in(read.name)
    if read.kind == "revision":
        found = candidate.repository.read(read.name)
        return found[0] if found else ""
    if read.kind == "path":
        item = candidate.item_at(read.name)
        return _of_items([(read.name, item)] if item else [])
    listing = candidate.possible_members(read.name) if read.kind == "members" else candidate.listing(read.name)
    return _of_items(listing.items())


def _of_items(items: Iterable[tuple[str, Item]]) -> str:
    """A folder's id is left out, since whatever was read in it is an input of its own."""
    return _digest(ascii(sorted((name, kind, kind != "folder" and oid) for name, (kind, oid) in items)))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
