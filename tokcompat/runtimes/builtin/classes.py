"""Which tokenizer class transformers picks for a folder, and that class's defaults."""

from __future__ import annotations

import json
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from tokcompat.core.contract import Bundle
from tokcompat.core.json_types import Json, JsonObject
from tokcompat.formats.side_files import CONFIG, MODEL_CONFIG, UNLIMITED_LENGTH, SideFiles

GENERIC = "TokenizersBackend"
GENERIC_IN_ANY_RELEASE = "PreTrainedTokenizerFast"
_GENERIC_NAMES = ("PreTrainedTokenizer", "PythonBackend", "BloomTokenizer", "MistralCommonBackend")
# transformers 5 loads these with the generic class.
_LLAMA_IN_V4 = ("llama", "mistral", "mixtral", "phi3")


@cache
def facts() -> Mapping[str, JsonObject]:
    """Written by scripts/write_class_facts.py."""
    return dict(json.loads(Path(__file__).with_name("class_facts.json").read_bytes()))


def defaults(name: str | None) -> JsonObject:
    return dict(facts()["defaults"].get(name or GENERIC, {}))


def processor_defaults(name: str) -> JsonObject:
    """Of a processor or of one of its parts."""
    return dict(facts()["processor_defaults"].get(name, {}))


def has_custom_code(files: SideFiles) -> bool:
    auto_map = files.get(CONFIG, {}).get("auto_map")
    return isinstance(auto_map, list) or (isinstance(auto_map, Mapping) and "AutoTokenizer" in auto_map)


def declared(files: SideFiles) -> str | None:
    name = files.get(CONFIG, {}).get("tokenizer_class") or files.get(MODEL_CONFIG, {}).get("tokenizer_class")
    return canonical(str(name)) if name else None


def loads_in_v4(files: SideFiles, format: str) -> bool:
    return files.get(CONFIG, {}).get("tokenizer_class") != GENERIC and format != "tokenizer.json 2.0"


def in_v4(files: SideFiles) -> str:
    model_type = _model_type(files)
    return declared(files) or ("LlamaTokenizer" if model_type in _LLAMA_IN_V4 else _registered(model_type) or GENERIC)


def in_v5(files: SideFiles, byte_level: bool, hub_name: str | None = None) -> str:
    """The declared class, except where transformers 5 trusts the repository's name, the model type or the file more."""
    name, model_type = declared(files), _model_type(files)
    # The name reaches the tokenizer through the model's config.
    is_named = hub_name and any(fnmatchcase(hub_name.lower(), each) for each in facts()["overriding_hub_names"])
    if is_named and "model_type" in files.get(MODEL_CONFIG, {}) and not has_custom_code(files):
        return GENERIC
    registered = _registered(model_type)
    if name is None or has_custom_code(files):
        return name or registered or GENERIC
    if registered == GENERIC or model_type in facts()["overriding_model_types"]:
        return registered or GENERIC
    if name not in facts()["defaults"] or (name == "LlamaTokenizer" and byte_level):
        return GENERIC
    return name


def _model_type(files: SideFiles) -> str:
    return str(files.get(MODEL_CONFIG, {}).get("model_type"))


def _registered(model_type: str) -> str | None:
    name = facts()["model_types"].get(model_type)
    return canonical(name) if name else None


def canonical(name: str) -> str:
    name = name.removesuffix("Fast")
    if name in _GENERIC_NAMES:
        return GENERIC
    if name not in facts()["defaults"] and name not in facts()["aliases"]:
        # A class that transformers 5 has folded into another is still found through its model type.
        return str(facts()["model_types"].get(name.removesuffix("Tokenizer").lower(), name))
    return str(facts()["aliases"].get(name, name))


def max_length(bundle: Bundle) -> Json:
    """None where there is no limit."""
    stated = [bundle.settings[key].value for key in ("model_max_length", "max_len") if key in bundle.settings]
    length = stated[0] if stated else defaults(bundle.tokenizer_class).get("model_max_length")
    return None if isinstance(length, int | float) and length >= UNLIMITED_LENGTH else length
