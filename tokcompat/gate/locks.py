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
    """By package. None of a file that cannot be read."""
    try:
        return {pin.package: pin for pin in locks.pins(path, _content(snapshot, path))}
    except BrokenFile:
        return {}


def may_move_runtime(change: Change, path: str) -> bool:
    """False if the file is untouched, or pins the same releases as before."""
    try:
        is_untouched = change.target.resolve(path) == change.candidate.resolve(path)
        return not is_untouched and not pinned_in(change.target, path).same_program(pinned_in(change.candidate, path))
    except TokcompatError:
        return True


def moved_transformers(change: Change, path: str) -> tuple[str, str, int] | None:
    """The old release, the new one and its line."""
    new = pins_in(change.candidate, path).get("transformers")
    old = new and pins_in(change.target, path).get("transformers")
    if not old or not new or old.version == new.version:
        return None
    return old.version or "an unpublished build", new.version or "an unpublished build", new.line


def nearest_first(paths: Iterable[str]) -> list[str]:
    """The lock files among these. In one folder, a tool's own comes before requirements, then the plainest name."""
    found = (path for path in paths if is_named_like_lock_file(path) and not is_vendored(path))
    return sorted(found, key=lambda path: (path.count("/"), path.endswith((".txt", ".in")), len(path), path))


def _content(snapshot: Snapshot, path: str) -> bytes:
    file = file_at(snapshot, path)
    if file is None:
        raise BrokenFile("There is no such lock file.", "Correct `runtime` in the manifest, or `git add` it.", path)
    if file.size > limits.LOCK_FILE_BYTES:
        cause = f"It is larger than {limits.LOCK_FILE_BYTES // limits.MIB} MiB, the limit for a lock file."
        raise BrokenFile(cause, "Name the release in the manifest, as in `runtime: transformers==VERSION`.", path)
    with file.open() as stream:
        return stream.read()
