"""Weights are opened for their header alone, so only as much of them is downloaded as is read."""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import IO, TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

# A safetensors header fits in the first request, and the vocabulary of most GGUF files in the second.
_FIRST_BYTES, _GROWTH = 512 * 1024, 24


def open_header(size: int, first_bytes: Callable[[int], bytes]) -> IO[bytes]:
    """`first_bytes` gives that many from the file's start, or raises. It is asked again for each read."""
    return io.BufferedReader(_Weights(size, first_bytes))


class _Weights(io.RawIOBase):
    def __init__(self, size: int, first_bytes: Callable[[int], bytes]) -> None:
        self._size, self._first_bytes = size, first_bytes
        self._position = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: WriteableBuffer) -> int:
        wanted = _FIRST_BYTES
        while wanted <= self._position:
            wanted *= _GROWTH
        view = memoryview(buffer)
        chunk = self._first_bytes(min(wanted, self._size))[self._position : self._position + len(view)]
        view[: len(chunk)] = chunk
        self._position += len(chunk)
        return len(chunk)
