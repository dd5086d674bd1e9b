"""A real program as a runtime: one child holds the program, and opens a copy of each side's files.

`_OPENERS` has a function for each program, which gives it the files that it reads and returns the side that results.
transformers describes what it built. For the other programs, the side is what the vocabulary file says, with the parts
that the program keeps in its code marked as unknown.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

from tokcompat.core import limits
from tokcompat.core.contract import (
    GENERIC_IN_ANY_RELEASE,
    ROLES,
    TOKENIZERS,
    Added,
    Bundle,
    Contract,
    Program,
    Reader,
    Spot,
    Stated,
    Template,
)
from tokcompat.core.errors import BrokenFile, CannotLoad, MissingPackage, TokcompatError, Unavailable
from tokcompat.core.json_types import Json, JsonObject
from tokcompat.core.names import SIDE_FILES, suggests_tokenizer
from tokcompat.core.runtime_spec import RuntimeSpec
from tokcompat.core.source import OVERRIDE, Source
from tokcompat.formats import inventory, side_files, tokenizer_json
from tokcompat.formats.canonical import tables
from tokcompat.formats.documents import read
from tokcompat.formats.gguf import effective_roles
from tokcompat.formats.gguf_container import tokenizer_only
from tokcompat.formats.side_files import CONFIG, MODEL_CONFIG, PROCESSOR_TEMPLATE, embedded_templates, has_processor
from tokcompat.runtimes import worker
from tokcompat.runtimes.child import RUNNERS, Child, ChildFailed, Children
from tokcompat.runtimes.interface import FROZEN_NOW, Engine, Runtime, Text
from tokcompat.runtimes.load import load, with_configs, with_override
from tokcompat.runtimes.rewrites import as_rewritten
from tokcompat.runtimes.servers import Served
from tokcompat.runtimes.transformers_model import classes

# What a program keeps in its own code, so that only its outputs show it.
_IN_CODE = frozenset({"normalizer", "pre_tokenizer", "options", "decoder", "framing", "length"})
# A program that takes the steps from the file may add to them, but a change to them needs a proof like any other.
_BESIDE_THE_STEPS = _IN_CODE - {"normalizer", "pre_tokenizer", "decoder"}


class Real:
    """`builtin` does what the program has no part in: minijinja cuts no text, and tokenizers renders no template."""

    def __init__(self, spec: RuntimeSpec, children: Children, builtin: Runtime) -> None:
        self._children, self._builtin = children, builtin
        # Importing a program can take longer than all the rest, so every comparison uses the same child.
        # A server is started for each side, and ends only with the child.
        is_library = spec.python is not None or spec.version is not None
        self._child = children.kept((str(spec), spec.companions), partial(_start, spec), is_program=is_library)
        assert self._child.environment
        self.program: Program = self._child.environment.program
        self._engines: dict[Bundle | Contract | None, InFolder] = {}

    def load(self, source: Source, runs_soon: bool) -> Bundle:
        side, engine = _OPENERS[self.program.name](self, source)
        side = replace(with_override(side, source), runtime=self.program)
        self._engines[side] = self._engines[side.resolved] = engine
        return side

    def engine(self, contract: Contract) -> Engine:
        return self._engines[contract] if contract.run_by else self._builtin.engine(contract)

    def render(
        self, side: Bundle, template: Template, conversations: Sequence[JsonObject], now: datetime | None = None
    ) -> list[Text]:
        if not side.rendered_by:
            return self._builtin.render(side, template, conversations, now)
        is_in_the_folder = template.spot.file != OVERRIDE
        is_own = template in (side.templates or {}).values() and is_in_the_folder
        text = None if is_own and self.program.traits.only_prompts else template.text
        outputs = self._engines[side].ask("render", conversations, text, side.template_variables, now or FROZEN_NOW)
        return [
            self._as_text(side, template, each, output) if isinstance(output, Served) else output
            for each, output in zip(conversations, outputs, strict=True)
        ]

    def _as_text(self, side: Bundle, template: Template, conversation: JsonObject, served: Served) -> Text:
        """The prompt that a server's IDs stand for, or its prompt with the BOS that its count shows."""
        engine = self._builtin.engine(side.own)
        if served.ids is None:
            (ids,) = engine.encode([served.prompt or ""])
            bos = effective_roles(side.own).get("bos") if served.length == len(ids) + 1 else None
            return f"{bos or ''}{served.prompt}"
        # Decoding may lose or add a space. If the server only rewrote the request, the template's own text stands.
        guesses = self._builtin.render(side, template, as_rewritten(conversation, self.program.name), datetime.now())
        texts = list(dict.fromkeys(each for each in guesses if isinstance(each, str)))
        is_faithful = any(self._engines[side].encode([text]) == [served.ids] for text in texts)
        return texts[0] if is_faithful else engine.decode([served.ids])[0]

    def open(self, source: Source, files: Mapping[str, bytes], main: str = ".") -> InFolder:
        """The program sees these files and no others. It is told to load `main`, a file or a folder among them."""
        folder = self._children.new_folder()
        for name, data in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
        variant = self._child.add_variant({"folder": str(folder), "file": main}, sum(map(len, files.values())))
        try:
            self._child.wait_until_loaded(variant)
        except ChildFailed as failure:
            reason = failure.reason.replace(f"{folder}/", "")
            if self._child.has_failed:
                raise _gave_up(failure, source) from None
            if reason.startswith(worker.MISSING_PACKAGE):
                fix = "Install it beside transformers, and name that interpreter with --runtime python:PATH."
                raise MissingPackage(f"{self.program} has a {reason.rstrip('.')}.", fix, source.path) from None
            if reason.startswith(worker.BROKEN_MODULE):
                raise _damaged(self._child, reason) from None
            raise CannotLoad(str(self.program), reason, source.path) from None
        return InFolder(self._child, variant, source)


@dataclass(frozen=True, eq=False)
class InFolder(Engine):
    """The engine of one folder that a real program has open."""

    child: Child
    variant: int
    source: Source

    def ask(self, method: str, inputs: Sequence[object], *arguments: object) -> list[Json]:
        return list(self._call(f"{worker.__name__}:if_offered", list(inputs), method, *arguments)) if inputs else []

    def call(self, method: str, *arguments: object) -> Json:
        """A call that may take as long as loading does."""
        return self._call(method, *arguments, seconds=limits.LOAD_SECONDS)

    def _call(self, method: str, *arguments: object, seconds: float | None = None) -> Json:
        try:
            return self.child.call(method, *arguments, seconds=seconds, variant=self.variant)
        except ChildFailed as failure:
            raise _gave_up(failure, self.source) from None


def _start(spec: RuntimeSpec, children: Children) -> Child:
    environment = children.provide(spec)
    setup = {
        "runner": f"{RUNNERS}.{environment.program.traits.runner}",
        "command": environment.command,
        "modules": str(environment.modules),
        "hidden": environment.hidden,
    }
    return children.start(f"{worker.__name__}:FolderOpener", setup, limits.REAL_RUNTIME_FILE_BYTES, environment)


def _gave_up(failure: ChildFailed, source: Source) -> Unavailable:
    child, reason = failure.child, failure.reason.rstrip(".")
    if failure.loading:
        return _damaged(child, reason)
    assert child.environment
    fix = "Look for a pattern that backtracks or a template that loops, or name another release."
    return Unavailable(f"{child.environment.program} gave up on the tokenizer: {reason}.", fix, source.path)


def _damaged(child: Child, reason: str) -> Unavailable:
    assert child.environment
    fix = f"Install it again. If {child.environment.place} is in tokcompat's cache, deleting that folder is enough."
    return Unavailable(f"{child.environment.program} does not start: {reason.rstrip('.')}.", fix)


def _in_tokenizers(runtime: Real, source: Source) -> tuple[Bundle, InFolder]:
    bundle, contract = _holding(runtime, source, "tokenizer.json", "tokenizer.json 2.0")
    engine = runtime.open(source, {contract.file: contract.data}, contract.file)
    return _run_by(runtime, bundle, contract, frozenset()), engine


def _in_transformers_js(runtime: Real, source: Source) -> tuple[Bundle, InFolder]:
    bundle, contract = _holding(runtime, source, "tokenizer.json")
    config = {CONFIG: read(source.files[CONFIG])} if CONFIG in source.files else {}
    engine = runtime.open(source, {contract.file: contract.data, **config}, contract.file)
    # Only its processors read a template file.
    if bundle.templates and not has_processor(source, bundle.side_files):
        bundle = replace(bundle, templates=embedded_templates(bundle.side_files, CONFIG))
    return _run_by(runtime, bundle, contract, _BESIDE_THE_STEPS), engine


def _in_mistral_common(runtime: Real, source: Source) -> tuple[Bundle, InFolder]:
    bundle, contract = _holding(runtime, source, "tekken.json", "SentencePiece")
    engine = runtime.open(source, {contract.file: contract.data}, contract.file)
    return _by_mistral_common(runtime, bundle, contract), engine


def _by_mistral_common(runtime: Real, bundle: Bundle, contract: Contract) -> Bundle:
    """mistral-common builds prompts in code, so any conversation can be rendered and there is no text to compare."""
    templates = {"default": Template("", Spot(contract.file))}
    return replace(_run_by(runtime, bundle, contract, _BESIDE_THE_STEPS), templates=templates)


def _in_llama_cpp(runtime: Real, source: Source) -> tuple[Bundle, InFolder]:
    bundle, contract = _holding(runtime, source, "GGUF")
    engine = runtime.open(source, {"model.gguf": tokenizer_only(source.files[contract.file])}, "model.gguf")
    return replace(_run_by(runtime, bundle, contract), templates=contract.templates), engine


def _in_vllm(runtime: Real, source: Source) -> tuple[Bundle, InFolder]:
    """It needs a model's config, though it builds no model."""
    bundle, contract = _holding(runtime, source, "tokenizer.json")
    stand_in = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "vocab_size": len(contract.ids)}
    is_a_model = "architectures" in bundle.side_files.get(MODEL_CONFIG, {})
    config = {} if is_a_model else {MODEL_CONFIG: json.dumps(stand_in).encode()}
    return _run_by(runtime, bundle, contract), runtime.open(source, files_for_transformers(source, contract) | config)


def _in_ollama(runtime: Real, source: Source) -> tuple[Bundle, InFolder]:
    """Ollama picks a Go template of its own for a GGUF that has no Modelfile."""
    bundle, contract = _holding(runtime, source, "GGUF")
    settings = json.loads(bundle.opaque.get(source.only or "", b"{}"))
    settings |= {"parameters": {"stop": [each.value for each in bundle.stop_strings]}} if bundle.stop_strings else {}
    files = {"model.gguf": tokenizer_only(source.files[contract.file]), "settings.json": json.dumps(settings).encode()}
    spot = (bundle.templates or {}).get("default", Template("", Spot(contract.file))).spot
    return replace(bundle, templates={"default": Template("", spot)}), runtime.open(source, files, "model.gguf")


def _in_minijinja(runtime: Real, source: Source) -> tuple[Bundle, InFolder]:
    """Text Generation Inference takes the config's template, whatever files lie beside it."""
    bundle = load(source)
    in_config = embedded_templates(bundle.side_files, CONFIG)
    return replace(bundle, templates=in_config or bundle.templates), runtime.open(source, {})


def _holding(runtime: Real, source: Source, *formats: str) -> tuple[Bundle, Contract]:
    bundle = load(source)
    for contract in (bundle.own, *bundle.companions.values()):
        if contract.format in formats:
            return bundle, contract
    cause = f"{runtime.program.name} reads a {' or a '.join(formats)} file, and this is a {bundle.own.format} file."
    raise TokcompatError(cause, "Name the runtime that reads it, or `builtin`.", source.path)


def _run_by(runtime: Real, bundle: Bundle, contract: Contract, in_code: frozenset[str] = _IN_CODE) -> Bundle:
    view = replace(contract, run_by=runtime.program, unknown=contract.unknown | in_code)
    if bundle.side_files and bundle.resolved and contract.format != "GGUF":
        # Whatever drives the program takes the roles from the configs.
        view = replace(view, roles=bundle.resolved.roles, reader=Reader(runtime.program.name))
    return replace(bundle, resolved=view, legacy=None, companions={}, unread_settings=frozenset(bundle.settings))


def _in_transformers(runtime: Real, source: Source) -> tuple[Bundle, InFolder]:
    try:
        parsed = load(source)
    except BrokenFile as error:
        # A class may keep its vocabulary in a form of its own, or have none. If not, our error says more.
        try:
            engine = open_in_transformers(runtime, source, files_for_transformers(source))
        except CannotLoad:
            raise error from None
        bundle = _described(runtime, _side_files_alone(source), engine)
        if "pre_tokenizer" not in bundle.effective.unknown:
            # A class with a pipeline makes up an empty vocabulary when it finds none.
            raise
        return bundle, engine
    engine = open_in_transformers(runtime, source, files_for_transformers(source, parsed.own))
    return _described(runtime, parsed, engine), engine


def open_in_transformers(runtime: Real, source: Source, files: Mapping[str, bytes]) -> InFolder:
    """The class can depend on words in the path, so the path is the name on the Hub, or else holds no words."""
    name = source.hub_name or "."
    return runtime.open(source, {f"{name}/{file}": data for file, data in files.items()}, name)


def files_for_transformers(source: Source, own: Contract | None = None) -> dict[str, bytes]:
    """The files for transformers, less code and weights. A tokenizer.json with no config gets the generic class."""
    if own and SIDE_FILES.isdisjoint(source.files) and own.format.startswith("tokenizer.json"):
        config = {"tokenizer_class": GENERIC_IN_ANY_RELEASE}
        return {"tokenizer.json": own.data, CONFIG: json.dumps(config).encode()}
    wanted = inventory.tokenizer_files(source) | set(filter(suggests_tokenizer, source.files))
    return {name: read(source.files[name]) for name in wanted if not name.endswith((".py", ".safetensors", ".gguf"))}


def _side_files_alone(source: Source) -> Bundle:
    files = side_files.read_all(source)
    file = CONFIG if CONFIG in files else MODEL_CONFIG
    own = Contract("vocabulary in code", TOKENIZERS, file, "WordLevel", {}, lambda _: Spot(file), unknown=_IN_CODE)
    opaque = {
        name: data
        for name, data in files_for_transformers(source).items()
        if name not in SIDE_FILES and "/" not in name
    }
    return replace(with_configs(source, own, files, side_files.settings(files)), opaque=opaque)


def _described(runtime: Real, parsed: Bundle, engine: InFolder) -> Bundle:
    said = engine.call("describe")
    if "mistral_file" in said:
        own = parsed.companions.get(said["mistral_file"], parsed.own)
        return _by_mistral_common(runtime, replace(parsed, own=own, resolved=own), own)
    guess = parsed.resolved or parsed.own
    built = _with_pipeline(guess, said) if said["pipeline"] else _in_python(guess, said)
    roles = dict.fromkeys(ROLES) | said["roles"]
    view = replace(
        built,
        roles=roles,
        extra_special=frozenset(said["special"]) - set(roles.values()),
        reader=Reader("transformers"),
        run_by=runtime.program,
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
        templates=_templates(parsed, said["templates"]) if runtime.program.renders else parsed.templates,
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
        unknown=_IN_CODE | (guess.unknown & {"merges"}),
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


_OPENERS = {
    "transformers": _in_transformers,
    "tokenizers": _in_tokenizers,
    "mistral-common": _in_mistral_common,
    "minijinja": _in_minijinja,
    "transformers.js": _in_transformers_js,
    "llama.cpp": _in_llama_cpp,
    "vllm": _in_vllm,
    "ollama": _in_ollama,
}
