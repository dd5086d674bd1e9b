"""Folders whose configs name tokens that the vocabulary lacks."""

import importlib.util

import pytest

from tests import tiny
from tests.comparing import compared, in_folder, rules, vocab_txt
from tokcompat.rules.id_flaws import brought_in
from tokcompat.runtimes.load import load
from tokcompat.sources.folder import from_path

CONFIG = "tokenizer_config.json"
GENERIC = {"tokenizer_class": "PreTrainedTokenizerFast"}
CUSTOM = {"tokenizer_class": "OwnTokenizer", "auto_map": {"AutoTokenizer": ["own.OwnTokenizer", None]}}
PIECES = {"tokenizer.model": tiny.sentencepiece("bpe", user_defined_symbols=["[UNUSED_0]", "[UNUSED_1]"])}
RANKS = {"tokenizer.model": tiny.ranks()}
LINES = {"vocab.txt": vocab_txt(tiny.wordpiece())}


def with_marker(files, config, id, rows=400):
    markers = {"added_tokens_decoder": {str(id): {"content": "<|turn|>", "special": True}}}
    return {**files, CONFIG: config | markers, "config.json": {"vocab_size": rows}, "own.py": ""}


def flaws(files, folder):
    return [draft.rule.id for draft in brought_in(None, load(from_path(tiny.write(folder, files))))]


@pytest.mark.parametrize(
    ("files", "config", "id"),
    [(PIECES, CUSTOM, 3), (PIECES, GENERIC, 4), (PIECES, CUSTOM, 390), (LINES, CUSTOM, 5), (RANKS, CUSTOM, 390)],
)
def test_a_marker_keeps_the_id_that_its_class_gives_it(files, config, id, tmp_path):
    assert flaws(with_marker(files, config, id), tmp_path) == []
    assert load(from_path(tmp_path)).effective.ids["<|turn|>"] == id


@pytest.mark.skipif(not importlib.util.find_spec("transformers"), reason="transformers is not installed")
@pytest.mark.parametrize("name", ["PreTrainedTokenizerFast", "LlamaTokenizer"])
@pytest.mark.parametrize(("files", "id"), [(PIECES, 3), (PIECES, 390), (RANKS, 390)])
def test_that_id_is_the_one_in_transformers(name, files, id, tmp_path, monkeypatch):
    from transformers import AutoTokenizer

    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", "")
    folder = tiny.write(tmp_path, with_marker(files, {"tokenizer_class": name}, id))
    expected = AutoTokenizer.from_pretrained(folder).convert_tokens_to_ids("<|turn|>")
    assert load(from_path(folder)).effective.ids["<|turn|>"] == expected


def test_a_marker_on_an_ordinary_piece_or_past_the_rows_is_still_a_flaw(tmp_path):
    assert flaws(with_marker(PIECES, CUSTOM, 50), tmp_path) == ["id-conflict"]
    assert flaws(with_marker(PIECES, CUSTOM, 400), tmp_path) == ["ids-exceed-embedding"]


def test_a_marker_that_arrives_on_an_unused_piece_renames_a_slot():
    new = with_marker(PIECES, CUSTOM, 3)
    assert rules(compared({**new, CONFIG: CUSTOM}, new)) == ["slot-renamed"]


def test_a_vocabulary_is_retrained_while_a_role_names_no_token():
    old, new = (tiny.wordlevel([f"{letter}{number}" for number in range(300)]) for letter in "ab")
    assert rules(compared(in_folder(old, **GENERIC, pad_token="<pad>"), in_folder(new, **GENERIC))) == [
        "vocabulary-replaced"
    ]
