"""The change to check: the candidate's files, and those of the target that it builds on."""

from __future__ import annotations

import posixpath
from typing import NamedTuple

from tokcompat.core.errors import TokcompatError
from tokcompat.core.names import may_matter
from tokcompat.gate.target import Checkout, Target, confirmed, fork_from, target_in_clone
from tokcompat.sources import snapshot
from tokcompat.sources.git import from_system
from tokcompat.sources.history import boundary, short
from tokcompat.sources.snapshot import Snapshot

_CI_MARKS = ("GITHUB_EVENT_NAME", "GITLAB_CI", "CI_MERGE_REQUEST_DIFF_BASE_SHA", "CI_MERGE_REQUEST_TARGET_BRANCH_NAME")


class Change(NamedTuple):
    checkout: Checkout
    target: Snapshot
    candidate: Snapshot
    # The target commit and how it was chosen.
    description: str
    # False if all that differs is what a job leaves lying about: untracked files, or anything on a scheduled run.
    is_proposed: bool
    # As in `Target`.
    lost: TokcompatError | None


def find_change(checkout: Checkout, named_target: str | None) -> Change:
    return _against(checkout, _find_target(checkout, named_target))


def as_it_stands(checkout: Checkout) -> Change:
    """For work that needs the candidate alone."""
    return _against(checkout, Target(next(iter(checkout.heads), None), "HEAD"))


def _against(checkout: Checkout, target: Target) -> Change:
    repository, untracked = checkout.repository, frozenset[str]()
    if checkout.pushed:
        candidate = snapshot.commit_over(repository, target.commit, checkout.pushed)
    elif checkout.staged:
        candidate = snapshot.index(repository, target.commit)
    else:
        candidate, untracked = snapshot.working_tree(repository, target.commit)
    is_same = checkout.is_at(target) and not candidate.changes
    how = f"{target.how}; nothing differs from it" if is_same else target.how
    description = f"{short(target.commit)} ({how})" if target.commit else how
    # With the target lost, a file that an earlier step rewrote must not pass for the change.
    edits_count = not target.scheduled and (checkout.staged or not target.lost)
    is_proposed = edits_count and len(candidate.changes) > len(untracked)
    return Change(checkout, candidate.without_changes(), candidate, description, is_proposed, target.lost)


def _find_target(checkout: Checkout, named: str | None) -> Target:
    if named := named or checkout.env.get("PRE_COMMIT_FROM_REF"):
        return fork_from(checkout, from_system(named))
    if checkout.pushed and "PRE_COMMIT_REMOTE_NAME" in checkout.env:
        # pre-commit names no earlier commit only where the remote has none of this history.
        return Target(None, "none: this is the first upload")
    if checkout.heads and any(map(checkout.env.get, _CI_MARKS)):
        from tokcompat.gate.events import event_target

        return event_target(checkout)
    target = target_in_clone(checkout)
    if (target.is_guess or target.lost) and _is_everyday_commit(checkout):
        return target._replace(lost=None)
    return confirmed(checkout, target)


def _is_everyday_commit(checkout: Checkout) -> bool:
    """Whether the staged files are so plainly no tokenizer's that the target is not worth a call to the remote."""
    if not checkout.staged or checkout.pushed or boundary(checkout.repository):
        return False
    changed = snapshot.index(checkout.repository, checkout.heads[0]).changes
    names = (posixpath.basename(path) for path in changed if not path.endswith(".py"))
    return bool(changed) and checkout.manifest_path not in changed and not any(map(may_matter, names))
