"""Whether two merge tables can cut any text differently, by running BPE on the few strings that decide it.

Merges inside a span never depend on what lies outside it. So a merge that does not fire on its own result fires
nowhere, and two merges that trade places matter only if they compete for a token in the three tokens that they span.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice, pairwise
from typing import NamedTuple

from tokcompat.core.contract import Pair

# Lower merges first. Of equals, the leftmost.
Table = Mapping[Pair, float]

_RIVALRIES = 60_000
_LONGEST_TOKEN = 512


class Run(NamedTuple):
    tokens: list[str]
    fired: list[Pair]


def run(text: str, table: Table) -> Run:
    tokens, fired = list(text), []
    while found := [(table[pair], index) for index, pair in enumerate(pairwise(tokens)) if pair in table]:
        index = min(found)[1]
        fired.append((tokens[index], tokens[index + 1]))
        tokens[index : index + 2] = ["".join(fired[-1])]
    return Run(tokens, fired)


def maker(token: str, table: Table) -> Pair | None:
    """The merge that makes a token, if any does."""
    tokens, fired = run(token, table)
    return fired[-1] if fired and len(tokens) == 1 else None


def can_fire(pair: Pair, table: Table) -> bool:
    text = "".join(pair)
    return len(text) > _LONGEST_TOKEN or maker(text, table) == pair


@dataclass(frozen=True)
class MergeDiff:
    old: Table
    new: Table
    # Across formats one side has no ties, so a tie that it breaks is not counted.
    ties_matter: bool

    @cached_property
    def removed(self) -> list[Pair]:
        return [pair for pair in self.old if pair not in self.new]

    @cached_property
    def added(self) -> list[Pair]:
        return [pair for pair in self.new if pair not in self.old]

    @cached_property
    def displaced(self) -> list[Pair]:
        """A few merges, such that of any two whose order changed, one is among them."""
        old, new = self.old, self.new
        common = sorted((pair for pair in old if pair in new), key=lambda pair: (old[pair], new[pair]))
        steady = _longest_rising([new[pair] for pair in common])
        retied = (
            {
                pair
                for one, other in pairwise(common)
                if (old[one] == old[other]) != (new[one] == new[other])
                for pair in (one, other)
            }
            if self.ties_matter
            else ()
        )
        return [pair for index, pair in enumerate(common) if index not in steady or pair in retied]

    def live(self) -> Iterator[Pair]:
        """The changed merges that can fire."""
        yield from (pair for pair in self.removed if can_fire(pair, self.old))
        yield from (pair for pair in self.added if can_fire(pair, self.new))
        yield from (pair for pair in self.displaced if can_fire(pair, self.old) or can_fire(pair, self.new))

    def differing_strings(self) -> Iterator[str]:
        """Strings that the tables cut differently, in the vocabulary's spelling."""
        yield from filter(self._differs, self._spans())
        # Where the same tokens are reached by another route, a neighbour can tell the routes apart.
        wider = (text for span in filter(self._diverges, self._spans()) for text in self._with_neighbours(span))
        yield from filter(self._differs, islice(wider, _RIVALRIES))
        # Any difference shows on some two tokens in a row. Short ones are the likeliest.
        tokens = sorted(
            {text for pair in self.old for text in (*pair, "".join(pair))}, key=lambda text: (len(text), text)
        )
        near = [text for pair in islice(self.live(), 4) for text in tokens if "".join(pair) in text][:40]
        rows = (text for other in tokens for one in near for text in (one + other, other + one))
        yield from filter(self._differs, islice(rows, _RIVALRIES // 4))

    def equivalent(self) -> bool:
        """Whether the two tables are proven to cut every text alike."""
        # A live merge that only one table has makes its own span diverge.
        if any(count == _RIVALRIES or self._diverges(span) for count, span in enumerate(self._spans(), 1)):
            return False
        suspects = list(self.live())
        return not suspects or all(_in_order(table, suspects) for table in (self.old, self.new))

    def _spans(self) -> Iterator[str]:
        own = ("".join(pair) for pair in self.live())
        return islice(chain(own, (span for pair in self.live() for span in self._rivalries(pair))), _RIVALRIES)

    def _rivalries(self, pair: Pair) -> Iterator[str]:
        """The spans in which a merge competes with another that it has traded places with."""
        by_left, by_right = self._by_part
        yield from (pair[0] + "".join(other) for other in by_left.get(pair[1], ()) if self._traded(pair, other))
        yield from ("".join(other) + pair[1] for other in by_right.get(pair[0], ()) if self._traded(pair, other))

    def _with_neighbours(self, span: str) -> Iterator[str]:
        by_left, by_right = self._by_part
        for size in range(len(span), 0, -1):
            yield from (span + pair[1] for pair in by_left.get(span[-size:], ()))
            yield from (pair[0] + span for pair in by_right.get(span[:size], ()))

    def _differs(self, text: str) -> bool:
        return len(text) > _LONGEST_TOKEN or run(text, self.old).tokens != run(text, self.new).tokens

    def _diverges(self, text: str) -> bool:
        """Whether other merges fire, even if they end in the same tokens."""
        if len(text) > _LONGEST_TOKEN:
            return True
        old, new = run(text, self.old), run(text, self.new)
        return old.tokens != new.tokens or sorted(old.fired) != sorted(new.fired)

    def _traded(self, one: Pair, other: Pair) -> bool:
        if not all(pair in table for pair in (one, other) for table in (self.old, self.new)):
            return True
        before, after = ((table[one] > table[other]) - (table[one] < table[other]) for table in (self.old, self.new))
        return before != after and (self.ties_matter or before * after < 0)

    @cached_property
    def _by_part(self) -> tuple[dict[str, list[Pair]], dict[str, list[Pair]]]:
        by_left: dict[str, list[Pair]] = {}
        by_right: dict[str, list[Pair]] = {}
        for pair in (*self.old, *self.added):
            by_left.setdefault(pair[0], []).append(pair)
            by_right.setdefault(pair[1], []).append(pair)
        return by_left, by_right


def _in_order(table: Table, suspects: list[Pair]) -> bool:
    """Whether each merge among or above the suspects fires at its own rank, as the proof needs. One that ranks before
    the merge that makes its part fires at that merge's rank instead."""
    low, high = min(table[pair] for pair in suspects), max(table[pair] for pair in suspects)
    latest: dict[str, float] = {}
    for pair, rank in table.items():
        latest["".join(pair)] = max(rank, latest.get("".join(pair), rank))
    for pair, rank in table.items():
        for part in pair:
            if rank <= high and latest.get(part, rank) > rank and latest[part] >= low:
                made_by = maker(part, table)
                if made_by and table[made_by] > rank and can_fire(pair, table):
                    return False
    return True


def _longest_rising(values: list[float]) -> set[int]:
    """The indexes of a longest subsequence that never falls."""
    ends: list[float] = []
    end_indexes: list[int] = []
    previous = []
    for index, value in enumerate(values):
        length = bisect_right(ends, value)
        ends[length : length + 1], end_indexes[length : length + 1] = [value], [index]
        previous.append(end_indexes[length - 1] if length else -1)
    chosen, index = set(), end_indexes[-1] if end_indexes else -1
    while index >= 0:
        chosen.add(index)
        index = previous[index]
    return chosen
