"""The argument that clears reordered merges, held against brute force with the real library."""

import random
from itertools import product

import pytest

from tests import tiny
from tests.comparing import edited, encoded
from tokcompat.witness.bpe import MergeDiff

pytestmark = pytest.mark.slow

TEXTS = ["".join(letters) for length in range(1, 8) for letters in product("abc", repeat=length)]


def random_merges(chance):
    tokens, merges = [*"abc"[: chance.randint(2, 3)]], []
    while len(merges) < 12:
        # Few letters and short tokens give many ways to the same token, which is where the argument is delicate.
        pair = chance.choice(tokens), chance.choice(tokens)
        if pair not in merges and len("".join(pair)) <= 4:
            merges.append(pair)
            tokens += [] if "".join(pair) in tokens else ["".join(pair)]
    return tokens, merges


def encodings(tokens, merges, texts):
    model = {
        "type": "BPE",
        "vocab": {text: id for id, text in enumerate(tokens)},
        "merges": [" ".join(pair) for pair in merges],
    }
    return encoded(edited(tiny.wordlevel(), ("added_tokens", []), ("model", model)), texts)


def check_one(seed):
    """Whether the argument cleared the change, and whether the library shows it."""
    chance = random.Random(seed)
    tokens, old = random_merges(chance)
    new = old.copy()
    for _ in range(chance.randint(1, 2)):
        pair = new.pop(chance.randrange(len(new)))
        if chance.random() < 0.8:
            new.insert(chance.randrange(len(new) + 1), pair)
    diff = MergeDiff(*({pair: rank for rank, pair in enumerate(merges)} for merges in (old, new)), ties_matter=True)
    differs = encodings(tokens, old, TEXTS) != encodings(tokens, new, TEXTS)
    assert not (diff.equivalent() and differs), (old, new)
    for text in diff.differing_strings():
        assert encodings(tokens, old, [text]) != encodings(tokens, new, [text])
    return diff.equivalent(), differs


def test_the_argument_never_clears_a_change_that_the_library_shows():
    results = [check_one(seed) for seed in range(120)]
    assert sum(cleared for cleared, _ in results) > 15
    assert sum(differs for _, differs in results) > 15
