"""The Dockerfile, built and run by buildah, which needs no daemon."""

import json
import os

import pytest

from tests.scratch import ROOT, guarded_repository, run, swap

pytestmark = pytest.mark.installs

BUILDAH = ("buildah", "--storage-driver", "vfs")


@pytest.fixture
def container():
    base = os.environ.get("TOKCOMPAT_BASE_IMAGE")
    local = ("--pull-never", "--build-arg", f"BASE={base}") if base else ()
    run(*BUILDAH, "build", "--isolation", "chroot", *local, "--tag", "tokcompat-test", ROOT)
    name = run(*BUILDAH, "from", "--pull-never", "tokcompat-test").stdout.strip()
    yield name
    run(*BUILDAH, "rm", name)
    run(*BUILDAH, "rmi", "tokcompat-test")


def test_the_entry_point_checks_a_repository_that_another_user_owns(container, tmp_path):
    config = json.loads(run(*BUILDAH, "inspect", container).stdout)["OCIv1"]["config"]
    inside = (*BUILDAH, "run", "--isolation", "chroot", "--volume", f"{tmp_path}:{config['WorkingDir']}", container)
    guarded_repository(tmp_path)
    run("chown", "-R", "1001", tmp_path)
    assert run(*inside, *config["Entrypoint"], *config["Cmd"]).stdout.startswith("Passed")
    swap(tmp_path / "models" / "chat")
    assert "token-moved" in run(*inside, *config["Entrypoint"], *config["Cmd"], status=1).stdout
    assert run(*inside, "git", "lfs", "version").stdout.startswith("git-lfs/")
