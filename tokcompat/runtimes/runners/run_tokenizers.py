"""Runs in the child: tokenizers 0.2x and 1.x behind the same methods."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Sized
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import tokenizers

from tokcompat.core.json_types import JsonObject
from tokcompat.runtimes.worker import attempt

if TYPE_CHECKING:
    from tokcompat.core.json_types import Json
    from tokcompat.runtimes.interface import Encoded, PairEncoding, Refusal, Text


Input = TypeVar("Input", bound=Sized)
Output = TypeVar("Output")
# What transformers' clean_up_tokenization_spaces closes up, in its order.
_SPACED = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")
_NO_MODEL = {"type": "BPE", "vocab": {}, "merges": []}
_ADDED_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
# In a smaller batch, waking the library's threads costs more than they save.
_PARALLEL_BATCH = 20_000
_LARGE_FILE_BYTES = 1 << 22


def _load(data: bytes) -> tuple[tokenizers.Tokenizer, tokenizers.Tokenizer]:
    """The tokenizer as read, and what encodes. Before release 1 they are one object."""
    if not hasattr(tokenizers.Tokenizer, "compile"):
        loaded = tokenizers.Tokenizer.from_buffer(data)
        if len(data) > _LARGE_FILE_BYTES:
            _release_freed_memory()
        return loaded, loaded
    tokenizers.set_max_threads(1)
    try:
        loaded = tokenizers.Tokenizer.from_str(data.decode())
        return loaded, loaded.compile()
    except ValueError:
        # Release 1 does not look inside nested sequences of pre-tokenizers, which mean the same when laid flat.
        from tokcompat.formats.canonical.pipeline import flatten

        document = json.loads(data)
        steps = list(flatten(document.get("pre_tokenizer")))
        flat = steps[0] if len(steps) == 1 else {"type": "Sequence", "pretokenizers": steps}
        if not steps or flat == document["pre_tokenizer"] or "pretokenizers" not in document["pre_tokenizer"]:
            raise
        return _load(json.dumps({**document, "pre_tokenizer": flat}).encode())


def _release_freed_memory() -> None:
    """Loading takes three times the memory that the model keeps, and glibc holds on to it until asked."""
    with suppress(ImportError, OSError, AttributeError, TypeError):
        import ctypes

        ctypes.CDLL(None).malloc_trim(0)


def _around(model: tokenizers.models.Model, pipeline: dict[str, Json]) -> tokenizers.Tokenizer:
    """What loading the pipeline with that model would give. Before release 1, tokenizers can share a model."""
    document = {**pipeline, "model": _NO_MODEL}
    # Once for the library to judge the added tokens' entries, and once without them, since the model numbers them.
    tokenizers.Tokenizer.from_str(json.dumps(document))
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps({**document, "added_tokens": []}))
    tokenizer.model = model
    tokenizer.add_tokens(
        [
            tokenizers.AddedToken(entry["content"], **{flag: entry[flag] for flag in _ADDED_FLAGS})
            for entry in pipeline.get("added_tokens", ())
        ]
    )
    return tokenizer


def _in_one_batch(work: Callable[[list[Input]], list[Output]], inputs: list[Input]) -> list[Output | Refusal]:
    """If the library refuses the batch, each input is tried alone."""
    os.environ["TOKENIZERS_PARALLELISM"] = "true" if sum(map(len, inputs)) >= _PARALLEL_BATCH else "false"
    whole = attempt(work, inputs)
    return list(whole) if isinstance(whole, list) else [attempt(lambda one: work([one])[0], each) for each in inputs]


class TokenizersRunner:
    def __init__(self, setup: dict[str, Json], model: tokenizers.models.Model | None = None) -> None:
        if model is None:
            loaded, self.tokenizer = _load(setup.pop("json"))
        else:
            loaded = self.tokenizer = _around(model, setup.pop("pipeline"))
        self.setup = setup
        self.model = type(loaded.model).__name__
        self.compiles = hasattr(loaded, "compile")
        if self.compiles:
            self.plain = {
                "padding": None,
                "truncation": None,
                "encode_special_tokens": setup.get("split_special", False),
            }
        else:
            self.plain = {}
            self.truncation, self.padding = loaded.truncation, loaded.padding
            loaded.encode_special_tokens = setup.get("split_special", False)
            self._clear_lengths()

    def variant(self, setup: dict[str, Json]) -> TokenizersRunner:
        """Another pipeline around the same model."""
        return TokenizersRunner(setup, self.tokenizer.model)

    def algorithm(self) -> str:
        return self.model

    def encode(self, texts: list[str], framed: bool) -> list[Encoded]:
        if self.setup.get("upper_case"):
            texts = [text.upper() for text in texts]
        batch = self.tokenizer.encode_batch if self.compiles else self.tokenizer.encode_batch_fast

        def ids(some: list[str]) -> list[list[int]]:
            return [encoding.ids for encoding in batch(some, add_special_tokens=framed, **self.plain)]

        return _in_one_batch(ids, texts)

    def encode_as_stored(self, texts: list[str]) -> list[Encoded]:
        """With the truncation and padding that the file stores."""
        if not self.compiles:
            if self.truncation:
                self.tokenizer.enable_truncation(**self.truncation)
            if self.padding:
                self.tokenizer.enable_padding(**self.padding)
        outputs = [attempt(lambda text: self.tokenizer.encode(text).ids, text) for text in texts]
        if not self.compiles:
            self._clear_lengths()
        return outputs

    def encode_pairs(self, pairs: list[tuple[str, str]]) -> list[PairEncoding | Refusal]:
        def encode(pair: tuple[str, str]) -> PairEncoding:
            encoding = self.tokenizer.encode(*([pair] if self.compiles else pair), **self.plain)
            return {"ids": encoding.ids, "type_ids": encoding.type_ids}

        return [attempt(encode, pair) for pair in pairs]

    def decode(self, sequences: list[list[int]], skip_special: bool) -> list[Text]:
        def texts(some: list[list[int]]) -> list[str]:
            if self.compiles:
                decoded = [self.tokenizer.decode(ids, skip_special_tokens=skip_special) for ids in some]
            else:
                decoded = self.tokenizer.decode_batch(some, skip_special_tokens=skip_special)
            for spaced in _SPACED if self.setup.get("clean_up") else ():
                decoded = [text.replace(spaced, spaced.strip()) for text in decoded]
            return decoded

        return _in_one_batch(texts, sequences)

    def _clear_lengths(self) -> None:
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()


class TokenizersFileRunner(TokenizersRunner):
    def __init__(self, folder: str, file: str, setup: JsonObject) -> None:
        super().__init__({"json": Path(folder, file).read_bytes()})
