"""The hook's memory. Each repository has its own, so no test shares one."""

import json
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import tokcompat
from tests import scratch
from tests.gate.repos import CHAT, TEMPLATE, expect
from tests.sources.hub_server import serving_hub
from tokcompat import gate, reports
from tokcompat.core import limits
from tokcompat.core.runtime_spec import BUILTIN

REMEMBERED = "This was checked before"


def staged(repo, **options):
    repo.git("add", "--all")
    return repo.check(staged=True, **options)


def remember(repo):
    """Checks the change, and shows that a README edit on top of it then costs no check."""
    first = staged(repo)
    repo.commit()
    repo.write("README.md", "Edited\n")
    again = staged(repo)
    assert not first.is_remembered and again == first._replace(target=again.target, is_remembered=True)
    return again


def afresh(repo, **options):
    report = staged(repo, **options)
    assert not report.is_remembered
    return report


def stored(repo):
    return sorted((repo.root / ".git" / "tokcompat" / "reports").glob("*"))


@pytest.fixture
def declared(repo):
    repo.append()
    repo.set(version="1.1.0")
    return repo


def test_a_pass_is_two_lines_and_every_other_format_is_whole(declared, command):
    first = staged(declared)
    for path in ("README.md", f"{CHAT}/README.md", "src/train.py", "docs/new/page.md"):
        declared.write(path, "Edited\n")
    again = staged(declared)
    assert again.is_remembered
    assert all(reports.render(again, each) == reports.render(first, each) for each in reports.FORMATS)
    decision, reminder = command(declared, "check", "--staged").splitlines()
    assert "declared by version 1.1.0" in decision and REMEMBERED in reminder
    assert not afresh(declared, TOKCOMPAT_RECHECK=1).errors


def test_a_remembered_template_edit_imports_no_reader_of_tokenizers(repo):
    repo.write(f"{CHAT}/chat_template.jinja", TEMPLATE)
    repo.set(version="1.1.0")
    remember(repo)
    command = sys.executable, "-X", "importtime", "-m", "tokcompat", "check", "--staged"
    *_, done = (scratch.run(*command, cwd=repo.root, **scratch.NO_COVERAGE) for _ in range(2))
    assert REMEMBERED in done.stdout and "tokcompat.formats" not in done.stderr


def test_a_block_keeps_its_reasons(repo, command):
    repo.swap()
    repo.write(f"{CHAT}/chat_template.jinja", TEMPLATE)
    repo.git("add", "--all")
    first = command(repo, "check", "--staged", status=1)
    assert repo.check(staged=True).is_remembered
    assert command(repo, "check", "--staged", status=1) == first and "token-moved" in first


def test_a_template_change_is_remembered_with_its_witnesses(repo):
    repo.write(f"{CHAT}/chat_template.jinja", TEMPLATE)
    repo.squash_into_main()
    repo.write(f"{CHAT}/chat_template.jinja", TEMPLATE.replace(": ", " says "))
    findings = [finding for each in remember(repo).tokenizers[0].comparisons for finding in each.comparison.findings]
    assert any(witness.passages for finding in findings for witness in finding.witnesses)


def test_a_tokenizer_at_the_root_does_not_depend_on_the_readme_beside_it(bare):
    bare.add_tokenizer(".")
    bare.commit()
    bare.branch()
    bare.swap(folder=".")
    expect(remember(bare), 1, "token-moved")


@pytest.mark.parametrize(
    ("edit", "status"),
    [
        (lambda repo: repo.swap(), 1),
        (lambda repo: repo.set(version="1.0.0"), 1),
        (lambda repo: repo.write(f"{CHAT}/tokenizer_config.json", "{"), 2),
        (lambda repo: repo.write(f"{CHAT}/tokenization.py", "pass"), 0),
        (lambda repo: repo.remove(CHAT), 1),
        (lambda repo: repo.add_tokenizer("models/other"), 0),
        (lambda repo: repo.write("uv.lock", ""), 0),
    ],
)
def test_another_change_is_checked(declared, edit, status):
    remember(declared)
    edit(declared)
    expect(afresh(declared), status)


@pytest.mark.parametrize(
    "keys",
    [
        {"chat_template": "notes/a.md"},
        {"copies": [{"path": "notes/a.md"}]},
        {"baseline": {"dir": "notes/a.md", "version": "1.0.0"}},
        {"corpus": ["notes/*.md"]},
        {"path": "linked"},
    ],
    ids=lambda keys: next(iter(keys)),
)
def test_a_file_of_any_name_is_an_input_once_it_is_read(repo, keys):
    is_template = "chat_template" in keys
    repo.write("notes/a.md", TEMPLATE if is_template else repo.read(f"{CHAT}/tokenizer.json"))
    if not is_template:
        (repo.root / "linked").mkdir()
        (repo.root / "linked/tokenizer.json").symlink_to("../notes/a.md")
    repo.set("second", **keys)
    remember(repo)
    repo.write("notes/a.md", "{% if" if is_template else repo.read("notes/a.md").replace("cat", "cow"))
    afresh(repo)


def test_a_file_that_arrives_in_a_corpus_is_an_input(repo):
    repo.write("notes/a.md", "the cat\n")
    repo.set(corpus=["notes/*.md"])
    remember(repo)
    repo.write("notes/b.md", "the dog\n")
    afresh(repo)


def test_a_manifest_under_another_name_is_an_input(declared):
    declared.move("tokcompat.yaml", "guard.yml")
    expect(afresh(declared, manifest="guard.yml"), 0)
    assert staged(declared, manifest="guard.yml").is_remembered
    declared.write("guard.yml", declared.read("guard.yml").replace("1.1.0", "1.0.0"))
    expect(afresh(declared, manifest="guard.yml"), 1)


def test_the_target_is_an_input(declared):
    remember(declared)
    declared.git("switch", "--detach", "main")
    declared.set(policy={"floor": "compatible"})
    declared.git("branch", "--force", "main", declared.commit())
    declared.append()
    declared.set(version="1.1.0", policy=None)
    expect(afresh(declared), 1)


def test_a_tag_that_moves_is_an_input(origin):
    origin.git("tag", "release")
    origin.set(baseline={"git": "release", "version": "1.0.0"})
    origin.commit()
    origin.branch("other")
    origin.swap()
    swapped = origin.commit()
    origin.git("switch", "--create", "feature", "main")
    origin.resave()
    assert remember(origin).verdict == "COMPATIBLE"
    origin.git("tag", "--force", "release", swapped)
    assert afresh(origin).verdict == "INCOMPATIBLE"


@pytest.mark.parametrize("flag", [{"offline": True}, {"runtime": BUILTIN}])
def test_flags_are_inputs(declared, flag):
    remember(declared)
    given = {"staged": True, "target": None, "manifest": None, "cwd": declared.root, "env": scratch.environment()}
    assert gate.check(**given).is_remembered and not gate.check(**given, **flag).is_remembered


def test_the_code_and_the_libraries_are_inputs(declared, tmp_path):
    package = shutil.copytree(Path(tokcompat.__file__).parent, tmp_path / "site" / "tokcompat")
    shutil.copytree(scratch.ROOT / "schema", package.parent / "schema")
    declared.git("add", "--all")

    def is_remembered():
        return REMEMBERED in scratch.tokcompat("check", "--staged", cwd=declared.root, PYTHONPATH=package.parent).stdout

    assert (is_remembered(), is_remembered()) == (False, True)
    (package / "rules" / "emep.py").write_text((package / "rules" / "emep.py").read_text("utf-8") + "\n", "utf-8")
    assert not is_remembered()
    (package.parent / "library-2.0.dist-info").mkdir()
    assert not is_remembered()


def test_the_packages_of_an_installed_runtime_are_inputs(declared, tmp_path, monkeypatch):
    def install(requirements, into):
        (into / "tokenizers").symlink_to(find_spec("tokenizers").submodule_search_locations[0])

    monkeypatch.setenv("TOKCOMPAT_CACHE", str(tmp_path))
    monkeypatch.setattr("tokcompat.runtimes.environments._is_installed", lambda *_: False)
    monkeypatch.setattr("tokcompat.runtimes.environments._install_wheels", install)
    declared.set(runtime="tokenizers")
    remember(declared)
    (library,) = tmp_path.glob("runtimes/*/tokenizers")
    library.with_name("dependency-2.0.dist-info").mkdir()
    afresh(declared)


def test_an_error_is_not_remembered(repo):
    repo.write(f"{CHAT}/tokenizer.json", "{")
    expect(staged(repo), 2)
    assert not stored(repo)


def test_weights_that_are_missing_from_lfs_keep_a_result_from_being_remembered(declared):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 4096\n"
    declared.write(f"{CHAT}/model.safetensors", pointer)
    assert not staged(declared).errors and not stored(declared)


def test_a_hand_over_that_failed_is_not_remembered(repo, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKCOMPAT_CACHE", str(tmp_path / "runtimes"))
    monkeypatch.setattr("tokcompat.runtimes.environments._is_installed", lambda *_: False)
    repo.write(f"{CHAT}/tokenizer_config.json", json.dumps({"tokenizer_class": "PreTrainedTokenizerFast"}))
    repo.squash_into_main()
    repo.write(f"{CHAT}/tokenizer_config.json", json.dumps({"tokenizer_class": "PreTrainedTokenizerFast", "odd": 1}))
    repo.git("add", "--all")
    report = gate.check(staged=True, target=None, manifest=None, cwd=repo.root, env=scratch.environment(), offline=True)
    expect(report, 1, "this run is offline")
    assert not stored(repo)


def test_a_hub_commit_is_remembered_but_not_a_branch_or_another_deployed_model(bare, tmp_path):
    def check(revision, status):
        bare.write("values.yaml", f"model: team/chat@{revision}\n")
        bare.git("add", "--all")
        return scratch.tokcompat("check", "--staged", cwd=bare.root, status=status, **hub.env).stdout

    first, resaved, swapped = (digit * 40 for digit in "123")
    with serving_hub(tmp_path) as hub:
        for commit, edit in ((first, bare.add_tokenizer), (resaved, bare.resave), (swapped, bare.swap)):
            edit()
            hub.publish("team/chat", commit, bare.read(f"{CHAT}/tokenizer.json"))
        bare.remove("models")
        bare.write("values.yaml", f"model: team/chat@{first}\n")
        bare.set(path=None, hub_from={"file": "values.yaml", "name": "model"})
        bare.commit()
        assert [REMEMBERED in check(resaved, 0) for _ in range(2)] == [False, True]
        assert "token-moved" in check("main", 1) and len(stored(bare)) == 1


def test_a_damaged_memory_is_ignored(repo):
    repo.swap()
    staged(repo)
    (file,) = stored(repo)
    sound = file.read_bytes()
    for damaged in (b"", b"\xff\x00", sound[:-9], sound.replace(b"token-moved", b"token-added")):
        file.write_bytes(damaged)
        expect(afresh(repo), 1, "token-moved")
    shutil.rmtree(file.parent)
    file.parent.write_text("not a folder")
    expect(afresh(repo), 1, "token-moved")


def test_the_memory_is_bounded(repo, monkeypatch):
    monkeypatch.setattr(limits, "REMEMBERED_REPORTS", 2)
    for _ in range(3):
        repo.resave()
        staged(repo)
    assert len(stored(repo)) == 2
    before = stored(repo)
    monkeypatch.setattr(limits, "REMEMBERED_REPORT_BYTES", 100)
    repo.resave()
    expect(staged(repo), 0)
    assert stored(repo) == before


def test_ci_and_the_working_tree_neither_read_nor_write_it(declared):
    declared.git("add", "--all")
    assert declared.check().passed and staged(declared, GITHUB_ACTIONS="true").passed and not stored(declared)
    remember(declared)
    assert not declared.check().is_remembered
    afresh(declared, GITHUB_ACTIONS="true")
