"""A pair of tokenizers for every rule, with the right answer. "Reported" rows are kinds of change seen in public."""

import io
from fractions import Fraction

from tests import tiny
from tests.comparing import GONE, edited, in_folder, renamed, sequence, vocab_txt, with_pattern
from tests.templates.examples import ONE_FLAW_EACH, SOUND, edit
from tests.weights import checkpoints
from tokcompat.core.source import File, RankSettings
from tokcompat.core.verdict import Verdict
from tokcompat.formats.canonical import stand_ins

NOTICE, CONDITIONAL, INCOMPATIBLE = Verdict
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


# Name, old, new, rule, verdict, and the kind of witness.
PAIRS = [
    ("swap", BPE, tiny.swapped(BPE, "Ġcat", "Ġdog"), "token-moved", INCOMPATIBLE, "encode"),
    ("swap in Unigram", T5, tiny.swapped(T5, "▁cat", "▁dog"), "token-moved", INCOMPATIBLE, "encode"),
    ("insertion", BERT, inserted(BERT, "zebra", 30), "token-moved", INCOMPATIBLE, "encode"),
    (
        "reserved slots trade IDs",
        BERT,
        tiny.swapped(BERT, "[unused0]", "[unused1]"),
        "token-moved",
        INCOMPATIBLE,
        "decode",
    ),
    (
        "reported: special tokens renumbered",
        tiny.appended(tiny.appended(BPE, "<a>"), "<b>"),
        tiny.appended(tiny.appended(BPE, "<b>"), "<a>"),
        "token-moved",
        INCOMPATIBLE,
        "encode",
    ),
    ("removal", BERT, edited(BERT, ("model", "vocab", "rest", GONE)), "token-removed", INCOMPATIBLE, "encode"),
    ("added token removed", tiny.appended(BPE, "<a>"), BPE, "token-removed", INCOMPATIBLE, "encode"),
    ("replacement", BERT, renamed(BERT, "cat", "cow"), "token-replaced", INCOMPATIBLE, "encode"),
    ("retrained", WORDS, tiny.wordlevel([f"w{n}" for n in range(50)]), "vocabulary-replaced", INCOMPATIBLE, "encode"),
    ("merge dropped", BPE, edited(BPE, ("model", "merges", -1, GONE)), "merges-changed", INCOMPATIBLE, "encode"),
    (
        "merge repeated",
        BPE,
        edited(BPE, ("model", "merges", lambda merges: [*merges, merges[0]])),
        "merges-changed",
        INCOMPATIBLE,
        "encode",
    ),
    ("one score", T5, with_score("▁cat", -30.0), "scores-changed", INCOMPATIBLE, "encode"),
    (
        "reported: ignore_merges lost",
        UNREACHABLE,
        edited(UNREACHABLE, ("model", "ignore_merges", GONE)),
        "model-changed",
        INCOMPATIBLE,
        "encode",
    ),
    (
        "byte fallback lost",
        LLAMA,
        edited(LLAMA, ("model", "byte_fallback", False)),
        "model-changed",
        INCOMPATIBLE,
        "encode",
    ),
    (
        "word length",
        BERT,
        edited(BERT, ("model", "max_input_chars_per_word", 101)),
        "model-changed",
        INCOMPATIBLE,
        "encode",
    ),
    ("unknown token", BERT, edited(BERT, ("model", "unk_token", "[MASK]")), "model-changed", INCOMPATIBLE, "encode"),
    ("dropout", BPE, edited(BPE, ("model", "dropout", 0.1)), "model-changed", INCOMPATIBLE, None),
    (
        "lower case off",
        BERT,
        edited(BERT, ("normalizer", "lowercase", False)),
        "normalizer-changed",
        INCOMPATIBLE,
        "encode",
    ),
    (
        "one obscure character",
        BPE,
        edited(BPE, ("normalizer", {"type": "Replace", "pattern": {"Regex": r"\p{Ogham}"}, "content": ""})),
        "normalizer-changed",
        INCOMPATIBLE,
        "encode",
    ),
    (
        "do_lower_case",
        BERT_FOLDER,
        edited(BERT_FOLDER, (CONFIG, "do_lower_case", False)),
        "normalizer-changed",
        INCOMPATIBLE,
        "encode",
    ),
    (
        "reported: a default pattern",
        with_pattern(BPE, stand_ins.O200K),
        with_pattern(BPE, stand_ins.LLAMA3),
        "pre-tokenizer-changed",
        INCOMPATIBLE,
        "encode",
    ),
    (
        "one alternative",
        with_pattern(BPE, stand_ins.GPT2),
        with_pattern(BPE, "gar|" + stand_ins.GPT2),
        "pre-tokenizer-changed",
        INCOMPATIBLE,
        "encode",
    ),
    (
        "reported: ByteLevel to Metaspace",
        BPE,
        edited(BPE, ("pre_tokenizer", {**tiny.METASPACE, "add_prefix_space": True})),
        "pre-tokenizer-changed",
        INCOMPATIBLE,
        "encode",
    ),
    (
        "legacy",
        LLAMA_FOLDER,
        edited(LLAMA_FOLDER, (CONFIG, "legacy", True)),
        "pre-tokenizer-changed",
        INCOMPATIBLE,
        "encode",
    ),
    (
        "add_prefix_space",
        LLAMA_FOLDER,
        edited(LLAMA_FOLDER, (CONFIG, "add_prefix_space", False)),
        "pre-tokenizer-changed",
        INCOMPATIBLE,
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
        INCOMPATIBLE,
        "encode",
    ),
    ("added token", BPE, tiny.appended(BPE, "<|tool|>"), "token-added", CONDITIONAL, "encode"),
    ("token with its merge", BPE, with_merge(BPE, "Ġcat", "s"), "token-added", CONDITIONAL, "encode"),
    (
        "token only in the config",
        CHAT,
        chat((CONFIG, "additional_special_tokens", ["<|tool|>"])),
        "token-added",
        CONDITIONAL,
        "encode",
    ),
    ("reserved slot", BERT, renamed(BERT, "[unused0]", "covid"), "slot-renamed", CONDITIONAL, "encode"),
    ("control slot", BPE, renamed(BPE, "<|start|>", "<|begin|>"), "slot-renamed", CONDITIONAL, "encode"),
    ("BOS", CHAT, chat((CONFIG, "bos_token", "<|endoftext|>")), "role-changed", CONDITIONAL, None),
    (
        "CLS, which framing follows",
        BERT_FOLDER,
        edited(BERT_FOLDER, (CONFIG, "cls_token", "[MASK]")),
        "role-changed",
        CONDITIONAL,
        "encode",
    ),
    (
        "image placeholder",
        chat((CONFIG, "image_token", "<|start|>")),
        chat((CONFIG, "image_token", "<|endoftext|>")),
        "role-changed",
        CONDITIONAL,
        None,
    ),
    (
        "image placeholder by ID",
        chat(("config.json", "image_token_id", 5)),
        chat(("config.json", "image_token_id", 6)),
        "role-changed",
        CONDITIONAL,
        None,
    ),
    (
        "reported: stop IDs",
        CHAT,
        chat(("config.json", "eos_token_id", IDS["<|endoftext|>"])),
        "stop-ids-changed",
        CONDITIONAL,
        None,
    ),
    (
        "one more stop ID",
        CHAT,
        chat(("generation_config.json", {"eos_token_id": [IDS["<|end|>"], 5]})),
        "stop-ids-changed",
        CONDITIONAL,
        None,
    ),
    (
        "reported: EOS normalized",
        PREPENDING,
        edited(PREPENDING, ("added_tokens", 2, "normalized", True)),
        "token-flags-changed",
        CONDITIONAL,
        "encode",
    ),
    (
        "reported: markers made special",
        tiny.appended(BPE, "<call>", special=False),
        tiny.appended(BPE, "<call>"),
        "token-flags-changed",
        CONDITIONAL,
        "decode",
    ),
    ("lstrip", BPE, edited(BPE, ("added_tokens", 0, "lstrip", True)), "token-flags-changed", CONDITIONAL, "encode"),
    (
        "single_word",
        BERT,
        edited(BERT, ("added_tokens", 4, "single_word", True)),
        "token-flags-changed",
        CONDITIONAL,
        "encode",
    ),
    (
        "split_special_tokens",
        CHAT,
        chat((CONFIG, "split_special_tokens", True)),
        "token-flags-changed",
        CONDITIONAL,
        "encode",
    ),
    (
        "reported: an end token is added",
        BPE,
        edited(BPE, ("post_processor", tiny.framed(after=("<|end|>", IDS["<|end|>"])))),
        "framing-changed",
        CONDITIONAL,
        "encode",
    ),
    (
        "type IDs",
        T5,
        edited(T5, ("post_processor", "pair", 2, "Sequence", "type_id", 0)),
        "framing-changed",
        CONDITIONAL,
        "pair",
    ),
    (
        "add_bos_token, which only transformers 4 obeys",
        LLAMA_FOLDER,
        edited(LLAMA_FOLDER, (CONFIG, "add_bos_token", False)),
        "framing-changed",
        CONDITIONAL,
        None,
    ),
    ("decoder", BERT, edited(BERT, ("decoder", "cleanup", False)), "decoder-changed", CONDITIONAL, "decode"),
    (
        "clean-up",
        in_folder(T5),
        in_folder(T5, clean_up_tokenization_spaces=True),
        "decoder-changed",
        CONDITIONAL,
        "decode",
    ),
    (
        "reported: truncation saved",
        BERT,
        edited(BERT, ("truncation", TRUNCATION)),
        "length-changed",
        CONDITIONAL,
        "encode",
    ),
    ("padding saved", BERT, edited(BERT, ("padding", PADDING)), "length-changed", CONDITIONAL, "encode"),
    ("maximum length", CHAT, chat((CONFIG, "model_max_length", 256)), "length-changed", CONDITIONAL, None),
    ("padding side", CHAT, chat((CONFIG, "padding_side", "left")), "length-changed", CONDITIONAL, None),
    (
        "class",
        BERT_FOLDER,
        edited(BERT_FOLDER, (CONFIG, "tokenizer_class", "DistilBertTokenizer")),
        "class-changed",
        CONDITIONAL,
        None,
    ),
    (
        "a space after the role",
        CHAT,
        tiny.chat_folder(tiny.CHAT_TEMPLATE.replace("\\n", "\\n ")),
        "chat-template-changed",
        CONDITIONAL,
        "chat",
    ),
    (
        "a path out of the folder",
        CHAT,
        chat((CONFIG, "tokenizer_file", "../other.json")),
        "unproven-change",
        CONDITIONAL,
        None,
    ),
    (
        "a name that transformers does not know",
        CHAT,
        chat((JSON, GONE), ("mine.json", BPE)),
        "file-renamed",
        CONDITIONAL,
        None,
    ),
    ("an unknown setting", CHAT, chat((CONFIG, "split_digits", True)), "unproven-change", CONDITIONAL, None),
    ("reported: merges as pairs", BPE, AS_PAIRS, "reader-raised", NOTICE, None),
    (
        "reported: template in its own file",
        CHAT,
        chat((CONFIG, "chat_template", GONE), ("chat_template.jinja", tiny.CHAT_TEMPLATE)),
        "reader-raised",
        NOTICE,
        None,
    ),
    (
        "reported: extra_special_tokens as a list",
        chat((CONFIG, "additional_special_tokens", ["<|start|>"])),
        chat((CONFIG, "extra_special_tokens", ["<|start|>"])),
        "reader-raised",
        NOTICE,
        None,
    ),
    (
        "a generation config with no stop ID",
        CHAT,
        chat(("generation_config.json", {"top_k": 5})),
        "stop-ids-unstated",
        NOTICE,
        None,
    ),
    ("offsets", BPE, edited(BPE, ("post_processor", tiny.BYTE_LEVEL)), "offsets-changed", NOTICE, None),
    (
        "lstrip where whitespace is dropped",
        BERT,
        edited(BERT, ("added_tokens", 4, "lstrip", True)),
        "offsets-changed",
        NOTICE,
        None,
    ),
    (
        "rows taken away",
        ROOMY,
        edited(ROOMY, ("config.json", "vocab_size", 300)),
        "ids-exceed-embedding",
        INCOMPATIBLE,
        None,
    ),
    (
        "a stale file arrives",
        {JSON: BERT},
        {JSON: BERT, "vocab.txt": vocab_txt(tiny.swapped(BERT, "cat", "dog"))},
        "files-disagree",
        INCOMPATIBLE,
        "encode",
    ),
    (
        "a declared ID that is ignored",
        tiny.appended(BPE, "<a>"),
        edited(tiny.appended(BPE, "<a>"), ("added_tokens", -1, "id", 400)),
        "id-conflict",
        INCOMPATIBLE,
        None,
    ),
    (
        "a map that is not read",
        chat((CONFIG, "added_tokens_decoder", {})),
        chat((CONFIG, "added_tokens_decoder", {}), ("special_tokens_map.json", {"eos_token": "<|start|>"})),
        "settings-disagree",
        CONDITIONAL,
        None,
    ),
]

# A new flaw comes with the change that brings it.
WITH_WEIGHTS = {**CHAT, **checkpoints.weights({"wte.weight": checkpoints.normal(512, 16)})}
FLAWS = [
    (
        "reported: PAD is EOS",
        CHAT,
        chat((CONFIG, "pad_token", "<|end|>")),
        {"role-changed": CONDITIONAL, "pad-is-eos": CONDITIONAL},
    ),
    (
        "reported: BOS twice",
        BOS_CHAT,
        edited(BOS_CHAT, (JSON, "post_processor", tiny.framed(before=("<|endoftext|>", IDS["<|endoftext|>"])))),
        {"framing-changed": CONDITIONAL, "double-bos": CONDITIONAL},
    ),
    (
        "reported: more tokens than rows",
        ROOMY,
        edited(ROOMY, (JSON, tiny.appended(BPE, "<a>"))),
        {"ids-exceed-embedding": INCOMPATIBLE, "token-added": CONDITIONAL},
    ),
    *(
        (
            f"a template's new flaw: {rule}",
            tiny.chat_folder(SOUND),
            tiny.chat_folder(edit(replacement)),
            {rule: INCOMPATIBLE, "chat-template-changed": CONDITIONAL}
            if rule == "template-fails"
            else {"chat-template-changed": CONDITIONAL, rule: CONDITIONAL},
        )
        for rule, replacement in ONE_FLAW_EACH.items()
    ),
    (
        "reported: generation prompt",
        CHAT,
        tiny.chat_folder(tiny.CHAT_TEMPLATE.replace("assistant\\n", "assistant\\n<think>")),
        {"chat-template-changed": CONDITIONAL, "prompt-prefix-broken": CONDITIONAL},
    ),
    (
        "generation marks arrive",
        CHAT,
        tiny.chat_folder(f"{{% generation %}}{tiny.CHAT_TEMPLATE}{{% endgeneration %}}"),
        {"loss-mask-wrong": CONDITIONAL, "generation-marks-added": Verdict.COMPATIBLE},
    ),
    (
        "reported: a list for PAD in genai_config.json",
        CHAT | {"genai_config.json": {"model": {"eos_token_id": [1, 2], "pad_token_id": 1}}},
        CHAT | {"genai_config.json": {"model": {"eos_token_id": [1, 2], "pad_token_id": [1, 2]}}},
        {"genai-id-mistyped": INCOMPATIBLE},
    ),
    (
        "vocab_size without its rows",
        WITH_WEIGHTS,
        edited(WITH_WEIGHTS, ("config.json", "vocab_size", 576)),
        {"vocab-size-mismatch": INCOMPATIBLE},
    ),
    (
        "a misspelled marker",
        CHAT,
        tiny.chat_folder(tiny.CHAT_TEMPLATE.replace("<|start|>assistant", "<|strat|>assistant")),
        {"chat-template-changed": CONDITIONAL, "marker-not-a-token": CONDITIONAL},
    ),
    (
        "another end of turn",
        CHAT,
        tiny.chat_folder(tiny.CHAT_TEMPLATE.replace("<|end|>", "<|endoftext|>")),
        {"chat-template-changed": CONDITIONAL, "stop-misses-turn-end": CONDITIONAL},
    ),
    (
        "a token that swallows a space",
        BPE,
        tiny.appended(BPE, "fox", special=False, lstrip=True),
        {"token-added": CONDITIONAL, "coverage-lost": CONDITIONAL},
    ),
]
# Name, old, new, the options that the rule needs, and the findings.
UNDER_OPTIONS = [
    ("an older reader", BPE, AS_PAIRS, {"oldest_tokenizers": "0.19"}, {"reader-too-old": CONDITIONAL}),
    (
        "a conversion with another pattern",
        {"tokenizer.model": tiny.ranks()},
        with_pattern(BPE, r"\S|\s"),
        {"ranks": (RankSettings(stand_ins.GPT2), None)},
        {"conversion-differs": INCOMPATIBLE},
    ),
    (
        "more tokens for the corpus",
        BPE,
        edited(BPE, ("model", "merges", lambda merges: merges[:3])),
        {"corpus": (File("corpus.txt", 7, lambda: io.BytesIO(b"the cat")),), "max_token_growth": Fraction(2, 100)},
        {"merges-changed": INCOMPATIBLE, "token-growth": CONDITIONAL},
    ),
]
