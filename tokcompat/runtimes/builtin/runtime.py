"""The runtime that needs nothing but tokcompat's own dependencies."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from functools import cache, cached_property

from tokcompat.core.contract import Bundle, Contract, Template
from tokcompat.core.json_types import JsonObject
from tokcompat.core.runtime_spec import RuntimeSpec
from tokcompat.core.source import Source
from tokcompat.runtimes.builtin.programs import program, program_without_model
from tokcompat.runtimes.builtin.sharing import ids_in_loaded
from tokcompat.runtimes.child import RUNNERS, Child, Children
from tokcompat.runtimes.engines import InChild, Renumbered
from tokcompat.runtimes.interface import Engine, Text
from tokcompat.runtimes.load import Shared, load, with_override

_RUNNER_CLASSES = {
    "tokenizers": "TokenizersRunner",
    "sentencepiece": "SentencePieceRunner",
    "tiktoken": "TiktokenRunner",
    "jinja": "JinjaRunner",
}
_READS_FORMAT_2 = RuntimeSpec("tokenizers", "1.0.0")


class Builtin:
    def __init__(self, children: Children) -> None:
        self._children = children
        # By a file's bytes where the library takes those as they are, so that two sides with one file share an engine.
        self._engines: dict[bytes | Contract, Engine] = {}
        self._shared = Shared()
        # The library must load a candidate's files itself, since nothing else shows that it can.
        self._candidates: set[Contract] = set()
        self._models: dict[Child, Contract] = {}

    def load(self, source: Source, runs_soon: bool) -> Bundle:
        bundle = with_override(load(source, self._head_start if runs_soon else None, self._shared), source)
        if runs_soon:
            self._candidates |= {bundle.own, *bundle.companions.values()}
            self.engine(bundle.own)
        return bundle

    def engine(self, contract: Contract) -> Engine:
        key = contract.data if contract.verbatim and not _runs_elsewhere(contract) else contract
        if key not in self._engines:
            borrowed = None if contract in self._candidates else self._borrowed(contract)
            self._engines[key] = borrowed or self.in_own_child(contract)
        engine = self._engines[key]
        if isinstance(engine, InChild) and not engine.variant and engine.child not in self._models:
            self._models[engine.child] = contract
        return engine

    def in_own_child(self, contract: Contract) -> InChild:
        size = max(len(contract.data), 32 * len(contract.vocab))
        environment = self._children.provide(_READS_FORMAT_2) if _runs_elsewhere(contract) else None
        return InChild(self._children.start(_runner(contract.library.name), program(contract), size, environment))

    def render(
        self, bundle: Bundle, template: Template, conversations: Sequence[JsonObject], now: datetime | None = None
    ) -> list[Text]:
        return list(self.jinja.call("render", template.text, list(conversations), bundle.template_variables, now))

    @cached_property
    def jinja(self) -> Child:
        """The child that compiles chat templates."""
        return self._kept("jinja", {}, 0)

    def _borrowed(self, contract: Contract) -> Engine | None:
        """Loading a model is most of a comparison, and most changes leave it alone."""
        for child, loaded in list(self._models.items()):
            moves = ids_in_loaded(contract, loaded)
            if moves is not None and _has_tokenizers_0():
                pipeline = program_without_model(contract)
                is_same = contract.stages == loaded.stages and pipeline == program_without_model(loaded)
                engine = InChild(child, 0 if is_same else child.add_variant(pipeline))
                return Renumbered(engine, moves) if moves else engine
        return None

    def _head_start(self, kind: str, data: bytes) -> None:
        """Let the library load a file while we parse it."""
        if data not in self._engines and kind == "tokenizer.json":
            self._engines[data] = InChild(self._kept("tokenizers", {"json": data}, len(data)))
        elif data not in self._engines and kind == "sentencepiece":
            self._engines[data] = InChild(self._kept("sentencepiece", {"proto": data}, len(data)))

    def _kept(self, library: str, setup: JsonObject, size: int) -> Child:
        """A candidate is compared with the target and then with the baseline, and need not load twice."""
        runner = _runner(library)
        child = self._children.kept(runner, lambda owner: owner.start(runner, setup, size))
        return child if child.setup == setup else self._children.start(runner, setup, size)


def _runner(library: str) -> str:
    return f"{RUNNERS}.run_{library}:{_RUNNER_CLASSES[library]}"


def _runs_elsewhere(contract: Contract) -> bool:
    return contract.stages.get("version") == "2.0" and _has_tokenizers_0()


@cache
def _has_tokenizers_0() -> bool:
    from importlib.metadata import version

    return version("tokenizers").startswith("0.")
