"""Which token has which ID. The views of a change share these tables, since each takes a pass over a vocabulary."""

from __future__ import annotations

from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress, repeat
from operator import add, eq, ne

_ABSENT = -(2**63)


@dataclass(frozen=True)
class IdChanges:
    moved: Mapping[str, tuple[int, int]]
    gone: Mapping[str, int]
    fresh: Mapping[str, int]

    def __bool__(self) -> bool:
        return bool(self.moved or self.gone or self.fresh)

    @cached_property
    def new_id_of(self) -> Mapping[int, int]:
        """For the IDs that moved."""
        return dict(self.moved.values())


class Numbering:
    def __init__(self, ids: Mapping[str, int]) -> None:
        self.ids = ids
        self._extended: dict[tuple[tuple[str, int], ...], Numbering] = {}
        self._changes: dict[Numbering, IdChanges] = {}

    @cached_property
    def tokens(self) -> Mapping[int, str]:
        return dict(zip(self.ids.values(), self.ids, strict=True))

    def extended(self, added: Mapping[str, int]) -> Numbering:
        if not added:
            return self
        key = tuple(added.items())
        if key not in self._extended:
            self._extended[key] = Numbering({**self.ids, **added})
        return self._extended[key]

    def changes_to(self, other: Numbering) -> IdChanges:
        if other is self:
            return IdChanges({}, {}, {})
        if other not in self._changes:
            self._changes[other] = id_changes(self.ids, other.ids)
        return self._changes[other]


def id_changes(before: Mapping[str, int], after: Mapping[str, int]) -> IdChanges:
    """Written without loops, because a large vocabulary spends most of a comparison here."""
    tokens, ids = _out_of_step(before, after)
    # Adding 0 copies each integer. After a shuffle the originals lie scattered in memory, which slows every later pass.
    now = list(map(add, map(after.get, tokens, repeat(_ABSENT)), repeat(0)))
    pairs = zip(tokens, zip(ids, now, strict=True), strict=True)
    moved = dict(compress(pairs, map(ne, ids, now)))
    gone = {token: pair[0] for token, pair in moved.items() if pair[1] == _ABSENT} if _ABSENT in now else {}
    for token in gone:
        del moved[token]
    all_kept = len(before) - len(gone) == len(after)
    suspects = () if all_kept else _out_of_step(after, before)[0]
    return IdChanges(moved, gone, {token: after[token] for token in suspects if token not in before})


def scores_follow(before: Sequence[float], after: Sequence[float], changes: IdChanges) -> bool:
    """Whether two lists of scores are exactly the same, but for the IDs that moved."""
    if not changes.moved or len(before) != len(after):
        return before == after
    ids = range(len(before))
    new_ids = map(changes.new_id_of.get, ids, ids)
    # An array is faster than a list to read out of order.
    return all(map(eq, before, map(array("d", after).__getitem__, new_ids)))


def _out_of_step(ours: Mapping[str, int], theirs: Mapping[str, int]) -> tuple[list[str], list[int]]:
    """Our tokens and IDs, but for those that they list in the same place. That is far faster than looking each up."""
    differs = list(map(ne, ours.items(), chain(theirs.items(), repeat(None))))
    return list(compress(ours, differs)), list(compress(ours.values(), differs))
