"""Among many conversations that differ, one small witness for each distinct cause."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from tokcompat.templates.child.tracing import TracedTemplate
from tokcompat.templates.conversations import Audience, Conversation
from tokcompat.templates.outcomes import Divergence, KindOutcome, Raised, outcome_of
from tokcompat.templates.prompt_diff import edit_of, prompt_hunks
from tokcompat.templates.realism import Realism, realism
from tokcompat.templates.trace import Trace
from tokcompat.templates.variations import smaller

_MOST_CAUSES = 8
_MOST_SHRINKING_TRIES = 150

Tried = tuple[Conversation, Trace, Trace]


class CauseFinder:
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
                if level and len(str(conversation)) < len(str(known[0])):
                    self._candidates[level, sign] = conversation, old, new
        elif outcome is KindOutcome.SAME and old.marked_spans() != new.marked_spans() and not self.marks_moved:
            self.marks_moved = conversation

    def any_well_formed(self) -> bool:
        return any(level < Realism.MALFORMED for level, _ in self._candidates)

    def distinct(self) -> list[Divergence]:
        """The gravest first. Input that no client sends is a witness only where nothing else is."""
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


def _rank(candidate: tuple[tuple[Realism, Hashable], Tried]) -> tuple[Realism, int]:
    (level, _), (_, old, new) = candidate
    return level, outcome_of(old.rendered, new.rendered).rank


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
    """Each with its keys. Two that share a key, be it the place or the edit to the prompt, are one cause."""
    outcome = outcome_of(old.rendered, new.rendered)
    if isinstance(new.rendered, Raised) and outcome.differs:
        cause = Divergence(outcome, conversation, new.rendered.line, False)
        yield cause, [cause.place]
    elif isinstance(old.rendered, Raised) and outcome.differs:
        cause = Divergence(outcome, conversation, old.rendered.line, True)
        yield cause, [cause.place]
    elif isinstance(old.rendered, str) and isinstance(new.rendered, str) and outcome.differs:
        for hunk in prompt_hunks(old.rendered, new.rendered):
            edit = edit_of(old.rendered, new.rendered, hunk)
            writer = new.writer_at(hunk.new_start) if edit[1] else old.writer_at(hunk.old_start)
            line, statement = (writer.line, writer.statement) if writer else (None, None)
            cause = Divergence(outcome, conversation, line, not edit[1], statement)
            yield cause, [cause.place, edit]
