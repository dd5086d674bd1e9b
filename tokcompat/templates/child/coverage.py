"""One template under search: which of its points conversations have passed, and how to get to the others."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count, islice

from tokcompat.core.json_types import Json
from tokcompat.templates.child.clues import Clues, Sources
from tokcompat.templates.child.probes import START, Statement
from tokcompat.templates.child.steering import Accesses, accesses_of, completed, steered
from tokcompat.templates.child.tracing import TracedTemplate
from tokcompat.templates.conversations import Conversation
from tokcompat.templates.outcomes import Raised
from tokcompat.templates.trace import Trace
from tokcompat.templates.variations import neighbours

_NOT_SETTINGS = {"messages", "add_generation_prompt", "strftime_now", "raise_exception", "loop", "namespace", "range"}
_PER_BASE = 8


class Coverage:
    def __init__(self, template: TracedTemplate, unset: Sequence[str]) -> None:
        """`unset` are the names that the template may read before it sets them."""
        self.template = template
        self.probes = self.template.probes
        self.settings = [name for name in unset if name not in _NOT_SETTINGS and not name.endswith("_token")]
        # For each point that was passed, conversations that did so, each of which also found something new.
        self.passed: dict[int, list[Conversation]] = defaultdict(list)
        # Those of them that then failed.
        self.failing: list[Conversation] = []
        self._sources = Sources(self.template.tree)
        self._accesses: dict[int, Accesses] = {}
        self._steps: set[tuple[int, int]] = set()

    def run(self, conversation: Conversation) -> Trace:
        trace = self.template.trace(conversation)
        steps = set(zip(trace.points, [*trace.points[1:], START], strict=True))
        if not steps <= self._steps:
            self._steps |= steps
            for point in dict.fromkeys(trace.points):
                self.passed[point].append(conversation)
            if isinstance(trace.rendered, Raised) and not trace.rendered.refused:
                self.failing.append(conversation)
        return trace

    def has_passed(self, point: int) -> bool:
        return point in self.passed

    def obstacles(self, statement: Statement) -> list[int]:
        """The points to pass next, so that the statement runs and each of its tests goes both ways."""
        while not self.has_passed(statement.guard):
            statement = self.probes.tests[statement.guard & ~1].statement
        return [point for test in statement.tests for point in (test, test + 1) if self.is_within_reach(point)]

    def is_within_reach(self, point: int) -> bool:
        """Whether a point was never passed, though a conversation came as far as its test."""
        test = self.probes.tests[point & ~1]
        if self.has_passed(point) or (test.is_entry and point % 2 == 0):
            return False
        return self.has_passed(test.statement.guard if test.is_entry else point ^ 1)

    def toward(self, point: int, flags: Sequence[tuple[str, Json]]) -> Iterator[Conversation | None]:
        """Conversations that may pass the point. None while there is nothing to start from."""
        test = self.probes.tests[point & ~1]
        clues = self._sources.clues([test.expression])
        return self._around(test.statement.guard if test.is_entry else point ^ 1, clues, flags)

    def through(self, statement: Statement, flags: Sequence[tuple[str, Json]]) -> Iterator[Conversation | None]:
        """Conversations that give a statement other values to work on."""
        return self._around(statement.guard, self._sources.clues(statement.expressions), flags)

    def past(self, failing: Conversation) -> Iterator[Conversation]:
        """A field that the search made up may lack another that must go with it."""
        return completed(accesses_of(self.template, failing))

    def _around(self, point: int, clues: Clues, flags: Sequence[tuple[str, Json]]) -> Iterator[Conversation | None]:
        """Takes a few variations of each base in turn, and one more base in each round."""
        tried: set[int] = set()
        started: list[Iterator[Conversation]] = []
        for turn in count():
            if untried := [each for each in self.passed.get(point, ()) if id(each) not in tried]:
                base = _next_base(untried, clues, turn)
                tried.add(id(base))
                started.insert(0, self._variations(base, point, clues, flags))
            batch = [each for variations in started for each in islice(variations, _PER_BASE)]
            yield from batch
            if not batch:
                yield None

    def _variations(
        self, base: Conversation, point: int, clues: Clues, flags: Sequence[tuple[str, Json]]
    ) -> Iterator[Conversation]:
        if id(base) not in self._accesses:
            self._accesses[id(base)] = accesses_of(self.template, base)
        aimed = steered(self._accesses[id(base)], point, clues, self.settings)
        nearby = neighbours(base, flags)
        while batch := [*islice(aimed, _PER_BASE - 2), *islice(nearby, 2)]:
            yield from batch


def _next_base(untried: list[Conversation], clues: Clues, turn: int) -> Conversation:
    """In turn: the smallest, for a small witness; the one that has the fields in question; and the latest."""
    if turn % 3 == 2:
        return untried[-1]

    def rank(conversation: Conversation) -> tuple[list[bool], int]:
        text = str(conversation)
        return [f"{field!r}:" not in text for field in clues.fields[:6] if turn % 3], len(text)

    return min(untried, key=rank)
