"""A GGUF's tokenizer on a model of a few zeros, which llama.cpp loads in a moment whatever the real one weighs."""

from __future__ import annotations

import struct
from math import prod

from tokcompat.core.errors import TokcompatError
from tokcompat.core.source import File
from tokcompat.formats.gguf_metadata import raw_entries

_WIDTH = 32
_UINT32, _FLOAT32, _STRING = 4, 6, 8
_HALF_FLOATS, _FLOATS = 1, 0
_SIZES = {
    "context_length": 256,
    "embedding_length": _WIDTH,
    "feed_forward_length": _WIDTH,
    "block_count": 1,
    "attention.head_count": 1,
}
_MATRICES = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_down", "ffn_up")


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
    entries.append(_string("general.architecture") + struct.pack("<I", _STRING) + _string("llama"))
    entries += [_string(f"llama.{key}") + struct.pack("<II", _UINT32, size) for key, size in _SIZES.items()]
    entries.append(_string("llama.attention.layer_norm_rms_epsilon") + struct.pack("<If", _FLOAT32, 1e-5))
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


def _string(text: str) -> bytes:
    return struct.pack("<Q", len(text)) + text.encode()
