"""What `remap --apply` will write: the new tokenizer, with the old weights' rows moved to its IDs."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import Any, NamedTuple

from tokcompat.core.errors import TokcompatError
from tokcompat.core.source import File, Source
from tokcompat.formats import inventory
from tokcompat.formats.documents import read_object
from tokcompat.formats.side_files import PROCESSOR_CONFIG
from tokcompat.sources.folder import disk_file
from tokcompat.sources.names import CALLERS_CONFIGS
from tokcompat.weights import configs
from tokcompat.weights.checkpoint import (
    INDEX,
    Checkpoint,
    TensorChoice,
    TokenTensor,
    folder_on_disk,
    open_checkpoint,
    reject_quantized,
    reject_unknown_names,
    require_one_vocabulary,
    stated_rows,
    token_tensors,
)
from tokcompat.weights.remapping import Matched, Remap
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
    require_one_vocabulary(moving)
    _require_fitting(matched, moving[0])
    rows = plan_rows(matched.remap, moving[0].rows)

    stated = {name: read_object(old.files[name]) for name in configs.CONFIGS if name in old.files}
    documents = _updated_configs(stated, new, checkpoint, _renumbering(matched, checkpoint, rows, moving[0].rows))
    settings = [Setting(name, *each) for name in stated for each in _differences(stated[name], documents[name])]
    if checkpoint.index is not None:
        documents[INDEX] = _updated_index(checkpoint.index, moving, len(rows.source))
    everything = _all_files(old)
    copies = {name: file for name, file in (_carried(old, everything) | tokenizer).items() if name not in documents}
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
    names = inventory.tokenizer_files(source) - set(configs.CONFIGS)
    return {name: source.files[name] for name in sorted(names) if not name.endswith((".safetensors", ".gguf"))}


def _beside_config(new: Source, tokenizer: Mapping[str, File], old: Source) -> Source:
    """The new tokenizer as it will be loaded: the model's config.json can choose its class, and so its IDs."""
    config = {name: file for name, file in old.files.items() if name == "config.json"}
    return replace(new, files={**tokenizer, **config}, only=None)


def _renumbering(matched: Matched, checkpoint: Checkpoint, plan: RowPlan, old_rows: int) -> configs.Renumbering:
    # The config may name a padding row, so this follows rows as well as tokens.
    new_id_of: dict[int, int | None] = dict.fromkeys([*range(old_rows), *matched.old.tokens])
    new_id_of |= {
        matched.old.role_ids[role]: id for role, id in matched.new.role_ids.items() if role in matched.old.role_ids
    }
    new_id_of |= {old_id: id for id, old_id in enumerate(plan.source.tolist()) if old_id >= 0}
    new_id_of |= {old_id: id for id, old_id in enumerate(matched.remap.old_id_of) if old_id is not None}
    sizes = frozenset({old_rows, stated_rows(checkpoint.config) or old_rows})
    return configs.Renumbering(new_id_of, sizes, len(plan.source))


def _updated_configs(
    stated: Mapping[str, Mapping[str, Any]], new: Source, checkpoint: Checkpoint, moves: configs.Renumbering
) -> dict[str, Mapping[str, Any]]:
    theirs = {name: read_object(new.files[name]) for name in configs.CONFIGS if name in new.files}
    documents: dict[str, Mapping[str, Any]] = {
        name: configs.updated(config, theirs.get(name, {}), moves, checkpoint.source.files[name].path)
        for name, config in stated.items()
    }
    if "generation_config.json" in theirs:
        documents.setdefault("generation_config.json", theirs["generation_config.json"])
    return documents


def _differences(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any, Any]]:
    for key, value in new.items():
        if isinstance(value, dict) and isinstance(old.get(key), dict) and not key.endswith("_to_id"):
            yield from _differences(old[key], value, f"{prefix}{key}.")
        elif value is not old.get(key) and value != old.get(key):
            yield prefix + key, old.get(key), value


def _updated_index(index: Mapping[str, Any], moving: tuple[TokenTensor, ...], rows: int) -> Mapping[str, Any]:
    if not isinstance(index.get("metadata"), dict):
        return index
    growth = {
        "total_size": sum(each.resized(rows).size - each.tensor.size for each in moving),
        "total_parameters": sum(prod(each.resized(rows).shape) - prod(each.tensor.shape) for each in moving),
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
