"""Which commit a change is taken to build on, wherever the check runs."""

from typing import NamedTuple

import pytest

from tests.gate.repos import CHAT, Repo, checkout, codes, expect, github

ZERO = "0" * 40


class History(NamedTuple):
    origin: Repo
    fork: str
    main: str
    first_push: str
    feature: str
    test_merge: str


@pytest.fixture(scope="module")
def history(guarded, tmp_path_factory):
    """A pull request of two commits, and a main that has moved on. No tokenizer changes, so checks are quick."""
    origin = guarded.copy(tmp_path_factory.mktemp("history") / "origin")
    origin.set(baseline=None)
    fork = origin.commit()
    origin.branch()
    origin.write("one.md", "1")
    first_push = origin.commit()
    origin.write("two.md", "2")
    feature = origin.commit()
    origin.git("switch", "main")
    origin.write("three.md", "3")
    main = origin.commit()
    origin.git("switch", "--detach")
    origin.git("merge", "--no-ff", "feature")
    origin.git("update-ref", "refs/pull/1/merge", "HEAD")
    test_merge = origin.head()
    origin.git("switch", "main")
    return History(origin, fork, main, first_push, feature, test_merge)


def pull_request(history):
    return {"pull_request": {"base": {"sha": history.fork, "ref": "main"}, "head": {"sha": history.feature}}}


def target_of(report):
    return expect(report, 0).target.split()[0]


EVENTS = {
    "test merge": ("pull_request", "test_merge", pull_request, "main"),
    "head checked out": ("pull_request", "feature", pull_request, "fork"),
    "merge group": ("merge_group", "test_merge", lambda h: {"merge_group": {"base_sha": h.main}}, "main"),
    "push": ("push", "feature", lambda h: {"before": h.first_push, "forced": False}, "first_push"),
    "new branch": ("push", "feature", lambda h: {"before": ZERO}, "fork"),
    "forced on a branch": ("push", "first_push", lambda h: {"before": h.feature, "forced": True}, "fork"),
    "forced on main": ("push", "main", lambda h: {"before": h.feature, "ref": "refs/heads/main"}, "fork"),
    "forced and collected": ("push", "feature", lambda h: {"before": "f" * 40, "forced": True}, "fork"),
    "schedule": ("schedule", "main", lambda h: {}, "main"),
    "by hand": ("workflow_dispatch", "feature", lambda h: {}, "fork"),
}


@pytest.mark.parametrize(("event", "head", "payload", "expected"), EVENTS.values(), ids=EVENTS)
def test_github_events_in_a_checkout_one_commit_deep(history, tmp_path, event, head, payload, expected):
    clone = checkout(history.origin, getattr(history, head), tmp_path)
    sha = history.test_merge if event == "pull_request" else getattr(history, head)
    refs, fetch_head = clone.git("for-each-ref"), clone.read(".git/FETCH_HEAD")
    assert getattr(history, expected).startswith(
        target_of(clone.check(**github(tmp_path, event, sha, **payload(history))))
    )
    assert (clone.git("for-each-ref"), clone.read(".git/FETCH_HEAD")) == (refs, fetch_head)


@pytest.mark.parametrize(
    ("head", "variable", "value", "expected"),
    [
        ("feature", "CI_MERGE_REQUEST_DIFF_BASE_SHA", "fork", "fork"),
        ("test_merge", "CI_MERGE_REQUEST_TARGET_BRANCH_SHA", "main", "main"),
        ("feature", "CI_COMMIT_BEFORE_SHA", "first_push", "first_push"),
        ("feature", "CI_COMMIT_SHA", "feature", "fork"),
    ],
)
def test_gitlab_pipelines(history, tmp_path, head, variable, value, expected):
    clone = checkout(history.origin, getattr(history, head), tmp_path)
    report = clone.check(GITLAB_CI="true", CI_DEFAULT_BRANCH="main", **{variable: getattr(history, value)})
    assert getattr(history, expected).startswith(target_of(report))


@pytest.mark.parametrize("target", [None, "main", "origin/main", "HEAD~2"])
def test_a_shallow_clone_of_one_branch_finds_the_fork(history, tmp_path, target):
    clone = history.origin.clone(tmp_path / "clone", "--depth=1", "--branch=feature")
    assert history.fork.startswith(target_of(clone.check(target=target)))


def test_a_pull_request_whose_head_is_a_merge_is_not_taken_for_the_test_merge(history, tmp_path):
    clone = history.origin.clone(tmp_path / "clone", "--branch=feature")
    clone.swap()
    clone.commit()
    clone.git("merge", "origin/main")
    payload = {"base": {"sha": history.fork, "ref": "main"}, "head": {"sha": clone.head()}}
    expect(clone.check(**github(tmp_path, "pull_request", clone.head(), pull_request=payload)), 1, "token-moved")


def test_pull_request_target_on_the_base_branch_is_refused(history, tmp_path):
    event = github(tmp_path, "pull_request_target", history.main, **pull_request(history))
    expect(history.origin.check(**event), 2, "holds the base branch")


@pytest.mark.parametrize("event", ["pull_request", "workflow_run", "issue_comment", "merge_group"])
@pytest.mark.parametrize("head", ["main", "fork"])
def test_an_event_about_a_change_that_is_not_checked_out_is_refused(history, tmp_path, event, head):
    clone = checkout(history.origin, getattr(history, head), tmp_path)
    payload = {
        "pull_request": pull_request(history),
        "workflow_run": {"workflow_run": {"head_sha": history.feature}},
        "issue_comment": {"issue": {"pull_request": {}}},
        "merge_group": {"merge_group": {"base_sha": clone.head()}},
    }
    sha = history.main if event in ("workflow_run", "issue_comment") else history.test_merge
    expect(clone.check(**github(tmp_path, event, sha, **payload[event])), 2, "holds the base branch")


@pytest.mark.parametrize("event", ["workflow_run", "issue_comment"])
def test_a_later_workflow_that_checks_out_the_change_finds_the_fork(history, tmp_path, event):
    clone = checkout(history.origin, history.feature, tmp_path)
    env = github(tmp_path, event, history.main, workflow_run={"head_sha": history.feature, "pull_requests": []})
    assert history.fork.startswith(target_of(clone.check(**env)))


@pytest.fixture
def broken_branch(origin):
    """Nothing is pinned, so only the right target shows the break."""
    origin.set(baseline=None)
    origin.commit()
    origin.branch()
    origin.swap()
    origin.commit()
    origin.git("switch", "main")
    return origin


def test_a_full_clone_of_one_branch_asks_the_remote(broken_branch, tmp_path):
    clone = broken_branch.clone(tmp_path / "clone", "--single-branch", "--branch=feature")
    expect(clone.check(), 1, "token-moved", f"Target: {broken_branch.head()[:7]}")
    clone.git("remote", "set-url", "origin", tmp_path / "gone")
    expect(clone.check(), 2, "--target")
    clone.write("README.md", "Rewritten by an earlier step")
    expect(clone.check(), 2, "--target")
    clone.git("add", "--all")
    assert not codes(expect(clone.check(staged=True), 0, f"Target: {clone.head()[:7]} (HEAD)"))


@pytest.mark.parametrize("default", ["develop", "trunk", "stable"])
@pytest.mark.parametrize("fetched", [[], ["feature"]])
def test_init_and_fetch_finds_a_default_branch_of_any_name(broken_branch, tmp_path, default, fetched):
    broken_branch.git("branch", "--move", default)
    clone = Repo.create(tmp_path / "clone")
    clone.git("remote", "add", "origin", broken_branch.root.as_uri())
    clone.git("fetch", "origin", *fetched)
    clone.git("reset", "--hard", "origin/feature")
    expect(clone.check(), 1, "token-moved")


def test_with_no_remote_the_default_branch_is_known_by_name_or_by_being_alone(broken_branch):
    repo = broken_branch
    repo.git("branch", "--move", "develop")
    repo.git("switch", "feature")
    expect(repo.check(), 1, "token-moved")
    repo.git("branch", "--move", "develop", "stable")
    expect(repo.check(), 2, "--target")
    repo.git("branch", "--delete", "stable")
    expect(repo.check(), 0, f"Target: {repo.head()[:7]} (HEAD; nothing differs from it)")


@pytest.mark.parametrize(("remote", "track"), [("upstream", "--no-track"), ("source", "--track")])
def test_a_fork_that_is_behind_is_not_blamed_for_upstreams_change(origin, tmp_path, remote, track):
    fork = origin.clone(tmp_path / "fork")
    origin.swap()
    origin.commit()
    fork.git("remote", "add", "--fetch", remote, origin.root.as_uri())
    fork.git("switch", track, "--create", "feature", f"{remote}/main")
    fork.write("README.md", "Edited")
    expect(fork.check(), 0, f"Target: {origin.head()[:7]} (merge base with {remote}/")


def test_a_remote_that_the_branch_was_deployed_to_is_no_target(broken_branch, tmp_path):
    clone = broken_branch.clone(tmp_path / "clone", "--branch=feature")
    clone.git("update-ref", "refs/remotes/staging/main", "HEAD")
    clone.git("update-ref", "refs/remotes/upstream/topic/main", "HEAD")
    expect(clone.check(), 1, "token-moved")


def test_an_event_without_a_base_is_refused(history, tmp_path):
    expect(history.origin.check(**github(tmp_path, "merge_group", history.main)), 2, "--target")


def test_a_lost_commit_on_main_passes_only_what_a_baseline_vouches_for(origin, tmp_path):
    clone = origin.clone(tmp_path / "clone")
    event = github(tmp_path, "push", clone.head(), before="f" * 40, forced=True, ref="refs/heads/main")
    assert "target-lost" in codes(expect(clone.check(**event), 0))
    clone.set(baseline=None)
    clone.git("update-ref", "refs/remotes/origin/main", clone.commit())
    expect(clone.check(**event), 2, "could not be fetched")


def test_a_base_that_cannot_be_fetched_gives_the_command(history, tmp_path):
    clone = checkout(history.origin, history.test_merge, tmp_path)
    clone.git("remote", "set-url", "origin", tmp_path / "gone")
    event = github(tmp_path, "pull_request", history.test_merge, **pull_request(history))
    expect(clone.check(**event), 2, f"git fetch origin {history.main}")
    expect(clone.check(), 2, "--target")


@pytest.mark.parametrize("ref", ["--output=stolen", "-h", "main\nHEAD", "no-such-branch"])
def test_a_ref_is_never_an_option(history, tmp_path, ref):
    clone = history.origin.clone(tmp_path / "clone")
    expect(clone.check(target=ref), 2, "commit")
    assert not clone.git("status", "--porcelain")


def test_several_commits_need_one_bump_though_main_has_moved_on(repo):
    repo.git("switch", "main")
    repo.append()
    repo.set(version="1.1.0")
    repo.commit()
    repo.git("switch", "feature")
    repo.swap()
    repo.set(version="2.0.0")
    repo.commit()
    repo.git("switch", "--detach")
    repo.swap("red", "blue")
    (outcome,) = expect(repo.check(), 0).tokenizers
    assert [finding.rule for judged in outcome.comparisons for finding in judged.comparison.findings] == ["token-moved"]


def test_what_main_brings_into_a_merge_is_not_the_branchs_doing(repo):
    repo.write("one.md", "1")
    repo.commit()
    repo.git("switch", "main")
    repo.swap()
    main = repo.commit()
    repo.git("switch", "feature")
    repo.git("merge", "--no-commit", "main")
    assert main.startswith(target_of(repo.check(staged=True)))


def test_the_remotes_default_branch_comes_before_a_local_main(origin, tmp_path):
    origin.git("branch", "--move", "trunk")
    clone = origin.clone(tmp_path / "clone", "--origin=upstream")
    clone.branch("main")
    clone.write("one.md", "1")
    clone.commit()
    assert origin.head().startswith(target_of(clone.check()))


def test_without_a_default_branch_the_target_is_head(origin):
    origin.git("branch", "--move", "trunk")
    origin.write("README.md", "Edited")
    assert origin.check().target == f"{origin.head()[:7]} (HEAD)"


def test_the_first_commit(bare):
    bare.add_tokenizer()
    bare.set()
    bare.git("add", "--all")
    expect(bare.check(staged=True), 0)
    bare.write(f"{CHAT}/tokenizer.json", "{")
    expect(bare.check(), 2, "models/chat/tokenizer.json")


def test_a_subfolder_of_a_linked_worktree(origin, tmp_path):
    origin.git("worktree", "add", "-b", "feature", tmp_path / "linked tree")
    linked = Repo(tmp_path / "linked tree")
    linked.swap()
    expect(linked.check(within="models"), 1, "token-moved  models/chat/tokenizer.json")


def test_pre_commit_refs_name_both_sides_whatever_is_checked_out(repo):
    repo.swap()
    repo.commit()
    repo.git("switch", "main")
    expect(repo.check(staged=True, PRE_COMMIT_FROM_REF="main", PRE_COMMIT_TO_REF="feature"), 1, "token-moved")


def test_outside_a_repository(tmp_path):
    expect(Repo(tmp_path).check(GIT_CEILING_DIRECTORIES=tmp_path.parent), 2, "no git repository", "tokcompat diff")
