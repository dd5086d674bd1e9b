"""Runs in the child: a tokenizer.json in a release of tokenizers other than tokcompat's own."""

from __future__ import annotations

from pathlib import Path

from tokcompat.core.json_types import JsonObject
from tokcompat.runtimes.builtin.run_tokenizers import TokenizersRunner


class TokenizersFileRunner(TokenizersRunner):
    def __init__(self, folder: str, file: str, program: JsonObject) -> None:
        super().__init__({"json": Path(folder, file).read_bytes()})
