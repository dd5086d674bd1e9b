import gzip
import json
import tracemalloc

import pytest

from tokcompat.core import limits
from tokcompat.core.errors import BrokenFile
from tokcompat.formats.corpus import Conversation, records
from tokcompat.sources.folder import disk_file

TEXTS = ["é first", "  indented\u2028one line\x85still ", "日本語 🎉"]
HELLO = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]


@pytest.fixture
def read(tmp_path):
    def read(content, name="corpus.jsonl"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return [record.content for record in records(disk_file(tmp_path / name))]

    return read


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("between", ["\n", "\r\n", "\r", "\n\n \t\n"])
@pytest.mark.parametrize("name", ["corpus.txt", "corpus.jsonl"])
def test_files_as_people_save_them_give_the_same_texts(read, codec, between, name):
    lines = TEXTS if name.endswith(".txt") else [json.dumps({"text": text}, ensure_ascii=False) for text in TEXTS]
    assert read(between.join(lines).encode(codec), name) == TEXTS


def test_characters_and_line_ends_may_straddle_chunks(read):
    texts = [f"{number} 日本語" for number in range(40_000)]
    assert read("\r\n".join(texts), "corpus.txt") == texts


def test_a_stray_zero_is_not_taken_for_utf16(read):
    assert read("the cat sat\0\nthe dog\n", "corpus.txt") == ["the cat sat\0", "the dog"]


@pytest.mark.parametrize("codec", ["utf-16-le", "utf-16-be"])
def test_utf16_that_nothing_gives_away_at_its_start_is_refused_and_not_misread(read, codec):
    with pytest.raises(BrokenFile, match="Save the corpus as UTF-8"):
        read("кошка спит\nсобака\n".encode(codec), "corpus.txt")


def test_gzip(read):
    content = gzip.compress(b'{"text": "one"}\n"two"\n')
    assert read(content, "corpus.jsonl.gz") == ["one", "two"]
    with pytest.raises(BrokenFile, match="gzip"):
        read(content[:-9], "corpus.jsonl.gz")


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ("plain", ["plain"]),
        ({"id": "7", "text": "a\nb"}, ["a\nb"]),
        ([{"text": ""}, {"id": "7", "text": None}, "kept"], ["kept"]),
        ({"question": "Why?", "answer": "Because.", "score": 3}, ["Why?\nBecause."]),
        ({"text": "cut \ud83c"}, ["cut \ufffd"]),
        ([{"text": "one"}, {"text": "two"}], ["one", "two"]),
        ({"category": "x", "turns": ["one", "two"]}, ["x", "one\ntwo"]),
        ({"translation": {"de": "eins", "en": "one"}}, ["eins\none"]),
        ({"text": "Why?", "answers": [{"id": "a1", "by": {"body": "So."}}], "title": "Q"}, ["Why?", "So.\nQ"]),
        (
            {"prompt": "Hi", "chosen": HELLO, "rejected": HELLO[:1]},
            ["Hi", Conversation(HELLO), Conversation(HELLO[:1])],
        ),
        ({"prompt": HELLO[:1], "completion": "Hello"}, [Conversation(HELLO[:1]), "Hello"]),
        ({"system": "Be brief.", "messages": HELLO}, [Conversation(HELLO), "Be brief."]),
        ({"messages": ["hi"]}, ["hi"]),
        ([{"role": "user", "parts": ["Hi"]}], [Conversation([{"role": "user", "parts": ["Hi"]}]), "Hi"]),
        (HELLO, [Conversation(HELLO)]),
        ({"messages": HELLO, "tools": [{"type": "function"}]}, [Conversation(HELLO, [{"type": "function"}])]),
        ({"prompt": HELLO[:1], "completion": HELLO[1:]}, [Conversation(HELLO)]),
        (
            {"conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Hello"}]},
            [Conversation(HELLO)],
        ),
    ],
)
def test_shapes_of_record(read, record, expected):
    assert read(json.dumps(record)) == expected


def test_the_name_decides_the_format_and_failing_that_the_content(read):
    line = '{"text": "one"}'
    assert read(line, "corpus.txt") == [line]
    assert read(line, "corpus") == ["one"]
    assert read("42 is not a record", "corpus") == ["42 is not a record"]


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        (b'"one"\n\n{"text": "cut', 3, "not JSON"),
        (b'"one"\n{"id": 2}', 2, "neither a text nor"),
        (b'```json\n"one"\n```', 1, "Markdown fence"),
        (b'"one"\n# two', 2, "a comment"),
        (b'{"text": "one",}', 1, "no comma after"),
        (b"42", 1, "neither a text nor"),
        (b'{"id": 7, "messages": 3}', 1, "neither a text nor"),
        (b'"one"\n"caf\xe9"', 2, "not UTF-8"),
        (b'"one"\n<<<<<<< HEAD\n', 2, "conflict marker"),
        (b"[" * 200_000, 1, "nested too deeply"),
        (b"\n \n", None, "no text"),
        (b'{"text": ""}', None, "no text"),
        (b'[\n  "one"\n]', 1, "not JSON Lines"),
        (b"version https://git-lfs.github.com/spec/v1\n", None, "LFS pointer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_corpus_is_refused_by_line_and_cause(read, content, line, cause):
    with pytest.raises(BrokenFile, match=cause) as refusal:
        read(content)
    assert refusal.value.path.endswith("corpus.jsonl")
    assert refusal.value.line == line


def test_a_line_without_end_is_refused(read):
    with pytest.raises(BrokenFile, match="longer than"):
        read(b"a" * (limits.CORPUS_LINE_CHARACTERS + 1), "corpus.txt")


def test_memory_does_not_grow_with_the_corpus(tmp_path):
    path = tmp_path / "corpus.txt"
    path.write_bytes((b"word " * 200 + b"\n") * 20_000)
    tracemalloc.start()
    try:
        assert sum(1 for _ in records(disk_file(path))) == 20_000
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 20
    finally:
        tracemalloc.stop()
