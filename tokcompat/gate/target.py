"""Finds the target: the commit that a change builds on, as far as the clone and its remote tell."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from tokcompat.core.errors import TokcompatError, Unavailable
from tokcompat.manifest import DEFAULT_PATH, paths
from tokcompat.sources.git import Repository, from_system
from tokcompat.sources.history import (
    find_commit,
    is_ancestor,
    is_full_id,
    local_commit,
    merge_base,
    remote_refs,
    short,
)

if TYPE_CHECKING:
    from tokcompat.core.runtime_spec import RuntimeSpec


_DEFAULT_NAMES = ("main", "master", "trunk", "develop")
_NAME_IT = "Name the branch that this work builds on with --target; `--target HEAD` says that it is this one."


class Target(NamedTuple):
    # None before the first commit.
    commit: str | None
    how: str
    # Why the real target is out of reach, if HEAD had to stand in. Only a baseline can then vouch for a tokenizer.
    lost: TokcompatError | None = None
    scheduled: bool = False
    # Nothing in the clone says for sure which branch is the default. The remote could.
    is_guess: bool = False


class Checkout(NamedTuple):
    """The work that a run was asked to check."""

    repository: Repository
    env: Mapping[str, str]
    # The parents that a commit made now would have.
    heads: list[str]
    # Whether the index is checked, and not the working tree; or else a commit that is not checked out.
    staged: bool
    pushed: str | None
    manifest_path: str
    # A manifest that was asked for by name has to exist.
    manifest_named: bool
    # A runtime in place of the manifest's, and whether one that is not installed must be done without.
    runtime: RuntimeSpec | None = None
    offline: bool = False

    def is_at(self, target: Target) -> bool:
        return self.heads == [target.commit]


def open_checkout(repository: Repository, env: Mapping[str, str], *, staged: bool, manifest: str | None) -> Checkout:
    heads, pushed = _heads(repository, env), None
    is_push = "PRE_COMMIT_REMOTE_NAME" in env
    # pre-commit does not check out what it is asked about, and a push takes nothing from the index.
    if revision := env.get("PRE_COMMIT_TO_REF") or env.get("PRE_COMMIT_LOCAL_BRANCH"):
        commit = find_commit(repository, from_system(revision))
        if is_push or [commit] != heads[:1]:
            heads, pushed = [commit], commit
    # `pre-commit run --all-files` is about the files on disk. Only under `git commit` is the index what counts.
    is_by_hand = "PRE_COMMIT" in env and not (revision or env.get("GIT_INDEX_FILE"))
    path = _manifest_path(repository, manifest) if manifest else DEFAULT_PATH
    return Checkout(repository, env, heads, staged and not is_by_hand, pushed, path, bool(manifest))


def fork_from(checkout: Checkout, revision: str, label: str | None = None) -> Target:
    commit, label = find_commit(checkout.repository, revision), label or short(revision)
    base = merge_base(checkout.repository, commit, checkout.heads) if checkout.heads else None
    return Target(base, f"merge base with {label}") if base else Target(commit, f"{label}, which shares no history")


def target_in_clone(checkout: Checkout) -> Target:
    """Where the work parted from the default branch, as far as the clone's own refs tell."""
    if not checkout.heads:
        return Target(None, "none: this is the first commit")
    patterns = ["refs/heads", *(f"refs/remotes/*/{name}" for name in ("HEAD", *_DEFAULT_NAMES))]
    listing = checkout.repository.output("for-each-ref", "--format=%(refname) %(objectname) %(upstream)", *patterns)
    rows = [line.split(" ") for line in listing.split("\n") if line]
    commits = {ref: commit for ref, commit, _ in rows}
    if defaults := _remote_defaults(commits, followed={upstream for _, _, upstream in rows}):
        is_sure = any(name.endswith(("/HEAD", "/main", "/master")) for name in defaults)
        return _latest_fork(checkout, defaults)._replace(is_guess=not is_sure)
    branches = {ref.removeprefix("refs/heads/"): commit for ref, commit in commits.items()}
    names = [name for name in _DEFAULT_NAMES if name in branches] or list(branches)
    if len(names) != 1 and not set(names).intersection(_DEFAULT_NAMES):
        error = TokcompatError("No branch here is known to be the default one.", _NAME_IT)
        return Target(checkout.heads[0], "HEAD", error, is_guess=True)
    target = _latest_fork(checkout, {names[0]: branches[names[0]]})
    if target.commit != checkout.heads[0]:
        return target
    # After `git init` and `git pull origin BRANCH`, the local main is that very branch.
    return target._replace(how="HEAD", is_guess=True)


def confirmed(checkout: Checkout, guess: Target) -> Target:
    """Asks the remote for its default branch, if the clone could only guess."""
    if not guess.is_guess or checkout.repository.remote is None:
        return guess
    names = ("HEAD", *(f"refs/heads/{name}" for name in _DEFAULT_NAMES))
    try:
        refs = remote_refs(checkout.repository, *names)
        tip = next((find_commit(checkout.repository, refs[name]) for name in names if name in refs), None)
    except Unavailable as error:
        if guess.commit != checkout.heads[0]:
            return guess
        cause = f"This clone has no default branch to compare with, and the remote failed ({error.cause.rstrip('.')})."
        return Target(checkout.heads[0], "HEAD, since the default branch is out of reach", Unavailable(cause, _NAME_IT))
    return _latest_fork(checkout, {"the remote's default branch": tip}) if tip else guess


def _remote_defaults(commits: Mapping[str, str], followed: set[str]) -> dict[str, str]:
    """The default branch of each remote that work is merged into. A remote that is only deployed to does not count."""
    defaults = {}
    for remote in dict.fromkeys(ref.split("/")[2] for ref in commits if ref.startswith("refs/remotes/")):
        refs = [ref for name in ("HEAD", *_DEFAULT_NAMES) if (ref := f"refs/remotes/{remote}/{name}") in commits]
        counts = remote in ("origin", "upstream") or not followed.isdisjoint(refs)
        defaults[refs[0]] = counts
    chosen = [ref for ref, counts in defaults.items() if counts] or list(defaults)[:1]
    return {ref.removeprefix("refs/remotes/"): commits[ref] for ref in chosen}


def _latest_fork(checkout: Checkout, tips: Mapping[str, str]) -> Target:
    """A fork's own main is often behind the one that the work started from."""
    latest = None
    for name, tip in tips.items():
        base = merge_base(checkout.repository, tip, checkout.heads)
        if base and (latest is None or (base != latest[0] and is_ancestor(checkout.repository, latest[0], base))):
            latest = base, f"merge base with {name}"
    if latest is None:
        error = TokcompatError(f"HEAD shares no history with {', '.join(tips)}.", _NAME_IT)
        return Target(checkout.heads[0], "HEAD", error)
    return Target(*latest)


def _heads(repository: Repository, env: Mapping[str, str]) -> list[str]:
    head, merge_head = local_commit(repository, "HEAD"), repository.git_dir / "MERGE_HEAD"
    if head is None:
        return []
    if merge_head.exists():
        return [head, *merge_head.read_text("ascii").split()]
    # `git merge` runs pre-merge-commit before it writes MERGE_HEAD, but exports GITHEAD_<id> for what it merges.
    named = (name.removeprefix("GITHEAD_").lower() for name in env if name.startswith("GITHEAD_"))
    return [head, *(commit for commit in named if is_full_id(commit) and local_commit(repository, commit))]


def _manifest_path(repository: Repository, given: str) -> str:
    """From the repository's root. `given` is from the folder in which the command was started."""
    if os.path.isabs(given):
        folder, name = os.path.split(given)
        root, real = os.path.realpath(repository.root), os.path.join(os.path.realpath(folder), name)
        path = from_system(real.removeprefix(os.path.join(root, "")))
    else:
        path = repository.prefix + from_system(given)
    if paths.flaw(path):
        raise TokcompatError("The manifest is not inside the repository.", "Commit it, so that it has a past.", given)
    return paths.normal(path)
