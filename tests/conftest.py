import gc
import os
import sys

import pytest

from tests.fork_server import forking
from tests.gate.repos import CHAT, Repo
from tests.scratch import NO_COVERAGE, environment
from tokcompat.cli import main
from tokcompat.runtimes import child


def pytest_configure():
    # As in the command's own process. Each full collection walks every test and every library that was imported.
    gc.set_threshold(100_000)


@pytest.fixture(scope="session", autouse=True)
def coverage_of_commands_only():
    """The libraries' children are killed before they could report, and the oracles run none of our code.

    Tracing them would only take time, so a process is measured only if it gets `environment()`.
    """
    for name in NO_COVERAGE:
        os.environ.pop(name, None)


@pytest.fixture(scope="session")
def fork_server(coverage_of_commands_only):
    with forking() as stand_in:
        yield stand_in


@pytest.fixture(autouse=True)
def forked_children(request):
    """Libraries are not safe to fork on macOS, and Windows cannot."""
    if sys.platform == "linux":
        request.getfixturevalue("monkeypatch").setattr(child, "subprocess", request.getfixturevalue("fork_server"))


@pytest.fixture(scope="session")
def guarded(tmp_path_factory):
    """Shared, so only to be copied. On main: the tokenizer, then a manifest that pins that commit at 1.0.0."""
    repo = Repo.create(tmp_path_factory.mktemp("guarded") / "repo")
    repo.add_tokenizer()
    repo.write("README.md", "Models\n")
    repo.set(baseline={"git": repo.commit(), "path": CHAT, "version": "1.0.0"})
    repo.commit()
    return repo


@pytest.fixture
def origin(guarded, tmp_path):
    """A guarded repository with main checked out."""
    return guarded.copy(tmp_path / "repo")


@pytest.fixture
def repo(origin):
    """A guarded repository with a new branch checked out."""
    origin.branch()
    return origin


@pytest.fixture
def bare(tmp_path):
    """A repository with no commit and no manifest."""
    return Repo.create(tmp_path / "bare")


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs the command line in a repository, asserts its exit status, and returns all that it printed."""
    isolated = environment(**NO_COVERAGE)
    for name in os.environ.keys() - isolated.keys():
        monkeypatch.delenv(name)
    for name, value in isolated.items():
        monkeypatch.setenv(name, value)

    def run(repo, *words, status=0):
        monkeypatch.chdir(repo.root)
        code = main(words)
        printed = "".join(capsys.readouterr())
        assert code == status, printed
        return printed

    return run
