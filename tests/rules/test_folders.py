"""Edits to a folder that leave its vocabulary alone. The real transformers confirms what each one does."""

import importlib.util

import pytest

from tests import tiny
from tests.comparing import GONE, UNDER_BUILTIN, compared, edited, only, rules, vocab_and_merges, vocab_txt
from tests.folders import BERT, BPE, CONFIG, FOLDERS, GENERATION, GPT2, JSON, LIKE_LLAMA, MAP, MODEL, edit, named
from tests.runtimes.programs import ask
from tokcompat.core.errors import BrokenFile
from tokcompat.core.verdict import Verdict

needs_transformers = pytest.mark.skipif(not importlib.util.find_spec("transformers"), reason="needs transformers")

LISTING = edited(GPT2, (CONFIG, "additional_special_tokens", ["<|start|>", "<|end|>"]))
WORDS = {"vocab.txt": vocab_txt(BERT), CONFIG: {"tokenizer_class": "BertTokenizer"}}
LABELLED = {**WORDS, "label_vocab.txt": "O\nB-PER\nI-PER\n"}
LLAMA, T5, XLMR = (FOLDERS[f"{name}, .model"] for name in ("Llama", "T5", "XLM-R"))
DEBERTA = {"spm.model": tiny.sentencepiece(), CONFIG: {"tokenizer_class": "DebertaV2Tokenizer"}}
RANKS = {"tokenizer.model": tiny.ranks(), CONFIG: {"tokenizer_class": "PreTrainedTokenizerFast"}}
NO_ADDED = edited(tiny.chat_folder(), (JSON, "added_tokens", []))
IMAGE = edited(GPT2, (CONFIG, "model_specific_special_tokens", {"image_token": "<|start|>"}))
SENTINELS = [f"<extra_id_{index}>" for index in range(2)]
UNTYPED = {"content": "<|endoftext|>"}


def rename(folder, old, new):
    return folder, {new if name == old else name: content for name, content in folder.items()}


# The two folders, and the rule that blocks the change, "error", or None for a harmless one.
CASES = {
    "Llama's model under T5's name": (*rename(LLAMA, "tokenizer.model", "spiece.model"), "file-renamed"),
    "T5's model under RemBERT's name": (*rename(T5, "spiece.model", "sentencepiece.model"), "file-renamed"),
    "XLM-R's model renamed": (*rename(XLMR, "sentencepiece.bpe.model", "sentencepiece.model"), "file-renamed"),
    "DeBERTa's model renamed": (*rename(DEBERTA, "spm.model", "deberta.model"), "file-renamed"),
    "ranks renamed": (*rename(RANKS, "tokenizer.model", "model.tiktoken"), "file-renamed"),
    "JSON under a model's name": (*rename(GPT2, JSON, "tokenizer.model"), "file-renamed"),
    "a name that every class tries": (*rename(T5, "spiece.model", "tokenizer.model"), None),
    "files that the class reads": (*edit({**LISTING, **vocab_and_merges(BPE)}, (JSON, GONE)), None),
    "a backup that the search finds": (T5, {**T5, "tokenizer.model.bak": T5["spiece.model"]}, "file-renamed"),
    "a backup that it does not": (T5, {**T5, "spiece.model.bak": "stale"}, None),
    "a backup where it does not search": (GPT2, {**GPT2, "tokenizer.model.bak": T5["spiece.model"]}, None),
    "another model that it finds": (T5, {**T5, "tokenizer.model": tiny.sentencepiece()}, "file-renamed"),
    "labels as text": (WORDS, LABELLED, None),
    "labels as JSON": (*edit(WORDS, ("label_vocab.json", {"[PAD]": 0, "O": 1})), None),
    "labels edited": (*edit(LABELLED, ("label_vocab.txt", "B-PER\nO\n")), None),
    "an untyped role": (*edit(GPT2, (CONFIG, "eos_token", UNTYPED)), "error"),
    "a typed role": (*edit(GPT2, (CONFIG, "eos_token", {**UNTYPED, "__type": "AddedToken"})), None),
    "an untyped role in the map": (*edit(GPT2, (MAP, {"eos_token": UNTYPED})), None),
    "an untyped list": (*edit(GPT2, (CONFIG, "additional_special_tokens", [UNTYPED])), "error"),
    "an untyped list in the map": (*edit(GPT2, (MAP, {"additional_special_tokens": [UNTYPED]})), "error"),
    "a length with a point": (*edit(GPT2, (CONFIG, "model_max_length", 512.0)), "error"),
    "no limit": (*edit(named(BPE, "GPT2"), (CONFIG, "model_max_length", 1e30)), None),
    "a size in quotes": (*edit(GPT2, (MODEL, "vocab_size", "512")), "error"),
    "no added_tokens": (*edit(NO_ADDED, (JSON, "added_tokens", GONE)), "error"),
    "some sentinels listed": (*edit(FOLDERS["T5"], (MAP, {"additional_special_tokens": SENTINELS[:1]})), "error"),
    "all sentinels listed": (*edit(FOLDERS["T5"], (MAP, {"additional_special_tokens": SENTINELS})), None),
    "some sentinels beside a model": (*edit(T5, (MAP, {"additional_special_tokens": SENTINELS[:1]})), None),
    "no sentinel for ByT5": (*edit(FOLDERS["ByT5"], (MAP, {"additional_special_tokens": ["<x>"]})), "error"),
    "unlisted": (*edit(LISTING, (CONFIG, "additional_special_tokens", ["<|end|>"])), "token-flags-changed"),
    "listed in another order": (*edit(LISTING, (CONFIG, "additional_special_tokens", lambda each: each[::-1])), None),
    "a saved role": (*edit(IMAGE, (CONFIG, "model_specific_special_tokens", "image_token", "<|end|>")), "role-changed"),
    "a saved role that is not read": (
        *edit(
            edited(IMAGE, (CONFIG, "image_token", "<|start|>")),
            (CONFIG, "model_specific_special_tokens", "image_token", "<|end|>"),
        ),
        None,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_each_edit_gets_its_rule(name):
    old, new, rule = CASES[name]
    if rule == "error":
        with pytest.raises(BrokenFile, match="transformers") as raised:
            compared(old, new)
        assert raised.value.side == "new"
        # Files that were refused already are no fault of the next change.
        assert rules(compared(new, new)) == []
    else:
        blocking = [
            each.rule for each in compared(old, new, **UNDER_BUILTIN).findings if each.verdict > Verdict.COMPATIBLE
        ]
        assert blocking == ([rule] if rule else [])


@needs_transformers
@pytest.mark.slow
def test_transformers_agrees_on_which_edits_matter(tmp_path):
    sides = [side for old, new, _ in CASES.values() for side in (old, new)]
    answers = ask(5, attempt=[tiny.write(tmp_path / str(index), side) for index, side in enumerate(sides)])
    for (name, (*_, rule)), old, new in zip(CASES.items(), answers[::2], answers[1::2], strict=True):
        assert old != "fails", name
        assert (old != new) == (rule is not None), name
        assert new == "fails" or rule != "error", name


@needs_transformers
@pytest.mark.parametrize("folder", [T5, XLMR], ids=["T5", "XLM-R"])
@pytest.mark.slow
def test_saving_a_unigram_model_again_changes_no_setting(tmp_path, folder):
    old, new = tiny.write(tmp_path / "old", folder), tmp_path / "new"
    ask(5, resave=[(old, new)])
    assert "unproven-change" not in rules(compared(old, new))


def test_the_main_file_is_the_one_that_the_class_reads():
    finding = only(compared(WORDS, {**WORDS, "spiece.model": tiny.sentencepiece()}))
    assert (finding.rule, finding.witness.labels) == ("files-disagree", ("vocab.txt", "spiece.model"))


def test_a_second_vocabulary_is_still_compared_with_its_past():
    old = {**WORDS, "target_vocab.txt": "[UNK]\ncat\ndog\n"}
    assert rules(compared(old, {**old, "target_vocab.txt": "[UNK]\ndog\ncat\n"})) == ["token-moved"]


def test_a_file_in_a_format_of_the_classs_own_is_compared_as_bytes():
    old = {"vocab.txt": "the 5\ncat 3\n", "bpe.codes": "t h 9\n", CONFIG: {"tokenizer_class": "BertweetTokenizer"}}
    assert rules(compared(old, {**old, "bpe.codes": "t h 9\r\n"})) == []
    assert only(compared(old, {**old, "bpe.codes": "c a 9\n"}, **UNDER_BUILTIN)).unproven


def test_a_class_with_several_vocabularies_needs_them_all():
    halves = dict.fromkeys(("source.spm", "target.spm"), tiny.sentencepiece())
    old = {**halves, "vocab.json": {"<unk>": 0, "▁the": 1}, CONFIG: {"tokenizer_class": "MarianTokenizer"}}
    assert '"target.spm" is gone' in only(compared(*edit(old, ("target.spm", GONE)), **UNDER_BUILTIN)).message


START = {"decoder_start_token_id": 0, "eos_token_id": 1}
SEQ2SEQ = {**T5, MODEL: START, GENERATION: START}


@pytest.mark.parametrize(
    ("change", "found"),
    [
        ((GENERATION, "decoder_start_token_id", GONE), ["role-changed"]),
        ((MODEL, "decoder_start_token_id", 2), ["role-changed"]),
        ((GENERATION, GONE), []),
        ((GENERATION, "suppress_tokens", [1]), ["role-changed", "stop-ids-changed"]),
        ((GENERATION, "suppress_tokens", [7]), ["role-changed"]),
    ],
)
def test_generation_reads_its_own_config_and_training_the_models(change, found):
    assert rules(compared(*edit(SEQ2SEQ, change))) == found


def test_a_faithful_json_beside_llamas_model_changes_nothing(tmp_path):
    model = tiny.sentencepiece("bpe", remove_extra_whitespaces=False, **LIKE_LLAMA)
    old = {**LLAMA, "tokenizer.model": model}
    ask(4, resave=[(tiny.write(tmp_path / "old", old), tmp_path / "saved")])
    new = {**old, JSON: (tmp_path / "saved" / JSON).read_bytes()}
    before, after = ask(4, observe=[tmp_path / "old", tiny.write(tmp_path / "new", new)])
    assert before == after
    assert compared(old, new).verdict == compared(new, old).verdict == Verdict.COMPATIBLE
