"""The target that a CI event implies, on GitHub and on GitLab."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from tokcompat.core.errors import TokcompatError, Unavailable
from tokcompat.gate.target import Checkout, Target, confirmed, fork_from, target_in_clone
from tokcompat.sources.history import find_commit, parents, remote_refs

_AFTER_OTHER_RUNS = ("workflow_run", "check_run", "check_suite")


def event_target(checkout: Checkout) -> Target:
    name = checkout.env.get("GITHUB_EVENT_NAME")
    if (name or checkout.env.get("CI_PIPELINE_SOURCE")) == "schedule":
        return Target(checkout.heads[0], "HEAD, on a scheduled run", scheduled=True)
    if not name:
        return _on_gitlab(checkout)
    event = {}
    # What is needed from it and missing is reported where it is needed.
    with suppress(OSError, ValueError):
        event = json.loads(Path(checkout.env.get("GITHUB_EVENT_PATH", "")).read_bytes())
    target = _on_github(checkout, name, event)
    if not checkout.is_at(target) or target.lost:
        return target
    # HEAD is on the target branch. That is fine for a run by hand or for a tag, but not if the event is about a change.
    about = checkout.env.get("GITHUB_SHA") if name in ("push", "merge_group") else _text(event, name, "head_sha")
    if about not in (None, target.commit) or name == "issue_comment":
        raise _wrong_checkout(name)
    return _without_base(checkout) if name in _AFTER_OTHER_RUNS else target


def _on_github(checkout: Checkout, name: str, event: Any) -> Target:
    default = _text(event, "repository", "default_branch")
    if name.startswith("pull_request"):
        return _pull_request(checkout, name, event)
    if name == "merge_group" and (base := _text(event, "merge_group", "base_sha")):
        return Target(find_commit(checkout.repository, base), "the merge group's base")
    if name == "push" and (before := _text(event, "before")):
        on_default = (_text(event, "ref") or checkout.env.get("GITHUB_REF")) == f"refs/heads/{default}"
        return _push(checkout, before, event.get("forced"), default, on_default)
    if name in ("merge_group", "push"):
        return _without_base(checkout)
    return _fork_from_branch(checkout, _text(event, name, "pull_requests", 0, "base", "ref") or default)


def _pull_request(checkout: Checkout, name: str, event: Any) -> Target:
    head, of_event = checkout.heads[0], checkout.env.get("GITHUB_SHA")
    proposed, merged = _text(event, "pull_request", "head", "sha"), parents(checkout.repository, head)
    if head == of_event != proposed:
        if name == "pull_request_target":
            raise _wrong_checkout(name)
        # The event's base.sha can be older than what GitHub merged into, so the test merge itself is asked.
        if len(merged) == 2:
            return Target(find_commit(checkout.repository, merged[0]), "first parent of the test merge")
    base = _text(event, "pull_request", "base", "sha")
    if branch := _text(event, "pull_request", "base", "ref") or checkout.env.get("GITHUB_BASE_REF"):
        try:
            target = _fork_from_branch(checkout, branch)
            if not checkout.is_at(target):
                return target
            # HEAD is on the base branch, which is right only once the pull request is merged.
            if head != of_event and proposed not in (head, *merged):
                raise _wrong_checkout(name)
        except Unavailable:
            if base is None:
                raise
    if base is None:
        return _without_base(checkout)
    target = fork_from(checkout, base, "the pull request's base")
    if checkout.is_at(target) and head != proposed:
        raise _wrong_checkout(name)
    return target


def _on_gitlab(checkout: Checkout) -> Target:
    env = checkout.env
    # Set only in merged-results pipelines, where HEAD is a test merge into that commit.
    if merged_into := env.get("CI_MERGE_REQUEST_TARGET_BRANCH_SHA"):
        return fork_from(checkout, merged_into, "the merge request's target")
    if base := env.get("CI_MERGE_REQUEST_DIFF_BASE_SHA"):
        return Target(find_commit(checkout.repository, base), "the merge request's base")
    if branch := env.get("CI_MERGE_REQUEST_TARGET_BRANCH_NAME"):
        return _fork_from_branch(checkout, branch)
    default = env.get("CI_DEFAULT_BRANCH")
    return _push(checkout, env.get("CI_COMMIT_BEFORE_SHA", ""), None, default, env.get("CI_COMMIT_BRANCH") == default)


def _push(checkout: Checkout, before: str, forced: object, default: str | None, on_default: bool) -> Target:
    """`forced` is None where the event does not say."""
    if not before.strip("0"):
        return _fork_from_branch(checkout, default)
    try:
        commit = find_commit(checkout.repository, before)
    except Unavailable as error:
        if not forced and not _remote_answers(checkout):
            raise
        # A force push has left that commit unreachable.
        return _instead(checkout, error, default)
    if forced is False:
        return Target(commit, "the branch before the push")
    target = fork_from(checkout, commit, "the branch before the push")
    # A rebased branch now builds on the default branch, whose own changes are not this push's.
    return target if target.commit == commit or on_default or not default else _fork_from_branch(checkout, default)


def _fork_from_branch(checkout: Checkout, branch: str | None) -> Target:
    """None is the default branch."""
    if not branch:
        return confirmed(checkout, target_in_clone(checkout))
    remote = checkout.repository.remote
    return fork_from(checkout, f"refs/remotes/{remote}/{branch}" if remote else f"refs/heads/{branch}", branch)


def _instead(checkout: Checkout, error: TokcompatError, default: str | None = None) -> Target:
    """The default branch stands in for a base that cannot be had, unless HEAD is on it."""
    target = _fork_from_branch(checkout, default)
    return target._replace(lost=error) if target.commit == checkout.heads[0] else target


def _without_base(checkout: Checkout) -> Target:
    name = checkout.env["GITHUB_EVENT_NAME"]
    cause = f"The {name} event cannot be read, or does not say which commit the change builds on."
    fix = "Name that commit with --target, or with the Action's `target` input."
    return _instead(checkout, TokcompatError(cause, fix, checkout.env.get("GITHUB_EVENT_PATH")))


def _wrong_checkout(event_name: str) -> TokcompatError:
    return TokcompatError(
        f"Under {event_name} this checkout holds the base branch, not the change, so there is nothing to compare.",
        "Run the workflow on pull_request with the default checkout, which needs no token or secret; "
        "or give actions/checkout the change's commit as `ref`.",
    )


def _remote_answers(checkout: Checkout) -> bool:
    with suppress(Unavailable):
        remote_refs(checkout.repository, "HEAD")
        return True
    return False


def _text(data: Any, *keys: str | int) -> str | None:
    try:
        for key in keys:
            data = data[key]
    except (LookupError, TypeError):
        return None
    return data if isinstance(data, str) and data else None
