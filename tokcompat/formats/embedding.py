"""The embedding's size and what an adapter trains, from configs and safetensors headers. No weight is ever read."""

from __future__ import annotations

import json
import re
from collections.abc import Collection
from contextlib import suppress

from tokcompat.core import limits
from tokcompat.core.contract import Embedding, Spot, Stated
from tokcompat.core.errors import TokcompatError, Unavailable
from tokcompat.core.json_types import Json, JsonObject
from tokcompat.core.names import ADAPTER_CONFIG
from tokcompat.core.source import INPUT_LAYER, OUTPUT_LAYER, SETUP, Adapter, File, Source
from tokcompat.formats.documents import read_object
from tokcompat.formats.side_files import MODEL_CONFIG, SideFiles, model_values

# An adapter keeps a module's weight within its wrapper.
_WRAPPERS = r"(\.modules_to_save|\.token_adapter|\.base_layer|\.default)*"
_INPUTS, _OUTPUTS = (rf"(^|\.)({names}){_WRAPPERS}\.weight$" for names in (INPUT_LAYER, OUTPUT_LAYER))
_TRAINED_PARTS = rf"({INPUT_LAYER}|{OUTPUT_LAYER})\..*(lora_|trainable_tokens)"
_INDEX = "model.safetensors.index.json"
_WIDTHS = ("embedding_size", "hidden_size", "n_embd", "d_model", "dim")

# The shape and the type of each tensor that token IDs index, by its name.
Tensors = dict[str, tuple[tuple[int, int], str]]


def read_embedding(source: Source, files: SideFiles, tied_by_class: bool = True) -> Embedding:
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
    tensors = {tensor: (*facts, name) for name, found in headers.items() for tensor, facts in (found or {}).items()}
    if matrices := [facts for tensor, facts in tensors.items() if re.search(_INPUTS, tensor)]:
        (count, width), dtype, name = max(matrices)
        rows["weights"] = Stated(count, Spot(name))
    unread = tuple(name for name in weights if headers.get(name) is None)
    # A tied output layer is not saved. An adapter may save it all the same.
    has_output = any(re.search(_OUTPUTS, each) for each in (*tensors, *_shards(source)))
    is_shown = matrices and ADAPTER_CONFIG not in source.files
    tied = not has_output if is_shown else tied_by_class
    tied = config["tie_word_embeddings"].value is not False if "tie_word_embeddings" in config else tied
    if ADAPTER_CONFIG not in source.files:
        adapter = source.training.adapter if source.training else None
        return Embedding(rows, width, tied, dtype, unread, adapter, Spot(SETUP, ("adapter",)))
    # The base model is resized before the adapter is loaded, so its own size says nothing.
    rows.pop("config", None)
    adapter = _adapter(read_object(source.files[ADAPTER_CONFIG]), None if unread or not weights else tensors)
    return Embedding(rows, width, tied, dtype, unread, adapter, Spot(ADAPTER_CONFIG, ("modules_to_save",)))


def _adapter(config: JsonObject, tensors: Collection[str] | None) -> Adapter:
    """What the config says is trained counts if the weights hold it. `tensors` is None where they are out of reach."""
    indices = config.get("trainable_token_indices") or config.get("token_indices")
    if tensors is None:
        return Adapter.of((str(config.get(key)) for key in ("modules_to_save", "target_modules")), indices)
    saved = [each for each in tensors if re.search(_TRAINED_PARTS, each) is None]
    listed, held = Adapter.of([str(config.get("modules_to_save"))], None), Adapter.of(saved, None)
    has_single_rows = any("trainable_tokens" in each for each in tensors)
    by_lora = Adapter.of((each for each in tensors if "lora_" in each), indices if has_single_rows else None)
    inputs, outputs = (
        lora or (said and has) for lora, said, has in zip(by_lora[:2], listed[:2], held[:2], strict=True)
    )
    return by_lora._replace(trains_inputs=bool(inputs), trains_outputs=bool(outputs))


def has_same_rows(old: Source, new: Source) -> bool:
    """Whether all the weights are in reach, and their headers say the same of the embedding."""
    headers = _headers(new)
    return list(headers) == _weights(new) and headers == _headers(old)


def _headers(source: Source) -> dict[str, Tensors | None]:
    """For the weights that are in reach."""
    found = {}
    for name in _weights(source):
        with suppress(Unavailable):
            if source.files[name].header_in_reach:
                found[name] = _embeddings(source.files[name])
    return found


def _weights(source: Source) -> list[str]:
    """Without the shards that the index says hold no embedding, since each may cost a download."""
    shards = _shards(source)
    skipped = set(shards.values()) - {shard for tensor, shard in shards.items() if re.search(_INPUTS, tensor)}
    return [name for name in source.files if name.endswith(".safetensors") and name not in skipped]


def _shards(source: Source) -> dict[str, str]:
    """The file of each tensor, by the index."""
    if _INDEX in source.files and source.files[_INDEX].header_in_reach:
        with suppress(TokcompatError, LookupError, AttributeError):
            return {tensor: str(shard) for tensor, shard in read_object(source.files[_INDEX])["weight_map"].items()}
    return {}


def _embeddings(file: File) -> Tensors | None:
    """None if the header is damaged, which is no fault of the tokenizer's."""
    with file.open() as stream:
        size = int.from_bytes(stream.read(8), "little")
        data = stream.read(size) if size <= min(file.size, limits.SIDE_FILE_BYTES) else b""
    try:
        header: dict[str, Json] = json.loads(data)
        found = {
            name: each for name, each in header.items() if re.search(f"{_INPUTS}|{_OUTPUTS}|{_TRAINED_PARTS}", name)
        }
        shapes = {name: each["shape"] for name, each in found.items() if len(each["shape"]) == 2}
        return {name: ((int(shape[0]), int(shape[1])), str(found[name]["dtype"])) for name, shape in shapes.items()}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError):
        return None
