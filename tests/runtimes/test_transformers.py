"""The real transformers: as the judge, across an upgrade, and when `auto` hands over to it."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest

import tokcompat
from tests import tiny
from tests.comparing import GONE, compared, edited, in_folder, only, rules, sequence, vocab_txt
from tests.downloads import real
from tests.runtimes.programs import V4, V5, runtime
from tokcompat.cli import main
from tokcompat.core.errors import BrokenFile
from tokcompat.core.findings import Location
from tokcompat.core.runtime_spec import RuntimeSpec
from tokcompat.core.verdict import Verdict
from tokcompat.runtimes.transformers_model.recipes import RECIPES

pytestmark = pytest.mark.programs

BPE, BERT = tiny.byte_bpe(), tiny.wordpiece()
CONFIG = "tokenizer_config.json"
GENERIC = "PreTrainedTokenizerFast"
# As SmolLM2 has it: a step in the file that the class of release 5 leaves out.
DIGITS = edited(
    BPE,
    ("pre_tokenizer", sequence("pretokenizers", {"type": "Digits", "individual_digits": True}, tiny.BYTE_LEVEL)),
)
SMOL = {**tiny.chat_folder(tokenizer_class="GPT2Tokenizer"), "tokenizer.json": DIGITS}
MPNET = in_folder(
    BERT,
    tokenizer_class="MPNetTokenizer",
    **dict.fromkeys(("bos_token", "cls_token"), "[CLS]"),
    **dict.fromkeys(("eos_token", "sep_token"), "[SEP]"),
    pad_token="[PAD]",
    mask_token="[MASK]",
)
IN_PYTHON = {"prophetnet.tokenizer": vocab_txt(BERT) + "[X_SEP]\n", CONFIG: {"tokenizer_class": "ProphetNetTokenizer"}}
# tests/runtimes/test_transformers_model.py holds these to their outputs.
IN_PYTHON_ALONE = ("Wav2Vec2CTCTokenizer", "ByT5Tokenizer", "CanineTokenizer")
BYTES = {CONFIG: {"tokenizer_class": "PerceiverTokenizer"}}


def with_config(files, **keys):
    return {**files, CONFIG: {**files[CONFIG], **keys}}


@pytest.fixture
def auto(under):
    runtime(V5)
    return under("auto")


@pytest.fixture
def without_transformers(monkeypatch, tmp_path):
    monkeypatch.setattr("tokcompat.analysis.opening.TRANSFORMERS", RuntimeSpec("transformers", "5.99"))
    monkeypatch.setenv("TOKCOMPAT_CACHE", str(tmp_path))


def test_an_upgrade_names_both_releases_the_cause_and_an_edit_that_it_tried(under):
    finding = only(under(V4, V5)(SMOL, SMOL))
    assert (finding.rule, finding.verdict) == ("pre-tokenizer-changed", Verdict.INCOMPATIBLE)
    assert finding.message.startswith("From transformers 4.57.6 to 5.27.1:")
    assert '"GPT2Tokenizer" builds its own pipeline' in finding.samples[-1]
    assert (finding.witness.versions, finding.witness.modelled) == (("4.57.6", "5.27.1"), (False, False))
    edit = json.loads("{" + finding.action.partition("Set ")[2].partition(f" in {CONFIG}")[0] + "}")
    assert edit["tokenizer_class"] == GENERIC
    assert under(V4, V5)(SMOL, with_config(SMOL, **edit)).findings == ()


def test_no_edit_is_recommended_that_does_not_work(under):
    # For this model type, release 5 overrides whatever class the config names.
    folder = {**SMOL, "config.json": {"model_type": "qwen2"}}
    actions = {finding.rule: finding.action for finding in under(V4, V5)(folder, folder).findings}
    assert actions["pre-tokenizer-changed"].startswith("Stay with transformers 4.57.6")
    assert GENERIC not in str(actions)


def test_only_what_the_upgrade_caused_points_at_the_lock_file(programs):
    line = Location("uv.lock", 7)
    new = with_config(SMOL, model_max_length=64)
    specs = {"old_runtime": runtime(V4), "new_runtime": replace(runtime(V5), origin=line)}
    places = {each.rule: each.location for each in compared(SMOL, new, programs=programs, **specs).findings}
    assert places.pop("pre-tokenizer-changed") == line
    assert places.pop("length-changed").path.endswith(CONFIG)
    assert places == {}


@pytest.mark.parametrize("folder", [tiny.chat_folder(), in_folder(BERT, tokenizer_class="BertTokenizer"), BYTES])
def test_an_upgrade_that_changes_nothing_passes(under, folder):
    comparison = under(V4, V5)(folder, folder)
    assert comparison.findings == ()
    assert comparison.swept.endswith("in transformers 4.57.6 and transformers 5.27.1.")


def test_an_upgrade_that_renders_a_prompt_differently(under):
    folder = tiny.chat_folder("{% for message in messages %}[{{ message.content }}]{% endfor %}")
    finding = only(under(V4, V5)(folder, folder))
    assert finding.rule == "chat-template-changed"
    assert finding.witness.old.replace("[None]", "[]") == finding.witness.new != finding.witness.old


def test_type_ids_that_an_upgrade_drops_count_where_the_model_reads_them(under):
    folder = {**in_folder(BERT, tokenizer_class=GENERIC), "config.json": {"type_vocab_size": 2}}
    finding = only(under(V4, V5)(folder, folder))
    assert finding.rule == "framing-changed"
    assert '"model_input_names": ["input_ids", "token_type_ids", "attention_mask"]' in finding.action


def test_files_that_the_new_release_cannot_load_are_a_finding(under):
    folder = tiny.chat_folder(tokenizer_class="TokenizersBackend")
    finding = only(under(V5, V4)(folder, folder))
    assert (finding.rule, finding.verdict) == ("load-fails", Verdict.INCOMPATIBLE)
    assert "transformers 4.57.6 cannot load the files" in finding.message
    assert GENERIC in finding.action
    with pytest.raises(BrokenFile, match=r"transformers 4\.57\.6 cannot load the files") as error:
        under(V4)(tiny.chat_folder(), folder)
    assert error.value.side == "new"


def test_a_named_release_is_the_only_judge(under):
    without_digits = {**SMOL, "tokenizer.json": BPE}
    assert rules(under(V5)(SMOL, without_digits)) == []
    assert rules(under(V4)(SMOL, without_digits)) == ["pre-tokenizer-changed"]
    prefixed = tiny.chat_folder(add_prefix_space=True)
    assert rules(under(V5)(tiny.chat_folder(), prefixed)) == []
    assert only(under(V4)(tiny.chat_folder(), prefixed)).witness.versions == ("4.57.6", "4.57.6")


def test_the_oldest_release_that_is_promised_runs(under):
    if sys.version_info >= (3, 14):
        pytest.skip("its tokenizers has no wheel for this Python")
    new = {**SMOL, "tokenizer.json": tiny.swapped(DIGITS, "Ġcat", "Ġdog")}
    assert only(under("transformers==4.45.0")(SMOL, new)).witness.versions == ("4.45.0", "4.45.0")
    finding = under("transformers==4.45.0")(SMOL, with_config(SMOL, chat_template="{{ eos_token }}")).findings[0]
    assert (finding.rule, finding.witness.new) == ("chat-template-changed", "<|end|>")


def test_an_existing_interpreter(under):
    python = os.environ.get("TOKCOMPAT_TRANSFORMERS4_PYTHON") or pytest.skip("no interpreter with transformers 4")
    assert only(under(f"python:{python}")(BPE, tiny.swapped(BPE, "Ġcat", "Ġdog"))).witness.versions[1][:2] == "4."


@pytest.mark.parametrize(("folder", "rule"), [(MPNET, "normalizer-changed"), (IN_PYTHON, "encoding-changed")])
def test_auto_hands_over_a_class_that_builtin_does_not_model(auto, folder, rule):
    finding = only(auto(folder, with_config(folder, do_lower_case=False)))
    assert (finding.rule, finding.verdict, finding.unproven) == (rule, Verdict.INCOMPATIBLE, False)
    assert (finding.witness.versions[1], finding.witness.input.islower()) == ("5.27.1", False)
    assert finding.samples == ("do_lower_case  null → false",)


def test_a_class_that_refuses_most_texts_on_both_sides_is_still_compared(auto):
    config = {"tokenizer_class": "GPTNeoXJapaneseTokenizer"}
    old = {"vocab.txt": "a\nb\n", "emoji.json": {"emoji": {}, "emoji_inv": {}}, CONFIG: config}
    assert only(auto(old, {**old, "vocab.txt": "b\na\n"})).rule == "token-moved"


def test_a_setting_that_the_class_ignores_passes(auto):
    assert auto(MPNET, with_config(MPNET, add_prefix_space=True)).findings == ()


def test_a_class_with_no_files_is_loaded_by_transformers(auto):
    assert rules(auto(BYTES, with_config(BYTES, padding_side="left"))) == ["length-changed"]


@pytest.mark.parametrize(
    "new",
    [with_config(MPNET, do_lower_case=False), {**MPNET, "tokenizer.json": tiny.appended(BERT, "<new>")}],
    ids=["setting", "token"],
)
def test_offline_a_change_to_such_a_class_gets_the_worst_verdict(without_transformers, new):
    worst = compared(MPNET, new, offline=True).findings[0]
    assert (worst.verdict, worst.unproven) == (Verdict.INCOMPATIBLE, True)


def test_offline_an_unknown_key_is_graver_and_keeps_its_fingerprint(under, without_transformers):
    new = with_config(SMOL, merges=["t h"])
    offline, builtin = only(compared(SMOL, new, offline=True)), only(under("builtin")(SMOL, new))
    assert (offline.verdict, offline.fingerprint) == (Verdict.INCOMPATIBLE, builtin.fingerprint)
    assert "pip install transformers==5.99" in offline.action


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (MPNET, {**MPNET, "tokenizer.json": json.dumps(BERT)}, []),
        (SMOL, with_config(SMOL, response_schema={"type": "object"}), ["unproven-change"]),
        (MPNET, with_config(MPNET, model_max_length=8), ["length-changed"]),
        (SMOL, {**SMOL, "tokenizer.json": edited(DIGITS, ("model", "merges", -1, GONE))}, ["merges-changed"]),
    ],
)
def test_a_change_that_builtin_can_judge_needs_no_transformers(without_transformers, old, new, expected):
    comparison = compared(old, new, offline=True)
    assert rules(comparison) == expected
    assert "Only transformers can tell" not in str(comparison.findings)


@pytest.mark.parametrize(
    ("folder", "setting", "rule"),
    [
        (tiny.chat_folder(), "add_prefix_space", "pre-tokenizer-changed"),
        (tiny.chat_folder(), "clean_up_tokenization_spaces", "decoder-changed"),
        (in_folder(tiny.metaspace_bpe(), tokenizer_class="LlamaTokenizer"), "add_eos_token", "framing-changed"),
    ],
)
def test_a_setting_that_only_4_obeys_is_reported_as_that_and_shown_by_the_real_one(under, folder, setting, rule):
    changed = with_config(folder, **{setting: True})
    reported, shown = only(compared(folder, changed)), only(under(V4)(folder, changed))
    assert reported.message.startswith("Only transformers 4 obeys this change.")
    assert (reported.rule, reported.verdict, reported.witness) == (rule, shown.verdict, None)
    assert (shown.rule, shown.witness.versions[1]) == (rule, "4.57.6")


@pytest.mark.parametrize("name", [GENERIC, *(name for name in RECIPES if name not in IN_PYTHON_ALONE)])
def test_every_class_that_builtin_models_is_what_transformers_builds(under, name):
    algorithm = RECIPES[name].algorithms[0] if name in RECIPES else "BPE"
    document = {"BPE": BPE, "WordPiece": BERT, "Unigram": tiny.unigram()}[algorithm]
    if name in ("LlamaTokenizer", "GemmaTokenizer"):
        document = tiny.metaspace_bpe()
    folder = in_folder(document, tokenizer_class=name)
    assert [each.message for each in under("builtin", V5)(folder, folder).findings if each.witness] == []


def test_byt5_keeps_the_ids_that_its_config_lists():
    listed = {str(id): {"content": text, "special": True} for id, text in enumerate(["<pad>", "</s>", "<unk>"])}
    old = {CONFIG: {"tokenizer_class": "ByT5Tokenizer", "extra_ids": 0, "added_tokens_decoder": listed}}
    finding = only(compared(old, with_config(old, eos_token="<unk>")))
    assert (finding.rule, finding.witness.old[-1], finding.witness.new[-1]) == ("role-changed", 1, 2)


def test_builtin_says_that_its_witness_is_modelled():
    old = in_folder(BERT, tokenizer_class="BertTokenizer")
    assert only(compared(old, with_config(old, do_lower_case=False))).witness.modelled == (True, True)
    assert only(compared(BPE, tiny.swapped(BPE, "Ġcat", "Ġdog"))).witness.modelled == (False, False)


@pytest.mark.parametrize("release", [V4, V5])
@pytest.mark.parametrize("tokenizer_class", [GENERIC, "Mine"])
def test_no_code_of_the_folder_is_run(under, tmp_path, release, tokenizer_class):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')\nclass Mine: pass"
    auto_map = {"AutoTokenizer": ["mine.Mine", "mine.Mine"], "AutoConfig": "mine.Mine"}
    folder = tiny.chat_folder(auto_map=auto_map, trust_remote_code=True, tokenizer_class=tokenizer_class)
    folder |= {"config.json": {"auto_map": auto_map}, "mine.py": code, "jinja2.py": code, "sitecustomize.py": code}
    try:
        verdict = under(release)(tiny.chat_folder(), folder).verdict
    except BrokenFile:
        verdict = Verdict.INCOMPATIBLE
    assert verdict is not Verdict.COMPATIBLE
    assert not (tmp_path / "ran").exists()


def test_a_config_cannot_have_a_file_outside_the_folder_read(under, tmp_path):
    outside = tiny.write(tmp_path, BERT) / "tokenizer.json"
    with pytest.raises(BrokenFile, match="a file outside the folder"):
        under(V4)(tiny.chat_folder(), tiny.chat_folder(tokenizer_file=str(outside)))


def test_inspect_flags_a_class_that_builds_another_pipeline(tmp_path):
    folder = tiny.write(tmp_path, SMOL)
    for name, reader in (("auto", "transformers (modelled)"), (V5, "transformers 5.27.1"), (V4, None)):
        flags = tokcompat.inspect(folder, runtime=str(runtime(name))).flags
        said = [flag.message.partition(",")[0] for flag in flags if flag.code == "class-ignores-file"]
        assert said == ([f"In {reader}"] if reader else [])


@pytest.mark.real
def test_smollm2_from_4_to_5_on_the_command_line():
    folder = real("smollm2")
    runtimes = ["--old-runtime", str(runtime(V4)), "--new-runtime", str(runtime(V5)), "--offline"]
    command = [sys.executable, "-m", "tokcompat", "diff", folder, folder, *runtimes, "--format", "json"]
    done = subprocess.run(command, capture_output=True)
    (finding,) = json.loads(done.stdout)["tokenizers"][0]["comparisons"][0]["findings"]
    assert done.returncode == 1
    assert [finding["witness"][key] for key in ("input", "old", "new")] == ["  1", [256, 33], [216, 216, 33]]
    assert finding["action"].startswith(f'Set "tokenizer_class": "{GENERIC}" in {CONFIG}. That was tried')


def test_remap_warns_when_it_cannot_ask_about_a_class(without_transformers, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("UV_OFFLINE", "1")
    unmodelled, modelled = (str(tiny.write(tmp_path / name, files)) for name, files in (("a", MPNET), ("b", SMOL)))
    assert main(["remap", unmodelled, unmodelled]) == 0
    assert 'could not be asked how the class "MPNetTokenizer" numbers' in capsys.readouterr().err
    assert main(["remap", modelled, modelled]) == 0
    assert not capsys.readouterr().err


def test_an_upgrade_under_a_lone_template_points_at_the_lock_file(programs, tmp_path):
    template = tmp_path / "chat.jinja"
    template.write_text("{% for m in messages %}{{ m.content }}{% endfor %}")
    upgraded = replace(runtime(V5), origin=Location("uv.lock", 7))
    finding = only(compared(template, template, programs=programs, old_runtime=runtime(V4), new_runtime=upgraded))
    assert finding.location == Location("uv.lock", 7)
    assert finding.message.startswith("From transformers 4.57.6 to 5.27.1")


@pytest.mark.parametrize("spaces_merge_last", [False, True])
def test_a_faithful_json_beside_a_model_passes_only_if_transformers_agrees(under, spaces_merge_last):
    """Llama's and Mistral's models have runs of spaces with low IDs and the lowest score."""
    model = tiny.sentencepiece("bpe", byte_fallback=True, normalization_rule_name="identity")
    model.normalizer_spec.remove_extra_whitespaces = False
    pieces = [(each.piece, each.score, each.type) for each in model.pieces]
    pieces[259:259] = [("▁▁", -1e9, 1)] * spaces_merge_last
    del model.pieces[:]
    for piece, score, kind in pieces:
        model.pieces.add(piece=piece, score=score, type=kind)
    ids = {piece: id for id, (piece, _, _) in enumerate(pieces)}
    by_score = (piece for piece, _, _ in sorted(pieces[259:], key=lambda each: -each[1]))
    halves = ((piece[:at], piece[at:]) for piece in by_score for at in range(1, len(piece)))
    spaces = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
    document = edited(
        tiny.metaspace_bpe(),
        ("model", "vocab", ids),
        ("model", "merges", [" ".join(pair) for pair in halves if set(pair) <= ids.keys()]),
        ("normalizer", sequence("normalizers", {"type": "Prepend", "prepend": "▁"}, spaces)),
        ("pre_tokenizer", None),
    )
    roles = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    old = {
        "tokenizer.model": model,
        CONFIG: {"tokenizer_class": "LlamaTokenizer", "legacy": True, "add_bos_token": True, **roles},
    }
    new = {**old, "tokenizer.json": document}
    assert rules(under(V5)(old, new)) == [*["merges-changed"] * spaces_merge_last, "reader-raised"]
    assert rules(under("builtin")(old, new)) == ["conversion-differs"] * spaces_merge_last
    # The generic class goes by score, and spells the same pipeline in another way.
    generic = {"config.json": {"model_type": "mistral"}}
    assert rules(under(V5)(old | generic, new | generic)) == ["reader-raised"]


@pytest.mark.real
def test_a_tie_that_the_last_bit_of_a_score_breaks_differently_in_two_releases(under):
    finding = only(under(V4, V5)(real("t5"), real("t5")))
    assert (finding.rule, len(set(finding.witness.input))) == ("encoding-changed", 1)
    assert sorted(finding.witness.old) == sorted(finding.witness.new)
