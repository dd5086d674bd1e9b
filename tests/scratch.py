"""Copies of the example tokenizer, repositories that hold one, and tokcompat as a process."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
EXAMPLE = ROOT / "examples" / "tokenizer"
# What would make a scratch repository part of the CI job or the commit that runs these tests.
OUTSIDE = ("GIT_", "GITHUB_", "GITLAB_", "CI_", "RUNNER_", "PRE_COMMIT", "FORCE_COLOR", "NO_COLOR")
# For tests of what gets imported, since coverage has imports of its own.
NO_COVERAGE = {"COVERAGE_PROCESS_CONFIG": "", "COVERAGE_PROCESS_START": ""}
# conftest.py takes these out of this process's environment.
COVERAGE = {name: os.environ[name] for name in NO_COVERAGE if name in os.environ}
# It always runs with no network, since it would otherwise call home.
ACT = (
    *("unshare", "--net", *["--map-root-user"] * (os.name == "posix" and os.geteuid() != 0)),
    *("act", "pull_request", "--json", "--platform", "ubuntu-latest=-self-hosted", "--action-offline-mode"),
    *("--no-cache-server", "--cache-server-addr", "127.0.0.1", "--artifact-server-addr", "127.0.0.1"),
    *("--container-daemon-socket", "-", "--secret", "GITHUB_TOKEN=dummy"),
)


def environment(**extra):
    inherited = {name: value for name, value in (COVERAGE | dict(os.environ)).items() if not name.startswith(OUTSIDE)}
    # These tests start Python hundreds of times.
    inherited.pop("PYTHONDONTWRITEBYTECODE", None)
    identity = {f"GIT_{role}_{field}": "test" for role in ("AUTHOR", "COMMITTER") for field in ("NAME", "EMAIL")}
    isolated = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "PYTHONIOENCODING": "utf-8"}
    path = os.pathsep.join((str(Path(sys.executable).parent), os.environ["PATH"]))
    return {**inherited, **identity, **isolated, "PATH": path, **{name: str(value) for name, value in extra.items()}}


def run(*command, cwd=None, status=0, **env):
    done = subprocess.run(
        [str(word) for word in command], cwd=cwd, env=environment(**env), capture_output=True, encoding="utf-8"
    )
    assert done.returncode == status, f"{command} gave {done.returncode}:\n{done.stdout}\n{done.stderr}"
    return done


def tokcompat(*args, **options):
    return run(sys.executable, "-m", "tokcompat", *args, **options)


def swap(folder):
    path = folder / "tokenizer.json"
    run(sys.executable, ROOT / "examples" / "swap_ids.py", path)
    return folder


def copy(folder):
    return Path(shutil.copytree(EXAMPLE, folder))


def swapped_copy(folder):
    return swap(copy(folder))


def commit(repository, message):
    run("git", "add", "--all", cwd=repository)
    run("git", "commit", "--message", message, cwd=repository)
    return run("git", "rev-parse", "HEAD", cwd=repository).stdout.strip()


def guarded_repository(folder):
    """On main: the example tokenizer in models/chat, and a manifest that pins it."""
    copy(folder / "models" / "chat")
    run("git", "init", "--initial-branch=main", cwd=folder)
    pin = commit(folder, "Add the tokenizer")
    (folder / "tokcompat.yaml").write_text(
        f'schema: 1\ntokenizers:\n  chat:\n    path: models/chat\n    version: 1.0.0\n    baseline: {{git: "{pin}"}}\n'
    )
    commit(folder, "Guard the tokenizer")
    return folder


def project_copy(folder):
    """This project as a git repository, with the edits that are not committed yet."""
    for name in ("action", "requirements", "schema", "tokcompat"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in (".pre-commit-hooks.yaml", "README.md", "action.yml", "pyproject.toml"):
        shutil.copy(ROOT / name, folder)
    run("git", "init", "--initial-branch=main", cwd=folder)
    commit(folder, "tokcompat")
    return folder
