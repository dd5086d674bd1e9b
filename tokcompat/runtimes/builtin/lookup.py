"""Which vocabulary file transformers opens. tokcompat knows a vocabulary by its content, transformers by its name."""

from __future__ import annotations

from tokcompat.core.contract import Bundle
from tokcompat.core.names import VOCABULARY_PATTERN
from tokcompat.runtimes.builtin import classes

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


def needed_files(bundle: Bundle) -> tuple[str, ...]:
    """A tokenizer.json is complete in itself. Without one, the class may need each file that it names."""
    return () if bundle.own.file in _COMMON else _own_names(bundle.tokenizer_class)


def finds_vocabulary(bundle: Bundle) -> bool:
    """Whether the folder's class would open its main file, and as the format that it is in."""
    name = bundle.own.file
    formats = next((formats for ending, formats in _FORMATS_BY_ENDING.items() if name.endswith(ending)), ())
    return name in names_tried(bundle.tokenizer_class) and bundle.own.format in formats


def decoys(bundle: Bundle) -> set[str]:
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
    return tuple(classes.facts()["vocabulary_files"].get(tokenizer_class or classes.GENERIC, ()))
