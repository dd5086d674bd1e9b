"""Every row of the flow's table, at both sides of each threshold."""

from fractions import Fraction

import pytest

from tests import tiny
from tests.comparing import compared, edited, in_folder, only, rules, vocab_txt
from tokcompat.core.verdict import Verdict

BPE = tiny.byte_bpe()


def words(count, model="WordLevel", normalizer=None):
    """`count` entries with [UNK], so that `words(n)` and `words(100)` overlap by exactly n%."""
    document = edited(
        tiny.wordlevel([f"w{n}" for n in range(count - 1)]), ("normalizer", normalizer and {"type": normalizer})
    )
    if model == "WordPiece":
        document["model"] |= {"type": model, "continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    return document


ROWS = [
    (
        "other family and form",
        words(100),
        words(100, "WordPiece", "NFC"),
        "emep-normalization",
        ["same-family", "same-normalization"],
    ),
    (
        "other family, 94%",
        words(100),
        words(94, "WordPiece"),
        "emep-cross-family-overlap",
        ["same-family", "overlap-cross-family"],
    ),
    ("other family, 95%", words(100), words(95, "WordPiece"), None, ["same-family"]),
    ("same family, 97%", words(100), words(97), "emep-overlap", ["overlap-same-family"]),
    ("same family, 98%", words(100), words(98), None, []),
    ("same family, other form", words(100), words(100, normalizer="NFC"), None, []),
    (
        "EOS",
        in_folder(BPE, eos_token="<|end|>"),
        in_folder(BPE, eos_token="<|start|>"),
        "emep-special-tokens",
        ["same-special-tokens"],
    ),
    ("UNK's ID", words(100), tiny.swapped(words(100), "[UNK]", "w0"), "emep-special-tokens", ["same-special-tokens"]),
    ("MASK is not the flow's", in_folder(BPE), in_folder(BPE, mask_token="<|end|>"), None, []),
    ("added token", BPE, tiny.appended(BPE, "<a>"), "emep-added-tokens", ["same-added-tokens"]),
    ("flags are not the flow's", BPE, edited(BPE, ("added_tokens", 0, "lstrip", True)), None, []),
    ("a shuffle", BPE, tiny.swapped(BPE, "Ġcat", "Ġdog"), None, []),
]


@pytest.mark.parametrize(("old", "new", "rule", "answered_no"), [pytest.param(*row[1:], id=row[0]) for row in ROWS])
def test_the_first_row_that_applies_decides(old, new, rule, answered_no):
    comparison = compared(old, new, profile="emep")
    assert rules(comparison) == ([rule] if rule else [])
    assert comparison.emep.verdict == comparison.verdict
    assert (comparison.emep.action is None) == (rule is None)
    assert [question for question, answer in comparison.emep.path if not answer] == answered_no
    assert len(comparison.emep.dimensions) == 7


def test_thresholds_can_be_moved():
    assert rules(compared(words(100), words(97), profile="emep", same_family_overlap=Fraction(97, 100))) == []
    assert (
        compared(words(100), words(95, "WordPiece"), profile="emep", cross_family_overlap=Fraction(96, 100)).verdict
        == Verdict.INCOMPATIBLE
    )


def test_strict_drops_the_flows_outcome_only_for_a_finding_as_severe():
    assert rules(compared(words(100), words(90))) == ["token-removed"]
    assert rules(compared(words(90), words(100, "WordPiece")))[0] == "emep-cross-family-overlap"


def test_tokens_are_compared_by_their_bytes():
    marked = edited(tiny.wordlevel(["▁a", "b", "##b"]), ("pre_tokenizer", tiny.METASPACE))
    model = {"type": "BPE", "vocab": {"[UNK]": 0, "Ġa": 1, "b": 2}, "merges": []}
    assert compared(marked, edited(BPE, ("added_tokens", []), ("model", model)), profile="emep").emep.overlap == 3 / 4


@pytest.mark.parametrize(
    ("files", "family", "form"),
    [
        (BPE, "BPE", "none"),
        (tiny.metaspace_bpe(), "SentencePiece", "none"),
        (tiny.unigram(), "SentencePiece", "NFKC"),
        (tiny.wordpiece(), "WordPiece", "NFD"),
        ({"a.model": tiny.sentencepiece("bpe")}, "SentencePiece", "NFKC"),
        ({"tokenizer.model": tiny.ranks()}, "Tiktoken", "none"),
        ({"vocab.json": {"<unk>": 0, "a": 1}}, "Character", "not stated"),
    ],
)
def test_family_and_form_follow_behaviour(files, family, form):
    dimensions = {each.name: each.new for each in compared(files, files).emep.dimensions}
    assert (dimensions["Family"], dimensions["Unicode normalization"]) == (family, form)


def test_what_a_format_cannot_state_matches_and_is_listed():
    comparison = compared({"vocab.txt": vocab_txt(tiny.wordpiece())}, tiny.wordpiece(), profile="emep")
    assert comparison.verdict == Verdict.COMPATIBLE
    assert [each.name for each in comparison.emep.dimensions if each.matches is None] == [
        "Special tokens",
        "Added tokens",
        "Unicode normalization",
        "Pre-tokenizer",
        "Decoder",
    ]
    assert "added and special tokens: the vocab.txt does not say" in comparison.not_compared


def test_the_flows_outcome_has_a_location():
    assert only(compared(BPE, tiny.appended(BPE, "<a>"), profile="emep")).location.line == 35
