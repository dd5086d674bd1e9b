"""Conversations that tell two templates apart, found by steering toward the statements that changed."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from tokcompat.core import limits
from tokcompat.templates.child.coverage import Coverage
from tokcompat.templates.child.probes import Statement
from tokcompat.templates.conversations import Audience, Conversation
from tokcompat.templates.prompt_diff import hunks
from tokcompat.templates.seeds import seeds
from tokcompat.templates.trace import Trace

# Work is counted in points passed, not in seconds, so that every machine finds the same.
_WORK = 500_000
_SHORT_WORK = 100_000
_WORK_PER_RENDERING = 40
_TURN = 12
_TRIES_AT_A_CHANGE = 150
_TRIES_AT_AN_OBSTACLE = 600
_TRIES_ELSEWHERE = 240


class Aim(NamedTuple):
    key: Hashable
    tries: int
    conversations: Callable[[], Iterator[Conversation | None]]
    is_open: Callable[[], bool]


class Search:
    def __init__(
        self, old: Coverage, new: Coverage, audience: Audience = Audience.EVERYONE, short: bool = False
    ) -> None:
        self.old, self.new, self._audience = old, new, audience
        before, after = old.probes.statements, new.probes.statements
        changes = hunks([each.heading for each in before], [each.heading for each in after])
        self.changed = {
            new: [each for hunk in changes for each in after[hunk.new_start : hunk.new_end]],
            old: [each for hunk in changes for each in before[hunk.old_start : hunk.old_end]],
        }
        self.first_change = after[min(changes[0].new_start, len(after) - 1)].line if changes and after else 1
        names = [name for name in dict.fromkeys(new.settings + old.settings) if name not in ("tools", "documents")]
        self._flags = [(name, value) for name in names[:8] for value in (True, False)]
        self._work, self._budget = 0, _SHORT_WORK if short else _WORK
        # Only on a very slow machine, where a shorter search is better than a child that is killed.
        self._deadline = time.process_time() + limits.CALL_SECONDS * 0.7
        self._seen: set[str] = set()
        self._tries: Counter[Hashable] = Counter()
        self._started: dict[Hashable, Iterator[Conversation | None]] = {}

    def at_the_changes(self, given: Sequence[Conversation] = ()) -> Iterator[tuple[Conversation, Trace, Trace]]:
        """Ends when each changed statement has run on all its variations, or nothing gets closer to it."""
        yield from self._run(chain(seeds(), given))
        yield from self._run(self._pursue(self._aims_at_changes))

    def everywhere(self) -> Iterator[tuple[Conversation, Trace, Trace]]:
        """A changed variable may show only in some other branch."""
        yield from self._run(self._pursue(lambda: [*self._aims_at_changes(), *self._aims_elsewhere()]))

    def unreached(self, side: Coverage) -> tuple[int, ...]:
        """The changed lines that no conversation ran."""
        missed = (each for each in self.changed[side] if each.expressions and not side.has_passed(each.guard))
        return tuple(sorted({each.line for each in missed}))

    def _run(self, conversations: Iterator[Conversation]) -> Iterator[tuple[Conversation, Trace, Trace]]:
        for conversation in filter(None, map(self._audience.sends, conversations)):
            if self._work > 2 * _WORK or time.process_time() > self._deadline:
                return
            if (text := repr(conversation)) not in self._seen:
                self._seen.add(text)
                old, new = self.old.run(conversation), self.new.run(conversation)
                self._work += sum(_WORK_PER_RENDERING + len(each.points) + len(each.written) for each in (old, new))
                yield conversation, old, new

    def _pursue(self, aims: Callable[[], list[Aim]]) -> Iterator[Conversation]:
        """Each aim gets a short turn, and those that have had the fewest go first, so a hopeless one starves none."""
        while self._work < self._budget:
            waiting = [aim for aim in aims() if self._tries[aim.key] < aim.tries]
            if not waiting:
                return
            least = min(self._tries[aim.key] / aim.tries for aim in waiting)
            for aim in waiting:
                if self._tries[aim.key] / aim.tries <= least and self._work < self._budget:
                    yield from self._turn(aim)

    def _turn(self, aim: Aim) -> Iterator[Conversation]:
        if aim.key not in self._started:
            self._started[aim.key] = aim.conversations()
        self._tries[aim.key] += _TURN
        for conversation in islice(self._started[aim.key], _TURN):
            if conversation is None or not aim.is_open():
                return
            yield conversation

    def _aims_at_changes(self) -> list[Aim]:
        aims: dict[Hashable, Aim] = {
            id(each): self._aim_past(each) for each in self.new.failing if id(each) not in self._tries
        }
        for side, statements in self.changed.items():
            for statement in statements:
                for point in side.obstacles(statement):
                    aims[side, point] = self._aim_at(side, point, _TRIES_AT_AN_OBSTACLE)
                if side.has_passed(statement.guard):
                    aims[side, -id(statement)] = self._aim_through(side, statement)
        return list(aims.values())

    def _aims_elsewhere(self) -> list[Aim]:
        points = (point for test in self.new.probes.tests for point in (test, test + 1))
        return [self._aim_at(self.new, point, _TRIES_ELSEWHERE) for point in points if self.new.is_within_reach(point)]

    def _aim_at(self, side: Coverage, point: int, tries: int) -> Aim:
        return Aim((side, point), tries, lambda: side.toward(point, self._flags), lambda: not side.has_passed(point))

    def _aim_past(self, failing: Conversation) -> Aim:
        return Aim(id(failing), _TURN, lambda: self.new.past(failing), lambda: True)

    def _aim_through(self, side: Coverage, statement: Statement) -> Aim:
        return Aim(id(statement), _TRIES_AT_A_CHANGE, lambda: side.through(statement, self._flags), lambda: True)
