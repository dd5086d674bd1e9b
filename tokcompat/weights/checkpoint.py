"""A folder's weights, and which of their tensors have one row for each token."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from math import prod
from pathlib import Path
from typing import Any, Literal

from tokcompat.core.errors import BrokenFile, TokcompatError
from tokcompat.core.source import Source
from tokcompat.formats.documents import read_object
from tokcompat.weights.architectures import architecture, known, short_name
from tokcompat.weights.model_configs import is_near, stated_rows
from tokcompat.weights.safetensors import FLOAT_BYTES, INTEGER_BYTES, Shard, Tensor, read_shard

SINGLE, INDEX = "model.safetensors", "model.safetensors.index.json"
PICKLES = (".bin", ".pt", ".pth", ".ckpt")

_EMBEDDING = re.compile(
    r"(^|\.)(embed_tokens(_per_layer)?|wte|word_embeddings?|shared|embed_in|tok_embeddings|token_embedding"
    r"|tokens_embed)\.weight$"
)
_OUTPUT = re.compile(
    r"(^|\.)(((generator_)?lm_head|predictions)(\.decoder)?|embed_out|vocab_projector|lm_loss)\.(weight|bias)$"
    r"|(^|\.)final_logits_bias$"
)
# Other tensors go by these names too, so they count only with the embedding's number of rows.
_MAYBE_EMBEDDING = re.compile(r"^(\w+\.)?embeddings?\.weight$")
_MAYBE_OUTPUT = re.compile(r"^(\w+\.)?(output|output_layer|output_projection|proj_out|head|decoder)\.(weight|bias)$")
# A table may hold several rows for each token, so an unknown one is in doubt however long it is.
_TABLE = re.compile(r"emb|table|vocab|token")
# Gemma 3n's table of this name stops short of the vocabulary, and is still indexed by ID.
_PER_LAYER = "embed_tokens_per_layer"
_INSIDE_THE_MODEL = re.compile(r"\.\d+\.\w+\.\w+|position|wpe")
_HASHED = re.compile(r"(ngram_embedding|engram|hash)(\b|_)")
_QUANTIZED = re.compile(r"\.(qweight|qzeros|scales|weight_packed|weight_scale(_inv)?|absmax|SCB)$")
_UNQUANTIZED_FIRST = "Use the checkpoint in float32, float16 or bfloat16, and quantize the result."


@dataclass(frozen=True)
class Checkpoint:
    source: Source
    # By file name.
    shards: Mapping[str, Shard]
    config: Mapping[str, Any]
    index: Mapping[str, Any] | None

    @property
    def tensors(self) -> Iterator[Tensor]:
        return (tensor for shard in self.shards.values() for tensor in shard.tensors)


@dataclass(frozen=True)
class TensorChoice:
    """The user's word on tensors and config keys whose names do not tell, as glob patterns."""

    move: Sequence[str] = ()
    keep: Sequence[str] = ()
    keep_keys: Sequence[str] = ()


@dataclass(frozen=True)
class TokenTensor:
    tensor: Tensor
    # The dimension that IDs index.
    axis: int
    role: Literal["embedding", "output layer", "output bias", "tensor"]

    @property
    def rows(self) -> int:
        return self.tensor.shape[self.axis]

    def resized(self, rows: int) -> Tensor:
        shape = (*self.tensor.shape[: self.axis], rows, *self.tensor.shape[self.axis + 1 :])
        return replace(self.tensor, shape=shape, size=self.tensor.size // self.rows * rows)


def open_checkpoint(source: Source) -> Checkpoint:
    """The files that transformers would load, or else every safetensors file."""
    files = source.files
    index = read_object(files[INDEX]) if INDEX in files and SINGLE not in files else None
    if index is not None:
        names = _shard_names(source, index)
    elif SINGLE in files:
        names = [SINGLE]
    else:
        names = [name for name in files if name.endswith(".safetensors") and not name.startswith("adapter_")]
    if not names:
        raise _no_weights(source)
    config = read_object(files["config.json"]) if "config.json" in files else {}
    return Checkpoint(source, {name: read_shard(files[name]) for name in names}, config, index)


def reject_quantized(checkpoint: Checkpoint) -> None:
    """A quantized layer is spread over tensors that pack or group its rows."""
    for key in ("quantization_config", "quantization"):
        if checkpoint.config.get(key):
            path = checkpoint.source.files["config.json"].path
            raise TokcompatError(f"The weights are quantized, as {key} says.", _UNQUANTIZED_FIRST, path)
    for tensor in checkpoint.tensors:
        if _QUANTIZED.search(tensor.name):
            cause = f"The weights are quantized, as {tensor.name} shows."
            raise TokcompatError(cause, _UNQUANTIZED_FIRST, tensor.file.path)


def token_tensors(checkpoint: Checkpoint, choice: TensorChoice, tokens: int) -> tuple[TokenTensor, ...]:
    """The longest comes first. Raises rather than guess at a tensor that may be indexed by token."""
    tensors = [each for each in checkpoint.tensors if each.shape and each.size]
    named = [each for each in tensors if _matches(each, choice.move) or _has_usual_name(each)]
    rows = _row_count(checkpoint, [each for each in named if not _matches(each, choice.keep)], tokens)
    is_known_model = architecture(checkpoint.config.get("model_type")) is not None
    found: list[Tensor] = []
    unclear: list[Tensor] = []
    for tensor in tensors:
        name = short_name(tensor.name)
        fits = any(is_near(length, tokens, rows) for length in tensor.shape)
        is_by_token = _has_usual_name(tensor) or (fits and name in known().token_axes)
        if _matches(tensor, choice.keep):
            if is_by_token and (fits or is_known_model or _PER_LAYER in name):
                cause = f"{tensor.name} has a row for each token, so it cannot be left as it is."
                raise TokcompatError(cause, "Do not name it with --keep-tensor.", tensor.file.path)
        elif is_by_token or _matches(tensor, choice.move):
            found.append(tensor)
        elif _is_by_chance(tensor, is_known_model) or _HASHED.search(tensor.name):
            continue
        elif rows in tensor.shape and (_MAYBE_EMBEDDING.search(tensor.name) or _MAYBE_OUTPUT.search(tensor.name)):
            found.append(tensor)
        elif fits or (max(tensor.shape) > rows and _TABLE.search(name)):
            unclear.append(tensor)
    if unclear:
        cause = f"tokcompat cannot tell whether token IDs index {_described(unclear)}."
        fix = "Read the model's code. Name each with --tensor if they do, or with --keep-tensor if IDs play no part."
        raise TokcompatError(cause, fix, unclear[0].file.path)
    if not found:
        cause = f"No tensor is named like an embedding, or has {rows:,} rows."
        raise TokcompatError(cause, "Name the embedding and the output layer with --tensor.", checkpoint.source.path)
    return tuple(sorted((_with_role(tensor, rows) for tensor in found), key=lambda each: -each.rows))


def require_one_vocabulary(checkpoint: Checkpoint, found: Sequence[TokenTensor]) -> None:
    longest, shortest, facts = found[0], found[-1], architecture(checkpoint.config.get("model_type"))
    if longest.rows != shortest.rows and not (facts and facts.is_uneven):
        cause = f"{_described([longest.tensor, shortest.tensor])} have different numbers of rows."
        fix = "If one serves another vocabulary, such as audio codes, name it with --keep-tensor."
        if facts or is_near(shortest.rows, longest.rows, longest.rows) or _PER_LAYER in shortest.tensor.name:
            fix = "Keep this model's tokenizer: tokcompat does not know how they share out the IDs."
        raise TokcompatError(cause, fix, shortest.tensor.file.path)


def hashed_tensors(checkpoint: Checkpoint) -> list[Tensor]:
    """Tables that are indexed by a hash of several IDs."""
    return [tensor for tensor in checkpoint.tensors if _HASHED.search(tensor.name) and len(tensor.shape) > 1]


def reject_unknown_names(choice: TensorChoice, *checkpoints: Checkpoint) -> None:
    for pattern in (*choice.move, *choice.keep):
        if not any(_matches(tensor, [pattern]) for checkpoint in checkpoints for tensor in checkpoint.tensors):
            raise TokcompatError(f"No tensor is named {pattern}.", "Check the name.", checkpoints[0].source.path)


def folder_on_disk(source: Source) -> Path | None:
    folder = Path(source.path)
    return folder if source.revision is None and source.only is None and folder.is_dir() else None


def _row_count(checkpoint: Checkpoint, certain: list[Tensor], tokens: int) -> int:
    stated = stated_rows(checkpoint.config) or tokens
    lengths = [length for tensor in certain for length in tensor.shape]
    if stated in lengths:
        return stated
    # Rows come first, except in a tensor that the user named.
    usual = [tensor.shape[0] for tensor in certain if len(tensor.shape) == 2 and _EMBEDDING.search(tensor.name)]
    return min(usual or lengths or [stated], key=lambda length: abs(length - tokens))


def _has_usual_name(tensor: Tensor) -> bool:
    return bool(_EMBEDDING.search(tensor.name) or _OUTPUT.search(tensor.name))


def _is_by_chance(tensor: Tensor, is_known_model: bool) -> bool:
    """Unknown code may give a head any name, so there only those of layers and positions are trusted."""
    is_trusted = is_known_model or _INSIDE_THE_MODEL.search(tensor.name)
    return bool(is_trusted) and short_name(tensor.name) in known().other_tensors


def _with_role(tensor: Tensor, rows: int) -> TokenTensor:
    name, path = tensor.name, tensor.file.path
    axis = known().token_axes.get(short_name(name), len(tensor.shape))
    # The only integers that are known to be no quantized weights: DeepSeek V4's experts for each token.
    if tensor.dtype not in (INTEGER_BYTES if name.endswith(".tid2eid") else FLOAT_BYTES):
        raise TokcompatError(f"{name} is quantized: its type is {tensor.dtype}.", _UNQUANTIZED_FIRST, path)
    if axis >= len(tensor.shape):
        if tensor.shape.count(rows) > 1 and not _has_usual_name(tensor):
            cause = f"tokcompat cannot tell which axis of {_described([tensor])} token IDs index."
            raise TokcompatError(cause, "Keep this model's tokenizer.", path)
        axis = min(range(len(tensor.shape)), key=lambda each: abs(tensor.shape[each] - rows))
    if prod(tensor.shape) == tensor.shape[axis] and tensor.dtype in FLOAT_BYTES:
        return TokenTensor(tensor, axis, "output bias")
    if _EMBEDDING.search(name) or _MAYBE_EMBEDDING.search(name):
        return TokenTensor(tensor, axis, "embedding")
    return TokenTensor(tensor, axis, "output layer" if _OUTPUT.search(name) or _MAYBE_OUTPUT.search(name) else "tensor")


def _matches(tensor: Tensor, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(tensor.name, pattern) for pattern in patterns)


def _described(tensors: list[Tensor]) -> str:
    shown = ", ".join(f"{tensor.name} {list(tensor.shape)}" for tensor in tensors[:5])
    return shown if len(tensors) <= 5 else f"{shown} and {len(tensors) - 5:,} more"


def _shard_names(source: Source, index: Mapping[str, Any]) -> list[str]:
    path, places = source.files[INDEX].path, index.get("weight_map")
    if not isinstance(places, dict):
        raise BrokenFile("The index has no weight_map.", "Save the model again.", path)
    names = sorted(set(map(str, places.values())))
    for name in names:
        if name not in source.files:
            raise BrokenFile(f"The index lists {name}, which is not in the folder.", "Fetch every shard.", path)
    return names


def _no_weights(source: Source) -> TokcompatError:
    folder = folder_on_disk(source)
    names = sorted(each.name for each in folder.iterdir()) if folder else list(source.files)
    if any(name.startswith("adapter_model") for name in names):
        return TokcompatError("The folder holds only an adapter.", "Merge it into its base model first.", source.path)
    for name in names:
        path = f"{source.path}/{name}"
        if name.endswith(PICKLES) and name != "training_args.bin":
            cause = "These weights are pickled, and loading a pickle can run code."
            return TokcompatError(cause, "Save them as safetensors, as `save_pretrained` does.", path)
        if name.endswith(".gguf"):
            return TokcompatError("These weights are in GGUF.", "Use the safetensors that they were made from.", path)
    return TokcompatError("There are no safetensors weights here.", "Name the model's folder.", source.path)
