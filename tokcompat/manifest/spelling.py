"""Brings the forms that people type to the one form that the schema describes."""

from __future__ import annotations

import re

from tokcompat.core.json_types import Json
from tokcompat.core.verdict import parse_verdict
from tokcompat.manifest.document import Keys

# A key with nothing under it, as is left when the last item is deleted, says no more than an absent key.
_MAY_BE_EMPTY = ("tokenizers", "waivers", "policy", "rules", "readers", "corpus", "copies", "exclude")


def canonical(value: Json, keys: Keys = ()) -> Json:
    if isinstance(value, dict):
        present = (
            key for key in value if value[key] is not None or key not in _MAY_BE_EMPTY or keys == ("tokenizers",)
        )
        return {key: canonical(value[key], (*keys, key)) for key in present}
    if isinstance(value, list):
        return [canonical(each, (*keys, index)) for index, each in enumerate(value)]
    return _scalar(value, keys) if isinstance(value, str) else value


def _scalar(text: str, keys: Keys) -> Json:
    match keys:
        case ("schema",) | ("tokenizers", _, *_, "special_tokens", _):
            return int(text) if re.fullmatch("0|[1-9][0-9]{0,17}", text) else text
        case (*_, "policy", "floor" | "allow") | (*_, "policy", "rules", _):
            verdict = parse_verdict(text)
            return text if verdict is None else str(verdict)
        case (*_, "policy", "profile") | ("waivers", _, "finding"):
            return text.strip().lower()
        case (*_, "policy", "waivers"):
            return text.strip().lower().replace("_", "-")
        case (*_, "policy", "max_token_growth") if text == "0":
            return "0%"
        case ("tokenizers", _, "corpus") | ("exclude",):
            return [text]
    return text
