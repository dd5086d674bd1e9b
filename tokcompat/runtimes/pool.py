"""The parent's handle on a real library that runs one tokenizer, and the pool that owns every child."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from tokcompat.core import limits
from tokcompat.core.contract import Contract
from tokcompat.runtimes.builtin.programs import program
from tokcompat.runtimes.child import Child, ChildFailed


class EngineFailed(Exception):
    """A library could not load its input, or crashed or hung on it."""

    def __init__(self, engine: Engine, loading: bool, reason: str) -> None:
        super().__init__(reason)
        self.engine, self.loading, self.reason = engine, loading, reason


class Engine(ABC):
    """Each method takes many inputs and gives one output for each: the result, or {"error": message}."""

    def encode(self, texts: Sequence[str], framed: bool = False) -> list[Any]:
        return list(self.call("encode", list(texts), framed))

    def decode(self, sequences: Sequence[Sequence[int]], skip_special: bool = False) -> list[Any]:
        return list(self.call("decode", list(sequences), skip_special))

    def call(self, method: str, *arguments: Any) -> Any:
        self.send(method, *arguments)
        return self.receive()

    @abstractmethod
    def send(self, method: str, *arguments: Any) -> None: ...

    @abstractmethod
    def receive(self) -> Any: ...

    @abstractmethod
    def wait_until_loaded(self) -> None: ...


class InChild(Engine):
    """A library in a process of its own. Loading starts at once, and is waited for only when an answer is needed."""

    def __init__(self, runner: str, loaded: dict[str, Any], size: int) -> None:
        self.child = Child()
        self._loading = True
        self._failure: EngineFailed | None = None
        seconds = limits.LOAD_SECONDS + limits.LOAD_SECONDS_PER_MIB * size / limits.MIB
        memory = limits.CHILD_MEMORY_BYTES + limits.CHILD_MEMORY_PER_FILE_BYTE * size
        self.child.send(seconds, "load", f"run_{runner}", memory, loaded)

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


class Renumbered(Engine):
    """A tokenizer that differs from a running one in its IDs alone. IDs play no part in cutting text, so the running
    one does the work, and a large file is not loaded twice. Calls go to it first, while the running one is idle."""

    def __init__(self, running: Engine, running_id_of: Mapping[int, int]) -> None:
        self._running, self._theirs = running, running_id_of
        self._ours = dict(zip(running_id_of.values(), running_id_of, strict=True))
        self._answer: Any = None

    def send(self, method: str, *arguments: Any) -> None:
        if method == "decode":
            arguments = ([_translated(ids, self._theirs) for ids in arguments[0]], *arguments[1:])
        self._answer = self._running.call(method, *arguments)
        if method.startswith("encode"):
            self._answer = [_translated(output, self._ours) for output in self._answer]

    def receive(self) -> Any:
        return self._answer

    def wait_until_loaded(self) -> None:
        self._running.wait_until_loaded()


def _translated(output: Any, table: Mapping[int, int]) -> Any:
    if isinstance(output, list):
        return [table.get(id, id) for id in output]
    return {**output, "ids": _translated(output["ids"], table)} if "ids" in output else output


def call_all(engines: Sequence[Engine], method: str, *arguments: Any) -> list[Any]:
    """The same call on several engines at once."""
    distinct = sorted(dict.fromkeys(engines), key=lambda engine: not isinstance(engine, Renumbered))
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
        children = [engine.child for engine in self._started.values() if isinstance(engine, InChild)]
        for child in children:
            child.kill()
        for child in children:
            child.close()

    def head_start(self, kind: str, data: bytes) -> None:
        """Let the library load a file while we parse it."""
        if data not in self._started and kind == "tokenizer.json":
            self._started[data] = InChild("tokenizers", {"json": data}, len(data))
        elif data not in self._started and kind == "sentencepiece":
            self._started[data] = InChild("sentencepiece", {"proto": data}, len(data))

    def runs(self, contract: Contract) -> Engine | None:
        """The contract's engine, if it has been started."""
        return self._started.get(_key(contract))

    def of(self, contract: Contract) -> Engine:
        key = _key(contract)
        if key not in self._started:
            size = max(len(contract.data), 32 * len(contract.vocab))
            self._started[key] = InChild(contract.library, program(contract), size)
        return self._started[key]

    def renumber(self, contract: Contract, running: Contract, running_id_of: Mapping[int, int]) -> None:
        """Let `running` stand in for a contract that differs from it in its IDs alone."""
        self._started.setdefault(_key(contract), Renumbered(self.of(running), running_id_of))

    def jinja(self) -> Engine:
        """The engine that parses and renders chat templates."""
        if "jinja" not in self._started:
            self._started["jinja"] = InChild("jinja", {}, 0)
        return self._started["jinja"]


def _key(contract: Contract) -> object:
    """Two sides with the same file share one engine."""
    return contract.data if contract.verbatim else contract
