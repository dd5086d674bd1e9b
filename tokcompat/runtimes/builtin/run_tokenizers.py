"""Runs in the child: tokenizers 0.2x and 1.x behind the same methods."""

from __future__ import annotations

from typing import TYPE_CHECKING

import tokenizers

from tokcompat.runtimes.worker import attempt

if TYPE_CHECKING:
    from tokcompat.core.json_types import Json
    from tokcompat.runtimes.interface import Encoded, PairEncoding, Refusal, Text

# What transformers' clean_up_tokenization_spaces closes up, in its order.
_SPACED = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")


def _load(data: bytes) -> tuple[tokenizers.Tokenizer, tokenizers.Tokenizer]:
    """The tokenizer as read, and what encodes. Before release 1 they are one object."""
    if not hasattr(tokenizers.Tokenizer, "compile"):
        loaded = tokenizers.Tokenizer.from_buffer(data)
        return loaded, loaded
    tokenizers.set_max_threads(1)
    try:
        loaded = tokenizers.Tokenizer.from_str(data.decode())
        return loaded, loaded.compile()
    except ValueError:
        # Release 1 does not look inside nested sequences of pre-tokenizers, which mean the same when laid flat.
        import json

        from tokcompat.canonical.pipeline import flatten

        document = json.loads(data)
        steps = list(flatten(document.get("pre_tokenizer")))
        flat = steps[0] if len(steps) == 1 else {"type": "Sequence", "pretokenizers": steps}
        if not steps or flat == document["pre_tokenizer"] or "pretokenizers" not in document["pre_tokenizer"]:
            raise
        return _load(json.dumps({**document, "pre_tokenizer": flat}).encode())


class TokenizersRunner:
    def __init__(self, program: dict[str, Json]) -> None:
        loaded, self.tokenizer = _load(program.pop("json"))
        self.program = program
        self.model = type(loaded.model).__name__
        self.compiles = hasattr(loaded, "compile")
        if self.compiles:
            self.plain = {
                "padding": None,
                "truncation": None,
                "encode_special_tokens": program.get("split_special", False),
            }
        else:
            self.plain = {}
            self.truncation, self.padding = loaded.truncation, loaded.padding
            loaded.encode_special_tokens = program.get("split_special", False)
            self._clear_lengths()

    def algorithm(self) -> str:
        return self.model

    def encode(self, texts: list[str], framed: bool) -> list[Encoded]:
        if self.program.get("upper_case"):
            texts = [text.upper() for text in texts]
        batch = self.tokenizer.encode_batch if self.compiles else self.tokenizer.encode_batch_fast

        def ids(some: list[str]) -> list[list[int]]:
            return [encoding.ids for encoding in batch(some, add_special_tokens=framed, **self.plain)]

        whole = attempt(ids, texts)
        return (
            list(whole) if isinstance(whole, list) else [attempt(lambda text: ids([text])[0], text) for text in texts]
        )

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
        return [attempt(self._decode, ids, skip_special) for ids in sequences]

    def _decode(self, ids: list[int], skip_special: bool) -> str:
        text: str = self.tokenizer.decode(ids, skip_special_tokens=skip_special)
        for spaced in _SPACED if self.program.get("clean_up") else ():
            text = text.replace(spaced, spaced.strip())
        return text

    def _clear_lengths(self) -> None:
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
