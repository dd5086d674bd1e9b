"""Each rule has a pair that gives that finding and no other. "Reported" rows are kinds of change seen in public."""

import pytest

from tests import tiny
from tests.comparing import GONE, compared, edited, in_folder, only, renamed, rules, sequence, vocab_txt, with_pattern
from tokcompat.canonical import patterns
from tokcompat.core.verdict import Verdict
from tokcompat.rules.catalog import RULES

BPE, LLAMA, BERT, T5, WORDS = (build() for build in tiny.FAMILIES.values())
CHAT = tiny.chat_folder()
IDS = BPE["model"]["vocab"]
JSON, CONFIG = "tokenizer.json", "tokenizer_config.json"
BERT_FOLDER = in_folder(BERT, tokenizer_class="BertTokenizer")
LLAMA_FOLDER = in_folder(LLAMA, tokenizer_class="LlamaTokenizer")
PREPENDING = edited(
    LLAMA,
    ("pre_tokenizer", None),
    (
        "normalizer",
        sequence(
            "normalizers",
            {"type": "Prepend", "prepend": "▁"},
            {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        ),
    ),
)
UNREACHABLE = edited(BPE, ("model", "merges", lambda merges: merges[:-1]), ("model", "ignore_merges", True))
TRUNCATION = {"direction": "Right", "max_length": 8, "strategy": "LongestFirst", "stride": 0}
PADDING = {
    "strategy": {"Fixed": 8},
    "direction": "Right",
    "pad_to_multiple_of": None,
    "pad_id": 0,
    "pad_type_id": 0,
    "pad_token": "[PAD]",
}
BOS_CHAT = tiny.chat_folder("{{ bos_token }}" + tiny.CHAT_TEMPLATE, bos_token="<|endoftext|>")
AS_PAIRS = edited(BPE, ("model", "merges", lambda merges: [merge.split(" ") for merge in merges]))
ROOMY = {JSON: BPE, "config.json": {"vocab_size": len(IDS)}}


def inserted(document, text, id):
    vocab = {each: old + (old >= id) for each, old in document["model"]["vocab"].items()}
    return edited(document, ("model", "vocab", {**vocab, text: id}))


def with_score(piece, score):
    return edited(T5, ("model", "vocab", lambda rows: [[text, score if text == piece else old] for text, old in rows]))


def with_merge(document, left, right):
    return edited(
        document,
        ("model", "vocab", left + right, len(document["model"]["vocab"])),
        ("model", "merges", lambda merges: [*merges, f"{left} {right}"]),
    )


def chat(*changes):
    return edited(CHAT, *changes)


# Name, old, new, rule, and the kind of witness.
PAIRS = [
    ("swap", BPE, tiny.swapped(BPE, "Ġcat", "Ġdog"), "token-moved", "encode"),
    ("swap in Unigram", T5, tiny.swapped(T5, "▁cat", "▁dog"), "token-moved", "encode"),
    ("insertion", BERT, inserted(BERT, "zebra", 30), "token-moved", "encode"),
    ("reserved slots trade IDs", BERT, tiny.swapped(BERT, "[unused0]", "[unused1]"), "token-moved", "decode"),
    (
        "reported: special tokens renumbered",
        tiny.appended(tiny.appended(BPE, "<a>"), "<b>"),
        tiny.appended(tiny.appended(BPE, "<b>"), "<a>"),
        "token-moved",
        "encode",
    ),
    ("removal", BERT, edited(BERT, ("model", "vocab", "rest", GONE)), "token-removed", "encode"),
    ("added token removed", tiny.appended(BPE, "<a>"), BPE, "token-removed", "encode"),
    ("replacement", BERT, renamed(BERT, "cat", "cow"), "token-replaced", "encode"),
    ("retrained", WORDS, tiny.wordlevel([f"w{n}" for n in range(50)]), "vocabulary-replaced", "encode"),
    ("merge dropped", BPE, edited(BPE, ("model", "merges", -1, GONE)), "merges-changed", "encode"),
    (
        "merge repeated",
        BPE,
        edited(BPE, ("model", "merges", lambda merges: [*merges, merges[0]])),
        "merges-changed",
        "encode",
    ),
    ("one score", T5, with_score("▁cat", -30.0), "scores-changed", "encode"),
    (
        "reported: ignore_merges lost",
        UNREACHABLE,
        edited(UNREACHABLE, ("model", "ignore_merges", GONE)),
        "model-changed",
        "encode",
    ),
    ("byte fallback lost", LLAMA, edited(LLAMA, ("model", "byte_fallback", False)), "model-changed", "encode"),
    ("word length", BERT, edited(BERT, ("model", "max_input_chars_per_word", 101)), "model-changed", "encode"),
    ("unknown token", BERT, edited(BERT, ("model", "unk_token", "[MASK]")), "model-changed", "encode"),
    ("dropout", BPE, edited(BPE, ("model", "dropout", 0.1)), "model-changed", None),
    ("lower case off", BERT, edited(BERT, ("normalizer", "lowercase", False)), "normalizer-changed", "encode"),
    (
        "one obscure character",
        BPE,
        edited(BPE, ("normalizer", {"type": "Replace", "pattern": {"Regex": r"\p{Ogham}"}, "content": ""})),
        "normalizer-changed",
        "encode",
    ),
    (
        "do_lower_case",
        BERT_FOLDER,
        edited(BERT_FOLDER, (CONFIG, "do_lower_case", False)),
        "normalizer-changed",
        "encode",
    ),
    (
        "reported: a default pattern",
        with_pattern(BPE, patterns.O200K),
        with_pattern(BPE, patterns.LLAMA3),
        "pre-tokenizer-changed",
        "encode",
    ),
    (
        "one alternative",
        with_pattern(BPE, patterns.GPT2),
        with_pattern(BPE, "gar|" + patterns.GPT2),
        "pre-tokenizer-changed",
        "encode",
    ),
    (
        "reported: ByteLevel to Metaspace",
        BPE,
        edited(BPE, ("pre_tokenizer", {**tiny.METASPACE, "add_prefix_space": True})),
        "pre-tokenizer-changed",
        "encode",
    ),
    ("legacy", LLAMA_FOLDER, edited(LLAMA_FOLDER, (CONFIG, "legacy", True)), "pre-tokenizer-changed", "encode"),
    (
        "add_prefix_space",
        LLAMA_FOLDER,
        edited(LLAMA_FOLDER, (CONFIG, "add_prefix_space", False)),
        "pre-tokenizer-changed",
        "encode",
    ),
    (
        "a word matched whole",
        BERT,
        edited(
            BERT,
            ("added_tokens", lambda each: [*each, tiny.added("the", BERT["model"]["vocab"]["the"], special=False)]),
        ),
        "word-matching-changed",
        "encode",
    ),
    ("added token", BPE, tiny.appended(BPE, "<|tool|>"), "token-added", "encode"),
    ("token with its merge", BPE, with_merge(BPE, "Ġcat", "s"), "token-added", "encode"),
    (
        "token only in the config",
        CHAT,
        chat((CONFIG, "additional_special_tokens", ["<|tool|>"])),
        "token-added",
        "encode",
    ),
    ("reserved slot", BERT, renamed(BERT, "[unused0]", "covid"), "slot-renamed", "encode"),
    ("control slot", BPE, renamed(BPE, "<|start|>", "<|begin|>"), "slot-renamed", "encode"),
    ("BOS", CHAT, chat((CONFIG, "bos_token", "<|endoftext|>")), "role-changed", None),
    (
        "CLS, which framing follows",
        BERT_FOLDER,
        edited(BERT_FOLDER, (CONFIG, "cls_token", "[MASK]")),
        "role-changed",
        "encode",
    ),
    (
        "image placeholder",
        chat((CONFIG, "image_token", "<|start|>")),
        chat((CONFIG, "image_token", "<|endoftext|>")),
        "role-changed",
        None,
    ),
    (
        "image placeholder by ID",
        chat(("config.json", "image_token_id", 5)),
        chat(("config.json", "image_token_id", 6)),
        "role-changed",
        None,
    ),
    ("reported: stop IDs", CHAT, chat(("config.json", "eos_token_id", IDS["<|endoftext|>"])), "stop-ids-changed", None),
    (
        "one more stop ID",
        CHAT,
        chat(("generation_config.json", {"eos_token_id": [IDS["<|end|>"], 5]})),
        "stop-ids-changed",
        None,
    ),
    (
        "reported: EOS normalized",
        PREPENDING,
        edited(PREPENDING, ("added_tokens", 2, "normalized", True)),
        "token-flags-changed",
        "encode",
    ),
    (
        "reported: markers made special",
        tiny.appended(BPE, "<call>", special=False),
        tiny.appended(BPE, "<call>"),
        "token-flags-changed",
        "decode",
    ),
    ("lstrip", BPE, edited(BPE, ("added_tokens", 0, "lstrip", True)), "token-flags-changed", "encode"),
    ("single_word", BERT, edited(BERT, ("added_tokens", 4, "single_word", True)), "token-flags-changed", "encode"),
    ("split_special_tokens", CHAT, chat((CONFIG, "split_special_tokens", True)), "token-flags-changed", "encode"),
    (
        "reported: an end token is added",
        BPE,
        edited(BPE, ("post_processor", tiny.framed(after=("<|end|>", IDS["<|end|>"])))),
        "framing-changed",
        "encode",
    ),
    ("type IDs", T5, edited(T5, ("post_processor", "pair", 2, "Sequence", "type_id", 0)), "framing-changed", "pair"),
    (
        "add_bos_token, which only transformers 4 obeys",
        LLAMA_FOLDER,
        edited(LLAMA_FOLDER, (CONFIG, "add_bos_token", False)),
        "framing-changed",
        None,
    ),
    ("decoder", BERT, edited(BERT, ("decoder", "cleanup", False)), "decoder-changed", "decode"),
    ("clean-up", in_folder(T5), in_folder(T5, clean_up_tokenization_spaces=True), "decoder-changed", "decode"),
    ("reported: truncation saved", BERT, edited(BERT, ("truncation", TRUNCATION)), "length-changed", "encode"),
    ("padding saved", BERT, edited(BERT, ("padding", PADDING)), "length-changed", "encode"),
    ("maximum length", CHAT, chat((CONFIG, "model_max_length", 256)), "length-changed", None),
    ("padding side", CHAT, chat((CONFIG, "padding_side", "left")), "length-changed", None),
    (
        "class",
        BERT_FOLDER,
        edited(BERT_FOLDER, (CONFIG, "tokenizer_class", "DistilBertTokenizer")),
        "class-changed",
        None,
    ),
    (
        "reported: generation prompt",
        CHAT,
        tiny.chat_folder(tiny.CHAT_TEMPLATE.replace("assistant\\n", "assistant\\n<think>")),
        "chat-template-changed",
        "chat",
    ),
    ("a path out of the folder", CHAT, chat((CONFIG, "tokenizer_file", "../other.json")), "unproven-change", None),
    ("a name that transformers does not know", CHAT, chat((JSON, GONE), ("mine.json", BPE)), "file-renamed", None),
    ("an unknown setting", CHAT, chat((CONFIG, "split_digits", True)), "unproven-change", None),
    ("reported: merges as pairs", BPE, AS_PAIRS, "reader-raised", None),
    (
        "reported: template in its own file",
        CHAT,
        chat((CONFIG, "chat_template", GONE), ("chat_template.jinja", tiny.CHAT_TEMPLATE)),
        "reader-raised",
        None,
    ),
    (
        "reported: extra_special_tokens as a list",
        chat((CONFIG, "additional_special_tokens", ["<|start|>"])),
        chat((CONFIG, "extra_special_tokens", ["<|start|>"])),
        "reader-raised",
        None,
    ),
    (
        "a generation config with no stop ID",
        CHAT,
        chat(("generation_config.json", {"top_k": 5})),
        "stop-ids-unstated",
        None,
    ),
    ("offsets", BPE, edited(BPE, ("post_processor", tiny.BYTE_LEVEL)), "offsets-changed", None),
    (
        "lstrip where whitespace is dropped",
        BERT,
        edited(BERT, ("added_tokens", 4, "lstrip", True)),
        "offsets-changed",
        None,
    ),
    ("rows taken away", ROOMY, edited(ROOMY, ("config.json", "vocab_size", 300)), "ids-exceed-embedding", None),
    (
        "a stale file arrives",
        {JSON: BERT},
        {JSON: BERT, "vocab.txt": vocab_txt(tiny.swapped(BERT, "cat", "dog"))},
        "files-disagree",
        "encode",
    ),
    (
        "a declared ID that is ignored",
        tiny.appended(BPE, "<a>"),
        edited(tiny.appended(BPE, "<a>"), ("added_tokens", -1, "id", 400)),
        "id-conflict",
        None,
    ),
    (
        "a map that is not read",
        chat((CONFIG, "added_tokens_decoder", {})),
        chat((CONFIG, "added_tokens_decoder", {}), ("special_tokens_map.json", {"eos_token": "<|start|>"})),
        "settings-disagree",
        None,
    ),
]

# A new flaw comes with the change that brings it.
FLAWS = [
    ("reported: PAD is EOS", CHAT, chat((CONFIG, "pad_token", "<|end|>")), ["role-changed", "pad-is-eos"]),
    (
        "reported: BOS twice",
        BOS_CHAT,
        edited(BOS_CHAT, (JSON, "post_processor", tiny.framed(before=("<|endoftext|>", IDS["<|endoftext|>"])))),
        ["framing-changed", "double-bos"],
    ),
    (
        "reported: more tokens than rows",
        ROOMY,
        edited(ROOMY, (JSON, tiny.appended(BPE, "<a>"))),
        ["ids-exceed-embedding", "token-added"],
    ),
    (
        "a misspelled marker",
        CHAT,
        tiny.chat_folder(tiny.CHAT_TEMPLATE.replace("<|start|>assistant", "<|strat|>assistant")),
        ["chat-template-changed", "marker-not-a-token"],
    ),
    (
        "another end of turn",
        CHAT,
        tiny.chat_folder(tiny.CHAT_TEMPLATE.replace("<|end|>", "<|endoftext|>")),
        ["chat-template-changed", "stop-misses-turn-end"],
    ),
    (
        "a token that swallows a space",
        BPE,
        tiny.appended(BPE, "fox", special=False, lstrip=True),
        ["token-added", "coverage-lost"],
    ),
]
# These have their tests beside the gate, the flow, conversions and impact.
ELSEWHERE = {"tokenizer-deleted", "entry-dropped", "conversion-differs", "token-growth", "reader-too-old"}


@pytest.mark.parametrize(("old", "new", "rule", "kind"), [pytest.param(*pair[1:], id=pair[0]) for pair in PAIRS])
def test_one_cause_is_one_finding(old, new, rule, kind):
    finding = only(compared(old, new))
    assert (finding.rule, finding.verdict, finding.witness and finding.witness.kind) == (
        rule,
        RULES[rule].verdict,
        kind,
    )
    assert finding.unproven == (rule == "unproven-change")
    assert finding.witness is None or finding.witness.old != finding.witness.new


@pytest.mark.parametrize(("old", "new", "expected"), [pytest.param(*flaw[1:], id=flaw[0]) for flaw in FLAWS])
def test_a_flaw_counts_only_when_it_is_new(old, new, expected):
    assert rules(compared(old, new)) == expected
    files = new if JSON in new else {JSON: new}
    assert rules(compared(files, edited(files, (JSON, "truncation", TRUNCATION)))) == ["length-changed"]


def test_every_rule_has_a_pair():
    tested = {pair[3] for pair in PAIRS} | {rule for flaw in FLAWS for rule in flaw[3]} | ELSEWHERE
    assert {rule for rule in RULES if not rule.startswith("emep-")} == tested


@pytest.mark.parametrize(
    ("name", "reader"),
    [
        ("merges as pairs", {"oldest_tokenizers": "0.19"}),
        ("template in its own file", {"oldest_transformers": "4.46"}),
        ("extra_special_tokens as a list", {"oldest_transformers": "4.57"}),
    ],
)
def test_a_notice_becomes_a_finding_for_readers_that_the_policy_names(name, reader):
    old, new = next(pair[1:3] for pair in PAIRS if pair[0] == f"reported: {name}")
    finding = only(compared(old, new, **reader))
    assert (finding.rule, finding.verdict) == ("reader-too-old", Verdict.CONDITIONALLY_COMPATIBLE)
    assert rules(compared(new, old, **reader)) == []


def test_an_insertion_names_its_cause():
    finding = only(compared(BERT, inserted(BERT, "zebra", 30)))
    assert finding.message.startswith(f"1 token inserted at ID 30 moved {len(BERT['model']['vocab']) - 30} IDs")


def test_each_of_two_changes_has_its_own_witness():
    new = edited(
        tiny.swapped(BPE, "Ġcat", "Ġdog"),
        ("normalizer", {"type": "Replace", "pattern": {"String": "ß"}, "content": "ss"}),
        ("pre_tokenizer", "use_regex", False),
        ("model", "merges", -1, GONE),
    )
    inputs = {finding.rule: finding.witness and finding.witness.input for finding in compared(BPE, new).findings}
    assert (inputs["token-moved"], inputs["normalizer-changed"]) == (
        " dog" if IDS["Ġdog"] < IDS["Ġcat"] else " cat",
        "ß",
    )
    assert "ß" not in inputs["merges-changed"]
    assert (
        compared(BPE, edited(BPE, ("pre_tokenizer", "use_regex", False))).findings[0].witness.input
        == inputs["pre-tokenizer-changed"]
    )


def test_a_change_that_nothing_shows_is_unproven_and_follows_its_rules_override():
    new = with_pattern(BPE, "qqq|" + patterns.GPT2)
    finding = only(compared(BPE, new))
    assert (finding.verdict, finding.unproven, finding.witness) == (Verdict.CONDITIONALLY_COMPATIBLE, True, None)
    assert compared(BPE, new, rules={"pre-tokenizer-changed": Verdict.INCOMPATIBLE}).verdict == Verdict.INCOMPATIBLE


def test_a_stale_companion_is_mentioned_under_its_cause():
    old = {JSON: BERT, "vocab.txt": vocab_txt(BERT)}
    finding = only(compared(old, edited(old, (JSON, tiny.swapped(BERT, "cat", "dog")))))
    assert (finding.rule, finding.samples[-1]) == ("token-moved", '"vocab.txt" and "tokenizer.json" now disagree.')
    finding = only(compared(old, edited(old, ("vocab.txt", vocab_txt(tiny.swapped(BERT, "cat", "dog"))))))
    assert (finding.rule, finding.location.path.endswith("vocab.txt")) == ("token-moved", True)


def test_embedding_rows_come_from_a_nested_config_or_a_safetensors_header():
    header = b'{"model.embed_tokens.weight": {"dtype": "BF16", "shape": [%d, 8], "data_offsets": [0, 0]}}' % len(IDS)
    for name, content in (
        ("config.json", {"vocab_size": 9999, "text_config": {"vocab_size": len(IDS)}}),
        ("model.safetensors", len(header).to_bytes(8, "little") + header),
    ):
        comparison = compared({JSON: BPE, name: content}, {JSON: tiny.appended(BPE, "<a>"), name: content})
        assert rules(comparison) == ["ids-exceed-embedding", "token-added"]
        assert comparison.findings[0].location.path.endswith(name)
