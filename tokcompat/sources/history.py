"""Finds commits, and fetches those that a shallow or single-branch clone lacks. Fetching moves no ref."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tokcompat.core import limits
from tokcompat.core.errors import TokcompatError, Unavailable
from tokcompat.sources.git import Repository, complaint, decode

_FETCH = ("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-auto-gc", "--no-recurse-submodules")
_DEEPER = ("--deepen=32", "--deepen=512", "--unshallow")


def is_full_id(revision: str) -> bool:
    return len(revision) in (40, 64) and is_id(revision)


def is_id(revision: str) -> bool:
    return len(revision) >= 4 and not revision.lower().strip("0123456789abcdef")


def short(revision: str) -> str:
    return revision[:7] if is_full_id(revision) else revision


def local_commit(repository: Repository, revision: str) -> str | None:
    found = repository.read(f"{revision}^{{commit}}")
    return found[0] if found else None


def parents(repository: Repository, commit: str) -> list[str]:
    """As the commit itself lists them: in a shallow clone `HEAD^` fails, but this does not."""
    header = decode(repository.content(commit).partition(b"\n\n")[0])
    return [line.removeprefix("parent ") for line in header.split("\n") if line.startswith("parent ")]


def boundary(repository: Repository) -> list[str]:
    """The commits at which a shallow clone's history is cut off; none in a full clone."""
    shallow = repository.common_dir / "shallow"
    return shallow.read_text("ascii").split() if shallow.exists() else []


def find_commit(repository: Repository, revision: str) -> str:
    """The commit that an id, tag or branch names, here or on the remote."""
    if not revision or revision.startswith("-") or re.search(r"[\x00-\x1f]", revision):
        raise TokcompatError(f"{revision!r} cannot be the name of a commit.", "Give a commit id, a tag or a branch.")
    if commit := local_commit(repository, revision):
        return commit
    remote = repository.remote
    if remote is None:
        raise Unavailable(
            f"There is no commit {revision} in this repository, and no remote to fetch it from.",
            f"Correct the name, or add a remote and run `git fetch origin {revision}`.",
        )
    if commit := local_commit(repository, f"refs/remotes/{remote}/{revision}"):
        return commit
    name = revision.removeprefix("refs/remotes/").removeprefix(f"{remote}/")
    try:
        with repository.fetching:
            commit = _fetch_commit(repository, name) or _find_in_older_history(repository, revision)
        reason = f"{remote} does not have it"
    except Unavailable as error:
        reason = error.cause
    if commit is None:
        unshallow = " --unshallow" if boundary(repository) else ""
        command = f"git fetch {remote} {name}" if is_full_id(name) else f"git fetch --tags{unshallow} {remote}"
        raise Unavailable(
            f"Commit {revision} is not in this clone and could not be fetched ({reason}).",
            f"Run `{command}`, or correct the name if there is no such commit.",
        )
    return commit


def is_tag(repository: Repository, name: str) -> bool:
    ref = f"refs/tags/{name.removeprefix('refs/tags/')}"
    if local_commit(repository, ref) or local_commit(repository, name):
        return local_commit(repository, ref) is not None
    try:
        return ref in remote_refs(repository, ref)
    except Unavailable:
        return False


def is_ancestor(repository: Repository, commit: str, of: str) -> bool:
    return not repository.run("merge-base", "--is-ancestor", commit, of).returncode


def merge_base(repository: Repository, other: str, heads: Sequence[str]) -> str | None:
    """Where a merge of `heads` parted from `other`. None if their histories are unrelated."""
    if other in heads or any(other in parents(repository, head) for head in heads):
        return other
    steps = iter(_DEEPER)
    while True:
        base = decode(repository.run("merge-base", other, *heads).stdout).strip() or None
        if base == other or not _is_cut_off(repository, [other, *heads], base):
            return base
        try:
            _fetch(repository, next(steps), boundary(repository))
        except StopIteration:
            return base
        except Unavailable as error:
            if base:
                return base
            raise Unavailable(
                f"This shallow clone does not reach back to where it parted from {short(other)}, "
                f"and more history could not be fetched ({error.cause}).",
                "Run `git fetch --unshallow`, or give actions/checkout `fetch-depth: 0`.",
            ) from None


def earlier_states(repository: Repository, commit: str, paths: Sequence[str], count: int) -> list[str]:
    """For each of the last changes to `paths` on a commit's first-parent line, newest first, the commit before it."""
    last_changes = ("rev-list", "--first-parent", f"--max-count={count}", commit, "--", *paths)
    with repository.fetching:
        for step in (*_DEEPER, None):
            changes = repository.output(*last_changes).split()
            cut = boundary(repository)
            if step is None or not set(changes).intersection(cut):
                break
            try:
                _fetch(repository, step, cut)
            except Unavailable:
                break
    return [parent for change in changes if change not in cut for parent in parents(repository, change)[:1]]


def remote_refs(repository: Repository, *names: str) -> dict[str, str]:
    listing = _network(repository, ["ls-remote"], names, limits.REMOTE_ANSWER_SECONDS)
    return {name: oid for oid, _, name in (line.partition("\t") for line in listing.splitlines())}


def _fetch_commit(repository: Repository, name: str) -> str | None:
    oid: str | None = name
    if not is_full_id(name):
        spellings = (name, f"refs/tags/{name}", f"refs/heads/{name}")
        refs = remote_refs(repository, *spellings)
        oid = next((refs[spelling] for spelling in spellings if spelling in refs), None)
    if oid is None:
        return None
    if local_commit(repository, oid) is None:
        # A depth would make a full clone shallow.
        _fetch(repository, "--depth=1" if boundary(repository) else None, [oid])
    return local_commit(repository, oid)


def _find_in_older_history(repository: Repository, revision: str) -> str | None:
    """A remote cannot be asked for an abbreviated id or for `HEAD~3`, but enough history holds them."""
    if not is_id(revision) and not re.search(r"[~^]", revision):
        return None
    for step in _DEEPER:
        if cut := boundary(repository):
            _fetch(repository, step, cut)
            if commit := local_commit(repository, revision):
                return commit
    return None


def _is_cut_off(repository: Repository, tips: Sequence[str], base: str | None) -> bool:
    """Whether missing history could hide a merge base, or a later one than `base`."""
    cut = set(boundary(repository))
    return bool(cut and cut.intersection(repository.output("rev-list", *tips, *([f"^{base}"] if base else [])).split()))


def _fetch(repository: Repository, depth: str | None, oids: Sequence[str]) -> None:
    _network(repository, [*_FETCH, *([depth] if depth else [])], oids, limits.DOWNLOAD_SECONDS)
    # A reader that is already running still believes in the old boundary.
    repository.close()


def _network(repository: Repository, command: Sequence[str], wanted: Sequence[str], seconds: int) -> str:
    if repository.remote is None:
        raise Unavailable("there is no remote", "")
    done = repository.run(*command, "--", repository.remote, *wanted, timeout=seconds)
    if done.returncode:
        # Only the reason: the caller knows what was wanted, and words the message.
        raise Unavailable(complaint(done.stderr), "")
    return decode(done.stdout)
