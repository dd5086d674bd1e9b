"""A real program behind the runtime interface."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime

from tokcompat.core.contract import Bundle, Contract, Template
from tokcompat.core.json_types import JsonObject
from tokcompat.core.source import Source
from tokcompat.runtimes.interface import Engine, Runtime, Text
from tokcompat.runtimes.load import with_override
from tokcompat.runtimes.real import single_file, transformers
from tokcompat.runtimes.real.running import Opened, Running

# How each program is given a source: what it then stands for, and where it has it open.
_LOADERS: dict[str, Callable[[Running, Source], tuple[Bundle, Opened]]] = {
    "transformers": transformers.load,
    "tokenizers": single_file.in_tokenizers,
    "transformers.js": single_file.in_transformers_js,
    "mistral-common": single_file.in_mistral_common,
    "llama.cpp": single_file.in_llama_cpp,
    "minijinja": single_file.in_minijinja,
}


class Real:
    """`builtin` does what the program has no part in: minijinja cuts no text, and tokenizers renders no template."""

    def __init__(self, running: Running, builtin: Runtime) -> None:
        self._running = running
        self._builtin = builtin
        self._opened: dict[Bundle | Contract | None, Opened] = {}

    def load(self, source: Source, runs_soon: bool) -> Bundle:
        program = self._running.program
        bundle, opened = _LOADERS[program.name](self._running, source)
        bundle = replace(with_override(bundle, source), runtime=program)
        self._opened[bundle] = self._opened[bundle.resolved] = opened
        return bundle

    def engine(self, contract: Contract) -> Engine:
        return self._opened[contract] if contract.run_by else self._builtin.engine(contract)

    def render(
        self, bundle: Bundle, template: Template, conversations: Sequence[JsonObject], now: datetime | None = None
    ) -> list[Text]:
        if not bundle.rendered_by:
            return self._builtin.render(bundle, template, conversations, now)
        return self._opened[bundle].render(conversations, template.text, bundle.template_variables, now)
