"""The size of the embedding matrix, from config.json and safetensors headers. No weight is ever read."""

from __future__ import annotations

import json
import re
from typing import Any

from tokcompat import limits
from tokcompat.contract import Embedding, Spot, Stated
from tokcompat.formats.side_files import MODEL_CONFIG, SideFiles, model_values
from tokcompat.sources import File, Source

_TENSOR = re.compile(
    r"(^|\.)(embed_tokens|wte|word_embeddings|shared|embed_in|tok_embeddings|token_embedding)\.weight$"
)
_WIDTHS = ("embedding_size", "hidden_size", "n_embd", "d_model", "dim")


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
    weights = {name: file for name, file in source.files.items() if name.endswith(".safetensors") and not file.remote}
    matrices = [(shape, kind, name) for name, file in weights.items() for shape, kind in _embeddings(file)]
    if matrices:
        (count, width), dtype, name = max(matrices)
        rows["weights"] = Stated(count, Spot(name))
    tied = config["tie_word_embeddings"].value is not False if "tie_word_embeddings" in config else True
    return Embedding(rows, width, tied, dtype)


def _embeddings(file: File) -> list[tuple[tuple[int, int], str]]:
    """Damaged weights are no fault of the tokenizer's, so a header that cannot be read says nothing."""
    with file.open() as stream:
        size = int.from_bytes(stream.read(8), "little")
        data = stream.read(size) if size <= min(file.size, limits.SIDE_FILE_BYTES) else b""
    try:
        header: dict[str, Any] = json.loads(data)
        found = [(tensor["shape"], str(tensor["dtype"])) for name, tensor in header.items() if _TENSOR.search(name)]
        return [((int(shape[0]), int(shape[1])), kind) for shape, kind in found if len(shape) == 2]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError):
        return []
