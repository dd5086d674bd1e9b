"""The programs of a run. Starting one, or loading a large file, takes seconds, so several comparisons share them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from tokcompat.core.json_types import JsonObject
from tokcompat.core.runtime_spec import RuntimeSpec
from tokcompat.runtimes.child import Child, Children

# Most comparisons need none of this, so it is imported late.
if TYPE_CHECKING:
    from tokcompat.runtimes.environments import Environment
    from tokcompat.runtimes.real.running import Running


class Programs:
    """Leaving the `with` block ends them all."""

    def __init__(self, offline: bool = False, progress: Callable[[str], None] | None = None) -> None:
        self._offline, self._progress = offline, progress
        self._families: list[Children] = []
        self._children = self.new_children()
        self._running: dict[tuple[object, ...], Running] = {}
        self._kept: dict[str, tuple[JsonObject, Child]] = {}

    def __enter__(self) -> Programs:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for children in list(self._families):
            children.close()

    def new_children(self) -> Children:
        """For one job, which may close them sooner. Another thread can end that job by closing the programs."""
        children = Children()
        self._families.append(children)
        return children

    def kept(self, runner: str, program: JsonObject, size: int) -> Child | None:
        """A child that outlives its comparison. There is one for each runner, so None if it holds another program."""
        if runner not in self._kept or self._kept[runner][1].has_failed:
            self._kept[runner] = program, self._children.start(runner, program, size)
        held, child = self._kept[runner]
        return child if held == program else None

    def provide(self, spec: RuntimeSpec) -> Environment:
        from tokcompat.runtimes.environments import provide

        return provide(spec, offline=self._offline, progress=self._progress)

    def running(self, spec: RuntimeSpec) -> Running:
        """It is installed if need be, and starts at once."""
        from tokcompat.runtimes.real.running import Running

        key = str(spec), *spec.companions.items()
        if key not in self._running or self._running[key].has_failed:
            self._running[key] = Running(self.provide(spec), self._children)
        return self._running[key]
