"""What is particular to each format that is not tokenizer.json 1.0 or GGUF, and conversions between them."""

import base64
import json

import pytest

from tests import tiny
from tests.comparing import (
    GONE,
    compared,
    edited,
    needs_tokenizers_0,
    needs_tokenizers_1,
    only,
    rules,
    vocab_and_merges,
    vocab_txt,
    with_pattern,
)
from tests.formats.writers import tekken
from tokcompat.core.errors import TokcompatError
from tokcompat.core.source import RankSettings
from tokcompat.core.verdict import Verdict
from tokcompat.formats.canonical import stand_ins

BPE, BERT = tiny.byte_bpe(), tiny.wordpiece()
RANKS = {"tokenizer.model": tiny.ranks()}
GPT2 = RankSettings(pattern=stand_ins.GPT2)
TEKKEN = {"tekken.json": tekken(BPE)}
LETTERS = {
    "vocab.json": {text: id for id, text in enumerate(["<pad>", "<s>", "</s>", "<unk>", "|", *"ABC"])},
    "config.json": {"model_type": "wav2vec2"},
}
CUSTOM = {
    "tokenizer_config.json": {"auto_map": {"AutoTokenizer": ["custom.Tokenizer", None]}},
    "custom.py": "from .helper import x\nraise SystemExit",
    "helper.py": "x = 1",
    "train.py": "",
}
CONFIG = "tokenizer_config.json"


def pieces(model_type="unigram", change=None, **options):
    model = tiny.sentencepiece(model_type, **options)
    if change:
        change(model)
    return {"spiece.model": model}


def piece(model, text):
    return next(each for each in model.pieces if each.piece == text)


def converted(model, **options):
    """A SentencePiece model as a converter writes it."""
    rows = [[each.piece, each.score] for each in model.pieces]
    added = [tiny.added(each.piece, id) for id, each in enumerate(model.pieces) if each.type in (2, 3)]
    if model.trainer_spec.model_type == 1:
        stages = stand_ins.marked_words(base64.b64encode(model.normalizer_spec.precompiled_charsmap).decode())
        return {
            "version": "1.0",
            "added_tokens": added,
            **stages,
            "model": {"type": "Unigram", "unk_id": 0, "vocab": rows},
        }
    vocab = {text: id for id, (text, _) in enumerate(rows)}
    merges = [
        f"{text[:cut]} {text[cut:]}"
        for text in vocab
        for cut in range(1, len(text))
        if {text[:cut], text[cut:]} <= vocab.keys()
    ]
    bpe = {
        "type": "BPE",
        "vocab": vocab,
        "merges": merges,
        "unk_token": "<unk>",
        "fuse_unk": True,
        "byte_fallback": True,
    }
    return {"version": "1.0", "added_tokens": added, **stand_ins.spaces_as_marks(prefix=True), "model": bpe | options}


LIKE_LLAMA = {"byte_fallback": True, "normalization_rule_name": "identity", "remove_extra_whitespaces": False}


@pytest.mark.parametrize(
    ("model_type", "change", "rule"),
    [
        ("unigram", lambda model: setattr(piece(model, "▁the"), "score", -40), "scores-changed"),
        ("bpe", lambda model: setattr(piece(model, "at"), "score", -400), "scores-changed"),
        ("unigram", lambda model: setattr(piece(model, "▁the"), "type", 5), "model-changed"),
        ("unigram", lambda model: setattr(piece(model, "e"), "type", 4), "word-matching-changed"),
        ("unigram", lambda model: setattr(model.normalizer_spec, "add_dummy_prefix", False), "normalizer-changed"),
        (
            "unigram",
            lambda model: setattr(model.normalizer_spec, "remove_extra_whitespaces", False),
            "normalizer-changed",
        ),
        ("unigram", lambda model: model.normalizer_spec.ClearField("precompiled_charsmap"), "normalizer-changed"),
        ("bpe", lambda model: setattr(model.trainer_spec, "model_type", 1), "model-changed"),
        ("bpe", lambda model: model.pieces.add(piece="<x>", type=4), "token-added"),
        ("bpe", lambda model: setattr(model.trainer_spec, "unk_surface", "?"), "decoder-changed"),
    ],
)
def test_sentencepiece_shows_its_own_changes(model_type, change, rule):
    finding = only(compared(pieces(model_type), pieces(model_type, change)))
    assert (finding.rule, finding.witness.reader) == (rule, "sentencepiece")


def test_one_rule_of_a_character_map_is_found(tmp_path):
    def trained(name, rules):
        (tmp_path / name).write_text(rules)
        return tiny.sentencepiece(normalization_rule_tsv=str(tmp_path / name))

    old, new = trained("old.tsv", "2126\t61\n"), trained("new.tsv", "2126\t61\n16A0 2603 16A2\t65\n")
    assert only(compared({"a.model": old}, {"a.model": new})).witness.input == "ᚠ☃ᚢ"


def test_a_user_defined_piece_that_becomes_a_control_piece():
    old = pieces(user_defined_symbols=["<turn>"])
    new = pieces(change=lambda model: setattr(piece(model, "<turn>"), "type", 3), user_defined_symbols=["<turn>"])
    assert only(compared(old, new)).rule == "token-flags-changed"


@pytest.mark.parametrize("new_type", [1, 3])
def test_reported_a_model_that_newly_disagrees_on_a_turn_marker(new_type):
    model = tiny.sentencepiece("bpe", user_defined_symbols=["<turn>"], **LIKE_LLAMA)
    document = edited(converted(model), ("added_tokens", lambda each: [*each, tiny.added("<turn>", 3)]))
    old = {"tokenizer.json": document, "tokenizer.model": model.SerializeToString()}
    piece(model, "<turn>").type = new_type
    new = {**old, "tokenizer.model": model}
    comparison = compared(old, new)
    assert (comparison.findings[0].rule, comparison.findings[0].witness.labels) == (
        "files-disagree",
        ("tokenizer.json", "tokenizer.model"),
    )
    assert rules(compared(new, edited(new, ("tokenizer.json", "decoder", None)))) == ["decoder-changed"]


@pytest.mark.parametrize(("model_type", "options"), [("unigram", {}), ("bpe", LIKE_LLAMA)])
@pytest.mark.slow
def test_a_faithful_conversion_of_sentencepiece_passes_and_says_what_was_swept(model_type, options):
    model = tiny.sentencepiece(model_type, **options)
    comparison = compared({"a.model": model}, converted(model))
    assert (rules(comparison), "texts got the same IDs" in comparison.swept) == ([], True)
    assert rules(compared(converted(model), {"tokenizer.json": converted(model), "tokenizer.model": model})) == []


def test_a_conversion_that_loses_byte_fallback_has_a_witness():
    model = tiny.sentencepiece("bpe", **LIKE_LLAMA)
    finding = only(compared({"a.model": model}, converted(model, byte_fallback=False)))
    assert (finding.rule, finding.samples[0]) == ("conversion-differs", "byte_fallback  true → false")
    assert (finding.witness.old_reader, finding.witness.reader) == ("sentencepiece", "tokenizers")


def test_a_conversion_that_loses_a_merge_has_a_witness():
    model = tiny.sentencepiece("bpe", **LIKE_LLAMA)
    assert (
        only(compared({"a.model": model}, edited(converted(model), ("model", "merges", 0, GONE)))).rule
        == "merges-changed"
    )


def test_a_rank_files_pattern_and_special_tokens_come_from_its_settings():
    finding = only(compared(RANKS, RANKS, (GPT2, RankSettings(pattern=r"\w+|\W"))))
    assert (finding.rule, finding.witness.reader) == ("pre-tokenizer-changed", "tiktoken")
    one, other = (RankSettings(special_tokens=(("<|end|>", id),)) for id in (400, 401))
    assert only(compared(RANKS, RANKS, (one, other))).witness.new == [401]
    assert rules(compared(RANKS, RANKS, (RankSettings(encoding="p50k_base"), RankSettings(encoding="p50k_edit")))) == [
        "token-added"
    ]


def test_what_a_rank_file_does_not_say_is_unknown_and_not_absent():
    comparison = compared(RANKS, RANKS, (RankSettings(encoding="cl100k_base"), None))
    assert rules(comparison) == []
    assert "added and special tokens: the rank file does not say" in comparison.not_compared


def test_gaps_and_the_empty_token():
    finding = only(compared(RANKS, {"tokenizer.model": tiny.ranks() + b"= 900\n"}))
    assert (finding.rule, finding.samples) == ("token-added", ('""  new at 900',))


@pytest.mark.parametrize("name", list(stand_ins.ENCODINGS))
@pytest.mark.slow
def test_named_encodings_are_tiktokens_own(name, monkeypatch):
    import tiktoken
    from tiktoken_ext import openai_public

    from tokcompat.witness import texts

    if name not in openai_public.ENCODING_CONSTRUCTORS:
        pytest.skip("this tiktoken is older than the encoding")
    # Only the download is replaced: every pair of bytes is a token, so that each boundary shows.
    singles = [bytes([byte]) for byte in range(256)]
    ranks = {
        token: rank
        for rank, token in enumerate([*singles, *(one + other for one in singles[:128] for other in singles[:128])])
    }
    for loader in ("load_tiktoken_bpe", "data_gym_to_mergeable_bpe_ranks"):
        monkeypatch.setattr(openai_public, loader, lambda *_, **__: ranks)
    real = openai_public.ENCODING_CONSTRUCTORS[name]()
    pattern, special = stand_ins.ENCODINGS[name]
    assert special == real["special_tokens"]
    ours, theirs = (
        tiktoken.Encoding("", pat_str=each, mergeable_ranks=ranks, special_tokens={})
        for each in (pattern, real["pat_str"])
    )
    texts = [*texts.PROBES, *texts.short_strings()]
    assert [*map(ours.encode_ordinary, texts)] == [*map(theirs.encode_ordinary, texts)]


@pytest.mark.slow
def test_ranks_against_byte_level_bpe():
    assert rules(compared(RANKS, BPE, (GPT2, None))) == []
    assert only(compared(RANKS, with_pattern(BPE, r"\w+|\W"), (GPT2, None))).rule == "conversion-differs"
    assert only(compared(RANKS, edited(BPE, ("model", "merges", -1, GONE)))).rule == "merges-changed"


def test_a_pattern_that_tokenizers_1_takes_for_llama_3s_does_not_pass():
    document = edited(
        BPE, ("added_tokens", []), ("model", "vocab", "34", 320), ("model", "merges", lambda each: [*each, "3 4"])
    )
    document = edited(document, *(("model", "vocab", entry["content"], GONE) for entry in BPE["added_tokens"]))
    files, llama = {"tokenizer.model": tiny.ranks(document)}, (RankSettings(pattern=stand_ins.LLAMA3), None)
    assert rules(compared(files, with_pattern(document, stand_ins.LLAMA3), llama)) == []
    assert rules(compared(files, with_pattern(document, stand_ins.LLAMA3.replace("{1,3}", "+")), llama)) == [
        "conversion-differs"
    ]


def test_tekken_uses_only_the_entries_that_its_config_declares():
    spare = edited(TEKKEN, ("tekken.json", "vocab", lambda each: [*each, {"rank": len(each), "token_bytes": "enp6"}]))
    assert rules(compared(TEKKEN, spare)) == []
    assert rules(
        compared(spare, edited(spare, ("tekken.json", "config", "default_vocab_size", lambda size: size + 1)))
    ) == ["token-added"]


@pytest.mark.parametrize(
    ("new", "rule"),
    [
        (tekken(BPE, special=("<unk>", "<s>", "</s>", "[INST]", "[/INST]")), "token-moved"),
        (tekken(BPE, special=("<unk>", "<s>", "</s>", "[ASK]")), "slot-renamed"),
        (tekken(BPE, pattern=r"\w+|\W"), "pre-tokenizer-changed"),
        (edited(tekken(BPE), ("config", "version", "v11")), "chat-template-changed"),
    ],
)
def test_tekken_against_itself(new, rule):
    assert only(compared(TEKKEN, {"tekken.json": new})).rule == rule


def test_tekken_against_byte_level_bpe():
    special = ["<unk>", "<s>", "</s>", "[INST]"]
    texts = [*special, *(text for text in BPE["model"]["vocab"] if not text.startswith("<|"))]
    document = edited(
        BPE,
        ("model", "vocab", {text: id for id, text in enumerate(texts)}),
        ("added_tokens", [tiny.added(text, id) for id, text in enumerate(special)]),
    )
    assert rules(compared(TEKKEN, document)) == []
    assert only(compared(TEKKEN, edited(document, ("added_tokens", 3, "special", False)))).rule == "token-flags-changed"


@pytest.mark.parametrize(("files", "document"), [({"vocab.txt": vocab_txt(BERT)}, BERT), (vocab_and_merges(BPE), BPE)])
def test_vocabulary_files_against_tokenizer_json(files, document):
    assert rules(compared(files, document)) == rules(compared(document, files)) == []
    assert only(compared(files, tiny.swapped(document, "a", "c"))).witness.input == "a"


def test_reported_a_line_separator_is_one_token_of_vocab_txt():
    old = {"vocab.txt": vocab_txt(BERT).replace("\ncat\n", "\nc\u2028t\n")}
    assert only(compared(old, {"vocab.txt": vocab_txt(BERT)})).rule == "token-replaced"


def test_a_blank_line_of_vocab_txt_takes_an_id():
    assert (
        only(
            compared({"vocab.txt": vocab_txt(BERT)}, {"vocab.txt": vocab_txt(BERT).replace("\ncat\n", "\n\ncat\n")})
        ).rule
        == "token-moved"
    )


def test_character_vocabularies():
    assert (
        only(compared(LETTERS, edited(LETTERS, ("vocab.json", "A", 6), ("vocab.json", "B", 5)))).rule == "token-moved"
    )
    assert only(compared(LETTERS, {**LETTERS, CONFIG: {"do_lower_case": True}})).rule == "normalizer-changed"
    assert only(compared(LETTERS, {**LETTERS, CONFIG: {"additional_special_tokens": ["A"]}})).witness.new == ""


def test_tokenizers_that_have_only_a_config():
    byt5 = {CONFIG: {"tokenizer_class": "ByT5Tokenizer"}}
    assert rules(compared(byt5, edited(byt5, (CONFIG, "extra_ids", 125)))) == []
    assert only(compared(byt5, edited(byt5, (CONFIG, "extra_ids", 100)))).rule == "token-removed"


def test_custom_code_is_compared_and_never_run():
    assert rules(compared(CUSTOM, {**CUSTOM, "train.py": "changed"})) == []
    for files in (CUSTOM, {**CUSTOM, "qwen.tiktoken": tiny.ranks()}):
        finding = only(compared(files, {**files, "helper.py": "x = 2"}))
        assert (finding.verdict, finding.unproven, finding.location.path.endswith("helper.py")) == (
            Verdict.CONDITIONALLY_COMPATIBLE,
            True,
            True,
        )


def format_2(document):
    from tokenizers import Tokenizer

    return json.loads(Tokenizer.from_str(json.dumps(document)).to_str())


@needs_tokenizers_1
@pytest.mark.parametrize("family", list(tiny.FAMILIES))
def test_format_2_against_format_1_and_itself(family):
    document = tiny.FAMILIES[family]()
    assert rules(compared(document, format_2(document))) == ["reader-too-old"]
    assert rules(compared(format_2(document), document)) == []
    assert compared(document, format_2(document), oldest_tokenizers="1.0").verdict == Verdict.COMPATIBLE
    lower = edited(document, ("normalizer", None if document["normalizer"] else {"type": "Lowercase"}))
    assert only(compared(format_2(document), format_2(lower))).witness
    assert only(compared(format_2(document), lower)).witness


@needs_tokenizers_0
def test_format_2_under_an_older_library_offline_says_what_it_needs(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKCOMPAT_CACHE", str(tmp_path))
    with pytest.raises(TokcompatError, match=r"tokenizers(==| )1\.0"):
        compared(BPE, edited(BPE, ("version", "2.0")), offline=True)
