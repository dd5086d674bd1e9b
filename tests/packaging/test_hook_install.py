"""pre-commit installs the hook from a clone of this project."""

import sys

import pytest

from tests.scratch import commit, guarded_repository, project_copy, run, swap

pytestmark = pytest.mark.installs

PRE_COMMIT_CI_LIMIT = 250 * 2**20


def test_the_installed_hook_blocks_and_fits_pre_commit_ci(tmp_path):
    project, repository = project_copy(tmp_path / "project"), guarded_repository(tmp_path / "repository")
    revision = run("git", "rev-parse", "HEAD", cwd=project).stdout.strip()
    (repository / ".pre-commit-config.yaml").write_text(
        f'repos:\n  - repo: {project.as_uri()}\n    rev: "{revision}"\n    hooks:\n      - id: tokcompat\n'
    )
    commit(repository, "Add the hook")
    home = {"PRE_COMMIT_HOME": tmp_path / "home"}
    run(sys.executable, "-m", "pre_commit", "install", "--install-hooks", cwd=repository, **home)

    swap(repository / "models" / "chat")
    assert "token-moved" in run("git", "commit", "--all", "--message", "Swap", cwd=repository, status=1, **home).stderr
    size = sum(path.lstat().st_size for path in (tmp_path / "home").rglob("*"))
    print(f"the hook's clone and environment take {size / 2**20:.0f} MiB")
    assert size < PRE_COMMIT_CI_LIMIT
