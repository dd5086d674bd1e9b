"""What the repository's lock files pin, before and after a change."""

from __future__ import annotations

from collections.abc import Iterable

from tokcompat.core import limits
from tokcompat.core.errors import BrokenFile, TokcompatError
from tokcompat.core.runtime_spec import RuntimeSpec
from tokcompat.gate.change import Change
from tokcompat.runtimes import locks
from tokcompat.sources.names import is_named_like_lock_file, is_vendored
from tokcompat.sources.snapshot import Snapshot
from tokcompat.sources.tracked import file_at


def pinned_in(snapshot: Snapshot, path: str) -> RuntimeSpec:
    try:
        return locks.pinned_runtime(path, _content(snapshot, path))
    except TokcompatError as error:
        error.revision = snapshot.revision
        raise


def pins_in(snapshot: Snapshot, path: str) -> dict[str, locks.PinnedRelease]:
    """By package."""
    return {pin.package: pin for pin in _pins(snapshot, path)}


def may_move_runtime(change: Change, path: str) -> bool:
    """False if the file is untouched, or pins the same releases as before."""
    try:
        is_untouched = change.target.resolve(path) == change.candidate.resolve(path)
        return not is_untouched and not pinned_in(change.target, path).same_program(pinned_in(change.candidate, path))
    except TokcompatError:
        return True


def moved_transformers(change: Change, path: str) -> tuple[str, str, int] | None:
    """The old release, the new one and its line."""
    new = _transformers_lines(change.candidate, path)
    old = _transformers_lines(change.target, path) if new else {}
    # A lock file may pin one release for each Python or platform.
    arrived = [release for release in new if release not in old]
    if not old or not arrived:
        return None
    return next((release for release in old if release not in new), next(iter(old))), arrived[0], new[arrived[0]]


def nearest_first(paths: Iterable[str]) -> list[str]:
    """The lock files among these. In one folder, a tool's own comes before requirements, then the plainest name."""
    found = (path for path in paths if is_named_like_lock_file(path) and not is_vendored(path))
    return sorted(found, key=lambda path: (path.count("/"), path.endswith((".txt", ".in")), len(path), path))


def _transformers_lines(snapshot: Snapshot, path: str) -> dict[str, int]:
    ours = (pin for pin in _pins(snapshot, path) if pin.package == "transformers")
    return {pin.version or "an unpublished build": pin.line for pin in ours}


def _pins(snapshot: Snapshot, path: str) -> list[locks.PinnedRelease]:
    """None of a file that cannot be read."""
    try:
        return locks.pins(path, _content(snapshot, path))
    except BrokenFile:
        return []


def _content(snapshot: Snapshot, path: str) -> bytes:
    file = file_at(snapshot, path)
    if file is None:
        raise BrokenFile("There is no such lock file.", "Correct `runtime` in the manifest, or `git add` it.", path)
    if file.size > limits.LOCK_FILE_BYTES:
        cause = f"It is larger than {limits.LOCK_FILE_BYTES // limits.MIB} MiB, the limit for a lock file."
        raise BrokenFile(cause, "Name the release in the manifest, as in `runtime: transformers==VERSION`.", path)
    with file.open() as stream:
        return stream.read()
