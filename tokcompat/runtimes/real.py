"""A real program as a runtime: one child holds the program, and opens a copy of each side's files."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

from tokcompat.core import limits
from tokcompat.core.contract import Bundle, Contract, Program, Template
from tokcompat.core.errors import CannotLoad, MissingPackage, Unavailable
from tokcompat.core.json_types import Json, JsonObject
from tokcompat.core.runtime_spec import RuntimeSpec
from tokcompat.core.source import Source
from tokcompat.runtimes import worker
from tokcompat.runtimes.child import RUNNERS, Child, ChildFailed, Children
from tokcompat.runtimes.interface import FROZEN_NOW, Engine, Runtime, Text
from tokcompat.runtimes.load import with_override


class Real:
    """`builtin` does what the program has no part in: minijinja cuts no text, and tokenizers renders no template."""

    def __init__(self, spec: RuntimeSpec, children: Children, builtin: Runtime, open_side: OpenSide) -> None:
        self._children, self._builtin, self._open_side = children, builtin, open_side
        # Importing a program can take longer than all the rest, so every comparison uses the same child.
        self._child = children.kept((str(spec), spec.companions), partial(_start, spec))
        assert self._child.environment
        self.program: Program = self._child.environment.program
        self._engines: dict[Bundle | Contract | None, InFolder] = {}

    def load(self, source: Source, runs_soon: bool) -> Bundle:
        side, engine = self._open_side(self, source)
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
        variables = side.template_variables
        return self._engines[side].ask("render", conversations, template.text, variables, now or FROZEN_NOW)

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

    def describe(self) -> Json:
        return self._call("describe", seconds=limits.LOAD_SECONDS)

    def _call(self, method: str, *arguments: object, seconds: float | None = None) -> Json:
        try:
            return self.child.call(method, *arguments, seconds=seconds, variant=self.variant)
        except ChildFailed as failure:
            raise _gave_up(failure, self.source) from None


# Gives a program the files that it reads. Returns the side as the program sees it, and its engine.
OpenSide = Callable[[Real, Source], tuple[Bundle, InFolder]]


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
