"""Which bytes the gate reads: the index or the working tree, through links, in odd repositories."""

import json
import os
import subprocess
import sys
from base64 import b64encode

import pytest

from tests.gate.repos import CHAT, Repo, codes, expect
from tests.scratch import NO_COVERAGE, environment, run, tokcompat
from tokcompat.core.errors import TokcompatError
from tokcompat.gate.files import corpus_files
from tokcompat.manifest import reader
from tokcompat.sources.git import Repository
from tokcompat.sources.snapshot import Snapshot
from tokcompat.sources.spec import open_source

FILE = f"{CHAT}/tokenizer.json"
needs_links = pytest.mark.skipif(os.name == "nt", reason="links need privileges on Windows")


def test_staged_reads_the_index_and_leaves_it_alone(repo):
    repo.swap()
    expect(repo.check(staged=True), 0)
    repo.git("add", "--all")
    repo.swap()
    index = (repo.root / ".git" / "index").read_bytes()
    expect(repo.check(staged=True), 1, "token-moved")
    expect(repo.check(), 0)
    assert (repo.root / ".git" / "index").read_bytes() == index


def test_the_index_of_commit_dash_a_is_the_one_read(repo):
    repo.swap()
    repo.git("read-tree", "HEAD", GIT_INDEX_FILE=".git/index.lock.1")
    repo.git("add", "--all", GIT_INDEX_FILE=".git/index.lock.1")
    expect(repo.check(staged=True, GIT_INDEX_FILE=".git/index.lock.1"), 1, "token-moved")


def test_an_untracked_file_counts_in_the_working_tree_but_an_ignored_one_does_not(repo):
    repo.write(f"{CHAT}/chat_template.jinja", "{{ messages[0].content }}")
    expect(repo.check(), 1, "chat-template-changed")
    repo.write(".gitignore", "*.jinja\n")
    expect(repo.check(), 0)


def test_litter_does_not_stop_a_scheduled_run_from_checking_the_baseline(origin):
    origin.swap()
    origin.commit()
    origin.write("report.json", "")
    expect(origin.check(), 1, "token-moved")
    origin.write("README.md", "Rewritten by an earlier step")
    expect(origin.check(GITHUB_EVENT_NAME="schedule"), 1, "token-moved")


def test_a_file_that_git_was_told_not_to_look_at_is_still_read(repo):
    repo.git("update-index", "--assume-unchanged", FILE)
    repo.swap()
    expect(repo.check(), 1, "token-moved")


def test_a_sparse_checkout_deletes_nothing(repo):
    repo.git("update-index", "--refresh")
    repo.git("sparse-checkout", "set", "docs")
    assert not (repo.root / FILE).exists()
    expect(repo.check(), 0)


def test_an_unresolved_conflict_is_named(repo):
    repo.swap()
    repo.commit()
    repo.git("switch", "main")
    repo.swap("cat", "red")
    repo.commit()
    repo.git("merge", "feature", may_fail=True)
    expect(repo.check(staged=True), 2, FILE, "unresolved merge conflict")


def test_line_end_conversion_changes_nothing_and_bump_keeps_it(origin, tmp_path, command):
    clone = origin.clone(tmp_path / "clone", "--config=core.autocrlf=true")
    before = clone.read()
    assert "\r\n" in before and "\r\n" in clone.read(FILE)
    expect(clone.check(), 0)
    clone.append()
    command(clone, "bump")
    assert clone.read() == before.replace("1.0.0", "1.1.0", 1)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no C locale")
def test_odd_names_under_a_locale_that_is_not_utf_8(bare):
    folder = "-模型 [v1]/é"
    bare.add_tokenizer(folder)
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": 0, "PYTHONCOERCECLOCALE": 0, "PYTHONIOENCODING": ""}
    bare.commit()
    tokcompat("init", cwd=bare.root, **ascii_only)
    bare.swap(folder=folder)
    report = json.loads(tokcompat("check", "--format=json", cwd=bare.root, status=1, **ascii_only).stdout)
    assert [(each["name"], each["path"]) for each in report["tokenizers"]] == [("é", folder)]


@needs_links
def test_a_change_behind_a_link_is_seen(repo):
    repo.move(FILE, "blobs/1.md")
    (repo.root / FILE).symlink_to("../../blobs/1.md")
    (repo.root / CHAT / "model.safetensors").symlink_to("/mnt/weights")
    repo.move(CHAT, "models/real")
    (repo.root / CHAT).symlink_to("real")
    expect(repo.check(), 0)
    repo.squash_into_main()
    repo.swap()
    repo.git("add", "--all")
    expect(repo.check(staged=True), 1, "token-moved")


@needs_links
@pytest.mark.parametrize("staged", [False, True])
@pytest.mark.parametrize("path", [FILE, CHAT, "models", "tokcompat.yaml"])
def test_a_link_cannot_lead_out_of_the_repository(repo, tmp_path, path, staged):
    (repo.root / path).rename(tmp_path / "outside")
    (repo.root / path).symlink_to(os.path.relpath(tmp_path / "outside", (repo.root / path).parent))
    if staged:
        repo.git("add", "--all")
    expect(repo.check(staged=staged), 2, "out of the repository")


@needs_links
def test_links_in_a_circle(repo):
    repo.remove(CHAT)
    (repo.root / CHAT).symlink_to("chat")
    expect(repo.check(), 2, "circle")


def test_a_submodule_cannot_stand_in_for_the_folder(repo):
    repo.git("rm", "-r", "--cached", CHAT)
    repo.git("update-index", "--add", "--cacheinfo", f"160000,{repo.head()},{CHAT}")
    expect(repo.check(staged=True), 2, "is a submodule")


def test_a_repository_with_sha_256_ids(tmp_path):
    repo = Repo(tmp_path)
    repo.git("init", "--object-format=sha256", "--initial-branch=main")
    repo.add_tokenizer(".")
    repo.set(path=".", baseline={"git": repo.commit()})
    repo.commit()
    repo.append(folder=".")
    expect(repo.check(), 1, "token-added")


def test_one_broken_tokenizer_does_not_hide_another(repo):
    repo.add_tokenizer("models/code")
    repo.set("code", path="models/code")
    repo.squash_into_main()
    repo.write(FILE, "")
    repo.swap(folder="models/code")
    expect(repo.check(), 2, FILE, "token-moved  models/code")


def test_a_manifest_by_another_name(repo, tmp_path):
    repo.move("tokcompat.yaml", "models/gate.yaml")
    repo.write("models/gate.yaml", repo.read("models/gate.yaml").replace("1.0.0", "0.9.0", 1))
    expect(repo.check(manifest="gate.yaml", within="models"), 1, "went down")
    expect(repo.check(manifest=str(repo.root / "models" / "gate.yaml")), 1, "went down")
    expect(repo.check(manifest=str(tmp_path / "gate.yaml")), 2, "not inside the repository")
    repo.squash_into_main()
    expect(repo.check(manifest="gate.yaml"), 2, "no such manifest")


def test_editing_a_rank_files_pattern_is_a_change_to_the_tokenizer(bare):
    tokens = [*(bytes([byte]) for byte in range(256)), b"12", b"123"]
    bare.write("ranks.tiktoken", "".join(f"{b64encode(token).decode()} {rank}\n" for rank, token in enumerate(tokens)))
    bare.set(path="ranks.tiktoken", pattern=r"\d+|\D+")
    bare.commit()
    bare.set(pattern=r"\d|\D+")
    expect(bare.check(), 1, "pre-tokenizer-changed")
    bare.set(pattern=None)
    assert "rank-settings-removed" in codes(bare.check())


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("eval/*.txt", "eval/a.txt"),
        ("eval/**/*.txt", "eval/a.txt eval/deep/c.txt"),
        ("eval", "eval/a.txt eval/b[1].jsonl"),
        ("eval/**", "eval/a.txt eval/b[1].jsonl eval/deep/c.txt"),
        ("eval/b[1].jsonl", "eval/b[1].jsonl"),
        ("*/deep", "eval/deep/c.txt"),
        ("**/c.txt", "eval/deep/c.txt"),
        ("eval/.*", "eval/.hidden.txt"),
    ],
)
def test_corpus_globs(bare, pattern, expected):
    for path in ("eval/a.txt", "eval/b[1].jsonl", "eval/deep/c.txt", "eval/.hidden.txt"):
        bare.write(path, "text")
    bare.set(corpus=[pattern])
    manifest, repository = reader.read(bare.read().encode(), "tokcompat.yaml"), Repository(bare.root, environment())
    files = corpus_files(Snapshot(repository, bare.commit()), manifest.entries["chat"], manifest)
    repository.close()
    assert [file.path for file in files] == expected.split()


@needs_links
@pytest.mark.parametrize(("pattern", "expected"), [("eval/*/*.txt", "latest v2"), ("eval/**/*.txt", "v2")])
def test_a_single_star_goes_through_a_link_to_a_folder(repo, pattern, expected):
    repo.write("eval/v2/a.txt", "the cat\n")
    (repo.root / "eval/latest").symlink_to("v2")
    repo.set(corpus=[pattern])
    repo.squash_into_main()
    repo.append()
    rows = repo.check().tokenizers[0].comparisons[0].comparison.impact.rows
    assert [row.name for row in rows if not row.built_in] == [f"eval/{each}/a.txt" for each in expected.split()]


def test_the_corpus_is_the_targets(repo):
    repo.write("eval/old.txt", "the cat\n")
    repo.set(corpus=["eval/*.txt"])
    repo.squash_into_main()
    repo.move("eval/old.txt", "eval/new.txt")
    repo.append()
    (judged,) = repo.check().tokenizers[0].comparisons
    assert [row.name for row in judged.comparison.impact.rows if not row.built_in] == ["eval/old.txt"]


def test_a_git_source_is_named_as_git_names_it(repo, monkeypatch):
    repo.write(f"{CHAT}/large.model", b"x" * 3_000_000)
    repo.commit()
    monkeypatch.chdir(repo.root / "models")
    assert list(open_source(f"git:main:{CHAT}").files) == ["tokenizer.json"]
    with open_source("git:HEAD:./chat/large.model").files["large.model"].open() as stream:
        assert len(stream.read()) == 3_000_000
    for spec, cause in (("git:main", "lacks"), ("git:main:chat", "no such file"), ("git:main:../..", "out of the")):
        with pytest.raises(TokcompatError, match=cause):
            open_source(spec)


def test_an_unrelated_commit_imports_no_validator_and_no_analyzer(repo):
    repo.write("train.py", "")
    repo.write(f"{CHAT}/README.md", "")
    repo.git("add", "--all")
    command = sys.executable, "-X", "importtime", "-m", "tokcompat", "check", "--staged"
    imports = run(*command, cwd=repo.root, **NO_COVERAGE).stderr
    assert not [
        name for name in ("dataclasses", "jsonschema", "tokcompat.formats", "tokcompat.rules") if name in imports
    ]
    assert "tokcompat.gate.quick" in imports


def test_git_is_run_no_more_often_for_two_hundred_entries_than_for_two(origin, tmp_path, monkeypatch):
    started, start = [], subprocess.Popen.__init__
    monkeypatch.setattr(subprocess.Popen, "__init__", lambda *args, **kw: started.append(args[1]) or start(*args, **kw))
    counts = []
    for size in (2, 200):
        repo = origin.copy(tmp_path / str(size))
        for number in range(size):
            repo.add_tokenizer(f"many/{number}")
        pin = repo.commit()
        with repo.manifest() as data:
            for number in range(size):
                data["tokenizers"][f"t{number}"] = {
                    "path": f"many/{number}",
                    "version": "1.0.0",
                    "baseline": {"git": pin},
                }
        repo.commit()
        repo.swap(folder="many/1")
        repo.set("t1", version="2.0.0")
        started.clear()
        report = expect(repo.check(), 0, "t1 has a breaking change")
        assert [each.name for each in report.tokenizers if each.comparisons] == ["t1"]
        counts.append(sum(command[0] == "git" for command in started))
    assert counts[0] == counts[1]
