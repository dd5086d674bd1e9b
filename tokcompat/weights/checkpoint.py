"""A folder's weights, and which of their tensors have one row for each token."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

from tokcompat.core.errors import BrokenFile, TokcompatError
from tokcompat.core.source import Source
from tokcompat.formats.documents import read_object
from tokcompat.weights.safetensors import FLOAT_BYTES, Shard, Tensor, read_shard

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
_MAYBE_EMBEDDING = re.compile(r"(^|\.)embeddings?\.weight$")
_MAYBE_OUTPUT = re.compile(r"(^|\.)(output|output_layer|output_projection|proj_out|head|decoder)\.(weight|bias)$")
# These are as long as the vocabulary only by chance.
_NOT_BY_TOKEN = re.compile(
    r"(attn|attention|mlp|ffn|feed_forward|experts|intermediate|dense|norm|\bln_|\bfc\d|position|wpe).*\b(weight|bias)$"
    r"|position_ids$",
    re.I,
)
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
    """The user's word on tensors whose names do not tell, as glob patterns."""

    move: Sequence[str] = ()
    keep: Sequence[str] = ()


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
    """Raises rather than guess at a tensor that may be indexed by token."""
    tensors = [each for each in checkpoint.tensors if each.shape and each.size and not _matches(each, choice.keep)]
    certain = [
        each
        for each in tensors
        if _matches(each, choice.move) or _EMBEDDING.search(each.name) or _OUTPUT.search(each.name)
    ]
    rows = _row_count(checkpoint, certain, tokens)
    found: list[Tensor] = []
    unclear: list[Tensor] = []
    for tensor in tensors:
        if tensor in certain:
            found.append(tensor)
        elif rows in tensor.shape and not _NOT_BY_TOKEN.search(tensor.name):
            is_known = _MAYBE_EMBEDDING.search(tensor.name) or _MAYBE_OUTPUT.search(tensor.name)
            (found if is_known else unclear).append(tensor)
    if unclear:
        cause = f"tokcompat cannot tell whether token IDs index {_described(unclear)}."
        fix = "Name each with --tensor if they do, or with --keep-tensor if they do not."
        raise TokcompatError(cause, fix, unclear[0].file.path)
    if not found:
        cause = f"No tensor is named like an embedding, or has {rows:,} rows."
        raise TokcompatError(cause, "Name the embedding and the output layer with --tensor.", checkpoint.source.path)
    for tensor in found:
        if tensor.dtype not in FLOAT_BYTES:
            cause = f"{tensor.name} is quantized: its type is {tensor.dtype}."
            raise TokcompatError(cause, _UNQUANTIZED_FIRST, tensor.file.path)
    return tuple(_with_role(tensor, rows) for tensor in found)


def require_one_vocabulary(found: Sequence[TokenTensor]) -> None:
    if other := next((each.tensor for each in found if each.rows != found[0].rows), None):
        cause = f"{_described([found[0].tensor, other])} have different numbers of rows."
        raise TokcompatError(cause, "Name the one that serves another vocabulary with --keep-tensor.", other.file.path)


def reject_unknown_names(choice: TensorChoice, *checkpoints: Checkpoint) -> None:
    for pattern in (*choice.move, *choice.keep):
        if not any(_matches(tensor, [pattern]) for checkpoint in checkpoints for tensor in checkpoint.tensors):
            raise TokcompatError(f"No tensor is named {pattern}.", "Check the name.", checkpoints[0].source.path)


def stated_rows(config: Mapping[str, Any]) -> int | None:
    """A multimodal model's own vocab_size is often a leftover; the text model's is the one that is built."""
    for table in (config.get("text_config"), config):
        if isinstance(table, dict) and type(table.get("vocab_size")) is int:
            return int(table["vocab_size"])
    return None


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


def _with_role(tensor: Tensor, rows: int) -> TokenTensor:
    axis = min(range(len(tensor.shape)), key=lambda each: abs(tensor.shape[each] - rows))
    if tensor.size == tensor.shape[axis] * FLOAT_BYTES[tensor.dtype]:
        return TokenTensor(tensor, axis, "output bias")
    if _EMBEDDING.search(tensor.name) or _MAYBE_EMBEDDING.search(tensor.name):
        return TokenTensor(tensor, axis, "embedding")
    is_output = _OUTPUT.search(tensor.name) or _MAYBE_OUTPUT.search(tensor.name)
    return TokenTensor(tensor, axis, "output layer" if is_output else "tensor")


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
