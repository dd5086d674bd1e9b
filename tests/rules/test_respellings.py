"""Changes that mean nothing give no finding at all, in either direction."""

import json

import pytest

from tests import tiny
from tests.comparing import (
    GONE,
    compared,
    edited,
    in_folder,
    rules,
    sequence,
    split,
    vocab_and_merges,
    vocab_txt,
    with_pattern,
)
from tokcompat.formats.canonical import stand_ins

BPE, LLAMA, BERT, T5, WORDS = (build() for build in tiny.FAMILIES.values())
CHAT = tiny.chat_folder()
JSON, CONFIG = "tokenizer.json", "tokenizer_config.json"
BERT_FOLDER = in_folder(BERT, tokenizer_class="BertTokenizer")
GPT2_FOLDER = {JSON: BPE, "config.json": {"model_type": "gpt2"}}
OLD_METASPACE = {"type": "Metaspace", "replacement": "▁", "str_rep": "▁", "add_prefix_space": True}
BERT_TEMPLATE = edited(tiny.framed(("[CLS]", 2), ("[SEP]", 3)), ("pair", 3, GONE))
ROLES = {"eos_token": "<|end|>", "pad_token": "<|endoftext|>"}


def normalized(*steps):
    return edited(BPE, ("normalizer", sequence("normalizers", *({"type": step} for step in steps))))


def with_merges(*merges):
    vocab = dict.fromkeys([*"abcd", *(merge.replace(" ", "") for merge in merges)])
    model = {"type": "BPE", "vocab": {text: id for id, text in enumerate(sorted(vocab))}, "merges": list(merges)}
    return edited(WORDS, ("added_tokens", []), ("model", model))


RESPELLINGS = [
    ("key order and indentation", BPE, {JSON: json.dumps(BPE, sort_keys=True)}),
    ("CRLF", CHAT, {name: json.dumps(content, indent=1).replace("\n", "\r\n") for name, content in CHAT.items()}),
    (
        "defaults written out",
        BPE,
        edited(
            BPE,
            ("model", "byte_fallback", False),
            ("model", "ignore_merges", False),
            ("model", "end_of_word_suffix", ""),
            ("model", "dropout", 0.0),
        ),
    ),
    ("no model type", BERT, edited(BERT, ("model", "type", GONE))),
    (
        "nested sequences",
        BPE,
        edited(
            BPE,
            ("pre_tokenizer", lambda step: sequence("pretokenizers", sequence("pretokenizers", step))),
            ("normalizer", sequence("normalizers")),
        ),
    ),
    ("ByteLevel as a Split", BPE, with_pattern(BPE, stand_ins.GPT2)),
    ("Metaspace, old and new", T5, edited(T5, ("pre_tokenizer", "pretokenizers", 1, OLD_METASPACE))),
    ("BertProcessing as a template", BERT, edited(BERT, ("post_processor", BERT_TEMPLATE))),
    ("a template that adds nothing", BPE, edited(BPE, ("post_processor", tiny.framed()))),
    (
        "BertPreTokenizer in two steps",
        BERT,
        edited(
            BERT,
            (
                "pre_tokenizer",
                sequence("pretokenizers", {"type": "WhitespaceSplit"}, {"type": "Punctuation", "behavior": "Isolated"}),
            ),
        ),
    ),
    (
        "a literal as a pattern",
        *(
            edited(WORDS, ("pre_tokenizer", {**split(""), "pattern": pattern}))
            for pattern in ({"String": "."}, {"Regex": "\\."})
        ),
    ),
    ("strip_accents spelled out", BERT, edited(BERT, ("normalizer", "strip_accents", True))),
    ("forms that absorb each other", normalized("NFKC"), normalized("NFKD", "NFC", "NFC")),
    (
        "flags of the ByteLevel decoder",
        BPE,
        edited(BPE, ("decoder", "add_prefix_space", True), ("pre_tokenizer", "trim_offsets", False)),
    ),
    ("normalized, with no normalizer", BPE, edited(BPE, ("added_tokens", 0, "normalized", True))),
    (
        "an unknown token where no text is unknown",
        BPE,
        edited(BPE, ("model", "unk_token", "<|endoftext|>"), ("model", "fuse_unk", True)),
    ),
    (
        "ignore_merges where merges reach every token",
        edited(BPE, ("model", "merges", lambda merges: [each.split() for each in merges])),
        edited(
            BPE, ("model", "merges", lambda merges: [each.split() for each in merges]), ("model", "ignore_merges", True)
        ),
    ),
    (
        "the order of added tokens that are in the vocabulary",
        BERT,
        edited(BERT, ("added_tokens", lambda each: each[::-1])),
    ),
    ("merges that cannot meet", with_merges("a b", "c d"), with_merges("c d", "a b")),
    ("merges that share a side", with_merges("a b", "a c"), with_merges("a c", "a b")),
    ("a merge that can never fire", with_merges("a b", "b c", "ab c"), with_merges("a b", "b c", "ab c", "a bc")),
    ("reported: more rows than tokens", CHAT, edited(CHAT, ("config.json", "vocab_size", 1024))),
    (
        "the model's own settings",
        CHAT,
        edited(
            CHAT,
            ("config.json", "num_layers", 2),
            ("generation_config.json", {"temperature": 0.7, "eos_token_id": 319}),
        ),
    ),
    ("one stop ID as a list", CHAT, edited(CHAT, ("config.json", "eos_token_id", lambda id: [id]))),
    (
        "a role as an object",
        CHAT,
        edited(
            CHAT,
            (CONFIG, "eos_token", {"__type": "AddedToken", "content": "<|end|>", "special": True, "normalized": False}),
        ),
    ),
    (
        "roles move to the map",
        CHAT,
        edited(CHAT, *((CONFIG, key, GONE) for key in ROLES), ("special_tokens_map.json", ROLES)),
    ),
    (
        "class defaults written out",
        BERT_FOLDER,
        edited(
            BERT_FOLDER,
            (
                CONFIG,
                {
                    "tokenizer_class": "BertTokenizerFast",
                    "do_lower_case": True,
                    "unk_token": "[UNK]",
                    "strip_accents": None,
                    "do_basic_tokenize": True,
                    "never_split": None,
                    "model_max_length": int(1e30),
                    "extra_special_tokens": {},
                },
            ),
        ),
    ),
    (
        "the class written out",
        GPT2_FOLDER,
        {**GPT2_FOLDER, CONFIG: {"tokenizer_class": "GPT2Tokenizer", "backend": "tokenizers", "add_bos_token": False}},
    ),
    ("a path to the file itself", CHAT, edited(CHAT, (CONFIG, "tokenizer_file", JSON), (CONFIG, "vocab_file", None))),
    ("a setting that the class ignores", CHAT, edited(CHAT, (CONFIG, "do_lower_case", True))),
    ("vocab.txt comes", BERT_FOLDER, {**BERT_FOLDER, "vocab.txt": vocab_txt(BERT)}),
    ("vocab.json and merges.txt come", GPT2_FOLDER, {**GPT2_FOLDER, **vocab_and_merges(BPE)}),
    ("tokenizer.json gives way to vocab.txt", BERT_FOLDER, {CONFIG: BERT_FOLDER[CONFIG], "vocab.txt": vocab_txt(BERT)}),
    (
        "other files",
        BPE,
        {JSON: BPE, "README.md": "Text", "trainer_state.json": {"epoch": 3}, "train.py": "raise SystemExit"},
    ),
    ("spare copies", BPE, {JSON: BPE, "tokenizer.json.orig": BERT, "draft.json": BERT}),
    ("CRLF in vocab.txt", {"vocab.txt": vocab_txt(BERT)}, {"vocab.txt": vocab_txt(BERT).replace("\n", "\r\n")}),
    (
        "merges.txt without its header",
        vocab_and_merges(BPE),
        edited(vocab_and_merges(BPE), ("merges.txt", lambda text: text.partition("\n")[2].rstrip())),
    ),
    (
        "ranks in another order",
        {"a.tiktoken": tiny.ranks()},
        {"tokenizer.model": b"\r\n".join(tiny.ranks().splitlines()[::-1])},
    ),
]


@pytest.mark.parametrize(("old", "new"), [pytest.param(*row[1:], id=row[0]) for row in RESPELLINGS])
def test_a_respelling_is_silent(old, new):
    assert rules(compared(old, new)) == []
    assert rules(compared(new, old)) == []


def test_training_notes_of_a_sentencepiece_model_are_no_change():
    model = tiny.sentencepiece()
    model.trainer_spec.input.append("another/corpus.txt")
    model.trainer_spec.num_threads = 64
    model.normalizer_spec.name = "renamed"
    assert rules(compared({"a.model": tiny.sentencepiece()}, {"b.spm": model})) == []


def test_scores_that_keep_their_order_are_no_change_to_bpe():
    model = tiny.sentencepiece("bpe")
    for piece in model.pieces:
        piece.score = piece.score * 2 - 1
    assert rules(compared({"a.model": tiny.sentencepiece("bpe")}, {"a.model": model})) == []


def test_merges_that_compete_are_no_respelling():
    (finding,) = compared(with_merges("a b", "b c"), with_merges("b c", "a b")).findings
    assert (finding.rule, finding.witness.input) == ("merges-changed", "abc")


def test_a_field_that_is_not_known_still_surfaces():
    (finding,) = compared(T5, edited(T5, ("decoder", "collapse", True))).findings
    assert (finding.rule, finding.unproven) == ("decoder-changed", True)
