"""The change to judge: a candidate, and the target that it builds on."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Mapping
from typing import NamedTuple

from tokcompat.core.errors import TokcompatError
from tokcompat.gate.target import Target, confirmed, find_heads, fork_from, target_in_clone
from tokcompat.manifest import DEFAULT_PATH, paths
from tokcompat.sources import snapshot
from tokcompat.sources.git import Repository, from_system
from tokcompat.sources.history import boundary, find_commit
from tokcompat.sources.names import may_matter
from tokcompat.sources.snapshot import Snapshot

_CI_MARKS = ("GITHUB_EVENT_NAME", "GITLAB_CI", "CI_MERGE_REQUEST_DIFF_BASE_SHA", "CI_MERGE_REQUEST_TARGET_BRANCH_NAME")


class Change(NamedTuple):
    target: Snapshot
    candidate: Snapshot
    # The target commit and how it was chosen.
    description: str
    manifest_path: str
    # A manifest that was asked for by name has to exist.
    manifest_named: bool
    # False if all that differs is what a job leaves lying about: untracked files, or anything on a scheduled run.
    is_proposed: bool
    # As in `Target`.
    lost: TokcompatError | None


def find_change(
    repository: Repository, *, staged: bool, target: str | None, manifest: str | None, env: Mapping[str, str]
) -> Change:
    heads = find_heads(repository, env)
    path = manifest_path(repository, manifest)
    staged = staged and not _is_pre_commit_by_hand(env)
    pushed = _pushed_commit(repository, heads, env)
    heads = [pushed] if pushed else heads
    found = _find_target(repository, heads, target, env)
    if staged and (found.is_guess or found.lost) and not pushed and _is_everyday_commit(repository, heads[0], path):
        found = found._replace(lost=None)
    else:
        found = confirmed(repository, heads, found)
    untracked: frozenset[str] = frozenset()
    if pushed:
        candidate = snapshot.commit_over(repository, found.commit, pushed)
    elif staged:
        candidate = snapshot.index(repository, found.commit)
    else:
        candidate, untracked = snapshot.working_tree(repository, found.commit)
    is_proposed = len(candidate.changes) > len(untracked) and not found.scheduled
    if [found.commit] == heads and not candidate.changes:
        found = found._replace(how=f"{found.how}; nothing differs from it")
    return Change(
        Snapshot(repository, found.commit),
        candidate,
        str(found),
        path,
        bool(manifest),
        # With the target lost, a file that an earlier step rewrote must not pass for the change.
        is_proposed=is_proposed and (staged or not found.lost),
        lost=found.lost,
    )


def manifest_path(repository: Repository, given: str | None) -> str:
    """From the repository's root. `given` is from the folder in which the command was started."""
    if not given:
        return DEFAULT_PATH
    if os.path.isabs(given):
        folder, name = os.path.split(given)
        root, real = os.path.realpath(repository.root), os.path.join(os.path.realpath(folder), name)
        path = from_system(real.removeprefix(os.path.join(root, "")))
    else:
        path = repository.prefix + from_system(given)
    if paths.flaw(path):
        raise TokcompatError("The manifest is not inside the repository.", "Commit it, so that it has a past.", given)
    return paths.normal(path)


def _find_target(repository: Repository, heads: list[str], named: str | None, env: Mapping[str, str]) -> Target:
    if named := named or env.get("PRE_COMMIT_FROM_REF"):
        return fork_from(repository, heads, from_system(named))
    if heads and any(map(env.get, _CI_MARKS)):
        from tokcompat.gate.events import event_target

        return event_target(repository, heads, env)._replace(is_guess=False)
    return target_in_clone(repository, heads)


def _pushed_commit(repository: Repository, heads: list[str], env: Mapping[str, str]) -> str | None:
    """pre-commit does not check out what it is asked about, and a push takes nothing from the index."""
    revision = env.get("PRE_COMMIT_TO_REF") or env.get("PRE_COMMIT_LOCAL_BRANCH")
    commit = find_commit(repository, from_system(revision)) if revision else None
    return commit if "PRE_COMMIT_REMOTE_NAME" in env or [commit] != heads[:1] else None


def _is_pre_commit_by_hand(env: Mapping[str, str]) -> bool:
    """`pre-commit run --all-files` is about the files on disk. Only under `git commit` is the index what counts."""
    from_git = ("GIT_INDEX_FILE", "PRE_COMMIT_FROM_REF", "PRE_COMMIT_REMOTE_NAME")
    return "PRE_COMMIT" in env and not any(map(env.get, from_git))


def _is_everyday_commit(repository: Repository, head: str, manifest: str) -> bool:
    """Whether the staged files are so plainly no tokenizer's that the target is not worth a call to the remote."""
    changed = snapshot.index(repository, head).changes
    names = (posixpath.basename(path) for path in changed if not path.endswith(".py"))
    return bool(changed) and manifest not in changed and not any(map(may_matter, names)) and not boundary(repository)
