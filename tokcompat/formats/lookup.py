"""Which vocabulary file transformers opens. tokcompat knows a vocabulary by its content, transformers by its name."""

from __future__ import annotations

from tokcompat.contract import Bundle
from tokcompat.formats import classes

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


def names_tried(tokenizer_class: str | None) -> tuple[str, ...]:
    return *_COMMON, *_own_names(tokenizer_class)


def is_read_by_a_class(name: str) -> bool:
    return any(name in names for names in classes.facts()["vocabulary_files"].values())


def needed_files(bundle: Bundle) -> tuple[str, ...]:
    """A tokenizer.json is complete in itself. Without one, the class may need each file that it names."""
    return () if bundle.own.file in _COMMON else _own_names(bundle.tokenizer_class)


def finds_vocabulary(bundle: Bundle) -> bool:
    """Whether the folder's class would open its main file, and as the format that it is in."""
    name = bundle.own.file
    formats = next((formats for ending, formats in _FORMATS_BY_ENDING.items() if name.endswith(ending)), ())
    return name in names_tried(bundle.tokenizer_class) and bundle.own.format in formats


def _own_names(tokenizer_class: str | None) -> tuple[str, ...]:
    return tuple(classes.facts()["vocabulary_files"].get(tokenizer_class or classes.GENERIC, ()))
