"""A tokenizer object of the caller's process, as the files that saving it gives. Its library is never imported."""

from __future__ import annotations

import json
from typing import Protocol, runtime_checkable

from tokcompat.core.errors import TokcompatError
from tokcompat.core.scratch import scratch_folder
from tokcompat.core.source import File, Source
from tokcompat.sources.folder import from_path

_CONFIG = "tokenizer_config.json"
# transformers obeys these attributes, but saves one only if it was also given when the tokenizer was made.
_UNSAVED = {"padding_side": "right", "truncation_side": "right", "split_special_tokens": False}
_TYPES = "Pass a path, git:REV:PATH, hf:ORG/NAME, or a tokenizer of transformers, tokenizers or sentencepiece."


@runtime_checkable
class OfTransformers(Protocol):
    def save_pretrained(self, folder: str, /) -> object: ...

    # A model has save_pretrained too, but not this.
    def get_vocab(self) -> object: ...


@runtime_checkable
class OfTokenizers(Protocol):
    def to_str(self) -> str: ...

    def token_to_id(self, token: str, /) -> object: ...


@runtime_checkable
class OfSentencePiece(Protocol):
    def serialized_model_proto(self) -> bytes: ...


LiveTokenizer = OfTransformers | OfTokenizers | OfSentencePiece


def from_object(tokenizer: object) -> Source:
    label = f"<{type(tokenizer).__name__}>"
    try:
        files = _saved(tokenizer)
    except Exception as error:
        cause = f"The tokenizer cannot be saved: {str(error).rstrip('.')}."
        raise TokcompatError(cause, "Only what its library can save can be compared.", label) from error
    if files is None:
        raise TokcompatError(f"An object of type {type(tokenizer).__name__} is not a tokenizer.", _TYPES)
    named = {name: File.holding(f"{label}/{name}", data) for name, data in files.items()}
    return Source(label, named, only=None if _CONFIG in files else next(iter(files)))


def _saved(tokenizer: object) -> dict[str, bytes] | None:
    if isinstance(tokenizer, type):
        return None
    if isinstance(tokenizer, OfTransformers):
        with scratch_folder() as folder:
            tokenizer.save_pretrained(str(folder))
            files = {name: (folder / name).read_bytes() for name in from_path(folder).files}
        return files | ({_CONFIG: _with_attributes(files[_CONFIG], tokenizer)} if _CONFIG in files else {})
    if isinstance(tokenizer, OfTokenizers):
        return {"tokenizer.json": tokenizer.to_str().encode()}
    if isinstance(tokenizer, OfSentencePiece):
        return {"tokenizer.model": tokenizer.serialized_model_proto()}
    return None


def _with_attributes(saved: bytes, tokenizer: object) -> bytes:
    config = json.loads(saved)
    for key, default in _UNSAVED.items():
        if (value := getattr(tokenizer, key, default)) != config.get(key, getattr(type(tokenizer), key, default)):
            config[key] = value
    return json.dumps(config, indent=2).encode()
