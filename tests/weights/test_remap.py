import json
import random

import numpy
import pytest

import tokcompat
from tests import tiny
from tests.comparing import encoded
from tests.downloads import real
from tests.scratch import tokcompat as command


def shuffled(document):
    document = json.loads(json.dumps(document))
    vocab, kept = document["model"]["vocab"], len(document["added_tokens"])
    if isinstance(vocab, list):
        vocab[kept:] = random.Random(0).sample(vocab[kept:], len(vocab) - kept)
        return document
    ordinary = [token for token in vocab if token not in [entry["content"] for entry in document["added_tokens"]]]
    vocab.update(
        zip(ordinary, random.Random(0).sample([vocab[token] for token in ordinary], len(ordinary)), strict=True)
    )
    return document


def remap(tmp_path, old, new):
    return tokcompat.remap(tiny.write(tmp_path / "old", old), tiny.write(tmp_path / "new", new))


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_permuted_rows_give_the_same_vectors_for_the_same_text(family, tmp_path):
    old = tiny.FAMILIES[family]()
    new = shuffled(old)
    old_id_of = list(remap(tmp_path, old, new).old_id_of)
    matrix = numpy.random.default_rng(0).random((len(old_id_of), 8))
    (before,), (after,) = encoded(old, [tiny.TEXT]), encoded(new, [tiny.TEXT])
    assert before != after
    assert numpy.array_equal(matrix[old_id_of][after], matrix[before])


def test_the_command_gives_null_and_old_pieces_for_a_new_token(tmp_path):
    old = tiny.byte_bpe()
    paths = tiny.write(tmp_path / "old", old), tiny.write(tmp_path / "new", tiny.appended(old, "the cat"))
    data, size = json.loads(command("remap", *paths).stdout), len(old["model"]["vocab"])
    assert data["old_id_of"] == [*range(size), None]
    assert data["new_tokens"] == [{"id": size, "token": "the cat", "old_ids": encoded(old, ["the cat"])[0]}]
    assert data["dropped_ids"] == []


@pytest.mark.parametrize(
    ("family", "replaced", "token", "pieces"),
    [
        ("wordpiece", "[unused0]", "cats", ["cat", "##s"]),
        ("wordpiece", "[unused0]", "##ings", ["##ing", "##s"]),
        ("wordpiece", "[unused0]", "Ω", []),
        # Part of a word, which must not gain the ▁ that starts a text.
        ("metaspace_bpe", "ï", "ww", ["w", "w"]),
        # Half of a character.
        ("byte_bpe", "Ā", "ðŁ", ["ð", "Ł"]),
    ],
)
def test_old_pieces_spell_the_new_token(family, replaced, token, pieces, tmp_path):
    old, new = tiny.FAMILIES[family](), tiny.FAMILIES[family]()
    id_ = new["model"]["vocab"][token] = new["model"]["vocab"].pop(replaced)
    mapping = remap(tmp_path, old, new)
    assert (mapping.old_id_of[id_], mapping.dropped_ids) == (None, (id_,))
    assert [each.old_ids for each in mapping.new_tokens] == [tuple(old["model"]["vocab"][each] for each in pieces)]


def test_tokens_match_across_spellings(tmp_path):
    old, new = tiny.byte_bpe(), tiny.metaspace_bpe()
    assert remap(tmp_path, old, new).old_id_of[new["model"]["vocab"]["▁the"]] == old["model"]["vocab"]["Ġthe"]


def test_a_token_that_only_a_side_file_adds_has_a_place(tmp_path):
    mapping = remap(tmp_path, tiny.chat_folder(), tiny.chat_folder(pad_token="<|pad|>"))
    assert [each.token for each in mapping.new_tokens] == ["<|pad|>"]
    assert mapping.old_id_of[-1] is None


def test_ids_are_those_of_a_class_that_renumbers_its_file(tmp_path):
    transformers = pytest.importorskip("transformers")
    old, new = (
        {
            "sentencepiece.bpe.model": tiny.sentencepiece(**options),
            "tokenizer_config.json": {"tokenizer_class": "MBartTokenizer"},
        }
        for options in ({}, {"user_defined_symbols": ["<x>"]})
    )
    old_id_of = remap(tmp_path, old, new).old_id_of
    before, after = (transformers.AutoTokenizer.from_pretrained(tmp_path / side).get_vocab() for side in ("old", "new"))
    assert old_id_of == tuple(before.get(token) for token in sorted(after, key=after.get))


@pytest.mark.real
def test_mistral_from_v1_to_v2():
    mapping = tokcompat.remap(real("mistral-v1"), real("mistral-v2"))
    assert mapping.old_id_of == (0, 1, 2, *[None] * 768, *range(3, 32_000))
