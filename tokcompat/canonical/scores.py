"""Unigram scores as a library holds them. Cuts of equal score are common, so the last bit decides some IDs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import compress, count
from operator import ne

from tokcompat.core.contract import Contract

_LARGEST_SIGNIFICAND = 2**64 - 1


def as_loaded(contract: Contract) -> Sequence[float]:
    """sentencepiece and llama.cpp hold float32, as their files do. tokenizers holds float64."""
    return _all_parsed(contract.score_digits) or contract.scores or ()


def loaded_apart(old: Contract, new: Contract) -> dict[str, tuple[float, float]]:
    """The pieces that both have, and whose scores differ once they are loaded."""
    if old.scores is new.scores and old.score_digits is new.score_digits:
        return {}
    before, after = (side.score_digits() or side.scores or () for side in (old, new))
    # Most pieces have kept their ID and their digits, which this finds without a loop.
    changes, texts = old.numbering.changes_to(new.numbering), old.numbering.tokens
    ids = {*compress(count(), map(ne, before, after)), *changes.new_id_of}
    suspects = (id for id in sorted(ids) if id in texts and texts[id] not in changes.gone)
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
