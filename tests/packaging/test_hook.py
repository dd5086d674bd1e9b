"""The hook as .pre-commit-hooks.yaml defines it, through the real pre-commit and the real `git commit`.

To be quick these use the tokcompat that is already installed. test_hook_install.py lets pre-commit install it.
"""

import json
import shutil
import sys

import pytest
import yaml

from tests.scratch import ROOT, commit, guarded_repository, run, swap

pytestmark = pytest.mark.slow


@pytest.fixture
def repository(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    folder = guarded_repository(tmp_path / "repository")
    return with_hook(folder, "tokcompat")


def with_hook(folder, id):
    (hook,) = (each for each in yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_bytes()) if each["id"] == id)
    entry = hook["entry"].replace("tokcompat", f"'{sys.executable}' -m tokcompat")
    config = {"repos": [{"repo": "local", "hooks": [{**hook, "language": "system", "entry": entry}]}]}
    (folder / ".pre-commit-config.yaml").write_text(yaml.safe_dump(config))
    commit(folder, "Add the hook")
    run(sys.executable, "-m", "pre_commit", "install", cwd=folder)
    return folder


def git_commit(repository, *args, status):
    return run("git", "commit", "--message", "Change", *args, cwd=repository, status=status).stderr


def test_a_staged_break_is_blocked_until_it_is_declared(repository):
    swap(repository / "models" / "chat")
    run("git", "add", "models", cwd=repository)
    assert "token-moved" in git_commit(repository, status=1)
    run(sys.executable, "-m", "tokcompat", "bump", cwd=repository)
    run("git", "add", "tokcompat.yaml", cwd=repository)
    assert "declared" in git_commit(repository, status=0)


@pytest.mark.parametrize("how", ["--all", "models"])
def test_a_break_in_a_temporary_index_is_blocked(repository, how):
    swap(repository / "models" / "chat")
    assert "token-moved" in git_commit(repository, how, status=1)


def test_a_commit_that_only_deletes_is_blocked(repository):
    shutil.rmtree(repository / "models")
    assert "tokenizer-deleted" in git_commit(repository, "--all", status=1)


@pytest.mark.parametrize("files", [["--all-files"], ["--files", "models/chat/tokenizer.json"]])
def test_a_run_by_hand_sees_a_break_that_is_not_staged(repository, files):
    swap(repository / "models" / "chat")
    assert "token-moved" in run(sys.executable, "-m", "pre_commit", "run", *files, cwd=repository, status=1).stdout


def test_a_merge_is_blocked_for_the_branchs_own_break_but_not_for_mains(repository):
    run(sys.executable, "-m", "pre_commit", "install", "--hook-type=pre-merge-commit", cwd=repository)
    run("git", "branch", "feature", cwd=repository)
    run("git", "branch", "other", cwd=repository)
    swap(repository / "models" / "chat")
    git_commit(repository, "--all", "--no-verify", status=0)
    run("git", "switch", "other", cwd=repository)
    swap(repository / "models" / "chat")
    run("git", "commit", "--all", "--no-verify", "--message=Not on main", cwd=repository)
    run("git", "switch", "feature", cwd=repository)
    (repository / "notes.md").write_text("Notes")
    commit(repository, "Add notes")
    assert "token-moved" in run("git", "merge", "--no-edit", "other", cwd=repository, status=1).stderr
    run("git", "merge", "--abort", cwd=repository)
    assert "no tokenizer changed" in run("git", "merge", "--no-edit", "main", cwd=repository).stderr


def test_a_staged_fix_does_not_hide_the_break_that_is_pushed(repository, tmp_path):
    run("git", "clone", "--bare", repository, tmp_path / "remote")
    run("git", "remote", "add", "--fetch", "origin", tmp_path / "remote", cwd=repository)
    run(sys.executable, "-m", "pre_commit", "install", "--hook-type=pre-push", cwd=repository)
    swap(repository / "models" / "chat")
    git_commit(repository, "--all", "--no-verify", status=0)
    run("git", "checkout", "HEAD~", "--", "models", cwd=repository)
    assert "token-moved" in run("git", "push", "origin", "main", cwd=repository, status=1).stdout


def test_a_break_that_is_not_staged_blocks_nothing(repository):
    swap(repository / "models" / "chat")
    (repository / "notes.md").write_text("Notes")
    run("git", "add", "notes.md", cwd=repository)
    assert "no tokenizer changed" in git_commit(repository, status=0)


def test_a_push_of_a_break_is_blocked(repository, tmp_path):
    run("git", "clone", "--bare", repository, tmp_path / "remote")
    run("git", "remote", "add", "origin", tmp_path / "remote", cwd=repository)
    run("git", "fetch", "origin", cwd=repository)
    run(sys.executable, "-m", "pre_commit", "install", "--hook-type", "pre-push", cwd=repository)
    swap(repository / "models" / "chat")
    git_commit(repository, "--all", "--no-verify", status=0)
    assert "token-moved" in run("git", "push", "origin", "main", cwd=repository, status=1).stdout


def never_stop(repository):
    config = repository / "models" / "chat" / "config.json"
    config.write_text(json.dumps(json.loads(config.read_bytes()) | {"eos_token_id": 0}))
    (repository / "models" / "chat" / "generation_config.json").unlink(missing_ok=True)


def test_a_first_upload_is_linted(repository, tmp_path):
    never_stop(repository)
    (repository / "tokcompat.yaml").unlink()
    git_commit(repository, "--all", "--no-verify", status=0)
    run("git", "init", "--bare", tmp_path / "remote")
    run("git", "remote", "add", "origin", tmp_path / "remote", cwd=repository)
    run(sys.executable, "-m", "pre_commit", "install", "--hook-type=pre-push", cwd=repository)
    assert "stop-misses-turn-end" in run("git", "push", "origin", "main", cwd=repository, status=1).stdout


def test_the_lint_hook_runs_when_a_tokenizers_file_is_committed(repository):
    with_hook(repository, "tokcompat-lint")
    never_stop(repository)
    assert "stop-misses-turn-end" in git_commit(repository, "--all", status=1)
    git_commit(repository, "--all", "--no-verify", status=0)
    (repository / "notes.md").write_text("Notes")
    run("git", "add", "notes.md", cwd=repository)
    assert "Skipped" in git_commit(repository, status=0)
