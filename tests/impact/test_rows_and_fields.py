"""`--changed-rows`, `--corpus-field` and Parquet."""

import json
import sys

import pytest

from tests import tiny
from tests.gate.repos import Repo, expect
from tokcompat.cli import main
from tokcompat.impact import metering

BPE = tiny.byte_bpe()
SWAPPED = tiny.swapped(BPE, "Ġcat", "Ġdog")
RECORDS = [
    {"text": "the cat", "note": "a dog", "sample": {"prompt": "one"}},
    {"text": "the mat", "note": "a dog", "sample": {"prompt": "a cat"}},
    {"text": None, "note": "none", "sample": None},
]


@pytest.fixture
def diff(tmp_path, monkeypatch, capsys):
    """The lines that are listed, or the error."""
    monkeypatch.chdir(tmp_path)

    def run(corpus, *flags, new=SWAPPED, rows="rows.jsonl"):
        sides = tiny.write(tmp_path / "old", BPE), tiny.write(tmp_path / "new", new)
        status = main(["diff", *sides, "--corpus", corpus, "--changed-rows", rows, *flags])
        if status == 2:
            assert not list(tmp_path.glob("*rows.jsonl*"))
            return capsys.readouterr().err
        listed = [json.loads(line) for line in (tmp_path / rows).read_text().splitlines()]
        assert listed == [{"file": corpus, "line": each["line"]} for each in listed]
        return [each["line"] for each in listed]

    return run


def written(path, records):
    if path.suffix == ".parquet":
        pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
        parquet.write_table(pyarrow.Table.from_pylist(records), path, row_group_size=2)
    else:
        path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return path.name


@pytest.mark.parametrize("name", ["corpus.jsonl", "corpus.parquet"])
def test_each_row_that_changes_is_listed_once(diff, tmp_path, monkeypatch, name):
    monkeypatch.setattr(metering, "_BATCH_RECORDS", 1)
    corpus = written(tmp_path / name, RECORDS)
    assert diff(corpus) == [1, 2]
    assert diff(corpus, "--corpus-field", "text") == [1]
    assert diff(corpus, "--corpus-field", "sample.prompt") == [2]
    assert f'{name}:1: This record has no field "txt". Choose one of "text", "note"' in diff(
        corpus, "--corpus-field", "txt"
    )


@pytest.mark.parametrize("name", ["corpus.jsonl", "corpus.parquet"])
def test_a_field_may_hold_a_conversation(diff, tmp_path, name):
    records = [{"id": 1, "chosen": [{"role": "user", "content": text}]} for text in ("a mat", "a cat")]
    corpus = written(tmp_path / name, records)
    assert diff(corpus, "--corpus-field", "chosen") == [2]
    assert 'The field "id" holds neither' in diff(corpus, "--corpus-field", "id")


def test_blank_lines_count_and_a_new_frame_changes_every_text(diff, tmp_path):
    tiny.write(tmp_path, {"corpus.txt": "the mat\n\nthe cat\n"})
    assert diff("corpus.txt") == [3]
    assert diff("corpus.txt", new=BPE) == []
    assert diff("corpus.txt", new={**BPE, "post_processor": tiny.framed(before=("<|start|>", 318))}) == [1, 3]


def test_the_corpus_is_never_written_over(diff, tmp_path):
    tiny.write(tmp_path, {"corpus.txt": "the cat\n"})
    assert "This is the corpus" in diff("corpus.txt", rows="./corpus.txt")
    assert (tmp_path / "corpus.txt").read_text() == "the cat\n"


def test_parquet_that_cannot_be_read(diff, tmp_path, monkeypatch):
    corpus = tmp_path / written(tmp_path / "corpus.parquet", RECORDS)
    corpus.write_bytes(corpus.read_bytes()[:-9])
    assert "cannot be read as Parquet" in diff(corpus.name)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert "tokcompat[parquet]" in diff(corpus.name)


def test_the_gate_reads_one_column_from_git(tmp_path):
    repo = Repo.create(tmp_path / "repo")
    repo.add_tokenizer()
    repo.set(corpus=[written(repo.root / "corpus.parquet", RECORDS)], policy={"corpus_field": "text"})
    repo.commit()
    repo.swap()
    expect(repo.check(), 1, "1 of 2 corpus texts gets other IDs")
