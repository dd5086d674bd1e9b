"""Strings in which one Unigram score tips the best cut.

A score matters where the best cut with its piece and the best cut without it are nearly level. Such strings are grown
from the piece by laying other pieces across its ends, keeping those that come closest to level.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from math import inf

_LONGEST_PIECE = 24
_DEPTH, _BEAM, _GROWTHS = 3, 10, 300
_Context = tuple[str, str]


class Lattice:
    def __init__(self, scores: Mapping[str, float]) -> None:
        self.scores = scores
        self.forwards = sorted(scores)
        self.backwards = sorted(piece[::-1] for piece in scores)

    def tipping_strings(self, piece: str, change: float) -> Iterator[str]:
        if len(piece) > _LONGEST_PIECE:
            return
        beam: list[_Context] = [("", "")]
        seen = set(beam)
        if self._distance(piece, ("", ""), change) == 0:
            yield piece
        for _ in range(_DEPTH):
            grown = [
                context
                for context in dict.fromkeys(each for old in beam for each in self._grow(piece, old))
                if context not in seen
            ]
            seen.update(grown)
            ranked = sorted(
                (self._distance(piece, context, change), len("".join(context)), context) for context in grown
            )
            yield from (left + piece + right for distance, _, (left, right) in ranked[:_GROWTHS] if distance == 0)
            beam = [context for distance, _, context in ranked if distance > 0][:_BEAM]

    def _distance(self, piece: str, context: _Context, change: float) -> float:
        """How far the piece's lead is from being overturned by the change: 0 if it is."""
        left, right = context
        lead = self._best(left) + self.scores[piece] + self._best(right) - self._best(left + piece + right, piece)
        if lead != lead or abs(lead) == inf:
            return inf
        return 0 if lead * (lead + change) <= 0 else min(abs(lead), abs(lead + change))

    def _best(self, text: str, without: str | None = None) -> float:
        scores, best = self.scores, [0.0]
        for end in range(1, len(text) + 1):
            top = -inf
            for start in range(max(0, end - _LONGEST_PIECE), end):
                part = text[start:end]
                if part in scores and part != without and (total := best[start] + scores[part]) > top:
                    top = total
            best.append(top)
        return best[-1]

    def _grow(self, piece: str, context: _Context) -> Iterator[_Context]:
        left, right = context
        text = left + piece + right
        for size in range(1, min(len(text), _LONGEST_PIECE) + 1):
            yield from ((left, right + rest) for rest in _continuations(self.forwards, text[-size:]))
            yield from ((rest[::-1] + left, right) for rest in _continuations(self.backwards, text[:size][::-1]))
        if not left and not right:
            # A piece can also lose to, or win over, a longer one that holds it in the middle.
            holders = islice((other for other in self.forwards if piece in other[1:-1]), _GROWTHS)
            yield from ((before, after) for before, _, after in (holder.partition(piece) for holder in holders))


def tied_runs(pieces: Iterable[str], lengths: range = range(3, 65)) -> Iterator[str]:
    """Runs of one character. Their cuts have equal scores, so even a score's last bit shows."""
    repeated = dict.fromkeys(piece[0] for piece in pieces if len(piece) > 1 and len(set(piece)) == 1)
    return (character * length for length in lengths for character in islice(repeated, 100))


def _continuations(pieces: list[str], start: str) -> Iterator[str]:
    first = bisect_left(pieces, start)
    last = bisect_left(pieces, start + "\U0010ffff", first)
    return (piece[len(start) :] for piece in pieces[first : last : 1 + (last - first) // _GROWTHS] if piece != start)
