import sys
from functools import partial

import pytest
import sentencepiece
import tokenizers

import tokcompat
from tests import tiny
from tests.comparing import needs_tokenizers_0, rules
from tests.scratch import EXAMPLE, run, swapped_copy


def test_importing_the_package_loads_none_of_it():
    listed = run(sys.executable, "-c", "import sys, tokcompat; print(*sys.modules)").stdout.split()
    assert [name for name in listed if "tokcompat." in name] == []


def test_the_public_names_and_no_others():
    assert all(getattr(tokcompat, name) for name in tokcompat.__all__)
    assert not hasattr(tokcompat, "compair")


def test_a_failed_assertion_carries_the_report(tmp_path):
    new = swapped_copy(tmp_path / "new")
    with pytest.raises(AssertionError, match=r"(?s)INCOMPATIBLE.*token-moved.*\" cat\""):
        tokcompat.assert_compatible(EXAMPLE, new, allow="conditional")
    tokcompat.assert_compatible(str(EXAMPLE), new, allow=tokcompat.Verdict.INCOMPATIBLE)
    tokcompat.assert_compatible(EXAMPLE, new, profile="emep")


def test_what_cannot_be_checked_raises_even_if_anything_is_allowed(tmp_path):
    with pytest.raises(tokcompat.TokcompatError, match="no tokenizer"):
        tokcompat.assert_compatible(EXAMPLE, tmp_path, allow="incompatible")


@pytest.mark.parametrize("mistake", [{"profile": "Strict"}, {"rules": {"token-move": "compatible"}}, {"allow": "ok"}])
def test_a_misspelt_option_is_refused(mistake):
    with pytest.raises(ValueError):
        tokcompat.assert_compatible(EXAMPLE, EXAMPLE, **mistake)


@pytest.mark.parametrize("tokenizer", [None, 1, b"models/chat", {"model": {}}, [EXAMPLE], tokenizers.Tokenizer])
def test_a_wrong_type_is_named(tokenizer):
    for call in (partial(tokcompat.compare, EXAMPLE), partial(tokcompat.assert_compatible, EXAMPLE), tokcompat.inspect):
        with pytest.raises(tokcompat.TokcompatError, match=f"type {type(tokenizer).__name__} is not a tokenizer"):
            call(tokenizer)


@pytest.mark.parametrize(
    "mistake",
    [
        {"corpus": 1},
        {"corpus": [None]},
        {"rules": ["token-moved"]},
        {"readers": {"tokenizers": 0.2}},
        {"readers": "4"},
        {"runtime": None},
    ],
)
def test_so_is_an_option_of_one(mistake):
    with pytest.raises(tokcompat.TokcompatError, match=next(iter(mistake))):
        tokcompat.compare(EXAMPLE, EXAMPLE, **mistake)


@needs_tokenizers_0
def test_a_live_tokenizer_of_tokenizers_and_its_older_readers(tmp_path):
    path = tiny.write(tmp_path, tiny.byte_bpe()) / "tokenizer.json"
    live = tokenizers.Tokenizer.from_file(str(path))
    tokcompat.assert_compatible(path, live)
    # It saves merges as pairs.
    assert rules(tokcompat.compare(path, live, readers={"tokenizers": "0.19"})) == ["reader-too-old"]
    live.add_tokens(["<new>"])
    assert rules(tokcompat.compare(path, live)) == ["token-added", "reader-raised"]
    assert tokcompat.inspect(live).vocabulary_size == live.get_vocab_size()


def test_a_live_tokenizer_of_sentencepiece(tmp_path):
    path = tiny.write(tmp_path, {"spiece.model": tiny.sentencepiece()}) / "spiece.model"
    assert rules(tokcompat.compare(path, sentencepiece.SentencePieceProcessor(str(path)))) == []


def test_a_live_tokenizer_of_transformers_with_what_saving_would_forget():
    transformers = pytest.importorskip("transformers")
    old, new = (transformers.AutoTokenizer.from_pretrained(EXAMPLE) for _ in range(2))
    tokcompat.assert_compatible(EXAMPLE, new)
    new.padding_side = "left"
    new.chat_template = f"!{new.chat_template}"
    assert set(rules(tokcompat.compare(old, new))) == {"length-changed", "chat-template-changed"}


def test_a_verdict_is_its_name_and_keeps_its_order():
    best, middle, worst = tokcompat.Verdict
    assert [worst == "INCOMPATIBLE", worst != "INCOMPATIBLE", worst == "COMPATIBLE"] == [True, False, False]
    assert {"INCOMPATIBLE": 1}[worst] == {worst: 1}["INCOMPATIBLE"]
    assert best < "CONDITIONALLY_COMPATIBLE" <= middle < "INCOMPATIBLE"
    assert (sorted([worst, best, middle]), worst, bool(best)) == ([best, middle, worst], 2, False)
    with pytest.raises(TypeError):
        assert worst > "fine"
