"""Whether a new checkpoint's embedding and output layer followed their tokens from an old one."""

from __future__ import annotations

import glob
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tokcompat.core.errors import TokcompatError
from tokcompat.core.phrasing import counted, quoted, shorten, visible
from tokcompat.core.source import File
from tokcompat.formats.canonical.spelling import display
from tokcompat.formats.documents import read_object
from tokcompat.weights import model_configs
from tokcompat.weights.checkpoint import (
    Checkpoint,
    TensorChoice,
    TokenTensor,
    reject_unknown_names,
    require_one_vocabulary,
    token_tensors,
)
from tokcompat.weights.likeness import strays
from tokcompat.weights.obstacles import obstacles
from tokcompat.weights.remapping import Matched, Renumbering
from tokcompat.weights.rows import Matrix

_SAMPLES = 5
_PREDICTS_TOKENS = re.compile(r"LM|Generation|PreTraining|CTC")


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


@dataclass(frozen=True)
class Verification:
    tensors: tuple[TensorCheck, ...]
    # What else is wrong with the new model, in sentences.
    faults: tuple[str, ...]

    @property
    def passed(self) -> bool:
        return not self.faults and not any(check.stray_count for check in self.tensors)


def verify(
    matched: Matched, old: Checkpoint, new: Checkpoint, choice: TensorChoice, progress: Callable[[str], None] | None
) -> Verification:
    reject_unknown_names(choice, old, new)
    before = token_tensors(old, choice, len(matched.old.tokens))
    require_one_vocabulary(old, before)
    # A tensor that was left at its old size must not drop out of the check.
    names = [*choice.move, *(glob.escape(each.tensor.name) for each in before)]
    after = token_tensors(new, replace(choice, move=names), len(matched.new.tokens))
    pairs = [(counterpart, tensor) for tensor in after if (counterpart := _counterpart(tensor, before))]
    if not pairs:
        raise TokcompatError("The two checkpoints share no embedding.", "Name two of the same model.", new.source.path)
    moves = Renumbering(matched, before[0].rows, after[0].rows)
    faults = [obstacle.cause for obstacle in obstacles(old, new.config, before, moves, bool(choice.move))]
    faults += _lost_tensors(old, new, before, pairs)
    for name in filter(model_configs.is_config, new.source.files):
        # Where there is no generation_config.json, its settings are those of config.json.
        source = name if name in old.source.files or name != "generation_config.json" else "config.json"
        if source in old.source.files:
            faults += _stale_settings(old.source.files[source], new.source.files[name], moves, choice)
    checks = []
    for counterpart, tensor in pairs:
        if progress:
            progress(f"Comparing {tensor.tensor.name}")
        checks.append(_check(matched, counterpart, tensor))
    return Verification(tuple(checks), tuple(faults))


def _lost_tensors(
    old: Checkpoint, new: Checkpoint, before: Sequence[TokenTensor], pairs: Sequence[tuple[TokenTensor, TokenTensor]]
) -> Iterator[str]:
    """A tensor may be absent if it is tied to one that is there, or if the new class predicts no tokens."""
    was_tied, is_tied = _is_tied(old), _is_tied(new)
    old_classes, classes = (str(each.config.get("architectures") or "") for each in (old, new))
    has_head = not classes or classes == old_classes or bool(_PREDICTS_TOKENS.search(classes))
    if has_head and was_tied and is_tied is False and all(tensor.role != "output layer" for _, tensor in pairs):
        yield "The output layer is no longer tied to the embedding, and the new weights hold none."
    present = [counterpart for counterpart, _ in pairs]
    for each in before:
        if each not in present and (has_head or each.role == "embedding"):
            rows = Matrix.read(each).stored
            was_copy = any(np.array_equal(rows, Matrix.read(other).stored) for other in present)
            if not was_copy or (is_tied is False and each.role == "output layer"):
                yield f"{each.tensor.name} is missing from the new weights."


def _is_tied(checkpoint: Checkpoint) -> Any:
    return model_configs.at(next(model_configs.tables(checkpoint.config, 0)).values, ["tie_word_embeddings"])


def _stale_settings(old: File, new: File, moves: Renumbering, choice: TensorChoice) -> Iterator[str]:
    """A setting may name another token on purpose, but neither an old number nor a word in place of a marker."""
    stated = {table.path: table.values for table in model_configs.tables(read_object(new), moves.rows)}
    tokenizer = moves.matched.new
    markers = {*tokenizer.role_ids.values(), *(token.id for token in tokenizer.added)}
    before = read_object(old)
    for entry in model_configs.entries(before, moves):
        key = str(entry.path[-1])
        # Saving again moves an older config's settings from the top into text_config.
        places = (stated.get(entry.path[:-1], {}), stated.get((*entry.path[:-1], "text_config"), {}))
        table = next((each for each in places if each.get(key) is not None), None)
        if table is None:
            continue
        value = table[key]
        if entry.holds == "size":
            if value != moves.rows and "pad_vocab_size_multiple" not in table:
                yield f"{new.path}: {entry.name} is {shown(value)}, and the weights have {moves.rows:,} rows."
        elif entry.holds == "ids":
            ids, old_ids = (set(model_configs.numbers(key, each)) for each in (value, entry.value))
            right = set(map(moves.follow, old_ids))
            # Where the old token is gone, the marker that replaces it may well have its number.
            stale = {id for id in ids & old_ids - right if moves.follow(id) is not None or id not in markers}
            stale.discard(tokenizer.role_ids.get(key.removesuffix("_token_id"), -1))
            if stale or (right and right <= markers and ids - markers):
                yield f"{new.path}: {entry.name} is {shown(value)}, which does not name the tokens that it did before."
        elif value in (entry.value, model_configs.at(before, entry.path)):
            # Raises if it may be stale.
            model_configs.followed(entry, moves, choice.keep_keys, new.path)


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
    lost = {kept[id] for id in found}
    for token in matched.new.added:
        # Reserved tokens are often started afresh, or from a copy of another token's row, before they are put to use.
        # If that other token has lost its row, it was no copy.
        if kept.get(token.id) == token.id and found.get(token.id) not in lost:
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


def check_sentence(check: TensorCheck) -> str:
    subject = visible(check.tensor) if check.role == "tensor" else f"The {check.role} {visible(check.tensor)}"
    if check.stray_count:
        return f"{subject} did not follow {counted(check.stray_count, 'token')}."
    return f"{subject} followed its {counted(check.compared, 'token')}."


def stray_phrase(stray: Stray) -> str:
    token = quoted(shorten(stray.token, 60))
    ids = f"ID {stray.new_id}" if stray.old_id in (None, stray.new_id) else f"{stray.old_id} → {stray.new_id}"
    if not stray.has_row:
        return f"{token} ({ids}) has no row"
    if stray.row_of is None:
        return f"{token} ({ids}) has a row unlike its old one"
    return f"{token} ({ids}) has the row of {quoted(shorten(stray.row_of, 60))}"


def shown(value: Any) -> str:
    return visible(shorten(json.dumps(value, ensure_ascii=False), 40))
