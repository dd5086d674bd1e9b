"""A tokenizer's tables as its library holds them: added tokens, the priority of each merge, and Unigram scores."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from tokcompat.core.contract import Added, Contract, Pair, Spot
from tokcompat.core.json_types import JsonObject

FLAGS = ("special", "lstrip", "rstrip", "single_word", "normalized", "control")


_LARGEST_SIGNIFICAND = 2**64 - 1


def from_entry(entry: JsonObject, spot: Spot, declared_id: int | None = None) -> Added:
    """A token that has no ID yet. As in the library, only a token that is not special is normalized by default."""
    flags = {flag: bool(entry.get(flag)) for flag in FLAGS}
    if entry.get("normalized") is None:
        flags["normalized"] = not flags["special"]
    return Added(entry["content"], -1, spot, declared_id=declared_id, **flags)


def numbered(tokens: Iterable[Added], vocab: Mapping[str, int], size: int) -> tuple[Added, ...]:
    """Assign IDs. The library ignores declared ones: a token of the vocabulary keeps its ID, and the rest are
    numbered in order from the vocabulary's size. A repeated token keeps its first ID and takes its last flags."""
    assigned: dict[str, Added] = {}
    for token in tokens:
        if not token.text:
            continue
        id = assigned[token.text].id if token.text in assigned else vocab.get(token.text)
        if id is None:
            id, size = size, size + 1
        assigned[token.text] = replace(token, id=id)
    return tuple(assigned.values())


def merge_pairs(contract: Contract, tie_break: Mapping[Pair, int] | None = None) -> list[Pair]:
    """The merges in order. Ranked and scored BPE join any two tokens that make a third, so every split is a merge."""
    if contract.merges is not None:
        return contract.merges.pairs
    if contract.algorithm == "BPE":
        return []
    vocab, scores, ties = contract.vocab, contract.scores, tie_break or {}
    apart = contract.added_by_text.keys() | contract.piece_types.keys()
    pairs = [pair for token in vocab if token not in apart for pair in splits(token, vocab)]
    if contract.algorithm == "ScoredBPE" and scores:
        return sorted(pairs, key=lambda pair: (-scores[vocab[pair[0] + pair[1]]], ties.get(pair, 0)))
    return sorted(pairs, key=lambda pair: (vocab[pair[0] + pair[1]], ties.get(pair, 0)))


def joined(contract: Contract, pair: Pair) -> str:
    return pair[0] + pair[1][len(contract.options.get("continuing_subword_prefix") or "") :]


def splits(token: str, vocab: Mapping[str, int]) -> Iterator[Pair]:
    for cut in range(1, len(token)):
        if (left := token[:cut]) in vocab and (right := token[cut:]) in vocab:
            yield left, right


def as_loaded(contract: Contract) -> Sequence[float]:
    """sentencepiece and llama.cpp hold float32, as their files do. tokenizers holds float64."""
    return _all_parsed(contract.score_digits) or contract.scores or ()


def loaded_apart(old: Contract, new: Contract) -> dict[str, tuple[float, float]]:
    """The pieces that both have, and whose scores differ once they are loaded."""
    if old.scores is new.scores and old.score_digits is new.score_digits:
        return {}
    before, after = (side.score_digits() or side.scores or () for side in (old, new))
    gone, texts = old.numbering.changes_to(new.numbering).gone, old.numbering.tokens
    ids = old.numbering.rescored(new.numbering, before, after)
    suspects = (id for id in ids if id in texts and texts[id] not in gone)
    pairs = ((texts[id], before[id], after[new.vocab[texts[id]]]) for id in suspects)
    loaded = ((text, _parsed(one), _parsed(other)) for text, one, other in pairs if one != other)
    return {text: (one, other) for text, one, other in loaded if one != other}


@lru_cache(maxsize=2)
def _all_parsed(digits: Callable[[], Sequence[str]]) -> list[float]:
    return list(map(_parsed, digits()))


def _parsed(score: str | float) -> float:
    """tokenizers rounds the digits to a float and then scales it, which often misses the nearest float by one bit."""
    if not isinstance(score, str):
        return score
    number, _, power = score.lower().partition("e")
    whole, _, fraction = number.partition(".")
    digits = (whole + fraction).lstrip("-0")
    kept = digits[: 20 if int(digits[:20] or 0) <= _LARGEST_SIGNIFICAND else 19]
    exponent = int(power[:20] or 0) - len(fraction) + len(digits) - len(kept)
    significand, scale = float(kept or 0), float(f"1e{abs(exponent)}")
    size = significand * scale if significand and exponent >= 0 else significand / scale
    return -size if score.startswith("-") else size
