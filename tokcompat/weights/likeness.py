"""Which rows of a matrix are not their tokens' old rows, allowing for the training that may have come since.

Training moves every row, but leaves it far more like its former self than like any other row. Rows are compared by
cosine after each matrix's mean is taken off, so weight decay and a common drift make no difference.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tokcompat.weights.rows import Floats, Ids, Matrix
from tokcompat.weights.safetensors import INTEGER_BYTES

# Below this cosine, a row has nothing of the old one left.
_UNRELATED = 0.2
# How many standard deviations of chance another row must be nearer by.
_DEVIATIONS = 4
# Rows that are nearly alike to begin with, as those of unused tokens are, can drift past each other by this much.
_DRIFT = 0.1
# The whole old matrix is searched for only this many rows, those least like their own.
_SEARCHED = 256
# A row this much shorter than the median was never trained, and has no direction to keep.
_UNTRAINED = 0.2
_FEWEST_TO_CORRELATE = 30
# The precision of bfloat16, in case the type changed.
_ROUNDING = 2**-7


@dataclass(frozen=True)
class _Directions:
    matrix: Matrix
    centre: Floats

    def of(self, ids: Ids) -> Floats:
        rows = np.nan_to_num(self.matrix.floats(ids) - self.centre, copy=False)
        lengths = np.sqrt(_dot(rows, rows))[:, None]
        return np.divide(rows, lengths, out=np.zeros_like(rows), where=lengths > 0)


def strays(old: Matrix, new: Matrix, old_ids: Ids, new_ids: Ids) -> dict[int, int | None]:
    """By new ID, each row that did not follow its token, and the old ID whose row it is instead, if it is one."""
    changed = np.zeros(len(new_ids), bool)
    for block in new.blocks(len(new_ids)):
        changed[block] = (old.floats(old_ids[block]) != new.floats(new_ids[block])).any(axis=1)
    if not changed.any():
        return {}
    if new.width == 1 and old.dtype not in INTEGER_BYTES:
        return _stray_biases(old, new, old_ids, new_ids)
    if old.dtype in INTEGER_BYTES:
        return dict.fromkeys(new_ids[changed].tolist())
    copies = _exact_copies(old, new, old_ids[changed], new_ids[changed])
    before = _Directions(old, np.nan_to_num(old.mean(old_ids)).astype(np.float32))
    after = _Directions(new, np.nan_to_num(new.mean(new_ids)).astype(np.float32))
    lengths = np.concatenate([np.linalg.norm(old.floats(old_ids[each]), axis=1) for each in old.blocks(len(old_ids))])
    trained = (lengths > _UNTRAINED * np.median(lengths))[changed]
    old_ids, new_ids = old_ids[changed], new_ids[changed]

    own = np.zeros(len(new_ids))
    stayed = np.zeros(len(new_ids), bool)
    same_place = np.where(new_ids < len(old.stored), new_ids, old_ids)
    for block in new.blocks(len(new_ids)):
        rows, own_rows = after.of(new_ids[block]), before.of(old_ids[block])
        own[block] = _dot(rows, own_rows)
        stayed[block] = _is_nearer(rows, before.of(same_place[block]), own_rows)

    found: dict[int, int | None] = dict.fromkeys(new_ids[trained & (own < _UNRELATED)].tolist())
    suspects = np.argsort(np.where(trained & ~stayed, own, np.inf), kind="stable")[:_SEARCHED]
    suspects = suspects[trained[suspects]]
    rows = after.of(new_ids[suspects])
    nearest = _nearest(rows, before)
    taken = _is_nearer(rows, before.of(nearest), before.of(old_ids[suspects]))
    found |= zip(new_ids[suspects][taken].tolist(), nearest[taken].tolist(), strict=True)
    return found | copies | {id: id for id in new_ids[stayed].tolist()}


def _exact_copies(old: Matrix, new: Matrix, old_ids: Ids, new_ids: Ids) -> dict[int, int]:
    """Among rows that changed, those that are exactly another's old one. That shows even where no row was trained."""
    owners = {hash(row.tobytes()): id for id in old_ids.tolist() if (row := old.stored[id]).any()}
    return {id: owners[key] for id in new_ids.tolist() if (key := hash(new.stored[id].tobytes())) in owners}


def _is_nearer(rows: Floats, others: Floats, own: Floats) -> NDArray[np.bool_]:
    """Whether each row is plainly the other row, and not its own."""
    to_other, to_own = np.minimum(_dot(rows, others), 1), _dot(rows, own)
    lead = to_other - to_own
    # Had the row come from its own, this is how far noise of the size seen could carry it towards the other.
    chance = np.sqrt((1 - to_other**2).clip(0) * _dot(others - own, others - own) / rows.shape[1])
    is_copy = 1 - to_own > 10 * (1 - to_other) + _ROUNDING**2
    return np.asarray((to_other > 0.5) & (lead > _DEVIATIONS * chance) & ((lead > _DRIFT) | is_copy))


def _nearest(rows: Floats, among: _Directions) -> Ids:
    ids = np.arange(len(among.matrix.stored))
    best, nearest = np.full(len(rows), -np.inf), np.zeros(len(rows), np.intp)
    for block in among.matrix.blocks(len(ids)):
        cosines = rows @ among.of(ids[block]).T
        nearest = np.where(cosines.max(axis=1) > best, ids[block][cosines.argmax(axis=1)], nearest)
        best = np.maximum(best, cosines.max(axis=1))
    return nearest


def _stray_biases(old: Matrix, new: Matrix, old_ids: Ids, new_ids: Ids) -> dict[int, int | None]:
    """One number has no direction. It is held to the change that the other tokens' numbers show."""
    values, own = new.floats(new_ids)[:, 0], old.floats(old_ids)[:, 0]
    same_place = old.floats(np.where(new_ids < len(old.stored), new_ids, old_ids))[:, 0]
    values = values - (
        np.median(values) - np.median(own) if (values != own).all() and (values != same_place).all() else 0
    )
    to_own, to_same_place = np.abs(values - own), np.abs(values - same_place)
    noise = np.quantile(np.minimum(to_own, to_same_place), 0.99) + _ROUNDING * np.abs(own)
    stayed = to_own > 3 * (noise + to_same_place)
    found: dict[int, int | None] = {}
    moved = new_ids != old_ids
    # A bias that training has made much larger was too small to recognise.
    if moved.sum() >= _FEWEST_TO_CORRELATE and values[moved].std() < 2 * own[moved].std():
        covariance = np.cov(values[moved], own[moved])
        if covariance[0, 1] < _UNRELATED * covariance[1, 1]:
            found = dict.fromkeys(new_ids[moved & (to_own > own.std() / 2)].tolist())
    return found | {id: id for id in new_ids[stayed].tolist()}


def _dot(one: Floats, other: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", one, other))
