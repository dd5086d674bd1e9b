"""The size of the embedding matrix, from config.json and safetensors headers. No weight is ever read."""

from __future__ import annotations

import json
import re
from contextlib import suppress

from tokcompat.core import limits
from tokcompat.core.contract import Embedding, Spot, Stated
from tokcompat.core.errors import TokcompatError, Unavailable
from tokcompat.core.json_types import Json
from tokcompat.core.source import File, Source
from tokcompat.formats.documents import read_object
from tokcompat.formats.side_files import MODEL_CONFIG, SideFiles, model_values

_TENSOR = re.compile(
    r"(^|\.)(embed_tokens|wte|word_embeddings|shared|embed_in|tok_embeddings|token_embedding)\.weight$"
)
_INDEX = "model.safetensors.index.json"
_WIDTHS = ("embedding_size", "hidden_size", "n_embd", "d_model", "dim")

# Each with its shape and type.
Matrices = list[tuple[tuple[int, int], str]]


def read_embedding(source: Source, files: SideFiles) -> Embedding:
    config = model_values(files, r"\w+", (MODEL_CONFIG,))
    numbers = {key: stated for key, stated in config.items() if type(stated.value) is int}
    # A multimodal model's own vocab_size is often a leftover; the text model's is the one that is built.
    nested = files.get(MODEL_CONFIG, {}).get("text_config")
    if isinstance(nested, dict):
        numbers |= {
            key: Stated(value, Spot(MODEL_CONFIG, ("text_config", key)))
            for key, value in nested.items()
            if type(value) is int
        }
    rows = {"config": numbers["vocab_size"]} if "vocab_size" in numbers else {}
    width = next((numbers[key].value for key in _WIDTHS if key in numbers), None)
    dtype = next((str(config[key].value) for key in ("dtype", "torch_dtype") if key in config), None)
    weights, headers = _weights(source), _headers(source)
    matrices = [(shape, kind, name) for name, found in headers.items() for shape, kind in found or ()]
    if matrices:
        (count, width), dtype, name = max(matrices)
        rows["weights"] = Stated(count, Spot(name))
    tied = config["tie_word_embeddings"].value is not False if "tie_word_embeddings" in config else True
    return Embedding(rows, width, tied, dtype, unread=tuple(name for name in weights if headers.get(name) is None))


def has_same_rows(old: Source, new: Source) -> bool:
    """Whether all the weights are in reach, and their headers say the same of the embedding."""
    headers = _headers(new)
    return list(headers) == _weights(new) and headers == _headers(old)


def _headers(source: Source) -> dict[str, Matrices | None]:
    """For the weights that are in reach."""
    found = {}
    for name in _weights(source):
        with suppress(Unavailable):
            if source.files[name].header_in_reach:
                found[name] = _embeddings(source.files[name])
    return found


def _weights(source: Source) -> list[str]:
    """Without the shards that the index says hold no embedding, since each may cost a download."""
    skipped: set[str] = set()
    if _INDEX in source.files and source.files[_INDEX].header_in_reach:
        with suppress(TokcompatError, LookupError, TypeError, AttributeError):
            shards = read_object(source.files[_INDEX])["weight_map"]
            skipped = set(shards.values()) - {shard for tensor, shard in shards.items() if _TENSOR.search(tensor)}
    return [name for name in source.files if name.endswith(".safetensors") and name not in skipped]


def _embeddings(file: File) -> Matrices | None:
    """None if the header is damaged, which is no fault of the tokenizer's."""
    with file.open() as stream:
        size = int.from_bytes(stream.read(8), "little")
        data = stream.read(size) if size <= min(file.size, limits.SIDE_FILE_BYTES) else b""
    try:
        header: dict[str, Json] = json.loads(data)
        found = [(tensor["shape"], str(tensor["dtype"])) for name, tensor in header.items() if _TENSOR.search(name)]
        return [((int(shape[0]), int(shape[1])), kind) for shape, kind in found if len(shape) == 2]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError):
        return None
