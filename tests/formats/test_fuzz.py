"""The parsers that we wrote either read their input or refuse it with an error of ours.

Run this file as a script to fuzz the same functions with atheris:

    python -m tests.formats.test_fuzz ranks -max_total_time=180
"""

import contextlib
import io
import json
import struct
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import tiny
from tokcompat.core.errors import TokcompatError
from tokcompat.core.source import File, RankSettings
from tokcompat.formats import gguf, ranks
from tokcompat.formats.locate import locate

seeded = settings(derandomize=True, deadline=None, max_examples=300, database=None)


def string(text):
    return struct.pack("<Q", len(text.encode())) + text.encode()


def array(key, kind, items):
    return string(f"tokenizer.ggml.{key}") + struct.pack("<IIQ", 9, kind, len(items)) + b"".join(items)


GGUF_KEYS = [
    string("tokenizer.ggml.model") + struct.pack("<I", 8) + string("gpt2"),
    array("tokens", 8, [string(text) for text in ("a", "b", "ab")]),
    array("token_type", 5, [struct.pack("<i", 1)] * 3),
    array("merges", 8, [string("a b")]),
    string("tokenizer.ggml.eos_token_id") + struct.pack("<II", 4, 2),
]
SEEDS = {
    "ranks": tiny.ranks()[-200:].partition(b"\n")[2],
    "gguf": b"GGUF" + struct.pack("<IQQ", 3, 0, len(GGUF_KEYS)) + b"".join(GGUF_KEYS),
    "locator": b'{"model": {"vocab": {"a": 0, "\\"": 1}, "merges": [["a", "b"]]}}',
}


def fuzz_ranks(data):
    with contextlib.suppress(TokcompatError):
        contract = ranks.load("r", data, "r", RankSettings())
        assert len(contract.tokens) == len(contract.vocab)
        assert all(contract.spot(token).line for token in contract.vocab)


def fuzz_gguf(data):
    with contextlib.suppress(TokcompatError):
        contract = gguf.load("g", gguf.read(File("g", len(data), lambda: io.BytesIO(data))), "g")
        assert all(isinstance(template.text, str) for template in contract.templates.values())
        assert all(len(pair) == 2 for pair in (contract.merges.pairs if contract.merges else ()))


def fuzz_locator(data):
    for keys in (("model", "vocab", "a"), ("model", "merges", 0), (0, 0)):
        span = locate(data, keys)
        assert 1 <= span.line <= data.count(b"\n") + 1
        assert span.column >= 1


TARGETS = {"ranks": fuzz_ranks, "gguf": fuzz_gguf, "locator": fuzz_locator}


@pytest.mark.parametrize("name", list(TARGETS))
@seeded
@given(edits=st.lists(st.tuples(st.integers(0, 400), st.integers(0, 4), st.binary(max_size=4)), max_size=3))
def test_damaged_input_is_read_or_refused(name, edits):
    data = SEEDS[name]
    for start, length, replacement in edits:
        data = data[:start] + replacement + data[start + length :]
    TARGETS[name](data)


@seeded
@given(
    tokens=st.lists(st.text('a"\\:,{} 1\né\u2028😀', max_size=5), min_size=1, max_size=6, unique=True),
    indent=st.sampled_from([None, 0, 2]),
    ascii_only=st.booleans(),
)
def test_the_locator_finds_every_token(tokens, indent, ascii_only):
    vocab = {token: id for id, token in enumerate(tokens)}
    text = json.dumps(
        {"decoy": vocab, "model": {"vocab": vocab}, "later": vocab}, indent=indent, ensure_ascii=ascii_only
    )
    for token in tokens:
        line, column, end = locate(text.encode(), ("model", "vocab", token))
        start = sum(len(each) + 1 for each in text.split("\n")[: line - 1])
        assert json.loads(text[start + column - 1 : start + end]) == token
        assert text.index('"model"') < start + column < text.index('"later"')


@settings(seeded, max_examples=60)
@given(
    tokens=st.lists(st.text('a"\\,[] \né', max_size=4), min_size=1, max_size=4),
    second=st.sampled_from([None, -1.5e-3, "],", [1, 2]]),
    index=st.sampled_from([255, 256, 257, 600, 767]),
    indent=st.sampled_from([None, 2]),
)
def test_the_locator_counts_the_rows_of_a_long_list(tokens, second, index, indent):
    texts = [f"{tokens[at % len(tokens)]}{at}" for at in range(768)]
    rows = texts if second is None else [[each, second] for each in texts]
    text = json.dumps({"model": {"merges": rows}, "later": rows}, indent=indent, ensure_ascii=False)
    line, column, end = locate(text.encode(), ("model", "merges", index))
    assert json.loads(text.split("\n")[line - 1][column - 1 : end]) == texts[index]


if __name__ == "__main__":
    import inspect
    import tempfile
    from pathlib import Path

    import atheris

    for name in ("ranks", "gguf", "gguf_metadata", "locate", "accidents"):
        module = sys.modules[f"tokcompat.formats.{name}"]
        for holder in (module, *(each for _, each in inspect.getmembers(module, inspect.isclass))):
            for _, function in inspect.getmembers(holder, inspect.isfunction):
                if function.__module__ == module.__name__:
                    atheris.instrument_func(function)
    with tempfile.TemporaryDirectory() as corpus:
        Path(corpus, "seed").write_bytes(SEEDS[sys.argv[1]])
        atheris.Setup([sys.argv[0], corpus, *sys.argv[2:]], TARGETS[sys.argv[1]])
        atheris.Fuzz()
