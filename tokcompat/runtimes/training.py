"""The files that a training run would save, so that a training config is opened like any other folder."""

from __future__ import annotations

import json
from copy import deepcopy
from dataclasses import replace

from tokcompat.core.errors import BrokenFile
from tokcompat.core.json_types import JsonObject
from tokcompat.core.source import File, Given, Setup, Source, Training
from tokcompat.formats import side_files
from tokcompat.formats.embedding import read_embedding
from tokcompat.formats.side_files import GENERATION_CONFIG, MODEL_CONFIG, SideFiles
from tokcompat.runtimes.child import RUNNERS
from tokcompat.runtimes.real import Real, files_for_transformers, open_in_transformers


def trained(source: Source, setup: Setup, training: Training, transformers: Real) -> Source:
    configs = side_files.read_all(source)
    if side_files.has_custom_code(configs):
        steps = {"tokens and roles": Given(training.steps, training.line_of(training.lines))}
        return replace(source, setup=replace(setup, training=None, unmodelled={**setup.unmodelled, **steps}))
    files = files_for_transformers(source)
    if source.chat_tokenizer:
        files |= {f".chat/{name}": data for name, data in files_for_transformers(source.chat_tokenizer).items()}
    made = open_in_transformers(transformers, source, files).call(f"{RUNNERS}.run_trainers:train", training.steps)
    if "error" in made:
        line = training.line_of(each for each in training.lines if f'"{each}"' in made["error"])
        cause = f"{setup.program} would stop here: {made['error'].rstrip('.')}."
        raise BrokenFile(cause, "Correct the config.", setup.path, line)
    rows = [each.value for each in read_embedding(source, configs).rows.values()]
    saved = made["files"] | {
        name: json.dumps(config).encode() for name, config in _aligned(configs, made, max(rows, default=0)).items()
    }
    new_files = {name: File.holding(f"{source.path}/{name}", data) for name, data in saved.items()}
    return replace(source, files=new_files, uncached=(), base_vocabulary=lambda: made["base"])


def _aligned(configs: SideFiles, made: JsonObject, rows: int) -> dict[str, JsonObject]:
    """The model's configs with the tokenizer's roles, and with the rows that the trainer's resize gives.

    Their stop IDs are those that the model is taught to stop at, so a new EOS replaces the old ones.
    """
    stated = side_files.model_values(configs, "eos_token_id").get("eos_token_id")
    kept = [] if made["has_new_eos"] or not stated else stated.value
    stops = [made["ids"]["eos_token_id"], *(kept if isinstance(kept, list) else [kept]), *made["turn_ends"]]
    values = {key: id for key, id in made["ids"].items() if id is not None}
    values |= {"eos_token_id": [id for id in dict.fromkeys(stops) if id is not None]}
    aligned = {name: deepcopy(dict(configs.get(name, {}))) for name in (MODEL_CONFIG, GENERATION_CONFIG)}
    for config in aligned.values():
        for table in (config, config.get("text_config") or {}):
            new = {**values, "vocab_size": max(rows, made["size"])}
            table |= {key: value for key, value in new.items() if table.get(key) is not None}
    aligned[GENERATION_CONFIG] |= values
    return {name: config for name, config in aligned.items() if config}
