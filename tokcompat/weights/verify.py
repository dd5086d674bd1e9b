"""Whether a new checkpoint's embedding and output layer followed their tokens from an old one."""

from __future__ import annotations

import glob
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tokcompat.canonical.spelling import display
from tokcompat.core.errors import TokcompatError
from tokcompat.weights.checkpoint import (
    Checkpoint,
    TensorChoice,
    TokenTensor,
    reject_unknown_names,
    require_one_vocabulary,
    token_tensors,
)
from tokcompat.weights.likeness import strays
from tokcompat.weights.remapping import Matched
from tokcompat.weights.rows import Matrix

_SAMPLES = 5


@dataclass(frozen=True)
class Stray:
    """A token whose row did not follow it."""

    token: str
    # None for a new token.
    old_id: int | None
    new_id: int
    has_row: bool
    # The token whose old row it has instead, if it has one.
    row_of: str | None = None


@dataclass(frozen=True)
class TensorCheck:
    tensor: str
    role: str
    # The tokens that both vocabularies have.
    compared: int
    stray_count: int
    samples: tuple[Stray, ...]


def verify(
    matched: Matched, old: Checkpoint, new: Checkpoint, choice: TensorChoice, progress: Callable[[str], None] | None
) -> tuple[TensorCheck, ...]:
    reject_unknown_names(choice, old, new)
    before = token_tensors(old, choice, len(matched.old.tokens))
    require_one_vocabulary(before)
    # A tensor that was left at its old size must not drop out of the check.
    choice = replace(choice, move=[*choice.move, *(glob.escape(each.tensor.name) for each in before)])
    checks = []
    for tensor in token_tensors(new, choice, len(matched.new.tokens)):
        if counterpart := _counterpart(tensor, before):
            if progress:
                progress(f"Comparing {tensor.tensor.name}")
            checks.append(_check(matched, counterpart, tensor))
    if not checks:
        raise TokcompatError("The two checkpoints share no embedding.", "Name two of the same model.", new.source.path)
    return tuple(checks)


def _counterpart(tensor: TokenTensor, old: tuple[TokenTensor, ...]) -> TokenTensor | None:
    """A model's class decides the prefix of its names, and an output layer that is tied is not stored."""
    name = tensor.tensor.name
    by_name = [each for each in old if each.tensor.name == name]
    by_ending = [each for each in old if name.endswith(f".{each.tensor.name}") or each.tensor.name.endswith(f".{name}")]
    by_role = [each for each in old if each.role == tensor.role]
    tied = [each for each in old if each.role == "embedding" and tensor.role == "output layer"]
    return next(iter(by_name + by_ending + by_role + tied), None)


def _check(matched: Matched, old: TokenTensor, new: TokenTensor) -> TensorCheck:
    before, after = Matrix.read(old), Matrix.read(new)
    if before.width != after.width:
        cause = f"The rows of {new.tensor.name} have {after.width:,} values, and the old ones {before.width:,}."
        raise TokcompatError(cause, "Name two checkpoints of the same model.", new.tensor.file.path)
    old_id_of = matched.remap.old_id_of
    kept = {id: old_id for id, old_id in enumerate(old_id_of[: new.rows]) if old_id is not None and old_id < old.rows}
    found = strays(before, after, np.array(list(kept.values()), np.intp), np.array(list(kept), np.intp))
    for token in matched.new.added:
        # Reserved tokens are often started afresh, or from another token's row, before they are put to use.
        if kept.get(token.id) == token.id:
            found.pop(token.id, None)
    for id in matched.new.tokens:
        old_id = old_id_of[id]
        if id >= new.rows and (old_id is None or old_id < old.rows):
            found[id] = None

    samples = []
    for id in sorted(found, key=lambda id: (found[id] is None, id))[:_SAMPLES]:
        owner = found[id]
        text = None if owner is None else matched.old.tokens.get(owner)
        row_of = None if text is None else display(matched.old, text)
        samples.append(Stray(display(matched.new, matched.new.tokens[id]), old_id_of[id], id, id < new.rows, row_of))
    return TensorCheck(new.tensor.name, new.role, len(kept), len(found), tuple(samples))
