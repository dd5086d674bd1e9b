"""Library upgrades through `check`, with real git and the real transformers."""

import json
import shutil
import sys
from importlib.util import find_spec

import pytest

from tests import downloads, tiny
from tests.comparing import edited
from tests.folders import MISTRAL, MISTRAL_SWAPPED
from tests.gate.repos import CHAT, codes, expect
from tests.manual import blocks
from tests.runtimes.programs import V4, V5, runtime
from tests.scratch import ROOT, run

pytestmark = pytest.mark.programs

LOCK = "requirements.txt"
CONFIG = f"{CHAT}/tokenizer_config.json"
LOWERCASING = tiny.chat_folder(tokenizer_class="GPT2Tokenizer")
LOWERCASING["tokenizer.json"] = tiny.byte_bpe() | {"normalizer": {"type": "Lowercase"}}


def configure(repo, **keys):
    repo.write(CONFIG, json.dumps(json.loads(repo.read(CONFIG)) | keys))


@pytest.mark.real
def test_smollm2_cannot_move_to_transformers_5_without_the_generic_class(bare, command):
    runtime(V4), runtime(V5)
    shutil.copytree(downloads.real("smollm2"), bare.root / CHAT)
    bare.write(LOCK, f"numpy==2.2.0\n{V4}\nrich==14.0.0\n")
    bare.commit()
    command(bare, "init")
    bare.commit()
    bare.branch()

    bare.write(LOCK, bare.read(LOCK).replace(V4, V5))
    report = expect(bare.check(), 1, "4.57.6 to 5.27.1", '"tokenizer_class": "PreTrainedTokenizerFast"')
    (in_the_readme,) = blocks((ROOT / "README.md").read_text(encoding="utf-8"), "text")
    expect(report, 1, *in_the_readme.replace(f"{LOCK}:1", f"{LOCK}:2").splitlines())
    (finding,) = (each for each in report.tokenizers[0].comparisons[0].comparison.findings if each.verdict)
    assert (finding.rule, finding.location.path, finding.location.line) == ("pre-tokenizer-changed", LOCK, 2)
    assert finding.witness.old != finding.witness.new and finding.witness.versions == ("4.57.6", "5.27.1")

    configure(bare, tokenizer_class="PreTrainedTokenizerFast")
    assert not codes(expect(bare.check(), 0))


@pytest.fixture
def smol(bare):
    """On main, with no `runtime`: a tokenizer whose class drops a step in release 5, pinned under release 4."""
    runtime(V4), runtime(V5)
    tiny.write(bare.root / CHAT, LOWERCASING)
    bare.write(LOCK, V4)
    bare.set(baseline={"git": bare.commit()})
    bare.commit()
    bare.branch()
    return bare


def test_with_no_runtime_an_upgrade_blocks_and_passes_with_its_fix_for_good(smol):
    smol.write(LOCK, f"{V4}; python_version < '3.11'\ntransformers>=5,<=5.27.1; python_version >= '3.11'\n")
    report = expect(smol.check(), 1, f"normalizer-changed  {LOCK}:2", "From transformers 4.57.6 to 5.27.1")
    assert [each.against for each in report.tokenizers[0].comparisons] == [("baseline", "target")]
    smol.write(LOCK, V5)
    configure(smol, tokenizer_class="PreTrainedTokenizerFast", bos_token="<|endoftext|>", unk_token="<|endoftext|>")
    assert not codes(expect(smol.check(), 0))
    smol.squash_into_main()
    expect(smol.check(), 0, "chat is unchanged for the model")


def test_an_upgrade_hides_no_edit_that_only_the_files_own_library_sees(smol):
    smol.write(LOCK, V5)
    smol.set(baseline=None)
    smol.squash_into_main()
    smol.write(LOCK, f"{V5}\ntokenizers==0.23.3")
    tiny.write(smol.root / CHAT, LOWERCASING | {"tokenizer.json": tiny.byte_bpe()})
    expect(smol.check(), 1, f"normalizer-changed  {CHAT}/tokenizer.json")


def test_pinning_an_open_range_is_held_to_the_baselines_release(smol):
    smol.write(LOCK, "transformers>=4.50,<=5.27.1")
    smol.squash_into_main()
    smol.write(LOCK, V5)
    expect(smol.check(), 1, "normalizer-changed", "against the baseline")


def test_an_upgrade_is_checked_with_no_manifest_and_passes_over_what_the_old_release_never_read(smol):
    smol.remove("tokcompat.yaml")
    tiny.write(smol.root / "newer", tiny.chat_folder(tokenizer_class="TokenizersBackend"))
    smol.write("fixtures/tokenizer.json", "<<<<<<< HEAD\n")
    smol.squash_into_main()
    smol.write(LOCK, V5)
    report = expect(smol.check(), 1, "normalizer-changed", "The upgrade of transformers was not checked on newer")
    assert [each.name for each in report.tokenizers if not each.passed] == [CHAT]


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="tokenizers 0.19.1 has no wheel for this Python")
def test_a_release_before_4_45_is_run_and_a_changed_file_must_load_in_it(smol, command):
    smol.write(LOCK, "transformers==4.44.2\ntokenizers==0.19.1\n")
    smol.set(baseline=None)
    smol.squash_into_main()
    smol.resave()
    assert not expect(smol.check(), 0).not_checked
    document = LOWERCASING["tokenizer.json"]
    as_pairs = edited(document, ("model", "merges", lambda merges: [merge.split(" ") for merge in merges]))
    tiny.write(smol.root / CHAT, {"tokenizer.json": as_pairs})
    smol.set(version="2.0.0")
    expect(smol.check(), 1, "load-fails", "Writing merges as pairs needs tokenizers 0.20", f"pinned at {LOCK}:1")
    smol.set(version="1.1.0")
    smol.write(LOCK, V4)
    expect(smol.check(), 0)
    smol.write(LOCK, V5)
    expect(smol.check(), 1, "From transformers 4.44.2 to 5.27.1")


def test_offline_the_oldest_pin_is_named_and_what_is_known_of_it_still_blocks(repo, command):
    repo.write(LOCK, "transformers==4.30.99")
    repo.squash_into_main()
    repo.resave()
    assert f"Not checked: {CHAT}." in command(repo, "check", "--offline")
    repo.write(CONFIG, '{"tokenizer_class": "TokenizersBackend"}')
    assert "reader-too-old" in command(repo, "check", "--offline", status=1)


def test_a_release_that_no_longer_installs_has_a_stand_in(smol):
    smol.write(LOCK, "transformers==4.44.2\ntokenizers==0.10.3\n")
    smol.set(baseline=None)
    smol.squash_into_main()
    smol.write(LOCK, V5)
    expect(smol.check(), 1, "normalizer-changed", f"{V4} stood in for the old release")


def test_init_follows_a_real_lock_that_forks(smol, command):
    from uv import find_uv_bin

    project = (
        '[project]\nname = "a"\nversion = "1"\nrequires-python = ">=3.10"\ndependencies = ["transformers<=5.27.1"]\n'
    )
    smol.remove("tokcompat.yaml")
    smol.remove(LOCK)
    smol.write("pyproject.toml", project)
    run(find_uv_bin(), "lock", "--python", sys.executable, cwd=smol.root)
    assert smol.read("uv.lock").count('\nname = "transformers"') > 1
    smol.squash_into_main()
    assert "runtime: uv.lock" in command(smol, "init")
    smol.squash_into_main()
    smol.swap("Ġcat", "Ġdog")
    expect(smol.check(), 1, "token-moved")


def test_dropping_the_key_does_not_hide_an_upgrade(bare):
    runtime(V4), runtime(V5)
    tiny.write(bare.root / CHAT, LOWERCASING)
    bare.write(LOCK, V4)
    bare.set(runtime=LOCK)
    bare.commit()
    bare.write(LOCK, V5)
    bare.set(runtime=None)
    assert "runtime-edited" in codes(expect(bare.check(), 1, f"normalizer-changed  {LOCK}:1"))


def test_a_lock_whose_release_cannot_load_the_target_does_not_hide_a_break(repo):
    runtime(V4)
    repo.write(CONFIG, '{"tokenizer_class": "TokenizersBackend"}')
    repo.write(LOCK, V4)
    repo.set(baseline=None)
    repo.squash_into_main()
    repo.set(runtime=LOCK)
    configure(repo, tokenizer_class="PreTrainedTokenizerFast")
    repo.swap()
    expect(repo.check(), 1, "token-moved")


def test_the_command_line_names_an_interpreter(repo, command):
    if find_spec("transformers") is None:
        pytest.skip("this interpreter has no transformers")
    repo.swap()
    printed = command(repo, "check", f"--runtime=python:{sys.executable}", "--format=json", status=1)
    (finding,) = json.loads(printed)["tokenizers"][0]["comparisons"][0]["findings"]
    assert (finding["rule"], finding["witness"]["reader"]) == ("token-moved", "transformers")


@pytest.mark.parametrize(
    ("name", "words"), [("minijinja==99.0.0", "has no release 99.0.0"), ("python:nowhere", "no such interpreter")]
)
def test_a_runtime_that_cannot_be_had(repo, command, name, words):
    runtime("minijinja")
    repo.swap()
    assert words in " ".join(command(repo, "check", f"--runtime={name}", status=2).split())


def test_custom_code_is_never_run(repo, tmp_path):
    runtime(V5)
    repo.set(runtime=V5)
    repo.squash_into_main()
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    for path in (f"{CHAT}/mine.py", "transformers.py", "sitecustomize.py"):
        repo.write(path, code)
    config = {"tokenizer_class": "Mine", "auto_map": {"AutoTokenizer": ["mine.Mine", "mine.Mine"]}}
    repo.write(CONFIG, json.dumps(config | {"trust_remote_code": True}))
    assert not repo.check().passed
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("copy_runtime", ["minijinja", "transformers.js"])
def test_no_config_of_the_repository_reaches_an_installer(repo, command, tmp_path, monkeypatch, copy_runtime):
    """Each of these files leads to an empty folder, so an installer that read one would find no package."""
    runtime(copy_runtime)
    empty = tmp_path / "empty"
    empty.mkdir()
    uv = f'no-index = true\nfind-links = ["{empty.as_posix()}"]\n'
    repo.write("uv.toml", uv)
    repo.write("pyproject.toml", f"[tool.uv]\n{uv}")
    for name in ("pip.conf", "pip.ini", "setup.cfg"):
        repo.write(name, f"[global]\nno-index = true\nfind-links = {empty}\n")
    repo.write(".npmrc", f"offline=true\ncache={empty}\nignore-scripts=false\n")
    repo.write("package.json", json.dumps({"scripts": {"preinstall": f"touch {empty}/ran"}}))
    for module in ("uv", "pip", "minijinja"):
        repo.write(f"{module}.py", f"open({str(empty / 'ran')!r}, 'w')")
    repo.set(copies=[{"runtime": copy_runtime}])
    monkeypatch.setenv("TOKCOMPAT_CACHE", str(tmp_path / "cache"))
    command(repo, "check")
    assert list((tmp_path / "cache" / "runtimes").glob("*/*")) and not list(empty.iterdir())


def test_only_numbers_are_taken_from_a_lock_file(repo, command, tmp_path):
    """`runtimes` would fail on the index, or build the project, if a line of this file reached an installer."""
    runtime(V4)
    repo.write("setup.py", f"open({str(tmp_path / 'ran')!r}, 'w')")
    repo.write(LOCK, f"--no-index\n--no-binary :all:\n-e .\n-r setup.py\n{V4} --config-settings=a=b\n")
    repo.set(runtime=LOCK, baseline=None)
    repo.squash_into_main()
    (line,) = command(repo, "runtimes").splitlines()
    assert line.startswith(f"{V4}, for chat, {LOCK}: ") and not (tmp_path / "ran").exists()


def test_after_init_transformers_reads_tekken_json_beside_a_pinned_mistral_common(bare, command):
    runtime(V5)
    tiny.write(bare.root / CHAT, MISTRAL)
    bare.write(LOCK, f"{V5}\nmistral_common==1.13.1\n")
    bare.commit()
    command(bare, "init")
    bare.commit()
    tiny.write(bare.root / CHAT, MISTRAL_SWAPPED)
    expect(bare.check(), 1, "token-moved")
