"""A token tensor as a matrix with one row for each ID, and the same matrix in a new vocabulary's order."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from math import gcd
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokcompat.weights.checkpoint import TokenTensor
from tokcompat.weights.remapping import Remap
from tokcompat.weights.safetensors import INTEGER_BYTES, read_exactly, skip

Floats = NDArray[np.floating[Any]]
Ids = NDArray[np.intp]

# numpy has no bfloat16, which is the upper half of a float32.
_STORED = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2", "I64": "<i8", "I32": "<i4"}
_BLOCK_VALUES = 1 << 20
_WIDEST_ALIGNMENT = 128


@dataclass(frozen=True)
class Matrix:
    """Values stay as they are stored, and are converted a block at a time."""

    stored: NDArray[Any]
    dtype: str

    @classmethod
    def of(cls, token_tensor: TokenTensor, data: bytes) -> Matrix:
        tensor = token_tensor.tensor
        values = np.frombuffer(data, _STORED[tensor.dtype]).reshape(tensor.shape)
        return cls(np.moveaxis(values, token_tensor.axis, 0).reshape(token_tensor.rows, -1), tensor.dtype)

    @classmethod
    def read(cls, token_tensor: TokenTensor) -> Matrix:
        tensor = token_tensor.tensor
        with tensor.file.open() as stream:
            skip(stream, tensor.offset)
            return cls.of(token_tensor, read_exactly(stream, tensor.size, tensor.file))

    @property
    def width(self) -> int:
        return int(self.stored.shape[1])

    def blocks(self, count: int) -> Iterator[slice]:
        """Slices that cover `count` rows, each small enough to convert at once."""
        step = max(1, _BLOCK_VALUES // max(1, self.width))
        return (slice(start, start + step) for start in range(0, count, step))

    def floats(self, ids: Ids) -> Floats:
        rows = self.stored[ids]
        if self.dtype == "BF16":
            return (rows.astype(np.uint32) << 16).view(np.float32)
        return rows.astype(np.promote_types(rows.dtype, np.float32), copy=False)

    def mean(self, ids: Ids) -> Floats:
        total = np.zeros(self.width)
        for block in self.blocks(len(ids)):
            total += self.floats(ids[block]).sum(axis=0, dtype=np.float64)
        return total / max(1, len(ids))

    def rounded(self, values: Floats) -> NDArray[Any]:
        """As this matrix would store them: to the nearest, and ties to even."""
        if self.dtype != "BF16":
            return values.astype(self.stored.dtype)
        bits = values.astype(np.float32).view(np.uint32)
        return ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).astype(self.stored.dtype)


@dataclass(frozen=True)
class RowPlan:
    """Where each new row comes from. A row that has neither a source nor pieces starts from the mean of all tokens."""

    # By new ID: the old row to copy, or -1.
    source: Ids
    # By new ID: the old rows to average.
    pieces: Mapping[int, Sequence[int]]
    # The old rows that belong to tokens.
    token_rows: Ids
    old_rows: int

    def rows_for(self, tensor: TokenTensor) -> int:
        """A tensor that is shorter than the longest stays so by as much."""
        return len(self.source) - self.old_rows + tensor.rows


def plan_rows(remap: Remap, old_rows: int) -> RowPlan:
    old_ids = {*remap.dropped_ids, *(id for id in remap.old_id_of if id is not None)}
    fresh = {token.id: [id for id in token.old_ids if id < old_rows] for token in remap.new_tokens}
    source = np.full(_padded(len(remap.old_id_of), max(old_ids, default=-1) + 1, old_rows), -1, np.intp)
    for id in range(len(source)):
        old_id = remap.old_id_of[id] if id < len(remap.old_id_of) else None
        if old_id is None and id not in fresh and id not in old_ids:
            # Padding on both sides.
            old_id = id
        if old_id is not None and old_id < old_rows:
            source[id] = old_id
    token_rows = np.array(sorted(id for id in old_ids if id < old_rows), np.intp)
    return RowPlan(source, {id: pieces for id, pieces in fresh.items() if pieces}, token_rows, old_rows)


def moved_bytes(token_tensor: TokenTensor, data: bytes, plan: RowPlan) -> Iterator[bytes]:
    """The tensor's new bytes, in blocks."""
    blocks = _moved_blocks(Matrix.of(token_tensor, data), plan, plan.source[: plan.rows_for(token_tensor)])
    if token_tensor.axis == 0:
        yield from (block.tobytes() for block in blocks)
        return
    shape, axis = token_tensor.tensor.shape, token_tensor.axis
    whole = np.concatenate(list(blocks)).reshape(-1, *shape[:axis], *shape[axis + 1 :])
    yield np.moveaxis(whole, 0, axis).tobytes()


def _moved_blocks(matrix: Matrix, plan: RowPlan, sources: Ids) -> Iterator[NDArray[Any]]:
    def start_from(ids: Ids) -> NDArray[Any]:
        # A table of experts has no mean.
        return matrix.stored[ids[0]] if matrix.dtype in INTEGER_BYTES else matrix.rounded(matrix.mean(ids))

    count = len(matrix.stored)
    overall = cache(lambda: start_from(plan.token_rows[plan.token_rows < count]))
    for block in matrix.blocks(len(sources)):
        rows = matrix.stored[sources[block]]
        for index in np.flatnonzero(sources[block] < 0):
            pieces = [id for id in plan.pieces.get(block.start + index, ()) if id < count]
            rows[index] = start_from(np.array(pieces)) if pieces else overall()
        yield rows


def _padded(new_tokens: int, old_tokens: int, old_rows: int) -> int:
    """New tokens use up the padding first. Otherwise a padded embedding stays a multiple of the same power of two."""
    if old_rows <= old_tokens:
        return new_tokens
    if old_tokens <= new_tokens <= old_rows:
        return old_rows
    return new_tokens + -new_tokens % gcd(old_rows, _WIDEST_ALIGNMENT)
