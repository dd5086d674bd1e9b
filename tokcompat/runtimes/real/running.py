"""A real program in its child process, and the copies of files that it has open."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from tokcompat.core import limits
from tokcompat.core.errors import CannotLoad, MissingPackage, Unavailable
from tokcompat.core.json_types import Json, JsonObject
from tokcompat.core.runtime_spec import RuntimeSpec
from tokcompat.core.source import Source
from tokcompat.runtimes.child import RUNNERS, Child, ChildFailed, Children
from tokcompat.runtimes.interface import FROZEN_NOW, Encoded, PairEncoding, Refusal, Text


class Running:
    def __init__(self, spec: RuntimeSpec, children: Children) -> None:
        self._children = children
        self._child = children.kept((str(spec), *spec.companions.items()), lambda owner: _start(spec, owner))
        assert self._child.environment
        self.program, self._place = self._child.environment.program, self._child.environment.place

    def open(self, source: Source, files: Mapping[str, bytes], main: str = ".") -> Opened:
        """The program sees these files and no others. It is told to load `main`, a file or a folder among them."""
        folder = self._children.new_folder()
        for name, data in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
        seconds = limits.LOAD_SECONDS + limits.CALL_SECONDS_PER_MIB * sum(map(len, files.values())) / limits.MIB
        if refusal := self.call(source, "open", str(folder), main, seconds=seconds):
            reason = refusal["error"].replace(f"{folder}/", "")
            if reason.startswith("missing package"):
                fix = "Install it beside transformers, and name that interpreter with --runtime python:PATH."
                raise MissingPackage(f"{self.program} has a {reason.rstrip('.')}.", fix, source.path)
            if reason.startswith("broken module"):
                raise self._damaged(reason)
            raise CannotLoad(str(self.program), reason, source.path)
        return Opened(self, source, str(folder))

    def call(self, source: Source, method: str, *arguments: object, seconds: float | None = None) -> Json:
        try:
            return self._child.call(method, *arguments, seconds=seconds)
        except ChildFailed as failure:
            reason = failure.reason.rstrip(".")
            if failure.loading:
                raise self._damaged(reason) from None
            fix = "Look for a pattern that backtracks or a template that loops, or name another release."
            raise Unavailable(f"{self.program} gave up on the tokenizer: {reason}.", fix, source.path) from None

    def _damaged(self, reason: str) -> Unavailable:
        fix = f"Install it again. If {self._place} is in tokcompat's cache, deleting that folder is enough."
        return Unavailable(f"{self.program} does not start: {reason.rstrip('.')}.", fix)


@dataclass(frozen=True, eq=False)
class Opened:
    """The `Engine` of one folder."""

    running: Running
    source: Source
    folder: str

    def wait_until_loaded(self) -> None:
        """Opening has waited."""

    def algorithm(self) -> None:
        return None

    def encode(self, texts: Sequence[str], framed: bool = False) -> list[Encoded]:
        return self._each(texts, "encode", framed)

    def encode_as_stored(self, texts: Sequence[str]) -> list[Encoded]:
        return self._each(texts, "encode_as_stored")

    def encode_targets(self, texts: Sequence[str]) -> list[Encoded]:
        return self._each(texts, "encode_targets")

    def encode_pairs(self, pairs: Sequence[tuple[str, str]]) -> list[PairEncoding | Refusal]:
        return self._each(pairs, "encode_pairs")

    def decode(self, sequences: Sequence[Sequence[int]], skip_special: bool = False) -> list[Text]:
        return self._each(sequences, "decode", skip_special)

    def render(
        self, conversations: Sequence[JsonObject], template: str, variables: Mapping[str, str], now: datetime | None
    ) -> list[Text]:
        return self._each(conversations, "render", template, dict(variables), now or FROZEN_NOW)

    def describe(self) -> Json:
        return self.running.call(self.source, "describe", self.folder, seconds=limits.LOAD_SECONDS)

    def _each(self, inputs: Sequence[object], method: str, *arguments: object) -> list[Json]:
        return list(
            self.running.call(self.source, "each", list(inputs), self.folder, method, *arguments) if inputs else ()
        )


def _start(spec: RuntimeSpec, children: Children) -> Child:
    environment = children.provide(spec)
    setup = {
        "runner": f"{RUNNERS}.{environment.program.traits.runner}",
        "command": environment.command,
        "modules": str(environment.modules),
        "hidden": environment.hidden,
    }
    return children.start(f"{RUNNERS}.folders:FolderRunner", setup, limits.REAL_RUNTIME_FILE_BYTES, environment)
