"""Which files of a source are the tokenizer's, judged from their first bytes."""

from __future__ import annotations

import re
from collections.abc import Container
from contextlib import suppress
from pathlib import PurePosixPath

import msgspec

from tokcompat.core.errors import TokcompatError
from tokcompat.core.names import (
    CLASS_FILES,
    SIDE_FILES,
    TEMPLATE_FOLDER,
    is_worth_reading,
    other_half,
    suggests_tokenizer,
)
from tokcompat.core.source import File, Source
from tokcompat.formats import gguf
from tokcompat.formats.documents import read
from tokcompat.formats.side_files import CONFIG

KNOWN_FORMATS = (
    "Known formats: tokenizer.json, SentencePiece models, tiktoken rank files, tekken.json, GGUF, vocab.txt, "
    "and vocab.json with or without merges.txt."
)
# In the order in which a folder's main file is chosen.
_PRECEDENCE = ("tokenizer.json", "tekken", "sentencepiece", "ranks", "vocab.json", "vocab.txt", "gguf", "broken")
BARE_LISTS = frozenset({"vocab.txt", "vocab.json"})
HEAD_BYTES = 8192
_CONFIG_BYTES = 1 << 26

# A file with such a name is never passed over: if it is broken, that is an error.
_CONVENTIONAL = re.compile(
    r"tokenizer\.json|(tokenizer|spiece|spm|sentencepiece.*)\.model|vocab\.(txt|json)|tekken\.json|.*\.(tiktoken|spm)"
)
_PIPELINE_PARTS = frozenset({"model", "added_tokens", "normalizer", "pre_tokenizer", "post_processor", "decoder"})
_PIPELINE_KEY = re.compile(rb'"(added_tokens|pre_tokenizer|post_processor)"\s*:\s*(null|[\[{])')
_MODEL_KEY = re.compile(rb'"model"\s*:\s*\{[^{}\[\]]*"(vocab|merges)"\s*:\s*[\[{]')
_TEKKEN_KEY = re.compile(rb'"(default_num_special_tokens|token_bytes)"\s*:\s*["\d]')
_FLAT_VOCABULARY = re.compile(rb'\s*\{\s*("([^"\\]|\\.)*"\s*:\s*\d+\s*[,}]\s*)+')
_RANK_LINES = re.compile(rb"(\xef\xbb\xbf)?\s*(([A-Za-z0-9+/]{4})*[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]{2} \d+\s*(\n|\Z)){2}")
# A first piece: its length, then its text's tag and length, the text, and the tag of its score or type.
_FIRST_PIECE = re.compile(rb"\n(.)\n(.)", re.S)
_SPECIAL_TOKEN = re.compile(rb"[<\[]\|?(unk|pad|endoftext)\|?[>\]]", re.I)
_CONFIG_ONLY = re.compile(rb'"(ByT5|Canine|Perceiver)Tokenizer"|"model_type"\s*:\s*"(byt5|canine)"')


def sniff(name: str, head: bytes, *, chosen: bool = False) -> str | None:
    """A file's format. Any list of words or numbers could be a vocabulary, so those also need a fitting name,
    unless the user has `chosen` this very file."""
    named = chosen or "vocab" in name.lower() or "encoder.json" in name.lower()
    if head.startswith(b"GGUF"):
        return "gguf"
    if _starts_with_piece(head):
        return "sentencepiece"
    if head.lstrip().startswith(b"{") and not name.endswith(".txt"):
        if _PIPELINE_KEY.search(head) or _MODEL_KEY.search(head):
            return "tokenizer.json"
        if _TEKKEN_KEY.search(head):
            return "tekken"
        if named and (_FLAT_VOCABULARY.match(head) or name == "vocab.json"):
            return "vocab.json"
        # A long character map can push every telling key past the head.
        return "tokenizer.json" if name == "tokenizer.json" or (chosen and b'"precompiled_charsmap"' in head) else None
    if name.endswith(("merges.txt", ".bpe")) or head.startswith(b"#version"):
        return "merges"
    if _RANK_LINES.match(head) and (chosen or suggests_tokenizer(name) or b"=" in head):
        return "ranks"
    if name.endswith("vocab.txt") or (named and re.search(rb"^(\[UNK\]|\[PAD\]|##\w+)\r?$", head, re.M)):
        return "vocab.txt"
    return None


def formats(source: Source) -> dict[str, str]:
    """The format of each file that holds a vocabulary or merges. "broken" is one that should and does not."""
    found = {}
    for name, file in source.files.items():
        chosen = source.only is not None
        if is_foreign(source, name):
            continue
        if name.endswith(".gguf") and not chosen:
            found[name] = "gguf"
        elif chosen or _worth_a_look(name, file):
            kind = sniff(name, _head(file), chosen=chosen)
            if kind or chosen or is_conventional(name):
                found[name] = kind or "broken"
    if any(map(is_conventional, found)):
        return {name: kind for name, kind in found.items() if not _is_another_list(name, kind, source.files[name])}
    return found


def is_foreign(source: Source, name: str) -> bool:
    """Whether a file is named like a tokenizer, but is a sound file of another kind. A damaged one is not."""
    file = source.files[name]
    # Whatever keeps a file from being read is reported when it is loaded.
    with suppress(TokcompatError):
        if name.endswith(".gguf"):
            return source.only is None and _is_gguf_without_vocabulary(name, file)
        # Beside these, libraries do take the file for the vocabulary.
        if name in ("tokenizer.json", "vocab.json") and not {CONFIG, other_half(name)} & source.files.keys():
            return sniff("", _head(file)) is None and _is_other_json(name, read(file, _CONFIG_BYTES))
    return False


def is_conventional(name: str) -> bool:
    """Whether libraries look for a vocabulary under this name."""
    return _CONVENTIONAL.fullmatch(name) is not None


def in_precedence(kinds: dict[str, str], preferred: Container[str] = ()) -> tuple[str, ...]:
    def rank(name: str) -> tuple[bool, bool, int, str]:
        return name not in preferred, not is_conventional(name), _PRECEDENCE.index(kinds[name]), name

    return tuple(sorted((name for name in kinds if kinds[name] != "merges"), key=rank))


def vocabulary_files(source: Source) -> tuple[str, ...]:
    """The files that each hold a vocabulary, the main one first."""
    return in_precedence(formats(source))


def holds_tokenizer(source: Source) -> bool:
    """Whether there is a tokenizer here, sound or recognisably broken."""
    # A class may keep its vocabulary in a form of its own.
    if vocabulary_files(source) or (CONFIG in source.files and (CLASS_FILES - SIDE_FILES) & source.files.keys()):
        return True
    configs = [
        _head(source.files[name], _CONFIG_BYTES)
        for name in ("tokenizer_config.json", "config.json")
        if name in source.files
    ]
    return any(_CONFIG_ONLY.search(config) for config in configs) or _names_custom_code(source)


def is_only_a_word_list(source: Source) -> bool:
    """Whether nothing but a name suggests a tokenizer, as with the vocab.txt of a spelling checker."""
    kinds = formats(source)
    if not kinds or SIDE_FILES & source.files.keys() or set(kinds.values()) - BARE_LISTS:
        return False
    return not any(_has_special_token(source.files[name]) for name in kinds)


def tokenizer_files(source: Source) -> frozenset[str]:
    """Every file that loading may read."""
    if source.only is not None:
        return frozenset(source.files)
    names = {name for name in source.files if name in SIDE_FILES or name.startswith(f"{TEMPLATE_FOLDER}/")}
    names |= {name for name, file in source.files.items() if name.endswith(".safetensors") and file.header_in_reach}
    names |= CLASS_FILES & source.files.keys()
    return frozenset(names | set(formats(source)) | custom_files(source))


def custom_files(source: Source) -> set[str]:
    """The modules of a tokenizer that lives in custom code, and the data files that they may read."""
    if not _names_custom_code(source):
        return set()
    modules = {PurePosixPath(name).stem: name for name in source.files if name.endswith(".py")}
    found: set[str] = set()
    texts = [_head(source.files["tokenizer_config.json"], _CONFIG_BYTES)]
    while texts:
        text = texts.pop()
        for stem, name in modules.items():
            if name not in found and re.search(rb"\b%s\b" % re.escape(stem.encode(errors="replace")), text):
                found.add(name)
                texts.append(_head(source.files[name], _CONFIG_BYTES))
    data_files = filter(is_worth_reading, source.files)
    return found | {name for name in data_files if suggests_tokenizer(name) and not name.endswith(".gguf")}


def _names_custom_code(source: Source) -> bool:
    config = source.files.get("tokenizer_config.json")
    return (
        config is not None
        and re.search(rb'"auto_map"\s*:\s*(\[|\{[^}]*"AutoTokenizer")', _head(config, _CONFIG_BYTES)) is not None
    )


def _is_gguf_without_vocabulary(name: str, file: File) -> bool:
    # A vision projector and a later shard never have one, and opening a file may cost a download.
    if re.search(r"mmproj|-(?!00001)\d{5}-of-", name):
        return True
    if not file.header_in_reach:
        return re.search("imatrix|lora", name, re.I) is not None
    return not gguf.has_vocabulary(file)


def _is_other_json(name: str, data: bytes) -> bool:
    try:
        document = msgspec.json.decode(data)
    except (ValueError, RecursionError):
        return False
    if name == "tokenizer.json":
        # Keras returns its JSON as a string, which is often saved as JSON once more.
        if isinstance(document, str):
            return '"class_name"' in document
        return isinstance(document, dict) and bool(document) and _PIPELINE_PARTS.isdisjoint(document)
    if not isinstance(document, dict):
        return isinstance(document, list) and bool(document)
    ids = sum(map(_holds_ids, document.values()))
    return bool(document) and ids <= len(document) / 2


def _holds_ids(value: object) -> bool:
    """An ID, or one language's part of a nested vocabulary."""
    return all(type(each) is int for each in (value.values() if isinstance(value, dict) else [value]))


def _is_another_list(name: str, kind: str, file: File) -> bool:
    """Whether a file beside the vocabulary only shares the word "vocab" with it, as a classifier's labels do."""
    is_known = is_conventional(name) or name in CLASS_FILES or name == "encoder.json"
    return kind in BARE_LISTS and not is_known and not _has_special_token(file)


def _has_special_token(file: File) -> bool:
    return _SPECIAL_TOKEN.search(_head(file, _CONFIG_BYTES)) is not None


def _worth_a_look(name: str, file: File) -> bool:
    if (
        name in SIDE_FILES
        or "/" in name
        or name.endswith((".py", ".safetensors", ".jinja"))
        or not is_worth_reading(name)
    ):
        return False
    return not file.remote or suggests_tokenizer(name)


def _head(file: File, size: int = HEAD_BYTES) -> bytes:
    with file.open() as stream:
        return stream.read(min(size, max(file.size, HEAD_BYTES)))


def _starts_with_piece(head: bytes) -> bool:
    match = _FIRST_PIECE.match(head)
    if not match:
        return False
    piece_size, text_size = match[1][0], match[2][0]
    return 0 < text_size <= piece_size - 2 and head[4 + text_size : 5 + text_size] in (b"\x15", b"\x18")
