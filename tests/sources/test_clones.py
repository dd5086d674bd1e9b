"""Shallow and partial clones, and Git LFS: what is needed is fetched, and nothing else."""

import hashlib
import shutil

import pytest

from tests.gate.repos import CHAT, Repo, codes, expect

FILE = f"{CHAT}/tokenizer.json"
WEIGHTS = {f"{CHAT}/model.safetensors": b"weights" * 1000, f"{CHAT}/pytorch_model.bin": b"pickle" * 1000}


@pytest.mark.parametrize("spelling", ["full id", "short id", "tag"])
def test_a_shallow_clone_fetches_its_baseline(origin, tmp_path, spelling):
    first = origin.git("rev-parse", "HEAD~")
    origin.git("tag", "--annotate", "--message=Release", "v1", first)
    origin.set(baseline={"git": {"full id": first, "short id": first[:9], "tag": "v1"}[spelling]})
    origin.commit()
    clone = origin.clone(tmp_path / "clone", "--depth=1", "--no-tags")
    report = expect(clone.check(), 0)
    assert report.tokenizers[0].comparisons[0].against == ("baseline", "target")
    assert not codes(report) and not clone.git("tag")


def test_a_full_clone_stays_full(origin, tmp_path):
    origin.branch("release")
    release = origin.commit()
    origin.git("switch", "main")
    clone = origin.clone(tmp_path / "clone", "--single-branch")
    clone.set(baseline={"git": release})
    expect(clone.check(), 0)
    assert clone.git("rev-parse", "--is-shallow-repository") == "false"


def test_waived_drift_is_retraced_in_a_shallow_clone(repo, tmp_path):
    for pair in (("cat", "dog"), ("red", "blue")):
        repo.swap(*pair)
        repo.waive(*repo.fingerprints())
        repo.squash_into_main()
    expect(repo.clone(tmp_path / "clone", "--depth=1", "--branch=main").check(), 0, "already merged")


@pytest.mark.parametrize("omitted", ["blob:none", "tree:0"])
def test_a_partial_clone_fetches_the_tokenizer_but_no_weights(origin, tmp_path, omitted):
    for path, content in WEIGHTS.items():
        origin.write(path, content)
    origin.set(baseline={"git": origin.commit()})
    weights = {origin.git("rev-parse", f"HEAD:{path}") for path in WEIGHTS}
    origin.git("rm", *WEIGHTS)
    origin.swap()
    origin.commit()
    clone = origin.clone(tmp_path / "clone", f"--filter={omitted}")
    clone.git("remote", "set-url", "origin", tmp_path / "gone")
    expect(clone.check(), 2, "git fetch origin")
    clone.git("remote", "set-url", "origin", origin.root.as_uri())
    expect(clone.check(), 1, "token-moved")
    assert weights.isdisjoint(clone.git("cat-file", "--batch-all-objects", "--batch-check=%(objectname)").split())


@pytest.fixture(scope="module")
def lfs_origin(tmp_path_factory):
    """The tokenizer and its weights are in LFS. The branch swaps two IDs."""
    if not shutil.which("git-lfs"):
        pytest.skip("git-lfs is not installed")
    origin = Repo.create(tmp_path_factory.mktemp("lfs") / "origin")
    origin.git("lfs", "install", "--local", "--skip-repo")
    origin.write(".gitattributes", f"{CHAT}/* filter=lfs -text\n")
    origin.add_tokenizer()
    for path, content in WEIGHTS.items():
        origin.write(path, content)
    origin.set(baseline={"git": origin.commit()})
    origin.commit()
    origin.branch()
    origin.swap()
    origin.commit()
    origin.git("switch", "main")
    return origin


def lfs_objects(repo):
    return {path.name for path in repo.root.glob(".git/lfs/objects/*/*/*")}


def test_pointers_on_both_sides_are_fetched_but_not_the_weights(lfs_origin, tmp_path):
    clone = lfs_origin.clone(tmp_path / "clone", "--branch=feature")
    assert clone.read(FILE).startswith("version https://git-lfs")
    expect(clone.check(GIT_LFS_SKIP_SMUDGE=1), 1, "token-moved")
    assert len(lfs_objects(clone)) == 2
    assert lfs_objects(clone).isdisjoint(hashlib.sha256(content).hexdigest() for content in WEIGHTS.values())
    assert not clone.git("status", "--porcelain") and not list(clone.root.glob(".git/hooks/*"))


def test_equal_pointers_need_no_download(lfs_origin, tmp_path):
    clone = lfs_origin.clone(tmp_path / "clone")
    expect(clone.check(), 0)
    clone.set(version="1.0.1")
    clone.write(f"{CHAT}/model.safetensors", clone.read(f"{CHAT}/pytorch_model.bin"))
    expect(clone.check(), 0)
    assert not lfs_objects(clone)


def test_an_edit_to_checked_out_content_is_compared_with_the_stored_object(lfs_origin, tmp_path):
    repo = lfs_origin.copy(tmp_path / "repo")
    for path in WEIGHTS:
        repo.remove(path)
    repo.commit()
    repo.append()
    expect(repo.check(), 1, "token-added")
    repo.git("add", "--all")
    expect(repo.check(staged=True), 1, "token-added")


def test_a_missing_object_gives_the_command(lfs_origin, tmp_path):
    origin = lfs_origin.copy(tmp_path / "origin")
    clone = origin.clone(tmp_path / "clone", "--branch=feature")
    origin.remove(".git/lfs/objects")
    expect(clone.check(), 2, FILE, "could not be downloaded", "git lfs fetch origin")


def test_an_object_that_does_not_match_its_hash_is_never_read(lfs_origin, tmp_path):
    clone = lfs_origin.clone(tmp_path / "clone", "--branch=feature")
    oid = clone.read(FILE).split("sha256:")[1][:64]
    # The unchanged tokenizer has the same size, and would pass.
    clone.write(f".git/lfs/objects/{oid[:2]}/{oid[2:4]}/{oid}", lfs_origin.read(FILE))
    expect(clone.check(), 2, "does not match its hash")
