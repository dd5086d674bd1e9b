"""Runs in the child: tiktoken."""

from __future__ import annotations

from typing import Any

import tiktoken

from tokcompat.runtimes.worker import attempt


class Runner:
    def __init__(self, program: dict[str, Any]) -> None:
        self.encoding = tiktoken.Encoding(
            "", pat_str=program["pattern"], mergeable_ranks=program["ranks"], special_tokens=program["matched"]
        )
        self.allowed = set(program["matched"])
        self.added: dict[int, str] = program["added"]

    def encode(self, texts: list[str], framed: bool) -> list[Any]:
        return [attempt(self._encode, text) for text in texts]

    def decode(self, sequences: list[list[int]], skip_special: bool) -> list[Any]:
        return [attempt(self._decode, ids, skip_special) for ids in sequences]

    def _encode(self, text: str) -> list[int]:
        return self.encoding.encode(text, allowed_special=self.allowed, disallowed_special=())

    def _decode(self, ids: list[int], skip_special: bool) -> str:
        pieces = (
            self.encoding.decode_single_token_bytes(id)
            if id not in self.added
            else b""
            if skip_special
            else self.added[id].encode()
            for id in ids
        )
        return b"".join(pieces).decode(errors="replace")
