"""Finds the target: the commit that a change builds on."""

from __future__ import annotations

from typing import NamedTuple

from tokcompat.errors import TokcompatError, Unavailable
from tokcompat.sources.git import Repository
from tokcompat.sources.history import boundary, find_commit, local_commit, merge_base, remote_refs, short


class Target(NamedTuple):
    # None before the first commit.
    commit: str | None
    how: str
    # Why the real target is out of reach, if HEAD had to stand in. Only a baseline can then vouch for a tokenizer.
    lost: TokcompatError | None = None
    scheduled: bool = False

    def __str__(self) -> str:
        return f"{short(self.commit)} ({self.how})" if self.commit else self.how


def find_heads(repository: Repository) -> list[str]:
    """The parents that a commit made now would have."""
    head, merging = local_commit(repository, "HEAD"), repository.git_dir / "MERGE_HEAD"
    return [head, *(merging.read_text("ascii").split() if merging.exists() else ())] if head else []


def fork_from(repository: Repository, heads: list[str], revision: str, label: str | None = None) -> Target:
    commit, label = find_commit(repository, revision), label or short(revision)
    base = merge_base(repository, commit, heads) if heads else None
    return Target(base, f"merge base with {label}") if base else Target(commit, f"{label}, which shares no history")


def default_target(repository: Repository, heads: list[str]) -> Target:
    if not heads:
        return Target(None, "none: this is the first commit")
    name, commit = _default_branch(repository) or ("", None)
    if commit is None and repository.remote and boundary(repository):
        # A shallow clone of one branch has no other, so only the remote knows which is the default.
        try:
            name, commit = "the remote's default branch", _remote_head(repository)
        except Unavailable as error:
            return Target(heads[0], "HEAD, since the default branch is out of reach", error)
    base = commit and merge_base(repository, commit, heads)
    return Target(base, f"merge base with {name}") if base else Target(heads[0], "HEAD")


def _default_branch(repository: Repository) -> tuple[str, str] | None:
    for name in ("origin/HEAD", "origin/main", "origin/master"):
        if commit := local_commit(repository, f"refs/remotes/{name}"):
            return name, commit
    remote = repository.remote
    refs = [f"refs/remotes/{remote}/{name}" for name in ("HEAD", "main", "master") if remote not in (None, "origin")]
    for ref in (*refs, "refs/heads/main", "refs/heads/master"):
        if commit := local_commit(repository, ref):
            return ref.split("/", 2)[2], commit
    return None


def _remote_head(repository: Repository) -> str | None:
    try:
        oid = remote_refs(repository, "HEAD").get("HEAD")
    except Unavailable as error:
        raise Unavailable(
            f"This shallow clone has no default branch to compare with, and the remote failed ({error.cause}).",
            "Fetch that branch and name it with --target.",
        ) from None
    return oid and find_commit(repository, oid)
