"""The safetensors container: the length of a JSON header, the header, and then each tensor's bytes."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import prod
from typing import IO

import msgspec

from tokcompat.core import limits
from tokcompat.core.errors import BrokenFile
from tokcompat.core.source import File

FLOAT_BYTES = {"F64": 8, "F32": 4, "F16": 2, "BF16": 2}
INTEGER_BYTES = {"I64": 8, "I32": 4}
_METADATA = "__metadata__"
_FIX = "Download or save it again."


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str
    shape: tuple[int, ...]
    file: File
    # From the start of the file.
    offset: int
    size: int


@dataclass(frozen=True)
class Shard:
    file: File
    # In the order of their bytes.
    tensors: tuple[Tensor, ...]
    metadata: Mapping[str, str] | None


class _TensorHeader(msgspec.Struct):
    dtype: str
    shape: tuple[int, ...]
    data_offsets: tuple[int, int]


def read_shard(file: File) -> Shard:
    """Reads the header alone."""
    with file.open() as stream:
        start = stream.read(8)
        length = int.from_bytes(start, "little")
        if start == b"version ":
            raise BrokenFile("This is a Git LFS pointer, not the weights.", "Run `git lfs pull`.", file.path)
        if length > min(file.size - 8, limits.SIDE_FILE_BYTES):
            raise BrokenFile("The file does not start with a safetensors header.", _FIX, file.path)
        header = stream.read(length)
    try:
        sections = msgspec.json.decode(header, type=dict[str, msgspec.Raw])
        metadata = msgspec.json.decode(sections.pop(_METADATA, b"null"), type=dict[str, str] | None)
        entries = {name: msgspec.json.decode(raw, type=_TensorHeader) for name, raw in sections.items()}
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BrokenFile(f"The safetensors header is damaged: {error}.", _FIX, file.path) from None

    tensors, offset = [], 8 + length
    for name, entry in sorted(entries.items(), key=lambda item: item[1].data_offsets):
        first, last = entry.data_offsets
        if 8 + length + first != offset or not _fits(entry, last - first):
            raise BrokenFile(f"The header gives {name} a place that does not fit it.", _FIX, file.path)
        tensors.append(Tensor(name, entry.dtype, entry.shape, file, offset, last - first))
        offset += last - first
    if offset != file.size:
        raise BrokenFile(f"The file has {file.size:,} bytes, and its header describes {offset:,}.", _FIX, file.path)
    return Shard(file, tuple(tensors), metadata)


def header_for(tensors: Iterable[Tensor], metadata: Mapping[str, str] | None) -> bytes:
    """What goes before these tensors' bytes."""
    header: dict[str, object] = {} if metadata is None else {_METADATA: metadata}
    offset = 0
    for tensor in tensors:
        span = [offset, offset + tensor.size]
        header[tensor.name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": span}
        offset += tensor.size
    text = json.dumps(header, separators=(",", ":")).encode()
    # Readers map the data into memory, and need it aligned.
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def skip(stream: IO[bytes], size: int) -> None:
    if stream.seekable():
        stream.seek(size, 1)
        return
    while size and (passed := stream.read(min(size, limits.MIB))):
        size -= len(passed)


def read_exactly(stream: IO[bytes], size: int, file: File) -> bytes:
    data = stream.read(size)
    if len(data) < size:
        raise BrokenFile("The file became shorter while it was being read.", "Wait until it is saved.", file.path)
    return data


def _fits(entry: _TensorHeader, size: int) -> bool:
    if size < 0 or min(entry.shape, default=0) < 0:
        return False
    width = FLOAT_BYTES.get(entry.dtype) or INTEGER_BYTES.get(entry.dtype)
    return width is None or size == prod(entry.shape) * width
