"""Training configs in the gate. Their base model is a folder of the repository, so no Hub is needed."""

import json

import pytest
import yaml

from tests import tiny
from tests.gate.repos import expect
from tests.runtimes.programs import V5, runtime
from tests.scratch import tokcompat

pytestmark = pytest.mark.programs

FILE = "train.yaml"
AXOLOTL = """base_model: base
datasets:
  - {path: data.jsonl, type: chat_template}
adapter: lora
lora_modules_to_save: [embed_tokens, lm_head]
learning_rate: 1e-4
tokens:
  - <tool>
"""
HARMFUL = AXOLOTL.replace("[embed_tokens, lm_head]", "") + "  - the\n  - ing\nspecial_tokens:\n  eos_token: </s>\n"
FULL = "base_model: base\ntokens: [<tool>]\n"
MIXED = """base_model: base
datasets:
  - {path: a, type: chat_template}
  - {path: b, type: alpaca}
  - {path: c, type: alpaca}
"""
TRL = "model_name_or_path: base\ndataset_name: data\nuse_peft: true\n"
FACTORY = "model_name_or_path: base\nstage: sft\nadd_tokens: <a>, <b>\n"


@pytest.fixture
def training(bare):
    """Gives a repository whose main has this config, and an entry as `init` writes it."""

    def with_config(text):
        runtime(V5)
        files = tiny.chat_folder()
        files["config.json"]["vocab_size"] = len(files["tokenizer.json"]["model"]["vocab"])
        tiny.write(bare.root / "base", files)
        bare.write(FILE, text)
        bare.set("run", path=None, config=FILE, policy={"allow": "CONDITIONALLY_COMPATIBLE"})
        bare.commit()
        bare.branch()
        return bare

    return with_config


def found(report):
    findings = (one for each in report.tokenizers for old in each.comparisons for one in old.comparison.findings)
    return {(each.rule, each.location.line) for each in findings if each.location.path == FILE}


def test_each_harm_is_on_its_own_line(training):
    repo = training(AXOLOTL.replace("  - <tool>\n", ""))
    repo.write(FILE, HARMFUL.replace("  - <tool>\n", ""))
    report = repo.check()
    assert found(report) >= {("rows-untrained", 4), ("role-changed", 11), ("stop-misses-turn-end", 11)}
    assert found(report) & {("word-matching-changed", 8), ("word-matching-changed", 9)}
    expect(report, 1, 'the trainer takes "</s>"')


@pytest.mark.parametrize(
    ("old", "new", "expected", "status"),
    [
        (AXOLOTL, AXOLOTL + "  - <call>\n", {("token-added", 9)}, 0),
        (AXOLOTL + "  - <call>\n", AXOLOTL.replace("<tool>", "<call>") + "  - <tool>\n", "token-moved", 1),
        (AXOLOTL, AXOLOTL.replace("[embed_tokens, lm_head]", "[norm]"), {("rows-untrained", 5)}, 1),
        (AXOLOTL, AXOLOTL.replace("lora_modules_to_save", "lora_target_modules"), set(), 2),
        (AXOLOTL, AXOLOTL + "train_on_inputs: false\n", set(), 0),
        (FULL, FULL + "unfrozen_parameters: [model.layers.1]\n", {("rows-untrained", 3)}, 1),
        (
            AXOLOTL,
            AXOLOTL.replace("type:", "chat_template_jinja: '{{ messages[0].content }}', type:"),
            "prompt-drops-content",
            1,
        ),
        (AXOLOTL, AXOLOTL + "train_on_inputs: true\n", {("unproven-change", 9)}, 0),
        (AXOLOTL, AXOLOTL + "chat_template: llama3\n", {("unproven-change", 9)}, 0),
        (AXOLOTL, AXOLOTL + "chat_template_jinja: '{{ messages[0].content }}'\n", "prompt-drops-content", 1),
        (MIXED, MIXED.replace("c, type: alpaca", "c, type: chat_template"), {("unproven-change", 3)}, 0),
        (TRL, TRL + "dataset_kwargs: {skip_prepare_dataset: true}\n", {("unproven-change", 4)}, 0),
        (TRL, TRL + "chat_template_path: missing.jinja\n", set(), 2),
        (TRL, TRL + "eos_token: <|endoftext|>\n", "stop-misses-turn-end", 1),
        (TRL, TRL + "pad_token: <|start|>\n", {("role-changed", 4)}, 0),
        (FACTORY, FACTORY + "add_special_tokens: <c>\n", {("token-added", 4)}, 0),
        (FACTORY, FACTORY + "additional_target: norm\n", {("rows-untrained", 4)}, 1),
    ],
)
def test_an_edit_is_judged_by_what_the_trainer_makes_of_it(training, old, new, expected, status):
    repo = training(old)
    repo.write(FILE, new)
    report = repo.check()
    assert report.exit_status == status
    assert expected in dict(found(report)) if isinstance(expected, str) else found(report) == expected


def test_other_weights_under_the_same_tokenizer_are_held_to_their_own(training):
    repo = training("base_model: base\ntokenizer_config: base\n")
    tiny.write(
        repo.root / "other", tiny.chat_folder() | {"tokenizer.json": tiny.swapped(tiny.byte_bpe(), "Ġcat", "Ġdog")}
    )
    repo.squash_into_main()
    repo.write(FILE, "base_model: other\ntokenizer_config: base\n")
    assert found(expect(repo.check(), 1)) == {("token-moved", 1)}


def test_a_new_pad_token_needs_no_trained_row(training):
    plain = "base_model: base\nadapter: lora\n"
    repo = training(plain)
    repo.write(FILE, plain + "special_tokens: {pad_token: <pad>}\n")
    expect(repo.check(), 0, "token-added")


def test_what_the_trainer_would_refuse_is_an_error_on_its_line(training):
    repo = training(TRL)
    repo.write(FILE, TRL + "eos_token: </s>\n")
    (error,) = repo.check().errors
    assert (error.path, error.line) == (FILE, 4) and "TRL would stop here" in error.cause


def test_other_keys_cost_nothing(training):
    repo = training(AXOLOTL)
    more = "datasets:\n  - {path: more.jsonl, type: chat_template}\n"
    repo.write(FILE, AXOLOTL.replace("1e-4", "2e-4").replace("datasets:\n", more) + "hf_use_auth_token: true\n")
    imports = tokcompat("check", cwd=repo.root, PYTHONPROFILEIMPORTTIME=1).stderr
    assert "tokcompat.gate.quick" in imports and "tokcompat.analysis" not in imports


def test_a_config_is_a_side_of_diff_and_lint(training):
    repo = training(AXOLOTL)
    repo.write(FILE, HARMFUL)
    for command in (["lint", FILE], ["diff", f"git:main:{FILE}", FILE], ["diff", "base", FILE]):
        report = json.loads(tokcompat(*command, "--format=json", cwd=repo.root, status=1).stdout)
        assert "rows-untrained" in {each["rule"] for each in report["tokenizers"][0]["comparisons"][0]["findings"]}


def test_two_configs_go_by_the_names_that_were_typed(training):
    shown = tokcompat("diff", f"git:main:{FILE}", FILE, cwd=training(AXOLOTL).root).stdout
    assert f"{FILE} is the same as {FILE} at " in shown


def test_a_config_on_the_command_line_needs_no_repository(tmp_path):
    runtime(V5)
    tiny.write(tmp_path / "models/base", tiny.chat_folder())
    (tmp_path / "run").mkdir()
    (tmp_path / "run/drops.jinja").write_text("{{ messages[0].content }}")
    for base in (tmp_path / "models/base", "../models/base"):
        (tmp_path / "run" / FILE).write_text(f"model_name_or_path: {base}\nchat_template_path: drops.jinja\n")
        assert "prompt-drops-content  drops.jinja:1" in tokcompat("lint", FILE, cwd=tmp_path / "run", status=1).stdout


def test_init_finds_training_configs_and_lists_their_defects(training):
    repo = training(HARMFUL)
    repo.remove("tokcompat.yaml")
    repo.write("trl/sft.yaml", TRL)
    repo.write("factory.yaml", FACTORY)
    repo.write("merge.yaml", "base_model: base\nmerge_method: ties\n")
    assert "rows-untrained" in tokcompat("init", cwd=repo.root).stdout
    entries = [each for each in yaml.safe_load(repo.read())["tokenizers"].values() if "config" in each]
    assert {each["config"] for each in entries} == {FILE, "trl/sft.yaml", "factory.yaml"}
    assert all(each["policy"] == {"allow": "CONDITIONALLY_COMPATIBLE"} for each in entries)


@pytest.mark.parametrize(
    "text",
    [FACTORY.replace("sft", "pt"), AXOLOTL.replace("type: chat_template", "type: chat_template, chat_template: phi_3")],
)
def test_lint_says_that_it_cannot_see_a_named_format(training, text):
    repo = training(text)
    repo.write("rows.jsonl", json.dumps({"messages": [{"role": "user", "content": "Hi"}]}))
    assert "the config only names it" in tokcompat("lint", FILE, cwd=repo.root).stdout
    assert (
        "only names its chat format" in tokcompat("lint", FILE, "--corpus=rows.jsonl", cwd=repo.root, status=2).stderr
    )


@pytest.mark.parametrize(("more", "limit"), [("", "1,024"), ("max_length: null", "512"), ("max_length: 9", "9")])
def test_a_config_with_no_length_limit_has_its_trainers(training, more, limit):
    """With none at all, the tokenizer's applies."""
    repo = training(TRL + more)
    repo.write("rows.jsonl", json.dumps({"text": " cat" * 1100}))
    assert f"limit is {limit}" in tokcompat("lint", FILE, "--corpus=rows.jsonl", cwd=repo.root, status=1).stdout
