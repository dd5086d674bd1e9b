"""`remap --apply`: plans a folder with the new tokenizer, and the old weights' rows moved to its IDs."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import Any, NamedTuple

from tokcompat.core.errors import TokcompatError
from tokcompat.core.names import CALLERS_CONFIGS
from tokcompat.core.source import File, Source
from tokcompat.formats import inventory
from tokcompat.formats.documents import read_object
from tokcompat.formats.side_files import PROCESSOR_CONFIG
from tokcompat.sources.folder import disk_file
from tokcompat.weights import model_configs
from tokcompat.weights.checkpoint import (
    INDEX,
    TensorChoice,
    TokenTensor,
    folder_on_disk,
    open_checkpoint,
    reject_quantized,
    reject_unknown_names,
    require_one_vocabulary,
    token_tensors,
)
from tokcompat.weights.obstacles import obstacles
from tokcompat.weights.remapping import Matched, Remap, Renumbering
from tokcompat.weights.rows import RowPlan, plan_rows
from tokcompat.weights.writing import Folder

# Settings, code and notes, and the modules of sentence-transformers. Any other file may hold rows in the old order.
_CARRIED = re.compile(r"[^/]*(config\w*\.json|\.py|\.md)|modules\.json|(LICENSE|NOTICE)[^/]*|\d+_(Pooling|Dense)/.+")
_CONVENTIONAL_NAMES = {"tokenizer.json": "tokenizer.json", "sentencepiece": "tokenizer.model", "vocab.txt": "vocab.txt"}


@dataclass(frozen=True)
class Plan:
    remap: Remap
    folder: Folder
    # Tokens whose rows start from a mean.
    started: int
    settings: tuple[Setting, ...]
    # What the old folder holds and the new one will not.
    left_out: tuple[str, ...]


class Setting(NamedTuple):
    """One that changes."""

    file: str
    key: str
    old: Any
    new: Any


def plan(old: Source, new: Source, choice: TensorChoice, match: Callable[[Source, Source], Matched]) -> Plan:
    """Reads no weights. Whatever can be refused is refused here."""
    checkpoint = open_checkpoint(old)
    reject_quantized(checkpoint)
    reject_unknown_names(choice, checkpoint)
    tokenizer = _tokenizer_files(new)
    matched = match(old, _beside_config(new, tokenizer, old))
    moving = token_tensors(checkpoint, choice, len(matched.old.tokens))
    require_one_vocabulary(checkpoint, moving)
    _require_fitting(matched, moving[0])
    rows = plan_rows(matched.remap, moving[0].rows)
    moves = Renumbering(matched, moving[0].rows, len(rows.source))
    theirs = {name: read_object(file) for name, file in new.files.items() if model_configs.is_config(name)}
    for obstacle in obstacles(checkpoint, theirs.get("config.json", {}), moving, moves, bool(choice.move)):
        raise obstacle

    everything = _all_files(old)
    carried = _carried(old, everything)
    stated = {name: file for name, file in carried.items() if model_configs.is_config(name) and name not in tokenizer}
    stated |= {name: old.files[name] for name in model_configs.CONFIGS if name in old.files}
    documents, settings = _updated_configs(stated, theirs, moves, choice)
    if checkpoint.index is not None:
        documents[INDEX] = _updated_index(checkpoint.index, moving, rows)
    copies = {name: file for name, file in (carried | tokenizer).items() if name not in documents}
    written = {name.partition("/")[0] for name in (*copies, *documents, *checkpoint.shards)}
    return Plan(
        matched.remap,
        Folder(copies, documents, checkpoint.shards, moving, rows),
        sum(1 for id in matched.new.tokens if rows.source[id] < 0),
        tuple(settings),
        tuple(sorted({name.partition("/")[0] for name in everything} - written)),
    )


def _require_fitting(matched: Matched, embedding: TokenTensor) -> None:
    """Some published models have added tokens with no row, but none lacks a row for an ordinary token."""
    old = matched.old
    if any(id >= embedding.rows and token not in old.added_by_text for id, token in old.tokens.items()):
        cause = f"{embedding.tensor.name} has {embedding.rows:,} rows, and OLD's tokenizer has {len(old.tokens):,} IDs."
        fix = "OLD must hold the tokenizer that these weights were trained with."
        raise TokcompatError(cause, fix, embedding.tensor.file.path)


def _tokenizer_files(source: Source) -> dict[str, File]:
    if source.only is not None:
        kind = inventory.formats(source)[source.only]
        if kind == "gguf":
            raise TokcompatError(
                "A GGUF file cannot be a folder's tokenizer.", "Name the tokenizer's own files.", source.path
            )
        if kind in _CONVENTIONAL_NAMES and not inventory.is_conventional(source.only):
            return {_CONVENTIONAL_NAMES[kind]: source.files[source.only]}
    names = inventory.tokenizer_files(source) - set(model_configs.CONFIGS)
    return {name: source.files[name] for name in sorted(names) if not name.endswith((".safetensors", ".gguf"))}


def _beside_config(new: Source, tokenizer: Mapping[str, File], old: Source) -> Source:
    """The new tokenizer as it will be loaded: the model's config.json can choose its class, and so its IDs."""
    config = {name: file for name, file in old.files.items() if name == "config.json"}
    return replace(new, files={**tokenizer, **config}, only=None)


def _updated_configs(
    stated: Mapping[str, File], theirs: Mapping[str, Mapping[str, Any]], moves: Renumbering, choice: TensorChoice
) -> tuple[dict[str, Mapping[str, Any]], list[Setting]]:
    before: dict[str, Mapping[str, Any]] = {name: read_object(file) for name, file in stated.items()}
    changes = {
        name: model_configs.changes(before[name], theirs.get(name, {}), moves, choice.keep_keys, file.path)
        for name, file in stated.items()
    }
    if (name := "generation_config.json") in theirs.keys() - stated.keys():
        # Saving the old model again writes this file, with the IDs of its config.json.
        before[name] = theirs[name]
        shared = [each for each in changes.get("config.json", ()) if each[0].value is not None]
        changes[name] = [
            (entry, new) for entry, new in shared if model_configs.at(theirs[name], entry.path) == entry.value
        ]
    written = [name for name in before if changes[name] or name in model_configs.CONFIGS]
    settings = [Setting(name, entry.name, entry.value, new) for name in written for entry, new in changes[name]]
    return {name: model_configs.updated(before[name], changes[name]) for name in written}, settings


def _updated_index(index: Mapping[str, Any], moving: tuple[TokenTensor, ...], rows: RowPlan) -> Mapping[str, Any]:
    if not isinstance(index.get("metadata"), dict):
        return index
    pairs = [(each.tensor, each.resized(rows.rows_for(each))) for each in moving]
    growth = {
        "total_size": sum(new.size - old.size for old, new in pairs),
        "total_parameters": sum(prod(new.shape) - prod(old.shape) for old, new in pairs),
    }
    totals = {key: index["metadata"][key] + growth[key] for key in growth if type(index["metadata"].get(key)) is int}
    return {**index, "metadata": index["metadata"] | totals}


def _all_files(source: Source) -> dict[str, File]:
    """A source lists only what may matter to a tokenizer."""
    folder = folder_on_disk(source)
    if folder is None:
        return dict(source.files)
    found = [*folder.glob("[!.]*"), *folder.glob("[0-9]*/*")]
    return {path.relative_to(folder).as_posix(): disk_file(path) for path in found}


def _carried(old: Source, everything: Mapping[str, File]) -> dict[str, File]:
    replaced = inventory.tokenizer_files(old) - {PROCESSOR_CONFIG, *CALLERS_CONFIGS}
    return {
        name: file
        for name, file in everything.items()
        if _CARRIED.fullmatch(name) and name not in replaced and file.size
    }
