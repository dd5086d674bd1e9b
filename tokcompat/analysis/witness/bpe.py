"""Whether two merge tables can cut any text differently, by running BPE on the few strings that decide it.

Merges inside a span never depend on what lies outside it. So a merge that does not fire on its own result fires
nowhere, and two merges that trade places matter only if they compete for a token in the three tokens that they span.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise

from tokcompat.contract import Pair

# Lower merges first. Of equals, the leftmost.
Table = Mapping[Pair, float]

_RIVALRIES = 60_000
_LONGEST_TOKEN = 512


def run(text: str, table: Table) -> tuple[list[str], Pair | None]:
    """The tokens, and the last merge that fired."""
    tokens, last = list(text), None
    while found := [(table[pair], index) for index, pair in enumerate(pairwise(tokens)) if pair in table]:
        index = min(found)[1]
        last = tokens[index], tokens[index + 1]
        tokens[index : index + 2] = ["".join(last)]
    return tokens, last


def can_fire(pair: Pair, table: Table) -> bool:
    text = "".join(pair)
    return len(text) > _LONGEST_TOKEN or run(text, table) == ([text], pair)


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
        suspects = []
        for pair in self.live():
            suspects.append(pair)
            if self._differs("".join(pair)):
                yield "".join(pair)
        spans = (span for pair in suspects for span in self.rivalries(pair))
        yield from filter(self._differs, islice(spans, _RIVALRIES))

    def equivalent(self) -> bool:
        suspects = []
        for pair in self.live():
            if pair not in self.old or pair not in self.new:
                return False
            suspects.append(pair)
        spans = list(islice((span for pair in suspects for span in self.rivalries(pair)), _RIVALRIES + 1))
        if len(spans) > _RIVALRIES or any(map(self._differs, [*spans, *map("".join, suspects)])):
            return False
        return not suspects or all(_in_order(table, suspects) for table in (self.old, self.new))

    def rivalries(self, pair: Pair) -> Iterator[str]:
        """The spans in which a merge competes with another that it has traded places with."""
        by_left, by_right = self._by_part
        yield from (pair[0] + "".join(other) for other in by_left.get(pair[1], ()) if self._traded(pair, other))
        yield from ("".join(other) + pair[1] for other in by_right.get(pair[0], ()) if self._traded(pair, other))

    def _differs(self, text: str) -> bool:
        return len(text) > 2 * _LONGEST_TOKEN or run(text, self.old)[0] != run(text, self.new)[0]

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
    """The argument needs each merge to fire at its own rank. One that ranks before the merge that makes its part fires
    at that merge's rank instead, so there may be none such among or above the merges that traded places."""
    low, high = min(table[pair] for pair in suspects), max(table[pair] for pair in suspects)
    latest: dict[str, float] = {}
    for pair, rank in table.items():
        latest["".join(pair)] = max(rank, latest.get("".join(pair), rank))
    for pair, rank in table.items():
        for part in pair:
            if rank <= high and latest.get(part, rank) > rank and latest[part] >= low:
                maker = run(part, table)[1]
                if maker and table[maker] > rank and can_fire(pair, table):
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
