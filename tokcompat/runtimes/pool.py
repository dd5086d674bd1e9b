"""The way in to the runtimes: a pool loads sides, and knows which runtime runs each of them."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime
from typing import TypeVar

from tokcompat.core.contract import Bundle, Contract, Stated, Template
from tokcompat.core.errors import BrokenFile
from tokcompat.core.json_types import JsonObject
from tokcompat.core.names import is_modelfile
from tokcompat.core.options import Options
from tokcompat.core.runtime_spec import BUILTIN, OLLAMA, TRANSFORMERS, RuntimeSpec
from tokcompat.core.source import Source
from tokcompat.formats.documents import read
from tokcompat.formats.locate import locate
from tokcompat.runtimes.builtin import Builtin, InChild, in_child
from tokcompat.runtimes.child import Child, ChildFailed, Children
from tokcompat.runtimes.interface import ConfigKind, Engine, Runtime, Text
from tokcompat.runtimes.transformers_model import config_readings

_DEFAULT = Options()
Item = TypeVar("Item")
Result = TypeVar("Result")


class BrokenTemplate(BrokenFile):
    """Carries its bundle, so that the comparison can tell which side is at fault."""

    bundle: Bundle


def broken_template(bundle: Bundle, template: Template, cause: str, line: int | None = None) -> BrokenTemplate:
    file = bundle.source.files[template.spot.file]
    if template.spot.line is None:
        line = locate(read(file), template.spot.keys).line if template.spot.keys else None
    error = BrokenTemplate(cause, "Correct the template, or restore it.", file.path, line)
    error.bundle = bundle
    return error


@contextmanager
def blaming_template(bundle: Bundle, template: Template) -> Iterator[None]:
    """Turns a child that hangs or crashes into an error about the template."""
    try:
        yield
    except ChildFailed as failure:
        raise broken_template(bundle, template, f"The chat template cannot be rendered: {failure.reason}.") from None


class Pool:
    """The runtimes of one job. Leaving the `with` block kills every child that `shared` does not keep."""

    def __init__(self, options: Options = _DEFAULT, shared: Children | None = None) -> None:
        self._shared = shared
        self._variables = options.variables
        self._children = shared.nested() if shared else Children(options.offline, options.progress)
        self.builtin = Builtin(self._children)
        self._loaded_by: dict[Bundle | Contract, Runtime] = {}
        self._engines: dict[Contract, Engine] = {}
        self._threads = ThreadPoolExecutor()

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        self._children.close()
        # After an interrupt, a thread may still be waiting for a kept child.
        if self._shared and error is not None and not isinstance(error, Exception):
            self._shared.close()
        self._threads.shutdown()

    def runtime(self, spec: RuntimeSpec) -> Runtime:
        """A real runtime is installed if need be, and its child starts at once. `auto` starts as builtin."""
        if not spec.is_real:
            return self.builtin
        from tokcompat.runtimes.real import Real

        return Real(spec, self._children, self.builtin)

    def load(self, source: Source, spec: RuntimeSpec = BUILTIN, runs_soon: bool = True) -> Bundle:
        """The side as this runtime reads it. With `runs_soon`, its library starts loading meanwhile."""
        if source.setup and source.setup.training and not source.base_vocabulary:
            from tokcompat.runtimes.real import Real
            from tokcompat.runtimes.training import trained

            transformers = Real(spec if spec.name == TRANSFORMERS.name else TRANSFORMERS, self._children, self.builtin)
            source = trained(source, source.setup, source.setup.training, transformers)
        runtime = self.runtime(OLLAMA if is_modelfile(source.only or "") else spec)
        side = runtime.load(source, runs_soon)
        self._loaded_by |= dict.fromkeys((side, *side.contracts), runtime)
        return side

    def runtime_of(self, loaded: Bundle | Contract) -> Runtime:
        """The runtime that loaded it. A contract that a search has edited is in no file, so builtin runs that."""
        return self._loaded_by.get(loaded, self.builtin)

    def engine(self, contract: Contract) -> Engine:
        if contract not in self._engines:
            self._engines[contract] = self.runtime_of(contract).engine(contract)
        return self._engines[contract]

    def render(
        self, bundle: Bundle, template: Template, conversations: Sequence[JsonObject], now: datetime | None = None
    ) -> list[Text]:
        """The prompts that the bundle's own runtime makes with the template."""
        loaded, sent = bundle.rendered_with or bundle, [{**self.variables_of(bundle), **each} for each in conversations]
        with blaming_template(bundle, template):
            return self.runtime_of(loaded).render(loaded, template, sent, now)

    def variables_of(self, side: Bundle) -> JsonObject:
        """What the side's server passes to its template, unless a request says otherwise."""
        return {**self._variables, **side.source.setup.variables} if side.source.setup else self._variables

    def separate(self, contract: Contract, other: Contract) -> None:
        """Give a contract a child of its own if it shares one with the other, so that both can work at once."""
        engines = self.engine(contract), self.engine(other)
        ours, theirs = map(in_child, engines)
        if engines[0] != engines[1] and ours and theirs and ours.child is theirs.child:
            self._engines[contract] = self.builtin.in_own_child(contract)

    def input_settings(self, side: Bundle) -> Iterator[tuple[ConfigKind, str, Mapping[str, Stated]]]:
        """What transformers' loader, a processor and sentence-transformers take from the configs, with key prefixes."""
        return config_readings.input_settings(side)

    def ran_in(self, contract: Contract, child: Child, variant: int) -> bool:
        return in_child(self._engines.get(contract)) == InChild(child, variant)

    def in_order(self, work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Works two items ahead, so that the children are busy while the caller reads items and uses results."""
        started: deque[Future[Result]] = deque()
        for item in items:
            started.append(self._threads.submit(work, item))
            if len(started) > 2:
                yield started.popleft().result()
        yield from (each.result() for each in started)

    def at_once(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """The result for each item, worked out side by side. Of several failures, the last item's is raised."""
        others = [self._threads.submit(work, item) for item in items[:-1]]
        last = work(items[-1])
        return [*(other.result() for other in others), last]
