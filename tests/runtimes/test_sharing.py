"""A side that borrows the other's model must behave as it does when the library loads it alone."""

import pytest
from tokenizers import Tokenizer

from tests import tiny
from tests.comparing import GONE, compared, edited, needs_tokenizers_0
from tokcompat.core.errors import BrokenFile
from tokcompat.runtimes.pool import Pool
from tokcompat.sources.folder import from_path
from tokcompat.witness.texts import PROBES

pytestmark = needs_tokenizers_0
BPE = tiny.byte_bpe()
TEXTS = [*PROBES, tiny.TEXT, "The <New>  <new> cat<twice> dog"]


def ordinary_tokens(document):
    vocab = document["model"]["vocab"]
    return (list(vocab) if isinstance(vocab, dict) else [text for text, _ in vocab])[-8:]


def edits(document):
    """Each leaves the model alone, or only renumbers it."""
    added = {entry["content"] for entry in document["added_tokens"]}
    one, other, *_ = (text for text in ordinary_tokens(document) if text not in added)
    lowercasing = edited(document, ("normalizer", {"type": "Lowercase"}))
    swapped = tiny.swapped(document, one, other)
    return [
        lowercasing,
        tiny.appended(lowercasing, "<New>", special=False, normalized=True, lstrip=True),
        tiny.appended(tiny.appended(document, "<twice>"), "<twice>", special=False, rstrip=True),
        edited(document, ("added_tokens", []), ("decoder", None), ("post_processor", None)),
        swapped,
        tiny.appended(tiny.appended(swapped, one, special=False), "<new>"),
    ]


def borrows(pool, contract, candidate):
    child = pool.engine(candidate).child
    pool.engine(contract)
    return any(pool.ran_in(contract, child, variant) for variant in range(10))


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_borrowed_model_gives_what_the_library_does_alone(family, tmp_path):
    document = tiny.FAMILIES[family]()
    with Pool() as pool:
        candidate = pool.load(from_path(tiny.write(tmp_path / "new", document))).own
        for index, other in enumerate(edits(document)):
            folder = tiny.write(tmp_path / str(index), other)
            contract = pool.load(from_path(folder), runs_soon=False).own
            engine, alone = pool.engine(contract), Tokenizer.from_file(str(folder / "tokenizer.json"))
            texts = [*TEXTS, *ordinary_tokens(document)]
            ids = [alone.encode(text).ids for text in texts] + [[id] for id in range(alone.get_vocab_size())]
            assert borrows(pool, contract, candidate)
            assert engine.encode(texts, framed=True) == ids[: len(texts)]
            for skip in (False, True):
                assert engine.decode(ids, skip) == alone.decode_batch(ids, skip_special_tokens=skip)


def test_another_model_is_not_borrowed(tmp_path):
    others = [
        edited(BPE, ("model", "merges", lambda merges: merges[:-1])),
        edited(BPE, ("model", "ignore_merges", True)),
        edited(BPE, ("model", "vocab", "zzz", len(BPE["model"]["vocab"]))),
        edited(BPE, ("model", "vocab", "Ġcat", BPE["model"]["vocab"]["Ġdog"])),
    ]
    with Pool() as pool:
        candidate = pool.load(from_path(tiny.write(tmp_path / "new", BPE))).own
        for index, other in enumerate(others):
            contract = pool.load(from_path(tiny.write(tmp_path / str(index), other)), runs_soon=False).own
            assert not borrows(pool, contract, candidate)


@pytest.mark.parametrize(
    "damage",
    [
        ("added_tokens", 0, "lstrip", GONE),
        ("normalizer", {"type": "Replace", "pattern": {"Regex": "("}, "content": ""}),
    ],
)
def test_a_pipeline_that_does_not_load_is_blamed_on_its_own_side(damage):
    broken = edited(BPE, damage)
    for side, pair in (("old", (broken, BPE)), ("new", (BPE, broken))):
        with pytest.raises(BrokenFile) as error:
            compared(*pair)
        assert error.value.side == side


def test_an_unchanged_file_that_does_not_load_is_still_an_error():
    broken = {"tokenizer.json": edited(BPE, ("model", "merges", lambda merges: [*merges, "no such"]))}
    with pytest.raises(BrokenFile) as error:
        compared(tiny.chat_folder() | broken, tiny.chat_folder("Hello" + tiny.CHAT_TEMPLATE) | broken)
    assert error.value.side == "new"
