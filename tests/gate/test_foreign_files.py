"""Files that are named like a tokenizer and are none."""

import json

import pytest

from tests import tiny
from tests.comparing import compared, rules
from tests.formats.writers import gguf, gguf_keys
from tests.gate.repos import CHAT, Repo, expect
from tests.scratch import tokcompat
from tokcompat.core.errors import NoTokenizer

BPE = tiny.byte_bpe()
KERAS = json.dumps({"class_name": "Tokenizer", "config": {"num_words": None, "word_index": '{"a": 1}'}})


def foreign():
    return {
        "keras/tokenizer.json": KERAS,
        "keras-twice/tokenizer.json": json.dumps(KERAS),
        "lang/vocab.json": json.dumps({"hello": "bonjour", "[unk]": "inconnu"}),
        "lang/config.json": "{}",
        "cards/vocab.json": json.dumps([{"word": "chat"}]),
        "adapters/style.gguf": gguf({})["model.gguf"],
        f"{CHAT}/imatrix.gguf": gguf({})["model.gguf"],
        f"{CHAT}/vocab.json": json.dumps({"version": 2, "words": ["a"], "language": "fr"}),
    }


@pytest.fixture
def repo(tmp_path):
    repo = Repo.create(tmp_path / "repo")
    repo.add_tokenizer()
    repo.commit()
    return repo


def test_they_come_change_and_go_unchecked_and_get_no_entry(repo):
    for ending in (b"", b"\n"):
        for path, content in foreign().items():
            repo.write(path, (content if isinstance(content, bytes) else content.encode()) + ending)
        expect(repo.check(), 0)
        repo.commit()
    tokcompat("init", cwd=repo.root)
    with repo.manifest() as manifest:
        assert [entry["path"] for entry in manifest["tokenizers"].values()] == [CHAT]
    repo.commit()
    for path in foreign():
        repo.remove(path)
    expect(repo.check(), 0)


def test_diff_passes_over_them_but_not_when_there_is_nothing_else():
    files = gguf(gguf_keys(BPE))
    assert rules(compared(files, files | {"imatrix.gguf": gguf({})["model.gguf"]})) == []
    with pytest.raises(NoTokenizer, match="holds no tokenizer") as caught:
        compared({"tokenizer.json": KERAS}, {"tokenizer.json": KERAS})
    assert "Restore" not in str(caught.value)


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize("name", ["tokenizer.json", "model.gguf"])
def test_a_tokenizer_that_turns_into_one_does_not_pass(repo, name, alone, listed):
    real = {"tokenizer.json": json.dumps(BPE), **gguf(gguf_keys(BPE))}
    for each in [name] if alone else real:
        repo.write(f"model/{each}", real[each])
    if listed:
        repo.set(path="model")
    repo.commit()
    repo.write(f"model/{name}", {"tokenizer.json": KERAS, **gguf({})}[name])
    expect(repo.check(), 2, f"model/{name}")
