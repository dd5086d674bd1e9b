"""The backstop, and scores at each library's own precision. test_every_field.py asks the real readers for more."""

import json
import random
from array import array

import pytest
from tokenizers import Tokenizer

from tests import tiny
from tests.comparing import compared, edited, encoded, in_folder, only, rules, vocab_and_merges, vocab_txt
from tests.downloads import real
from tests.formats.writers import gguf, gguf_keys, tekken
from tokcompat.analysis.cache_key import cache_key
from tokcompat.core.errors import BrokenFile
from tokcompat.formats import tokenizer_json
from tokcompat.formats.canonical.tables import as_loaded
from tokcompat.sources.folder import from_path

BPE, LLAMA, BERT, T5, _ = (build() for build in tiny.FAMILIES.values())
CONFIG = {"tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast"}}
UNKNOWN_FIELD = b"\x98\x06\x01"
KEYS = gguf_keys(LLAMA)
PLAMO = KEYS | {"model": "plamo2"}
PADDED = KEYS | {key: [*KEYS[key], value] for key, value in (("token_type", 5), ("scores", 0.0))}
PADDED["tokens"] = [*KEYS["tokens"], f"[PAD{len(KEYS['tokens'])}]"]
# With these, a run of three has two cuts of equal score.
DOUBLED = [[letter * 2, -3.0] for letter in "acdgn"]
LETTERS = {"<unk>": 0, "a": 1, "b": 2}
LANGUAGES = {
    "vocab.json": {"en": LETTERS, "fr": dict(LETTERS)},
    "tokenizer_config.json": {"tokenizer_class": "Wav2Vec2CTCTokenizer", "target_lang": "en"},
}


def pieces(edit=None, beside=None):
    model = tiny.sentencepiece(user_defined_symbols=["<x>"])
    if edit:
        edit(model)
    return {"spiece.model": model, **(beside or {})}


def trainer(**fields):
    return lambda model: model.trainer_spec.MergeFrom(type(model.trainer_spec)(**fields))


def pair(files, *change):
    return files, edited(files, change)


def gguf_pair(keys, *change):
    return lambda: map(gguf, pair(keys, *change))


UNEXPLAINED = {
    "unk_id": lambda: (pieces(), pieces(trainer(unk_id=5))),
    "unk_piece": lambda: (pieces(), pieces(trainer(unk_piece="a"))),
    "eos_id turned off": lambda: (pieces(), pieces(trainer(eos_id=-1))),
    "in a companion": lambda: (pieces(edit, {"tokenizer.json": T5}) for edit in (None, trainer(unk_id=5))),
    "a marker's score": lambda: (pieces(), pieces(lambda model: setattr(model.pieces[3], "score", -30))),
    "a newer field": lambda: (pieces(), pieces(lambda model: model.trainer_spec.MergeFromString(UNKNOWN_FIELD))),
    "a piece's newer field": lambda: (pieces(), pieces(lambda model: model.pieces[9].MergeFromString(UNKNOWN_FIELD))),
    "a score of an unknown model": gguf_pair(PLAMO, "scores", 270, -900.0),
    "merges beside scores": gguf_pair(KEYS, "merges", ["a t"]),
    "a filler's type": gguf_pair(PADDED, "token_type", -1, 4),
    "a flag of the wrong type": gguf_pair(KEYS, "add_bos_token", 1),
    "an ID in another namespace": gguf_pair(KEYS, "llama.image_token_id", 7),
    "is_control": lambda: pair(
        {"tekken.json": tekken(BPE), **CONFIG}, "tekken.json", "special_tokens", 3, "is_control", False
    ),
    "another language": lambda: pair(LANGUAGES, "vocab.json", "fr", {"<unk>": 0, "a": 2, "b": 1}),
    "no header": lambda: pair(vocab_and_merges(BPE) | CONFIG, "merges.txt", lambda text: text.partition("\n")[2]),
    "no final newline": lambda: pair(vocab_and_merges(BPE) | CONFIG, "merges.txt", str.rstrip),
    "a space after a token": lambda: pair(
        {"vocab.txt": vocab_txt(BERT), **CONFIG}, "vocab.txt", lambda text: text.replace("\ncat\n", "\ncat \n")
    ),
}


def keys_of(tmp_path, *sides):
    return {cache_key(from_path(tiny.write(tmp_path / str(index), side))) for index, side in enumerate(sides)}


@pytest.mark.parametrize("name", UNEXPLAINED)
def test_a_value_that_no_rule_explains_is_a_finding_and_a_new_key(name, tmp_path):
    old, new = UNEXPLAINED[name]()
    assert only(compared(old, new)).rule == "unproven-change"
    assert len(keys_of(tmp_path, old, new)) == 2


def test_it_is_a_finding_of_its_own_beside_another():
    role = PLAMO | {"eos_token_id": 1}
    (alone,) = compared(gguf(PLAMO), gguf(role)).findings
    both = compared(gguf(PLAMO), gguf(edited(role, ("scores", 270, -900.0))))
    assert sorted(rules(both)) == ["role-changed", "unproven-change"]
    assert alone.fingerprint in [finding.fingerprint for finding in both.findings]


HARMLESS = {
    "training": lambda: (pieces(), pieces(trainer(vocab_size=7, split_digits=True, bos_id=9, pad_id=4, input=["a"]))),
    "defaults written out": lambda: (pieces(), pieces(trainer(unk_id=0, unk_piece="<unk>", eos_id=2))),
    "scores beside merges": gguf_pair(gguf_keys(BPE), "scores", [1.0] * len(BPE["model"]["vocab"])),
    "the weights' keys": gguf_pair(PLAMO, "general.file_type", 7),
}


@pytest.mark.parametrize("name", HARMLESS)
def test_a_harmless_value_is_silent_and_keeps_the_key(name, tmp_path):
    old, new = HARMLESS[name]()
    assert rules(compared(old, new)) == []
    assert len(keys_of(tmp_path, old, new)) == 1


def test_transformers_4_takes_the_flags_of_a_role_that_is_not_listed():
    eos = {"__type": "AddedToken", "content": "<|end|>", "normalized": False}
    old = in_folder(BPE, tokenizer_class="PreTrainedTokenizerFast", added_tokens_decoder={}, eos_token=eos)
    new = edited(old, ("tokenizer_config.json", "eos_token", "lstrip", True))
    assert rules(compared(old, new)) == ["token-flags-changed"]


def test_transformers_4_needs_a_class():
    old = {"tokenizer.json": BPE, **CONFIG}
    assert rules(compared(old, in_folder(BPE), oldest_transformers="4.57")) == ["reader-too-old"]


def scored(spell):
    """A tokenizer.json whose scores are float32, as a converter's are, and spelled by `spell`."""
    draw = random.Random(0)
    rows = [(text, array("f", [score - draw.random()])[0]) for text, score in [*T5["model"]["vocab"], *DOUBLED]]
    vocab = ",".join(f"[{json.dumps(text)},{spell(score)}]" for text, score in rows)
    return json.dumps(edited(T5, ("model", "vocab", "ROWS"))).replace('"ROWS"', f"[{vocab}]")


@pytest.mark.parametrize("style", ["{!r}", "{:.17g}", "{:.25f}", "{:.18e}", "{:.3E}", "{:.0f}"])
def test_scores_are_parsed_as_tokenizers_parses_them(style):
    text = scored(style.format)
    expected = [score for _, score in json.loads(Tokenizer.from_str(text).to_str())["model"]["vocab"]]
    assert as_loaded(tokenizer_json.load("", text.encode(), "")) == expected


def test_fewer_digits_break_ties_otherwise(tmp_path):
    old, new = ({"tokenizer.json": scored(spell)} for spell in (repr, "{:.9g}".format))
    finding = only(compared(old, new))
    replayed = [encoded(json.loads(side["tokenizer.json"]), [finding.witness.input])[0] for side in (old, new)]
    assert (finding.rule, replayed) == ("scores-changed", [finding.witness.old, finding.witness.new])
    assert len(keys_of(tmp_path, old, new)) == 2


def test_other_digits_of_the_same_float_can_load_as_another(tmp_path):
    old, new = ({"tokenizer.json": scored(spell)} for spell in (repr, "{:.25f}".format))
    assert json.loads(old["tokenizer.json"]) == json.loads(new["tokenizer.json"])
    assert rules(compared(old, new)) == ["scores-changed"]
    assert len(keys_of(tmp_path, old, new)) == 2


def test_saving_the_scores_as_loaded_passes_and_names_the_class_that_reads_them_otherwise(tmp_path):
    written = scored(repr)
    rows = json.loads(Tokenizer.from_str(written).to_str())["model"]["vocab"]
    assert rows != json.loads(written)["model"]["vocab"]
    sides = [{"tokenizer.json": each} for each in (written, edited(T5, ("model", "vocab", rows)))]
    for name, differs in (("PreTrainedTokenizerFast", False), ("T5Tokenizer", True)):
        old, new = (side | {"tokenizer_config.json": {"tokenizer_class": name}} for side in sides)
        comparison = compared(old, new)
        assert rules(comparison) == []
        assert any("ties" in line for line in comparison.not_compared) == differs
        assert len(keys_of(tmp_path, old, new)) == 1 + differs


@pytest.mark.real
def test_t5_with_the_shortest_digits_of_each_float32():
    numpy = pytest.importorskip("numpy")
    old = json.loads((real("t5") / "tokenizer.json").read_bytes())
    new = edited(old, ("model", "vocab", lambda rows: [[text, float(str(numpy.float32(each)))] for text, each in rows]))
    assert encoded(old, ["50666"]) != encoded(new, ["50666"])
    assert only(compared(old, new)).witness


def test_a_tekken_file_with_no_room_for_the_default_special_tokens_is_an_error():
    old, new = pair({"tekken.json": tekken(BPE)}, "tekken.json", "special_tokens", None)
    with pytest.raises(BrokenFile, match="leave room"):
        compared(old, new)
