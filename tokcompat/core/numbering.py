"""Which token has which ID. The views of a change share these tables, since each takes a pass over a vocabulary."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain, compress, repeat
from operator import ne
from typing import NamedTuple

from tokcompat.core.json_types import Json


class IdChanges(NamedTuple):
    moved: dict[str, tuple[int, int]]
    gone: dict[str, int]
    fresh: dict[str, int]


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
    now = list(map(after.get, tokens))
    pairs = zip(tokens, zip(ids, now, strict=True), strict=True)
    moved: dict[str, Json] = dict(compress(pairs, map(ne, ids, now)))
    gone = {token: pair[0] for token, pair in moved.items() if pair[1] is None} if None in now else {}
    for token in gone:
        del moved[token]
    all_kept = len(before) - len(gone) == len(after)
    suspects = () if all_kept else _out_of_step(after, before)[0]
    return IdChanges(moved, gone, {token: after[token] for token in suspects if token not in before})


def scores_follow(before: Sequence[float], after: Sequence[float], new_id_of: Mapping[int, int]) -> bool:
    """Whether two lists of scores are exactly the same, but for the IDs that moved."""
    followed = list(before)
    for old_id, new_id in new_id_of.items() if before else ():
        if max(old_id, new_id) < len(before):
            followed[new_id] = before[old_id]
    return followed == after


def _out_of_step(ours: Mapping[str, int], theirs: Mapping[str, int]) -> tuple[list[str], list[int]]:
    """Our tokens and IDs, but for those that they list in the same place. That is far faster than looking each up."""
    differs = list(map(ne, ours.items(), chain(theirs.items(), repeat(None))))
    return list(compress(ours, differs)), list(compress(ours.values(), differs))
