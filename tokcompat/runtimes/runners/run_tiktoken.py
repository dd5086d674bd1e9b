"""Runs in the child: tiktoken."""

from __future__ import annotations

from typing import TYPE_CHECKING

import tiktoken

from tokcompat.runtimes.worker import attempt

if TYPE_CHECKING:
    from tokcompat.core.json_types import Json
    from tokcompat.runtimes.interface import Encoded, Text


class TiktokenRunner:
    def __init__(self, setup: dict[str, Json]) -> None:
        self.encoding = tiktoken.Encoding(
            "", pat_str=setup["pattern"], mergeable_ranks=setup["ranks"], special_tokens=setup["matched"]
        )
        self.allowed = set(setup["matched"])
        self.added: dict[int, str] = setup["added"]

    def encode(self, texts: list[str], framed: bool) -> list[Encoded]:
        return [attempt(self._encode, text) for text in texts]

    def decode(self, sequences: list[list[int]], skip_special: bool) -> list[Text]:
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
