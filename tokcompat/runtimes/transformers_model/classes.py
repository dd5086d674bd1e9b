"""Which tokenizer class transformers picks for a folder, that class's defaults, and the files that it opens."""

from __future__ import annotations

from fnmatch import fnmatchcase

from tokcompat.core.contract import GENERIC_CLASS, Bundle, FolderLoader
from tokcompat.core.json_types import JsonObject
from tokcompat.core.names import VOCABULARY_PATTERN
from tokcompat.formats.side_files import CONFIG, MODEL_CONFIG, SideFiles, has_custom_code
from tokcompat.runtimes.transformers_model import facts
from tokcompat.runtimes.transformers_model.recipes import recipe_for

_GENERIC_NAMES = ("PreTrainedTokenizer", "PythonBackend", "BloomTokenizer", "MistralCommonBackend")
# transformers 5 loads these with the generic class.
_LLAMA_IN_V4 = ("llama", "mistral", "mixtral", "phi3")
# Every class tries these before its own names.
_COMMON = ("tokenizer.json", "tekken.json", "tokenizer.model", "tiktoken.model")
# How a name makes it parse the file. The first ending that fits counts.
_FORMATS_BY_ENDING = {
    "tokenizer.json": ("tokenizer.json", "tokenizer.json 2.0"),
    "tekken.json": ("tekken.json",),
    "tiktoken.model": ("rank file",),
    ".model": ("SentencePiece", "rank file"),
    ".spm": ("SentencePiece",),
    ".json": ("vocab.json",),
    ".txt": ("vocab.txt",),
}


def defaults(name: str | None) -> JsonObject:
    return dict(facts()["defaults"].get(name or GENERIC_CLASS, {}))


def ties_embeddings(files: SideFiles) -> bool:
    """The default of the model's config class."""
    return _model_type(files) not in facts()["untied_model_types"]


def _declared(files: SideFiles) -> str | None:
    name = files.get(CONFIG, {}).get("tokenizer_class") or files.get(MODEL_CONFIG, {}).get("tokenizer_class")
    return canonical(str(name)) if name else None


def loads_in_v4(files: SideFiles, format: str) -> bool:
    return files.get(CONFIG, {}).get("tokenizer_class") != GENERIC_CLASS and format != "tokenizer.json 2.0"


def in_v4(files: SideFiles) -> str:
    model_type = _model_type(files)
    return _declared(files) or (
        "LlamaTokenizer" if model_type in _LLAMA_IN_V4 else _registered(model_type) or GENERIC_CLASS
    )


def in_v5(files: SideFiles, byte_level: bool, hub_name: str | None = None) -> str:
    """The declared class, except where transformers 5 trusts the repository's name, the model type or the file more."""
    name, model_type = _declared(files), _model_type(files)
    # The name reaches the tokenizer through the model's config.
    is_named = hub_name and any(fnmatchcase(hub_name.lower(), each) for each in facts()["overriding_hub_names"])
    if is_named and "model_type" in files.get(MODEL_CONFIG, {}) and not has_custom_code(files):
        return GENERIC_CLASS
    registered = _registered(model_type)
    if name is None or has_custom_code(files):
        return name or registered or GENERIC_CLASS
    if registered == GENERIC_CLASS or model_type in facts()["overriding_model_types"]:
        return registered or GENERIC_CLASS
    if name not in facts()["defaults"] or (name == "LlamaTokenizer" and byte_level):
        return GENERIC_CLASS
    return name


def _model_type(files: SideFiles) -> str:
    return str(files.get(MODEL_CONFIG, {}).get("model_type"))


def _registered(model_type: str) -> str | None:
    name = facts()["model_types"].get(model_type)
    return canonical(name) if name else None


def canonical(name: str) -> str:
    name = name.removesuffix("Fast")
    if name in _GENERIC_NAMES:
        return GENERIC_CLASS
    if name not in facts()["defaults"] and name not in facts()["aliases"]:
        # A class that transformers 5 has folded into another is still found through its model type.
        return str(facts()["model_types"].get(name.removesuffix("Tokenizer").lower(), name))
    return str(facts()["aliases"].get(name, name))


def names_tried(tokenizer_class: str | None) -> tuple[str, ...]:
    return *_COMMON, *_own_names(tokenizer_class)


def loader(bundle: Bundle, name: str) -> FolderLoader:
    """All that callers may know of how the class `name` loads a folder."""
    files, own = bundle.side_files, bundle.own
    is_custom, older = has_custom_code(files), in_v4(files)
    runs_the_file = name == GENERIC_CLASS and older in (GENERIC_CLASS, "LlamaTokenizer", "GPT2Tokenizer")
    is_known = recipe_for(name, own) or (runs_the_file and own.format.startswith("tokenizer.json"))
    formats = next((formats for ending, formats in _FORMATS_BY_ENDING.items() if own.file.endswith(ending)), ())
    return FolderLoader(
        name,
        older,
        _declared(files),
        defaults(name),
        is_custom,
        is_modelled=bool(is_known) and not is_custom,
        finds_vocabulary=own.file in names_tried(name) and own.format in formats,
        # A tokenizer.json is complete in itself. Without one, the class may need each file that it names.
        needed_files=frozenset(() if own.file in _COMMON else _own_names(name)),
        decoys=frozenset(_decoys(bundle)),
    )


def _decoys(bundle: Bundle) -> set[str]:
    """Files whose names may lead transformers' search away from the vocabulary, to another one or to none."""
    if any("tokenizer.json" in name for name in bundle.source.files):
        return set()
    matches = {name: match[0] for name in bundle.source.files if (match := VOCABULARY_PATTERN.search(name))}
    return {name for name, opened in matches.items() if not _is_as_good(bundle, opened)}


def _is_as_good(bundle: Bundle, name: str) -> bool:
    if other := bundle.companions.get(name):
        # One in another format is held to the main file by the rule on files that disagree.
        return other.format != bundle.own.format or other.data == bundle.own.data
    return name == bundle.own.file


def _own_names(tokenizer_class: str | None) -> tuple[str, ...]:
    return tuple(facts()["vocabulary_files"].get(tokenizer_class or GENERIC_CLASS, ()))
