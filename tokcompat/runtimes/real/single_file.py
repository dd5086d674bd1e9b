"""Programs that read one vocabulary file and cannot describe what they make of it. The file says what it holds."""

from __future__ import annotations

from dataclasses import replace

from tokcompat.core.contract import Bundle, Contract, Reader, Spot, Template
from tokcompat.core.errors import TokcompatError
from tokcompat.core.source import Source
from tokcompat.formats.documents import read
from tokcompat.formats.gguf_container import tokenizer_only
from tokcompat.formats.side_files import CONFIG, embedded_templates, has_processor
from tokcompat.runtimes.load import load
from tokcompat.runtimes.real.running import Opened, Running

# What such a program keeps in its own code, so that only its outputs show it.
IN_CODE = frozenset({"normalizer", "pre_tokenizer", "options", "decoder", "framing", "length"})
# A program that takes the steps from the file may add to them, but a change to them needs a proof like any other.
_BESIDE_THE_STEPS = IN_CODE - {"normalizer", "pre_tokenizer", "decoder"}


def in_tokenizers(running: Running, source: Source) -> tuple[Bundle, Opened]:
    """The file is its description."""
    bundle, contract = _holding(running, source, "tokenizer.json", "tokenizer.json 2.0")
    opened = running.open(source, {contract.file: contract.data}, contract.file)
    return _run_by(running, bundle, contract, frozenset()), opened


def in_transformers_js(running: Running, source: Source) -> tuple[Bundle, Opened]:
    bundle, contract = _holding(running, source, "tokenizer.json")
    config = {CONFIG: read(source.files[CONFIG])} if CONFIG in source.files else {}
    opened = running.open(source, {contract.file: contract.data, **config}, contract.file)
    # Only its processors read a template file.
    if bundle.templates and not has_processor(source, bundle.side_files):
        bundle = replace(bundle, templates=embedded_templates(bundle.side_files, CONFIG))
    return _run_by(running, bundle, contract, _BESIDE_THE_STEPS), opened


def in_mistral_common(running: Running, source: Source) -> tuple[Bundle, Opened]:
    bundle, contract = _holding(running, source, "tekken.json", "SentencePiece")
    opened = running.open(source, {contract.file: contract.data}, contract.file)
    return by_mistral_common(running, bundle, contract), opened


def by_mistral_common(running: Running, bundle: Bundle, contract: Contract) -> Bundle:
    """It builds prompts in code, so any conversation can be rendered and there is no text to compare."""
    templates = {"default": Template("", Spot(contract.file))}
    return replace(_run_by(running, bundle, contract, _BESIDE_THE_STEPS), templates=templates)


def in_llama_cpp(running: Running, source: Source) -> tuple[Bundle, Opened]:
    bundle, contract = _holding(running, source, "GGUF")
    opened = running.open(source, {"model.gguf": tokenizer_only(source.files[contract.file])}, "model.gguf")
    return replace(_run_by(running, bundle, contract), templates=contract.templates), opened


def in_minijinja(running: Running, source: Source) -> tuple[Bundle, Opened]:
    """Text Generation Inference takes the config's template, whatever files lie beside it."""
    bundle = load(source)
    in_config = embedded_templates(bundle.side_files, CONFIG)
    return replace(bundle, templates=in_config or bundle.templates), running.open(source, {})


def _holding(running: Running, source: Source, *formats: str) -> tuple[Bundle, Contract]:
    bundle = load(source)
    for contract in (bundle.own, *bundle.companions.values()):
        if contract.format in formats:
            return bundle, contract
    cause = f"{running.program.name} reads a {' or a '.join(formats)} file, and this is a {bundle.own.format} file."
    raise TokcompatError(cause, "Name the runtime that reads it, or `builtin`.", source.path)


def _run_by(running: Running, bundle: Bundle, contract: Contract, in_code: frozenset[str] = IN_CODE) -> Bundle:
    view = replace(contract, run_by=running.program, unknown=contract.unknown | in_code)
    if bundle.side_files and bundle.resolved and contract.format != "GGUF":
        # Whatever drives the program takes the roles from the configs.
        view = replace(view, roles=bundle.resolved.roles, reader=Reader(running.program.name))
    return replace(bundle, resolved=view, legacy=None, companions={}, unread_settings=frozenset(bundle.settings))
