"""`lint`, its fixes and its waivers, and what the gate does about a defect."""

import json

import jsonschema
import pytest
import yaml

import tokcompat
from tests import tiny
from tests.comparing import edited, sequence
from tests.formats.writers import gguf, gguf_keys
from tests.gate.repos import CHAT, expect
from tests.rules.pairs import BPE, CONFIG, IDS, JSON, WITH_WEIGHTS
from tests.scratch import ROOT

SOUND = tiny.chat_folder()
NEVER_STOPS = edited(SOUND, ("config.json", "eos_token_id", IDS["<|endoftext|>"]))
SPACED = tiny.CHAT_TEMPLATE.replace("assistant\\n'", "assistant '")


def written(repo, files, folder=CHAT):
    return tiny.write(repo.root / folder, files)


def test_lint_finds_the_repositorys_tokenizers_and_puts_defects_first(bare, command):
    written(bare, edited(NEVER_STOPS, (CONFIG, "pad_token", "<|end|>")))
    bare.write("templates/a.jinja", tiny.CHAT_TEMPLATE)
    printed = command(bare, "lint", "--write", "json=report.json", status=1)
    assert printed.startswith("DEFECT  stop-misses-turn-end  models/chat/config.json:4")
    assert "WARNING  pad-is-eos" in printed and "tokcompat bump" not in printed
    report = json.loads(bare.read("report.json"))
    jsonschema.validate(report, json.loads((ROOT / "schema" / "report.schema.json").read_bytes()))
    assert [(each["name"], each["passed"]) for each in report["tokenizers"]] == [
        (CHAT, False),
        ("templates/a.jinja", True),
    ]
    assert "no defect in templates/a.jinja" in command(bare, "lint", "templates/a.jinja")


def test_lint_needs_no_repository_and_annotates_on_github(bare, command, monkeypatch, tmp_path):
    bare.remove(".git")
    written(bare, NEVER_STOPS, ".")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary.md"))
    assert "::error file=config.json,line=4" in command(bare, "lint", "--format=github", status=1)
    assert "stop-misses-turn-end" in (tmp_path / "summary.md").read_text(encoding="utf-8")


def test_a_sound_tokenizer_that_arrives_is_called_new(bare):
    bare.commit()
    written(bare, SOUND)
    expect(bare.check(), 0, f"Passed: {CHAT} is new, and has no defect.")


def test_one_waiver_serves_lint_and_the_gate(bare, command):
    bare.commit()
    written(bare, NEVER_STOPS)
    expect(bare.check(), 1, "stop-misses-turn-end")
    command(bare, "waive", "--reason=served with a stop string")
    assert "Waived" in command(bare, "lint")
    assert "Waived" in command(bare, "lint", CHAT)
    expect(bare.check(), 0)


def test_a_merged_defect_blocks_only_under_lint_and_its_waiver_is_not_stale(bare, command):
    written(bare, NEVER_STOPS)
    bare.commit()
    assert "config.json:4: stop-misses-turn-end" in command(bare, "init")
    expect(bare.check(), 0, "stop-misses-turn-end")
    bare.commit()
    command(bare, "check", "--lint", status=1)
    command(bare, "waive", "--lint", "--reason=served with a stop string")
    assert "It accepts stop-misses-turn-end in chat" in command(bare, "check", "--lint")
    bare.commit()
    assert "stale" not in command(bare, "check")


def test_no_version_and_no_allow_clears_a_defect(bare, command, tmp_path):
    old = tiny.write(tmp_path / "old", SOUND)
    written(bare, SOUND)
    bare.set(policy={"allow": "INCOMPATIBLE"})
    bare.commit()
    new = written(bare, tiny.chat_folder(SPACED))
    for version in ("1.0.0", "9.0.0"):
        bare.set(version=version)
        printed = command(bare, "check", status=1)
        assert "chat is broken (prompt-prefix-broken)" in printed and "tokcompat bump" not in printed
    printed = command(bare, "diff", old, new, "--allow=incompatible", status=1)
    assert "--allow" not in printed and "tokcompat bump" not in printed
    with pytest.raises(AssertionError, match="has a new defect"):
        tokcompat.assert_compatible(old, new, allow="INCOMPATIBLE")
    with pytest.raises(AssertionError, match="prompt-prefix-broken"):
        tokcompat.lint(new).raise_for_defects()
    tokcompat.lint(old).raise_for_defects()


def test_variables_can_arrive_with_their_template(bare, command):
    bare.commit()
    bare.write("a.jinja", "{{ 'Site ' + site.name if site.open is true else missing + 1 }}" + tiny.CHAT_TEMPLATE)
    expect(bare.check(), 1, "`site`")
    command(bare, "lint", "--var", 'site={"name": "A", "open": true}')
    bare.write("tokcompat.yaml", "schema: 1\nvariables: {site: {name: no, open: True}}\n")
    expect(bare.check(), 0)
    command(bare, "lint")


PRETTY = '{\r\n\t"eos_token_id" : ID,\r\n\t"x":  1.50\r\n}'.replace("ID", str(IDS["<|endoftext|>"]))
STOPS = [IDS["<|endoftext|>"], IDS["<|end|>"]]
FIXES = {
    "a stop ID": (
        SOUND | {"generation_config.json": PRETTY},
        "generation_config.json",
        PRETTY.replace(str(STOPS[0]), str(STOPS)),
    ),
    "a stop ID, with no generation config": (
        {JSON: BPE, CONFIG: SOUND[CONFIG] | {"eos_token": "<|endoftext|>", "pad_token": "<|start|>"}},
        "generation_config.json",
        f'{{"eos_token_id": {STOPS}}}\n',
    ),
    "a marker": (
        SOUND | {"chat_template.jinja": tiny.CHAT_TEMPLATE.replace("<|start|>ass", "<|strat|>ass") + "\r\n"},
        "chat_template.jinja",
        tiny.CHAT_TEMPLATE + "\r\n",
    ),
    "a marker that lost its bracket": (
        SOUND | {"chat_template.jinja": tiny.CHAT_TEMPLATE.replace("<|start|>ass", "<|start|ass")},
        "chat_template.jinja",
        tiny.CHAT_TEMPLATE,
    ),
    "vocab_size": (WITH_WEIGHTS | {"config.json": '{"vocab_size":576}'}, "config.json", '{"vocab_size":512}'),
    "genai_config.json": (
        SOUND | {"genai_config.json": '{"model": {"pad_token_id": [1, 2]}}'},
        "genai_config.json",
        f'{{"model": {{"pad_token_id": {STOPS[0]}}}}}',
    ),
}


@pytest.mark.parametrize(("files", "name", "mended"), FIXES.values(), ids=FIXES)
def test_fix_writes_one_edit_and_keeps_every_other_byte(bare, command, files, name, mended):
    folder = written(bare, files)
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    assert "lint --fix" in command(bare, "lint", status=1)
    assert f"{CHAT}/{name}: Wrote" in command(bare, "lint", "--fix")
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before | {name: mended.encode()}
    assert "Wrote" not in command(bare, "lint", "--fix", CHAT)


def test_a_generation_config_that_names_no_stop_id_warns_and_is_mended(bare, command):
    folder = written(bare, SOUND | {"generation_config.json": '{"top_k": 5}'})
    assert "generate() runs on" in command(bare, "lint")
    assert "generate() runs on" not in command(bare, "lint", "--fix")
    assert json.loads((folder / "generation_config.json").read_text()) == {"top_k": 5, "eos_token_id": [STOPS[1]]}


def test_fix_adds_no_stop_id_that_would_end_a_thought(bare, command):
    thought = "{% if message.thinking %}{{ message.thinking }}<|end|>{% endif %}"
    template = tiny.CHAT_TEMPLATE.replace("in messages %}", "in messages %}" + thought)
    written(bare, NEVER_STOPS | {"chat_template.jinja": template})
    printed = command(bare, "lint", "--fix", status=1)
    assert "also ends a thought" in printed and "Wrote" not in printed


def test_fix_respells_a_marker_that_json_has_escaped(bare, command):
    def config(marker):
        return json.dumps(SOUND[CONFIG] | {"chat_template": tiny.CHAT_TEMPLATE.replace("<|start|>ass", f"{marker}ass")})

    files = {name: each for name, each in SOUND.items() if name != "chat_template.jinja"}
    folder = written(bare, files | {CONFIG: config("<\uff5cstart\uff5c>")})
    command(bare, "lint", "--fix")
    assert (folder / CONFIG).read_text() == config("<|start|>")


def test_fix_makes_a_class_run_its_file(bare, command):
    steps = sequence("pretokenizers", {"type": "Digits", "individual_digits": True}, tiny.BYTE_LEVEL)
    folder = written(bare, edited(tiny.chat_folder(tokenizer_class="GPT2Tokenizer"), (JSON, "pre_tokenizer", steps)))
    assert "WARNING  class-ignores-file" in command(bare, "lint")
    assert "class-ignores-file" not in command(bare, "lint", "--fix")
    assert json.loads((folder / CONFIG).read_bytes())["tokenizer_class"] == "PreTrainedTokenizerFast"


def test_fix_leaves_what_it_cannot_mend_and_what_is_not_on_disk(bare, command):
    written(bare, tiny.chat_folder(SPACED))
    written(bare, NEVER_STOPS, "other")
    bare.commit()
    assert "Wrote" not in command(bare, "lint", "--fix", CHAT, status=1)
    assert "files on disk" in command(bare, "lint", "--fix", "git:HEAD:other", status=2)
    assert bare.git("status", "--short") == ""


def entries(repo):
    return yaml.safe_load(repo.read())["tokenizers"]


def test_init_lists_exports_as_copies(bare, command, monkeypatch):
    monkeypatch.setattr("tokcompat.gate.exports.find_program", lambda *_: None)
    for folder in ("base", "web-agent", CHAT, "out/chat-merged", "site/web/chat"):
        written(bare, SOUND, folder)
    written(bare, gguf(gguf_keys(BPE)), "chat-q4")
    written(bare, gguf(gguf_keys(tiny.unigram())), "other")
    bare.commit()
    assert "a copy that must agree with models/chat" in command(bare, "init")
    copies = {name: [each["path"] for each in entry.get("copies", ())] for name, entry in entries(bare).items()}
    assert copies == {"base": [], "chat": ["chat-q4", "out/chat-merged", "site/web/chat"], "other": [], "web-agent": []}


def test_an_export_that_kept_the_stock_tokenizer_is_added_as_a_copy_and_blocks(repo, command):
    written(repo, {JSON: tiny.wordlevel(["a", "b"])}, "export")
    command(repo, "init", "--add")
    assert entries(repo)["chat"]["copies"] == [{"path": "export"}]
    expect(repo.check(), 1, "copy-disagrees")
    repo.squash_into_main()
    assert "DEFECT  copy-disagrees" in command(repo, "lint", status=1)


@pytest.mark.parametrize(
    ("config", "remote", "name"),
    [
        ({"_name_or_path": "org/tiny-chat/"}, None, "tiny-chat"),
        ({"_name_or_path": "org/base"}, "https://huggingface.co/org/tuned", "tuned"),
        ({"model_type": "llama"}, None, "llama"),
    ],
)
def test_init_names_a_root_entry_for_its_model(bare, command, config, remote, name):
    written(bare, SOUND | {"config.json": SOUND["config.json"] | config}, ".")
    if remote:
        bare.git("remote", "add", "origin", remote)
    command(bare, "init")
    assert list(entries(bare)) == [name]
