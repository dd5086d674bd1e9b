"""Values that transformers 5 fails on, though their meaning is plain and other readers may take them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tokcompat.core.contract import ROLES, Bundle, Spot
from tokcompat.formats.documents import read
from tokcompat.formats.locate import broken_at
from tokcompat.formats.side_files import (
    CONFIG,
    MODEL_CONFIG,
    TOKEN_LISTS,
    TOKEN_MAP,
    UNLIMITED_LENGTH,
    count_sentinels,
    model_values,
)
from tokcompat.runtimes.transformers_model.resolve import WITH_SENTINELS


class BadValue(NamedTuple):
    spot: Spot
    cause: str
    fix: str


def reject_new_refusals(old: Bundle, new: Bundle) -> None:
    """Raises for a value that is new. One that was there before shows that another reader is used."""
    if not new.side_files or new.loader.is_custom:
        return
    refusals = list(_refusals(new))
    refused_before = {each.spot for each in _refusals(old)} if refusals else set()
    for spot, cause, fix in refusals:
        if spot not in refused_before:
            file = new.source.files[spot.file]
            raise broken_at(cause, fix, file.path, read(file), spot.keys)


def _refusals(bundle: Bundle) -> Iterator[BadValue]:
    yield from _untyped_tokens(bundle)
    yield from _not_whole_numbers(bundle)
    yield from _miscounted_sentinels(bundle)
    yield from _unreadable_version(bundle)
    own = bundle.own
    has_token_list = own.added or "added_tokens" in own.around_model or "added_tokens_decoder" in bundle.settings
    if own.format == "tokenizer.json" and not has_token_list:
        yield BadValue(Spot(own.file), 'transformers cannot load a file with no "added_tokens".', "Add an empty list.")


def _untyped_tokens(bundle: Bundle) -> Iterator[BadValue]:
    for key, (value, spot) in bundle.settings.items():
        if key in (f"{role}_token" for role in ROLES) and spot.file == CONFIG:
            tokens = [value]
        elif key in TOKEN_LISTS and (spot.file == CONFIG or key == "additional_special_tokens"):
            tokens = list(value.values()) if isinstance(value, Mapping) else value or []
        else:
            continue
        if any(isinstance(token, Mapping) and token.get("__type") != "AddedToken" for token in tokens):
            cause = f'transformers 5 cannot load a token in {key!r} that is an object with no "__type".'
            yield BadValue(spot, cause, 'Write the token as its text, or add "__type": "AddedToken".')


def _miscounted_sentinels(bundle: Bundle) -> Iterator[BadValue]:
    """The class counts only the map's list, since the config's reaches it under another name."""
    key, name = "additional_special_tokens", bundle.tokenizer_class
    listed = bundle.side_files.get(TOKEN_MAP, {}).get(key)
    if name not in WITH_SENTINELS or not listed or "added_tokens_decoder" in bundle.settings:
        return
    wanted = {**bundle.loader.defaults, **bundle.side_files.get(CONFIG, {})}["extra_ids"]
    count = count_sentinels(listed)
    # T5 fills in the sentinels if none is listed, or if it converts a SentencePiece model.
    is_filled_in = name == "T5Tokenizer" and (not count or bundle.own.library.has_typed_pieces)
    if wanted and count != wanted and not is_filled_in:
        cause = f"transformers cannot load the folder: extra_ids is {wanted}, but this list has {count} of them."
        yield BadValue(Spot(TOKEN_MAP, (key,)), cause, "List every <extra_id_N>, or correct extra_ids.")


def _unreadable_version(bundle: Bundle) -> Iterator[BadValue]:
    """For a large vocabulary, transformers parses the stamp to decide on its fix of Mistral's pattern."""
    key = "transformers_version"
    stamp = bundle.side_files.get(MODEL_CONFIG, {}).get(key)
    if stamp and not re.match(r"v?\d", str(stamp)) and len(bundle.own.ids) > 100_000:
        cause = f"transformers cannot load the tokenizer, because {key} is not a version."
        yield BadValue(Spot(MODEL_CONFIG, (key,)), cause, 'Write it like "4.57.0", or remove the key.')


def _not_whole_numbers(bundle: Bundle) -> Iterator[BadValue]:
    stated = model_values(bundle.side_files, "vocab_size", (MODEL_CONFIG,))
    if length := bundle.settings.get("model_max_length"):
        stated["model_max_length"] = length
    for key, (value, spot) in stated.items():
        if value is not None and type(value) is not int and not (type(value) is float and value >= UNLIMITED_LENGTH):
            cause = f"transformers fails on a {key} that is not written as a whole number."
            yield BadValue(spot, cause, "Write it with no quotes and no decimal point.")
