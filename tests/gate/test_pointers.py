"""Links, submodules and DVC files that come to point at another tokenizer."""

import os

import pytest

from tests.gate.repos import CHAT, Repo, codes, expect

needs_links = pytest.mark.skipif(os.name == "nt", reason="links need privileges on Windows")


def link(repo, path, destination):
    (repo.root / path).unlink(missing_ok=True)
    (repo.root / path).symlink_to(destination)


@needs_links
@pytest.mark.parametrize("within", ["", "/tokenizer"])
def test_a_retargeted_link_is_compared(bare, within):
    for release in ("v1", "v2", "v3"):
        bare.add_tokenizer(f"releases/{release}{within}")
    bare.swap(folder=f"releases/v3{within}")
    link(bare, "current", "releases/v1")
    bare.commit()
    link(bare, "current", "releases/v2")
    expect(bare.check(), 0)
    link(bare, "current", "releases/v3")
    bare.git("add", "--all")
    expect(bare.check(staged=True), 1, f"token-moved  current{within}/tokenizer.json")


@needs_links
def test_a_retargeted_link_that_an_entry_guards_is_reported_once(bare):
    for release in ("v1", "v2"):
        bare.add_tokenizer(release)
    bare.swap(folder="v2")
    link(bare, "current", "v1")
    bare.set(path="current")
    bare.commit()
    link(bare, "current", "v2")
    assert not codes(expect(bare.check(), 1, "token-moved"))


@needs_links
def test_a_retargeted_link_out_of_the_repository_is_named(bare):
    link(bare, "model", "/mnt/v1")
    bare.commit()
    link(bare, "model", "/mnt/v2")
    expect(bare.check(), 0, "model: Not checked. This link")


def test_a_submodule_bump_is_named_unless_it_is_seen_to_leave_tokenizers_alone(bare):
    inner = Repo.create(bare.root / "vendor")
    inner.add_tokenizer()
    inner.commit()
    bare.commit()
    inner.write("README.md", "Edited")
    inner.commit()
    assert not expect(bare.check(), 0).not_checked
    inner.swap()
    inner.commit()
    bare.git("add", "--all")
    expect(bare.check(staged=True), 0, "vendor: Not checked. This submodule")
    bare.remove("vendor")
    expect(bare.check(staged=True), 0, "vendor: Not checked. This submodule")


@pytest.mark.parametrize(
    ("path", "ending", "is_named"),
    [(f"{CHAT}/tokenizer.json.dvc", "", True), ("model.dvc", ".dir", True), ("data/train.csv.dvc", "", False)],
)
def test_a_dvc_file_that_may_stand_for_a_tokenizer_is_named(bare, path, ending, is_named):
    bare.write(path, f"outs:\n- md5: {'a' * 32}{ending}\n")
    bare.commit()
    bare.write(path, f"outs:\n- md5: {'b' * 32}{ending}\n")
    report = expect(bare.check(), 0)
    assert [each.path for each in report.not_checked] == [path] * is_named


@pytest.mark.parametrize(("output", "is_named"), [("out/tokenizer.json", True), ("metrics.csv", False)])
def test_so_is_a_dvc_lock(repo, output, is_named):
    outputs = "".join(f"    - path: {each}\n      md5: a\n" for each in ("out/tokenizer.json", "metrics.csv"))
    stage = f"stages:\n  train:\n    outs:\n{outputs}"
    repo.write("dvc.lock", stage)
    repo.squash_into_main()
    repo.write("dvc.lock", stage.replace(f"{output}\n      md5: a", f"{output}\n      md5: b"))
    assert bool(expect(repo.check(), 0).not_checked) == is_named
