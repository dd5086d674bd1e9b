"""The parent's handle on a real library that runs one tokenizer, and the pool that owns every child."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tokcompat import limits
from tokcompat.contract import Contract
from tokcompat.engines.child import Child, ChildFailed
from tokcompat.engines.programs import program


class EngineFailed(Exception):
    """A library could not load its input, or crashed or hung on it."""

    def __init__(self, engine: Engine, loading: bool, reason: str) -> None:
        super().__init__(reason)
        self.engine, self.loading, self.reason = engine, loading, reason


class Engine:
    """Each method takes many inputs and gives one output for each: the result, or {"error": message}."""

    def __init__(self, runner: str, loaded: dict[str, Any], size: int) -> None:
        self.child = Child()
        self._loading = True
        self._failure: EngineFailed | None = None
        memory = limits.CHILD_MEMORY_BYTES + limits.CHILD_MEMORY_PER_FILE_BYTE * size
        self.child.send(
            limits.LOAD_SECONDS + limits.LOAD_SECONDS_PER_MIB * size / limits.MIB,
            "load",
            f"run_{runner}",
            memory,
            loaded,
        )

    def encode(self, texts: Sequence[str], framed: bool = False) -> list[Any]:
        return list(self.call("encode", list(texts), framed))

    def decode(self, sequences: Sequence[Sequence[int]], skip_special: bool = False) -> list[Any]:
        return list(self.call("decode", list(sequences), skip_special))

    def call(self, method: str, *arguments: Any) -> Any:
        self.send(method, *arguments)
        return self.receive()

    def send(self, method: str, *arguments: Any) -> None:
        self.wait_until_loaded()
        inputs = arguments[0] if arguments and isinstance(arguments[0], list) else ()
        seconds = limits.CALL_SECONDS + limits.CALL_SECONDS_PER_MIB * sum(map(len, inputs)) / limits.MIB
        self.child.send(seconds, method, *arguments)

    def receive(self) -> Any:
        try:
            return self.child.receive()
        except ChildFailed as failure:
            self._failure = EngineFailed(self, self._loading, failure.reason)
            raise self._failure from None

    def wait_until_loaded(self) -> None:
        if self._failure:
            raise self._failure
        if self._loading:
            self.receive()
            self._loading = False


def call_all(engines: Sequence[Engine], method: str, *arguments: Any) -> list[Any]:
    """The same call on several engines at once."""
    distinct = list(dict.fromkeys(engines))
    for engine in distinct:
        engine.wait_until_loaded()
    for engine in distinct:
        engine.send(method, *arguments)
    answers, failures = {}, []
    # Every answer is collected even after a failure, or it would be taken for the answer to the next call.
    for engine in distinct:
        try:
            answers[engine] = engine.receive()
        except EngineFailed as failure:
            failures.append(failure)
    if failures:
        raise failures[-1]
    return [answers[engine] for engine in engines]


class Engines:
    """Starts an engine the first time that a contract needs one. Leaving the `with` block kills them all."""

    def __init__(self) -> None:
        self._started: dict[object, Engine] = {}

    def __enter__(self) -> Engines:
        return self

    def __exit__(self, *_: object) -> None:
        for engine in self._started.values():
            engine.child.kill()
        for engine in self._started.values():
            engine.child.close()

    def head_start(self, kind: str, data: bytes) -> None:
        """Let the library load a file while we parse it."""
        if data not in self._started and kind == "tokenizer.json":
            self._started[data] = Engine("tokenizers", {"json": data}, len(data))
        elif data not in self._started and kind == "sentencepiece":
            self._started[data] = Engine("sentencepiece", {"proto": data}, len(data))

    def runs(self, contract: Contract) -> Engine | None:
        """The contract's engine, if it has been started."""
        return self._started.get(_key(contract))

    def of(self, contract: Contract) -> Engine:
        key = _key(contract)
        if key not in self._started:
            size = max(len(contract.data), 32 * len(contract.vocab))
            self._started[key] = Engine(contract.library, program(contract), size)
        return self._started[key]

    def jinja(self) -> Engine:
        """The engine that parses and renders chat templates."""
        if "jinja" not in self._started:
            self._started["jinja"] = Engine("jinja", {}, 0)
        return self._started["jinja"]


def _key(contract: Contract) -> object:
    """Two sides with the same file share one engine."""
    return contract.data if contract.verbatim else contract
