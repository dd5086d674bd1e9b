"""The target that a CI event implies, on GitHub and on GitLab."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tokcompat.core.errors import TokcompatError, Unavailable
from tokcompat.gate.target import Target, default_target, fork_from
from tokcompat.sources.git import Repository
from tokcompat.sources.history import find_commit, parents, remote_refs

_AFTER_OTHER_RUNS = ("workflow_run", "check_run", "check_suite")


def event_target(repository: Repository, heads: list[str], env: Mapping[str, str]) -> Target:
    return (_on_github if env.get("GITHUB_EVENT_NAME") else _on_gitlab)(repository, heads, env)


def _on_github(repository: Repository, heads: list[str], env: Mapping[str, str]) -> Target:
    name, event = env["GITHUB_EVENT_NAME"], _payload(env)
    target = _github_target(repository, heads, env, event)
    if [target.commit] != heads or target.lost or target.scheduled:
        return target
    # HEAD is on the target branch. That is fine for a run by hand or for a tag, but not if the event is about a change.
    about = _text(event, name, "head_sha") or (env.get("GITHUB_SHA") if name in ("push", "merge_group") else None)
    if about not in (None, heads[0]) or name == "issue_comment":
        raise _wrong_checkout(name)
    return _without_base(repository, heads, env) if name in _AFTER_OTHER_RUNS else target


def _github_target(repository: Repository, heads: list[str], env: Mapping[str, str], event: dict[str, Any]) -> Target:
    name = env["GITHUB_EVENT_NAME"]
    if name == "schedule":
        return Target(heads[0], "HEAD, on a scheduled run", scheduled=True)
    default = _text(event, "repository", "default_branch")
    if name.startswith("pull_request"):
        return _pull_request(repository, heads, env, event)
    if name == "merge_group":
        base = _text(event, "merge_group", "base_sha")
        if base is None:
            return _without_base(repository, heads, env)
        return Target(find_commit(repository, base), "the merge group's base")
    if name == "push":
        if "before" not in event:
            return _without_base(repository, heads, env)
        ref = _text(event, "ref") or env.get("GITHUB_REF")
        on_default = default is None or ref == f"refs/heads/{default}"
        return _push(repository, heads, _text(event, "before"), event.get("forced"), default, on_default)
    return _fork_from_default(repository, heads, _text(event, name, "pull_requests", 0, "base", "ref") or default)


def _pull_request(repository: Repository, heads: list[str], env: Mapping[str, str], event: dict[str, Any]) -> Target:
    name, head = env["GITHUB_EVENT_NAME"], heads[0]
    proposed, merged = _text(event, "pull_request", "head", "sha"), parents(repository, head)
    if name == "pull_request_target" and head == env.get("GITHUB_SHA") != proposed:
        raise _wrong_checkout(name)
    # The event's base.sha can be older than what GitHub merged into, so the test merge itself is asked.
    if head == env.get("GITHUB_SHA") != proposed and len(merged) == 2:
        return Target(find_commit(repository, merged[0]), "first parent of the test merge")
    base = _text(event, "pull_request", "base", "sha")
    holds_it = head in (proposed, env.get("GITHUB_SHA")) or proposed in (*heads, *merged)
    if branch := _text(event, "pull_request", "base", "ref") or env.get("GITHUB_BASE_REF"):
        try:
            target = _fork_from_branch(repository, heads, branch)
            if [target.commit] != heads:
                return target
            # HEAD is on the base branch, which is right only once the pull request is merged.
            if not holds_it:
                raise _wrong_checkout(name)
        except Unavailable:
            if base is None:
                raise
    if base is None:
        return _without_base(repository, heads, env)
    target = fork_from(repository, heads, base, "the pull request's base")
    if [target.commit] == heads and head != proposed:
        raise _wrong_checkout(name)
    return target


def _wrong_checkout(event_name: str) -> TokcompatError:
    return TokcompatError(
        f"Under {event_name} this checkout holds the base branch, not the change, so there is nothing to compare.",
        "Run the workflow on pull_request with the default checkout, which needs no token or secret; "
        "or give actions/checkout the change's commit as `ref`.",
    )


def _on_gitlab(repository: Repository, heads: list[str], env: Mapping[str, str]) -> Target:
    # Set only in merged-results pipelines, where HEAD is a test merge into that commit.
    if merged_into := env.get("CI_MERGE_REQUEST_TARGET_BRANCH_SHA"):
        return fork_from(repository, heads, merged_into, "the merge request's target")
    if base := env.get("CI_MERGE_REQUEST_DIFF_BASE_SHA"):
        return Target(find_commit(repository, base), "the merge request's base")
    if branch := env.get("CI_MERGE_REQUEST_TARGET_BRANCH_NAME"):
        return _fork_from_branch(repository, heads, branch)
    if env.get("CI_PIPELINE_SOURCE") == "schedule":
        return Target(heads[0], "HEAD, on a scheduled run", scheduled=True)
    default = env.get("CI_DEFAULT_BRANCH")
    on_default = not default or env.get("CI_COMMIT_BRANCH") == default
    return _push(repository, heads, env.get("CI_COMMIT_BEFORE_SHA"), None, default, on_default)


def _push(
    repository: Repository, heads: list[str], before: str | None, forced: object, default: str | None, on_default: bool
) -> Target:
    """`forced` is None where the event does not say."""
    if not before or not before.strip("0"):
        return _fork_from_default(repository, heads, default)
    try:
        commit = find_commit(repository, before)
    except Unavailable as error:
        if not forced and not _answers(repository):
            raise
        # A force push has left that commit unreachable.
        target = _fork_from_default(repository, heads, default)
        return target._replace(lost=error) if target.commit == heads[0] else target
    if forced is False:
        return Target(commit, "the branch before the push")
    target = fork_from(repository, heads, commit, "the branch before the push")
    # A rebased branch now builds on the default branch, whose own changes are not this push's.
    return target if target.commit == commit or on_default else _fork_from_default(repository, heads, default)


def _fork_from_default(repository: Repository, heads: list[str], default: str | None) -> Target:
    return _fork_from_branch(repository, heads, default) if default else default_target(repository, heads)


def _fork_from_branch(repository: Repository, heads: list[str], branch: str) -> Target:
    ref = f"refs/remotes/{repository.remote}/{branch}" if repository.remote else f"refs/heads/{branch}"
    return fork_from(repository, heads, ref, branch)


def _answers(repository: Repository) -> bool:
    with suppress(Unavailable):
        remote_refs(repository, "HEAD")
        return True
    return False


def _payload(env: Mapping[str, str]) -> dict[str, Any]:
    # What is needed from it and missing is reported where it is needed.
    with suppress(OSError, ValueError):
        if isinstance(event := json.loads(Path(env.get("GITHUB_EVENT_PATH", "")).read_bytes()), dict):
            return event
    return {}


def _text(data: Any, *keys: str | int) -> str | None:
    try:
        for key in keys:
            data = data[key]
    except (LookupError, TypeError):
        return None
    return data if isinstance(data, str) and data else None


def _without_base(repository: Repository, heads: list[str], env: Mapping[str, str]) -> Target:
    error = TokcompatError(
        f"The {env['GITHUB_EVENT_NAME']} event cannot be read, or does not say which commit the change builds on.",
        "Name that commit with --target, or with the Action's `target` input.",
        env.get("GITHUB_EVENT_PATH"),
    )
    target = default_target(repository, heads)
    return target._replace(lost=error) if target.commit == heads[0] else target
