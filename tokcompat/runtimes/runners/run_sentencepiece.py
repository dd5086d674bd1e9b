"""Runs in the child: sentencepiece."""

from __future__ import annotations

from typing import TYPE_CHECKING

import sentencepiece

from tokcompat.runtimes.worker import attempt

if TYPE_CHECKING:
    from tokcompat.core.json_types import Json
    from tokcompat.runtimes.interface import Encoded, Text


class SentencePieceRunner:
    def __init__(self, setup: dict[str, Json]) -> None:
        self.processor = sentencepiece.SentencePieceProcessor(model_proto=setup["proto"])

    def encode(self, texts: list[str], framed: bool) -> list[Encoded]:
        return [attempt(self.processor.encode, text) for text in texts]

    def decode(self, sequences: list[list[int]], skip_special: bool) -> list[Text]:
        return [attempt(self.processor.decode, ids) if ids else "" for ids in sequences]
