"""A finding points at the very characters that changed."""

import json

import pytest

from tests import tiny
from tests.comparing import compared, edited, vocab_and_merges, vocab_txt

BPE, BERT, T5 = tiny.byte_bpe(), tiny.wordpiece(), tiny.unigram()
SWAPPED = tiny.swapped(BPE, "Ġcat", "Ġdog")
FIRST = min(("Ġcat", "Ġdog"), key=BPE["model"]["vocab"].get)
CHAT = tiny.chat_folder()


@pytest.mark.parametrize(
    ("old", "new", "name", "text"),
    [
        (BPE, SWAPPED, "tokenizer.json", f'"{FIRST}"'),
        (BPE, {"tokenizer.json": json.dumps(SWAPPED)}, "tokenizer.json", json.dumps(FIRST)),
        (
            BPE,
            {"tokenizer.json": json.dumps(SWAPPED, indent=1, ensure_ascii=False).replace("\n", "\r\n")},
            "tokenizer.json",
            f'"{FIRST}"',
        ),
        (BPE, tiny.swapped(BPE, '"', "\\"), "tokenizer.json", '"\\""'),
        (T5, tiny.swapped(T5, "▁cat", "▁dog"), "tokenizer.json", '"▁cat"'),
        (
            BPE,
            edited(BPE, ("model", "merges", lambda merges: [*merges, merges[0]])),
            "tokenizer.json",
            f'"{BPE["model"]["merges"][0]}"',
        ),
        (BERT, edited(BERT, ("normalizer", "lowercase", False)), "tokenizer.json", '"normalizer"'),
        (BPE, tiny.appended(BPE, "<a>"), "tokenizer.json", '"<a>"'),
        (
            CHAT,
            edited(CHAT, ("tokenizer_config.json", "model_max_length", 9)),
            "tokenizer_config.json",
            '"model_max_length"',
        ),
        (vocab_and_merges(BPE), vocab_and_merges(SWAPPED), "vocab.json", f'"{FIRST}"'),
        (
            {"vocab.txt": vocab_txt(BERT)},
            {"vocab.txt": vocab_txt(tiny.swapped(BERT, "cat", "dog"))},
            "vocab.txt",
            "cat",
        ),
        (
            {"r.tiktoken": tiny.ranks()},
            {"r.tiktoken": tiny.ranks(tiny.swapped(BPE, "a", "b"))},
            "r.tiktoken",
            "YQ== 98",
        ),
    ],
)
def test_the_span_holds_the_changed_text(tmp_path, old, new, name, text):
    location = compared(old, tiny.write(tmp_path, new)).findings[0].location
    line = (tmp_path / name).read_bytes().decode().split("\n")[location.line - 1]
    assert (location.path, line[location.column - 1 : location.end_column]) == ((tmp_path / name).as_posix(), text)
