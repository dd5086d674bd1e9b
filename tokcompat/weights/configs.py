"""A model's configs with their token IDs and vocabulary size brought in line with a new vocabulary."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tokcompat.core.errors import TokcompatError

CONFIGS = ("config.json", "generation_config.json", "params.json")

# An ID, or a list of IDs that each stand alone.
_IDS = re.compile(r"(\w+_)?token_(ids?|index)|(bos|eos|pad|unk|mask|sep)_index|(begin_)?suppress_tokens")
_SEQUENCES = ("bad_words_ids", "force_words_ids")
_BY_NAME = ("lang_to_id", "task_to_id")
# These number their positions from the padding token's ID.
_POSITIONS_FROM_PAD = re.compile(
    r".*roberta.*|camembert|data2vec-text|esm|fsmt|ibert|layoutlmv3|lilt|longformer|luke|m2m_100|markuplm|mpnet"
    r"|nllb-moe|speech_to_text|xmod"
)


@dataclass(frozen=True)
class Renumbering:
    # By old ID. None where the new vocabulary has nothing in its place. An ID that is not listed stays.
    new_id_of: Mapping[int, int | None]
    # What the config may state as the old number of rows.
    old_sizes: frozenset[int]
    rows: int

    def follow(self, id: Any) -> Any:
        return self.new_id_of.get(id, id) if type(id) is int else id


def updated(config: Mapping[str, Any], theirs: Mapping[str, Any], moves: Renumbering, path: str) -> dict[str, Any]:
    """`theirs` is the same file beside the new tokenizer. An ID that was edited there is taken as it stands."""
    result = dict(config)
    for key, value in {**dict.fromkeys(theirs), **config}.items():
        stated = theirs.get(key)
        if _holds_ids(key):
            if stated is not None and stated != value:
                result[key] = stated
            elif value is not None:
                result[key] = _followed(key, value, moves, path)
        elif key.endswith("vocab_size") and key != "type_vocab_size" and _is_old_size(value, moves):
            result[key] = moves.rows
        elif isinstance(value, dict) and _is_old_size(value.get("vocab_size", min(moves.old_sizes)), moves):
            result[key] = updated(value, stated if isinstance(stated, dict) else {}, moves, path)
    _require_same_positions(config, result, path)
    return result


def _holds_ids(key: str) -> bool:
    return bool(_IDS.fullmatch(key)) or key in (*_SEQUENCES, *_BY_NAME, "forced_decoder_ids", "sequence_bias")


def _is_old_size(value: Any, moves: Renumbering) -> bool:
    return type(value) is int and value in moves.old_sizes


def _followed(key: str, value: Any, moves: Renumbering, path: str) -> Any:
    """A ban or a bias on a token that is gone goes with it. The model cannot do without any other ID."""

    def required(item: Any) -> Any:
        if isinstance(item, list):
            return [required(each) for each in item]
        if item is not None and moves.follow(item) is None:
            cause = f"{key} holds the ID {item}, which has no counterpart in the new vocabulary."
            raise TokcompatError(cause, f"Keep that token, or state the new {key} in NEW's copy of this file.", path)
        return moves.follow(item)

    def survives(item: Any) -> bool:
        return all(map(survives, item)) if isinstance(item, list) else moves.follow(item) is not None

    if isinstance(value, dict):
        return {name: required(id) for name, id in value.items() if survives(id)}
    if not isinstance(value, list):
        return required(value)
    if key in ("forced_decoder_ids", "sequence_bias"):
        if not all(isinstance(pair, list) and len(pair) == 2 for pair in value):
            raise TokcompatError(f"{key} is not a list of pairs.", "Correct it, or remove it.", path)
        if key == "sequence_bias":
            return [[required(ids), bias] for ids, bias in value if survives(ids)]
        return [[position, required(id)] for position, id in value]
    kept = list(filter(survives, value))
    is_ban = key == "bad_words_ids" or key.endswith("suppress_tokens")
    return required(kept if is_ban or (kept and key == "eos_token_id") else value)


def _require_same_positions(old: Mapping[str, Any], new: Mapping[str, Any], path: str) -> None:
    before, after = old.get("pad_token_id"), new.get("pad_token_id")
    if before is not None and before != after and _POSITIONS_FROM_PAD.fullmatch(str(old.get("model_type"))):
        cause = f"A {old['model_type']} model counts positions from pad_token_id, which would become {after}."
        raise TokcompatError(cause, f"Keep the padding token at ID {before}.", path)
