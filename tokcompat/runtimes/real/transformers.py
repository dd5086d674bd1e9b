"""A folder as transformers really loads it, from its own description of what it built."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace

from tokcompat.core.contract import (
    GENERIC_IN_ANY_RELEASE,
    ROLES,
    TOKENIZERS,
    Added,
    Bundle,
    Contract,
    Reader,
    Spot,
    Stated,
    Template,
)
from tokcompat.core.errors import BrokenFile, CannotLoad
from tokcompat.core.json_types import JsonObject
from tokcompat.core.names import SIDE_FILES, suggests_tokenizer
from tokcompat.core.source import Source
from tokcompat.formats import inventory, side_files, tokenizer_json
from tokcompat.formats.canonical import tables
from tokcompat.formats.documents import read
from tokcompat.formats.embedding import read_embedding
from tokcompat.formats.side_files import CONFIG, MODEL_CONFIG, PROCESSOR_TEMPLATE
from tokcompat.runtimes import load as builtin
from tokcompat.runtimes.real.running import Opened, Running
from tokcompat.runtimes.real.single_file import IN_CODE, by_mistral_common
from tokcompat.runtimes.transformers_model import classes


def load(running: Running, source: Source) -> tuple[Bundle, Opened]:
    try:
        parsed = builtin.load(source)
    except BrokenFile as error:
        # A class may keep its vocabulary in a form of its own, or have none. If not, our error says more.
        try:
            opened = _open(running, source, _files(source))
        except CannotLoad:
            raise error from None
        bundle = _described(_side_files_alone(source), opened)
        if "pre_tokenizer" not in bundle.effective.unknown:
            # A class with a pipeline makes up an empty vocabulary when it finds none.
            raise
        return bundle, opened
    opened = _open(running, source, _files(source, parsed.own))
    return _described(parsed, opened), opened


def _open(running: Running, source: Source, files: Mapping[str, bytes]) -> Opened:
    """A class can depend on words in the path, so that is the name on the Hub, or has none."""
    name = source.hub_name or "."
    return running.open(source, {f"{name}/{file}": data for file, data in files.items()}, name)


def _files(source: Source, own: Contract | None = None) -> dict[str, bytes]:
    """No code and no weights. A tokenizer.json with no config is loaded as the generic class loads one."""
    if own and SIDE_FILES.isdisjoint(source.files) and own.format.startswith("tokenizer.json"):
        config = {"tokenizer_class": GENERIC_IN_ANY_RELEASE}
        return {"tokenizer.json": own.data, CONFIG: json.dumps(config).encode()}
    wanted = inventory.tokenizer_files(source) | set(filter(suggests_tokenizer, source.files))
    return {name: read(source.files[name]) for name in wanted if not name.endswith((".py", ".safetensors", ".gguf"))}


def _side_files_alone(source: Source) -> Bundle:
    files = side_files.read_all(source)
    file = CONFIG if CONFIG in files else MODEL_CONFIG
    return Bundle(
        source,
        Contract("vocabulary in code", TOKENIZERS, file, "WordLevel", {}, lambda _: Spot(file), unknown=IN_CODE),
        settings=side_files.settings(files),
        templates=side_files.templates(source, files),
        model_ids=side_files.model_values(files, r"\w+_token_(id|index)"),
        embedding=read_embedding(source, files),
        side_files=files,
        configs=side_files.callers_configs(source),
        opaque={name: data for name, data in _files(source).items() if name not in SIDE_FILES and "/" not in name},
    )


def _described(parsed: Bundle, opened: Opened) -> Bundle:
    said = opened.describe()
    if "mistral_file" in said:
        own = parsed.companions.get(said["mistral_file"], parsed.own)
        return by_mistral_common(opened.running, replace(parsed, own=own, resolved=own), own)
    guess = parsed.resolved or parsed.own
    built = _with_pipeline(guess, said) if said["pipeline"] else _in_python(guess, said)
    roles = dict.fromkeys(ROLES) | said["roles"]
    view = replace(
        built,
        roles=roles,
        extra_special=frozenset(said["special"]) - set(roles.values()),
        reader=Reader("transformers"),
        run_by=opened.running.program,
        upper_case=False,
        clean_up=said["cleans_up"],
        split_special=bool(said["settings"].pop("split_special_tokens")),
    )
    if not _reads_type_ids(parsed, view):
        names = said["settings"]["model_input_names"] or ()
        said["settings"]["model_input_names"] = [name for name in names if name != "token_type_ids"]
    in_effect = {key: Stated(value, _setting_spot(parsed, key)) for key, value in said["settings"].items()}
    return replace(
        parsed,
        resolved=view,
        legacy=None,
        companions={},
        loader=classes.loader(parsed, classes.canonical(said["class"])),
        settings={**parsed.settings, **in_effect},
        shown_settings=frozenset(said["switches"]),
        unread_settings=frozenset(parsed.settings.keys() - said["attributes"] - {"auto_map"}),
        templates=_templates(parsed, said["templates"]) if opened.running.program.renders else parsed.templates,
    )


def _with_pipeline(guess: Contract, said: JsonObject) -> Contract:
    """`guess` is builtin's reading of the same files, which knows where each thing stands in them."""
    built = tokenizer_json.load(guess.file, said["pipeline"], guess.file)
    merges = built.merges
    if merges:
        listed = guess.merges
        merges = replace(
            merges, spot=lambda at: listed.spot(at) if listed and at < len(listed.pairs) else Spot(guess.file)
        )
    return replace(
        built,
        format=guess.format,
        token_spot=lambda token: _token_spot(guess, token),
        added=tuple(_placed(guess, token) for token in built.added),
        merges=merges,
        # transformers discards these in each call.
        stages={**built.stages, "truncation": None, "padding": None},
        extras={},
        score_digits=tuple,
        data=b"",
        verbatim=False,
    )


def _in_python(guess: Contract, said: JsonObject) -> Contract:
    """A class with no pipeline to show. Our reading of its files still tells a search where to look."""
    vocab: dict[str, int] = said["vocab"]
    # wav2vec2's word delimiter is an added token in one release and not in the other, to no effect on text.
    entries = (entry for entry in said["added"] if entry["content"] != said["roles"].get("word_delimiter"))
    tokens = [replace(tables.from_entry(entry, Spot(CONFIG)), id=entry["id"]) for entry in entries]
    scores = None
    if guess.scores:
        by_id = {vocab[text]: guess.scores[id] for text, id in guess.vocab.items() if text in vocab}
        scores = [by_id.get(id, 0.0) for id in range(max(vocab.values()) + 1)]
    return guess.edited(
        vocab=vocab,
        scores=scores,
        token_spot=lambda token: _token_spot(guess, token),
        added=tuple(_placed(guess, token) for token in tokens),
        unknown=IN_CODE | (guess.unknown & {"merges"}),
        extras={},
        leftovers=dict,
    )


def _token_spot(guess: Contract, token: str) -> Spot:
    return guess.spot(token) if token in guess.ids else Spot(guess.file)


def _placed(guess: Contract, token: Added) -> Added:
    known = guess.added_by_text.get(token.text) or Added(token.text, token.id, Spot(CONFIG))
    return replace(token, spot=known.spot, declared_id=known.declared_id)


def _reads_type_ids(parsed: Bundle, view: Contract) -> bool:
    """Release 4 hands type IDs to any model with a generic tokenizer, though few have an embedding for them."""
    if "model_input_names" in parsed.settings:
        return True
    if MODEL_CONFIG in parsed.side_files:
        return parsed.side_files[MODEL_CONFIG].get("type_vocab_size") not in (None, 0, 1)
    return view.algorithm == "WordPiece"


def _setting_spot(parsed: Bundle, key: str) -> Spot:
    return parsed.settings[key].spot if key in parsed.settings else Spot(CONFIG)


def _templates(parsed: Bundle, said: str | Mapping[str, str] | None) -> dict[str, Template] | None:
    """Older releases do not read template files, and then fall back on the config."""
    if parsed.templates is None:
        return None
    texts = {"default": said} if isinstance(said, str) else said or {}
    found = {name: each for name, each in parsed.templates.items() if name == PROCESSOR_TEMPLATE}
    for name, text in texts.items():
        known = parsed.templates.get(name)
        is_that = known and known.text.replace("\r\n", "\n") == text.replace("\r\n", "\n")
        in_config = Spot(CONFIG, ("chat_template",)) if CONFIG in parsed.side_files else Spot(parsed.own.file)
        found[name] = known if known and is_that else Template(text, in_config)
    return found
