"""The GGUF container: reads the keys of its header, and writes a tokenizer into a model of a few zeros."""

from __future__ import annotations

import struct
from math import prod
from typing import IO

from tokcompat.core import limits
from tokcompat.core.errors import BrokenFile, TokcompatError
from tokcompat.core.json_types import Json
from tokcompat.core.source import File

_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9
_FIX = "Download or convert the file again."


_WIDTH = 32
_UINT32, _INT32, _FLOAT32, _BOOL = 4, 5, 6, 7
_KINDS = {int: _UINT32, float: _FLOAT32, bool: _BOOL, str: _STRING, list: _ARRAY}
_HALF_FLOATS, _FLOATS = 1, 0
_SIZES = {
    # Ollama drops messages that do not fit.
    "context_length": 32768,
    "embedding_length": _WIDTH,
    "feed_forward_length": _WIDTH,
    "block_count": 1,
    "attention.head_count": 1,
}
_MATRICES = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_down", "ffn_up")


class Metadata(dict[str, Json]):
    """A header's values by key. `kinds` has the number of each one's type."""

    def __init__(self) -> None:
        self.kinds: dict[str, int] = {}


class _Header:
    def __init__(self, stream: IO[bytes], size: int, path: str) -> None:
        self.stream, self.path = stream, path
        self.left = size
        self.allowance = limits.FILE_BYTES
        self.order = "<"
        # A copy of what is read, for a caller that asks for one.
        self.taken: bytearray | None = None

    def take(self, count: int) -> bytes:
        # Lengths come from the file, so they are checked before any memory is set aside for them.
        if count <= self.left and count > self.allowance:
            raise self.broken(f"is larger than the limit of {limits.FILE_BYTES // limits.MIB} MiB")
        data = self.stream.read(count) if count <= self.left else b""
        if len(data) < count:
            raise self.broken("runs past the end of the file, as after a cut-off download")
        self.left -= count
        self.allowance -= count
        if self.taken is not None:
            self.taken += data
        return data

    def number(self, code: str) -> Json:
        return struct.unpack(self.order + code, self.take(struct.calcsize(code)))[0]

    def string(self) -> str:
        try:
            return self.take(self.number("Q")).decode()
        except UnicodeDecodeError:
            raise self.broken("holds a string that is not valid UTF-8") from None

    def value(self, kind: int, depth: int = 0) -> Json:
        if kind in _NUMBERS:
            return self.number(_NUMBERS[kind])
        if kind == _STRING:
            return self.string()
        if kind != _ARRAY or depth > 4:
            raise self.broken(f"holds a value of the unknown type {kind}, or arrays nested too deeply")
        kind, count = self.number("I"), self.number("Q")
        if count > 4 * limits.VOCABULARY_SIZE:
            raise self.broken(f"declares an array of {count:,} items")
        if kind in _NUMBERS:
            layout = struct.Struct(f"{self.order}{count}{_NUMBERS[kind]}")
            return list(layout.unpack(self.take(layout.size)))
        return [self.value(kind, depth + 1) for _ in range(count)]

    def broken(self, what: str) -> BrokenFile:
        return BrokenFile(f"The GGUF header {what}.", _FIX, self.path)


def raw_entries(stream: IO[bytes], size: int, path: str) -> dict[str, bytes]:
    """Each key with its type and value, as the file spells them. The header is known to be sound."""
    reader = _Header(stream, size, path)
    reader.take(16)
    entries = {}
    for _ in range(reader.number("Q")):
        reader.taken = bytearray()
        key = reader.string()
        reader.value(reader.number("I"))
        entries[key] = bytes(reader.taken)
    return entries


def read_metadata(stream: IO[bytes], size: int, path: str, until: str | None = None) -> Metadata:
    """The key `until` is the last to be read, and its value is not."""
    reader = _Header(stream, size, path)
    if reader.take(4) != b"GGUF":
        raise reader.broken("does not start with GGUF")
    version = reader.number("I")
    if version in (2 << 24, 3 << 24):
        reader.order = ">"
    elif version not in (2, 3):
        raise reader.broken(f"has version {version}, and only versions 2 and 3 are known")
    reader.number("Q")
    metadata = Metadata()
    for _ in range(reader.number("Q")):
        key = reader.string()
        if key in metadata:
            raise reader.broken(f"repeats the key {key!r}")
        if key == until:
            metadata[key] = None
            break
        metadata.kinds[key] = reader.number("I")
        metadata[key] = reader.value(metadata.kinds[key])
    return metadata


def tokenizer_only(file: File) -> bytes:
    """The tokenizer's keys are copied byte for byte, with the model's name, by which llama.cpp picks some flags."""
    with file.open() as stream:
        if stream.read(8)[4:7] == b"\0\0\0":
            raise TokcompatError(
                "llama.cpp cannot run a big-endian GGUF here.", "Use the runtime `builtin`.", file.path
            )
    with file.open() as stream:
        found = raw_entries(stream, file.size, file.path)
    entries = [raw for key, raw in found.items() if key.startswith("tokenizer.") or key == "general.name"]
    sizes = {f"llama.{key}": size for key, size in _SIZES.items()}
    entries += _entries({"general.architecture": "llama", **sizes, "llama.attention.layer_norm_rms_epsilon": 1e-5})
    tokens = "tokenizer.ggml.tokens"
    # The count follows the key, the type "array" and the type of its items.
    (rows,) = struct.unpack_from("<Q", found[tokens], len(_string(tokens)) + 8)
    shapes = {
        "token_embd": (_WIDTH, rows),
        **dict.fromkeys(("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"), (_WIDTH,)),
        **{f"blk.0.{name}": (_WIDTH, _WIDTH) for name in _MATRICES},
    }
    header = b"GGUF" + struct.pack("<IQQ", 3, len(shapes), len(entries)) + b"".join(entries)
    offset = 0
    for name, shape in shapes.items():
        kind, size = (_HALF_FLOATS, 2) if len(shape) == 2 else (_FLOATS, 4)
        header += _string(f"{name}.weight") + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, offset)
        offset += size * prod(shape)
    return header + bytes(-len(header) % 32 + offset)


def without_tensors(keys: dict[str, Json]) -> bytes:
    return b"GGUF" + struct.pack("<IQQ", 3, 0, len(keys)) + b"".join(_entries(keys))


def _entries(keys: dict[str, Json]) -> list[bytes]:
    return [_string(key) + struct.pack("<I", _KINDS[type(value)]) + _packed(value) for key, value in keys.items()]


def _packed(value: Json) -> bytes:
    if isinstance(value, list):
        # llama.cpp wants the integers of an array signed.
        kind = _INT32 if type(value[0]) is int else _KINDS[type(value[0])]
        return struct.pack("<IQ", kind, len(value)) + b"".join(map(_packed, value))
    return _string(value) if isinstance(value, str) else struct.pack(f"<{_NUMBERS[_KINDS[type(value)]]}", value)


def _string(text: str) -> bytes:
    return struct.pack("<Q", len(text.encode())) + text.encode()
