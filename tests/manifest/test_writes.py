"""Writing the manifest loses nobody's edit."""

import errno
import os
import subprocess
import sys

import pytest
import yaml

from tests.scratch import environment


def test_two_bumps_at_once_are_both_kept_or_one_is_refused(origin):
    origin.duplicate("models/chat", "models/code")
    origin.set("code", path="models/code")
    origin.commit()
    origin.branch()
    origin.swap()
    origin.swap(folder="models/code")
    runs = {
        name: subprocess.Popen([sys.executable, "-m", "tokcompat", "bump", name], cwd=origin.root, env=environment())
        for name in ("chat", "code")
    }
    statuses = {name: process.wait() for name, process in runs.items()}
    entries = yaml.safe_load(origin.read())["tokenizers"]
    assert 0 in statuses.values()
    assert {name: {"2.0.0": 0, "1.0.0": 2}[entries[name]["version"]] for name in runs} == statuses


def test_an_editors_save_during_a_bump_is_kept(repo, command, monkeypatch):
    repo.swap()
    saved = repo.read() + "# A note.\n"
    monkeypatch.setattr(os, "fsync", lambda descriptor: repo.write("tokcompat.yaml", saved))
    assert "was changed while this command ran" in command(repo, "bump", status=2)
    assert repo.read() == saved
    assert not repo.git("ls-files", "--others")


def test_a_full_disk_is_named_and_the_manifest_stays(repo, command, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    repo.swap()
    before = repo.read()
    monkeypatch.setattr(os, "fsync", full)
    assert "Free some space" in command(repo, "bump", status=2)
    assert repo.read() == before


@pytest.mark.skipif(sys.platform == "win32" or os.geteuid() != 0, reason="only root can give a file away")
def test_the_manifest_keeps_its_owner(repo, command):
    repo.swap()
    os.chown(repo.root / "tokcompat.yaml", 1234, 5678)
    command(repo, "bump")
    status = (repo.root / "tokcompat.yaml").stat()
    assert ("2.0.0" in repo.read(), status.st_uid, status.st_gid) == (True, 1234, 5678)


def test_the_draft_of_a_killed_run_goes_with_the_next_write(repo, command):
    repo.swap()
    code = "import os; from tokcompat.cli import main; os.fsync = lambda _: os._exit(9); main(['bump'])"
    subprocess.run([sys.executable, "-c", code], cwd=repo.root, env=environment())
    assert repo.git("ls-files", "--others")
    command(repo, "bump")
    assert not repo.git("ls-files", "--others")
