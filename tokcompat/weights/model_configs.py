"""Which of a model's settings are token IDs or the vocabulary's size, and what they become in a new vocabulary."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Literal

from tokcompat.core.errors import TokcompatError
from tokcompat.weights.architectures import Architecture, architecture, known
from tokcompat.weights.remapping import Renumbering

CONFIGS = ("config.json", "generation_config.json", "params.json")
SIZE_KEYS = re.compile(r"(text_|decoder_|padded_|_)?vocab_size(_per_layer_input)?|n_words")

_ID_IN_PAIR = {"forced_decoder_ids": 1, "sequence_bias": 0}
# In a nested config with another vocabulary, these belong to that one.
_ROLES = re.compile(r"(bos|eos|pad|decoder_start|forced_eos)_token_id|(begin_)?suppress_tokens")
# These stand in the text, whichever part states them.
_PLACEHOLDER = re.compile(r"(audio|image|video)_token_(id|index)")
_NOT_TEXT = re.compile(r"audio|speech|code(c|book)|unit|t2u|vocoder|vq|talker|protein|entity|visual")
_LIKE_IDS = re.compile(r"(^|_)(ids?|idx|index|indices|tokens?|tok|[be]os|eo[dt]|pad|unk|sep|cls|mask|blank)(_|$)")
_LIKE_A_COUNT = re.compile(
    r"layer|(^|_)(n|num|max|min|per)(_|$)(?!.*ids?$)|(size|len|length|count|dim|width|height|edge)$"
)
_LIKE_A_SIZE = re.compile(r"vocab|token_offset")
# A smaller number is an added token's ID too often by chance.
_FIRST_TELLING_ID = 256


@dataclass(frozen=True)
class ConfigTable:
    """A config, or one that is nested in it."""

    path: tuple[str | int, ...]
    kind: str | None
    # With its class's defaults.
    values: Mapping[str, Any]
    vocabulary: Literal["text", "other", "unsure"]


@dataclass(frozen=True)
class ConfigValue:
    """A setting that the vocabulary may bear on."""

    path: tuple[str | int, ...]
    value: Any
    holds: Literal["ids", "size", "maybe ids", "maybe size"]

    @property
    def name(self) -> str:
        return ".".join(map(str, self.path))


def is_config(name: str) -> bool:
    return name in CONFIGS or ("config" in name and name.endswith(".json") and "tokenizer_config" not in name)


def is_near(length: int, tokens: int, rows: int) -> bool:
    """Whether this could be the vocabulary's size, less its added tokens or with padding."""
    return 0.9 * min(tokens, rows) <= length < 2 * max(tokens, rows)


def stated_rows(config: Mapping[str, Any]) -> int | None:
    """A multimodal model's own vocab_size is often a leftover; the text model's is the one that is built."""
    by_path = {table.path: table.values for table in tables(config, 0)}
    sizes = (by_path.get(path, {}).get("vocab_size") for path in (("text_config",), ()))
    return next((size for size in sizes if type(size) is int), None)


def tables(
    config: Mapping[str, Any], rows: int, parent: ConfigTable | None = None, *step: str | int
) -> Iterator[ConfigTable]:
    name = str(step[0]) if parent else ""
    usual_kind = (architecture(parent and parent.kind) or Architecture()).parts.get(name.removesuffix("_dict"))
    kind = str(config.get("model_type") or usual_kind or "") or None
    facts = architecture(kind) or Architecture()
    defaults = facts.defaults
    if "vocab_size" in config and not config.get("text_config"):
        # Older configs keep the text model's settings at the top.
        defaults = (architecture(facts.parts.get("text_config")) or facts).defaults | defaults
    stated = {facts.aliases.get(key, key) for key in config}
    values = {**config, **{key: value for key, value in defaults.items() if facts.aliases.get(key, key) not in stated}}
    size, vocabulary = values.get("vocab_size"), parent.vocabulary if parent else "text"
    if parent and (*parent.path, name) != ("text_config",):
        if type(size) is int and not is_near(size, rows, rows):
            vocabulary = "other"
        elif _NOT_TEXT.search(name) or (type(size) is int and size != rows):
            vocabulary = "unsure"
    table = ConfigTable((*parent.path, *step) if parent else (), kind, values, vocabulary)
    yield table
    for key, value in config.items():
        if isinstance(value, dict) and key not in ("label2id", "id2label") and not _is_id_map(key, value):
            yield from tables(value, rows, table, key)
        for index, item in enumerate(value if isinstance(value, list) else ()):
            if isinstance(item, dict):
                yield from tables(item, rows, table, key, index)


def entries(config: Mapping[str, Any], moves: Renumbering) -> Iterator[ConfigValue]:
    """Whatever is not listed here is known to be no ID and no size, or has neither the name nor the value of one."""
    old = moves.matched.old
    telling = {token.id for token in old.added if token.id >= _FIRST_TELLING_ID}
    for table in tables(config, moves.old_rows):
        for key, value in table.values.items():
            path, ids = (*table.path, key), numbers(key, value)
            is_text = table.vocabulary == "text"
            is_telling = _LIKE_IDS.search(key) or not telling.isdisjoint(ids)
            if key in known().other_keys or (table.vocabulary == "other" and _ROLES.fullmatch(key)):
                continue
            if key in known().id_keys or (_is_named_id(key) and ids and telling.issuperset(ids)):
                yield ConfigValue(path, value, "ids" if is_text or _PLACEHOLDER.fullmatch(key) else "maybe ids")
            elif type(value) is int and _is_size(key, value, moves):
                # Mamba pads the size that it states.
                fits = value == moves.old_rows or "pad_vocab_size_multiple" in table.values
                if is_text and fits and SIZE_KEYS.fullmatch(key):
                    yield ConfigValue(path, value, "size")
                # Another part's own vocab_size, or a leftover beside text_config, sizes no tensor that moves.
                elif fits or key != "vocab_size" or (is_text and not table.values.get("text_config")):
                    yield ConfigValue(path, value, "maybe size")
            elif ids and (old.ids.get(key) in ids or (is_telling and not _LIKE_A_COUNT.search(key))):
                yield ConfigValue(path, value, "maybe ids")
            elif isinstance(value, list | dict) and _LIKE_A_SIZE.search(key) and len(value) > len(old.tokens) / 2:
                # A copy of the vocabulary, as ESM's vocab_list is.
                yield ConfigValue(path, list(old.tokens), "maybe ids")


def changes(
    config: Mapping[str, Any], theirs: Mapping[str, Any], moves: Renumbering, keep: Sequence[str], path: str
) -> list[tuple[ConfigValue, Any]]:
    """`theirs` is the same file beside the new tokenizer. An ID that was edited there is taken as it stands."""
    found = {entry.path: entry for entry in entries(config, moves)}
    for table in tables(theirs, moves.rows):
        if isinstance(at(config, table.path), dict) and table.vocabulary == "text":
            missing = [(*table.path, key) for key in table.values if key in known().id_keys]
            found = {each: ConfigValue(each, None, "ids") for each in missing} | found
    result = []
    for entry in found.values():
        value = at(theirs, entry.path)
        if entry.holds == "size" or value is None or value == at(config, entry.path) or value == entry.value:
            value = followed(entry, moves, keep, path)
        if value != entry.value:
            result.append((entry, value))
    return result


def updated(config: Mapping[str, Any], changed: Sequence[tuple[ConfigValue, Any]]) -> Mapping[str, Any]:
    result = copy.deepcopy(config)
    for entry, value in changed:
        at(result, entry.path[:-1])[entry.path[-1]] = value
    return result


def at(document: Any, path: Sequence[str | int]) -> Any:
    for step in path:
        try:
            document = document[step]
        except (LookupError, TypeError):
            return None
    return document


def followed(entry: ConfigValue, moves: Renumbering, keep: Sequence[str], path: str) -> Any:
    key, value = str(entry.path[-1]), entry.value
    if entry.holds == "size":
        return moves.rows
    is_kept = any(fnmatchcase(name, pattern) for pattern in keep for name in (key, entry.name))
    if entry.holds == "ids":
        # Only a number that was no token's ID can be meant for a new token.
        is_meant = is_kept and moves.matched.old.tokens.keys().isdisjoint(numbers(key, value))
        return value if is_meant else _followed_ids(key, value, moves, path)
    if entry.holds == "maybe size":
        is_disturbed, doubt = moves.disturbs(value), "the vocabulary's size, or where a range of IDs starts"
    else:
        is_disturbed, doubt = any(moves.follow(id) != id for id in numbers(key, value)), "token IDs"
    if is_disturbed and not is_kept:
        fix = "If the model's code says so, state the new value in NEW's copy of this file. If not, use --keep-key."
        raise TokcompatError(f"tokcompat cannot tell whether {entry.name} holds {doubt}.", fix, path)
    return value


def _is_named_id(key: str) -> bool:
    return key.endswith(("_token_id", "_token_ids", "_token_index")) and not _NOT_TEXT.search(key)


def _is_size(key: str, value: int, moves: Renumbering) -> bool:
    tokens = len(moves.matched.old.tokens)
    if _LIKE_A_SIZE.search(key) or SIZE_KEYS.fullmatch(key):
        return is_near(value, tokens, moves.old_rows)
    return value in (tokens, moves.old_rows) and not _LIKE_IDS.search(key.removesuffix("_tokens"))


def _is_id_map(key: str, value: Mapping[str, Any]) -> bool:
    """Whether these are IDs by name or names by ID, and no nested config."""
    is_flat = all(type(each) is int for each in value.values()) or all(map(str.isdecimal, value))
    return key in known().id_keys or (is_flat and bool(_LIKE_IDS.search(key) or _LIKE_A_SIZE.search(key)))


def numbers(key: str, value: Any) -> list[int]:
    """Those in a setting's value that may be IDs."""
    if key in _ID_IN_PAIR and isinstance(value, list):
        value = [at(pair, [_ID_IN_PAIR[key]]) for pair in value]
    if isinstance(value, dict) and _is_id_map(key, value):
        value = [int(name) if name.isdecimal() else each for name, each in value.items()]
    if isinstance(value, list):
        return [number for each in value for number in numbers("", each)]
    return [value] if type(value) is int else []


def _followed_ids(key: str, value: Any, moves: Renumbering, path: str) -> Any:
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
    if key in _ID_IN_PAIR:
        if not all(isinstance(pair, list) and len(pair) == 2 for pair in value):
            raise TokcompatError(f"{key} is not a list of pairs.", "Correct it, or remove it.", path)
        if key == "sequence_bias":
            return [[required(ids), bias] for ids, bias in value if survives(ids)]
        return [[position, required(id)] for position, id in value]
    kept = list(filter(survives, value))
    is_ban = key == "bad_words_ids" or key.endswith("suppress_tokens")
    return required(kept if is_ban or (kept and key == "eos_token_id") else value)
