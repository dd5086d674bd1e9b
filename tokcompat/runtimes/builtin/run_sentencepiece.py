"""Runs in the child: sentencepiece."""

from __future__ import annotations

from typing import Any

import sentencepiece

from tokcompat.runtimes.worker import attempt


class Runner:
    def __init__(self, program: dict[str, Any]) -> None:
        self.processor = sentencepiece.SentencePieceProcessor(model_proto=program["proto"])

    def encode(self, texts: list[str], framed: bool) -> list[Any]:
        return [attempt(self.processor.encode, text) for text in texts]

    def decode(self, sequences: list[list[int]], skip_special: bool) -> list[Any]:
        return [attempt(self.processor.decode, ids) if ids else "" for ids in sequences]
