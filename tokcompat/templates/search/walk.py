"""The search for conversations that tell two templates apart, and the sorting of what it finds into distinct causes."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

from tokcompat.core import limits
from tokcompat.templates.conversations import Audience, Conversation, Realism, realism
from tokcompat.templates.outcomes import (
    Divergence,
    KindOutcome,
    Raised,
    Trace,
    edit_of,
    hunks,
    outcome_of,
    prompt_hunks,
)
from tokcompat.templates.search.seeds import is_contrived, seeds, smaller
from tokcompat.templates.search.steering import Coverage
from tokcompat.templates.search.tracing import Statement, TracedTemplate

# Work is counted in points passed, not in seconds, so that the search does not depend on the machine's speed.
_WORK = 500_000
_SHORT_WORK = 100_000
_WORK_PER_RENDERING = 40
_TURN = 12
_TRIES_AT_A_CHANGE = 150
_TRIES_AT_AN_OBSTACLE = 600
_TRIES_ELSEWHERE = 240
_MOST_CAUSES = 8
_MOST_SHRINKING_TRIES = 150

# A conversation, and its traces through the old and the new template.
Tried = tuple[Conversation, Trace, Trace]


class Aim(NamedTuple):
    """A point or statement that the search tries to reach, with the most tries that it may take."""

    key: Hashable
    tries: int
    conversations: Callable[[], Iterator[Conversation | None]]
    is_open: Callable[[], bool]


class Search:
    """Runs conversations through both templates, steering toward the statements that changed."""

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

    def at_the_changes(self, given: Sequence[Conversation] = ()) -> Iterator[Tried]:
        """Tries conversations until each changed statement has run on all its variations, or none gets closer."""
        yield from self._run(chain(seeds(), given))
        yield from self._run(self._pursue(self._aims_at_changes))

    def everywhere(self) -> Iterator[Tried]:
        """Tries conversations aimed at every branch, since a changed variable may show only in another one."""
        yield from self._run(self._pursue(lambda: [*self._aims_at_changes(), *self._aims_elsewhere()]))

    def unreached(self, side: Coverage) -> tuple[int, ...]:
        """The changed lines that no conversation ran."""
        missed = (each for each in self.changed[side] if each.expressions and not side.has_passed(each.guard))
        return tuple(sorted({each.line for each in missed}))

    def _run(self, conversations: Iterator[Conversation]) -> Iterator[Tried]:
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


class CauseFinder:
    """Gathers the conversations that differ, and keeps one small one for each cause."""

    def __init__(
        self, old: TracedTemplate, new: TracedTemplate, audience: Audience, real: Sequence[Conversation]
    ) -> None:
        """`real` are conversations from the user's corpus, which clients do send, whatever they look like."""
        self._old, self._new, self._audience, self._real = old, new, audience, real
        # A conversation for each realism and rough sign of a cause. Only these are diffed.
        self._candidates: dict[tuple[Realism, Hashable], Tried] = {}
        self.marks_moved: Conversation | None = None

    def add(self, conversation: Conversation, old: Trace, new: Trace) -> None:
        outcome = outcome_of(old.rendered, new.rendered)
        if outcome.differs:
            level = self._realism(conversation)
            for sign in _signs(outcome, old, new):
                known = self._candidates.setdefault((level, sign), (conversation, old, new))
                ours, theirs = ((is_contrived(each), level and len(str(each))) for each in (conversation, known[0]))
                if ours < theirs:
                    self._candidates[level, sign] = conversation, old, new
        elif outcome is KindOutcome.SAME and old.marked_spans() != new.marked_spans() and not self.marks_moved:
            self.marks_moved = conversation

    def any_well_formed(self) -> bool:
        return any(level < Realism.MALFORMED for level, _ in self._candidates)

    def distinct(self) -> list[Divergence]:
        """A divergence for each cause, the gravest first. Input that no client sends counts only if no other does."""
        found: list[Divergence] = []
        explained: set[Hashable] = set()
        for (level, _), tried in sorted(self._candidates.items(), key=_rank):
            errs = outcome_of(tried[1].rendered, tried[2].rendered) in (KindOutcome.FAILS, KindOutcome.NOW_WORKS)
            if len(found) == _MOST_CAUSES or (found and level >= (Realism.EXTENDED if errs else Realism.MALFORMED)):
                continue
            cause = next((cause for cause, keys in _causes(*tried) if explained.isdisjoint(keys)), None)
            # A template that prints something random shows nothing.
            if cause and self._repeats(tried):
                cause, tried = self._shrunk(cause, tried, level)
                explained.update(key for _, keys in _causes(*tried) for key in keys)
                found.append(cause)
        return sorted(found, key=lambda cause: cause.outcome.rank)

    def _realism(self, conversation: Conversation) -> Realism:
        return Realism.STANDARD if conversation in self._real else realism(conversation)

    def _trace(self, conversation: Conversation) -> Tried:
        return conversation, self._old.trace(conversation), self._new.trace(conversation)

    def _repeats(self, tried: Tried) -> bool:
        pairs = zip(tried[1:], self._trace(tried[0])[1:], strict=True)
        return not any(outcome_of(first.rendered, again.rendered).differs for first, again in pairs)

    def _shrunk(self, cause: Divergence, tried: Tried, level: Realism) -> tuple[Divergence, Tried]:
        tries = _MOST_SHRINKING_TRIES
        while True:
            sent = (each for each in smaller(cause.conversation) if self._audience.sends(each) is each)
            for less in islice((each for each in sent if realism(each) <= level), tries):
                tries -= 1
                attempt = self._trace(less)
                if same := next((each for each, _ in _causes(*attempt) if each.place == cause.place), None):
                    cause, tried = same, attempt
                    break
            else:
                return replace(cause, realism=self._realism(cause.conversation)), tried


def _rank(candidate: tuple[tuple[Realism, Hashable], Tried]) -> tuple[Realism, bool, int]:
    (level, _), (conversation, old, new) = candidate
    return level, is_contrived(conversation), outcome_of(old.rendered, new.rendered).rank


def _signs(outcome: KindOutcome, old: Trace, new: Trace) -> list[Hashable]:
    """The line that raised, or each line that wrote something which the other template did not."""
    for side in (new, old):
        if isinstance(side.rendered, Raised):
            return [(outcome, side.rendered.line)]
    before, after = (Counter(piece.text for piece in side.written) for side in (old, new))
    signs: list[Hashable] = [
        (name, piece.line, piece.statement)
        for name, side in (("old", old), ("new", new))
        for piece in side.written
        if before[piece.text] != after[piece.text]
    ]
    return list(dict.fromkeys(signs)) or ["order"]


def _causes(conversation: Conversation, old: Trace, new: Trace) -> Iterator[tuple[Divergence, list[Hashable]]]:
    """The divergences that a conversation shows, with their keys. Two with the same place or edit are one cause."""
    outcome = outcome_of(old.rendered, new.rendered)
    if not outcome.differs:
        return
    for side in (new, old):
        if isinstance(side.rendered, Raised):
            cause = Divergence(outcome, conversation, side.rendered.line, side is old)
            yield cause, [cause.place]
    if isinstance(old.rendered, str) and isinstance(new.rendered, str):
        for hunk in prompt_hunks(old.rendered, new.rendered):
            edit = edit_of(old.rendered, new.rendered, hunk)
            writer = new.writer_at(hunk.new_start) if edit[1] else old.writer_at(hunk.old_start)
            line, statement = (writer.line, writer.statement) if writer else (None, None)
            cause = Divergence(outcome, conversation, line, not edit[1], statement)
            yield cause, [cause.place, edit]
