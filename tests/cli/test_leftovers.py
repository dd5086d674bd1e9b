"""What a run starts, and what it leaves behind when it is killed."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests import tiny
from tests.gate.repos import Repo, expect
from tests.runtimes.programs import runtime
from tests.scratch import environment
from tokcompat.core import processes
from tokcompat.core.scratch import scratch_folder

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

ENDLESS = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"


def wait_for(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.02)
    pytest.fail("It did not happen in two minutes.")


def running_with(folder):
    """Each process that has this temporary folder, with its program's name."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if f"TMPDIR={folder}\0".encode() in (process / "environ").read_bytes():
                found[process.name] = (process / "exe").readlink().name
        except OSError:
            continue
    return found


@pytest.mark.programs
@pytest.mark.parametrize("stop", ["SIGTERM", "SIGKILL"])
def test_a_busy_program_ends_with_the_run_and_its_files_go_at_the_latest_with_the_next(tmp_path, stop):
    runtime("transformers.js")
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    folder = tiny.write(tmp_path / "model", tiny.chat_folder())
    code = """import sys; from pathlib import Path
from tokcompat.core.runtime_spec import parse_runtime; from tokcompat.sources.folder import from_path
from tokcompat.cli import _signals_unwind; from tokcompat.core.contract import Spot, Template
from tokcompat.runtimes.pool import Pool
with _signals_unwind(), Pool() as pool:
    node = parse_runtime("transformers.js")
    bundle = pool.load(from_path(Path(sys.argv[1])), node)
    print(flush=True)
    pool.runtime_of(bundle).render(bundle, Template(sys.argv[2], Spot("")), [{}])"""
    command, env = [sys.executable, "-c", code, folder, ENDLESS], os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
        run.stdout.readline()
        (node,) = (pid for pid, name in running_with(scratch).items() if name == "node")
        wait_for(lambda: Path("/proc", node, "stat").read_text().rpartition(")")[2].split()[0] == "R")
        run.send_signal(getattr(signal, stop))
    wait_for(lambda: not running_with(scratch))
    assert any(scratch.iterdir()) == (stop == "SIGKILL")
    with scratch_folder(scratch):
        pass
    assert not any(scratch.iterdir())


def test_a_folder_that_is_in_use_is_not_swept(tmp_path):
    with scratch_folder(tmp_path) as first, scratch_folder(tmp_path):
        assert first.is_dir()
    assert not any(tmp_path.iterdir())


def test_git_removes_its_lock_file_when_it_is_stopped(tmp_path):
    repo = Repo.create(tmp_path / "repo")
    repo.write("README.md", "")
    repo.commit()
    repo.write("README.md", "Changed")
    # The index stays locked while the editor runs, and this one waits for git to end.
    env = environment(GIT_EDITOR="tail --pid=$PPID -f")
    with pytest.raises(subprocess.TimeoutExpired):
        processes.run([processes.find_program("git"), "commit", "--all"], repo.root, env, timeout=1)
    assert not list(repo.root.glob(".git/*.lock"))


@pytest.mark.parametrize("entry", [".", ""])
def test_a_git_in_the_checkout_is_never_run(tmp_path, monkeypatch, entry):
    repo = Repo.create(tmp_path / "repo")
    repo.add_tokenizer()
    repo.write("git", f"#!/bin/sh\ntouch {tmp_path / 'ran'}\n")
    (repo.root / "git").chmod(0o755)
    repo.commit()
    repo.swap()
    monkeypatch.chdir(repo.root)
    expect(repo.check(PATH=f"{entry}:{os.environ['PATH']}"), 1, "token-moved")
    assert not (tmp_path / "ran").exists()
