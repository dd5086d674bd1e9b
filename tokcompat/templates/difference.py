"""Which conversations two templates treat differently. A search suggests them, and the runtimes confirm them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from tokcompat.core.batching import batches
from tokcompat.core.contract import Spot
from tokcompat.formats import corpus
from tokcompat.runtimes.case import Case
from tokcompat.templates.conversations import (
    CONTINUED,
    KINDS,
    SERVED,
    Audience,
    Conversation,
    Realism,
    kinds_of,
    realism,
)
from tokcompat.templates.outcomes import (
    NO_TEMPLATE,
    Divergence,
    KindOutcome,
    Parsed,
    Raised,
    Searched,
    gravest,
    hunks,
    outcome_of,
)
from tokcompat.templates.rendering import ChatTemplate

_KINDS_WITH_TOOLS = ("tools", "tool-call", "tool-result")
_CORPUS_BATCH = 64
_MOST_FROM_CORPUS = 8


@dataclass(frozen=True)
class TemplatePair:
    """The old and the new template of one name. `before` is None if the old one does not compile."""

    case: Case
    name: str
    old: ChatTemplate
    new: ChatTemplate
    before: Parsed | None
    after: Parsed
    audience: Audience
    # The variables that have the same text on both sides.
    constants: Mapping[str, str]

    @property
    def has_same_form(self) -> bool:
        return self.before is not None and self.before.form == self.after.form

    @cached_property
    def has_same_prompts(self) -> bool:
        """Whether the prompts are proven the same. That takes longer than finding one that differs, so ask last."""
        # A template may print whole messages. transformers then continues one only if the source holds this word.
        if self.before is None or ("content" in self.old.template.text) != ("content" in self.new.template.text):
            return False
        return self.has_same_form or self.old.is_equivalent_to(self.new, self.constants, with_marks=False)

    @cached_property
    def has_same_marks(self) -> bool:
        """Whether the {% generation %} marks are proven to cover the same text."""
        before, after = self.before, self.after
        if before is None or before.marked_form == after.marked_form or not (before.mark_lines or after.mark_lines):
            return True
        return self.has_same_prompts and self.old.is_equivalent_to(self.new, self.constants, with_marks=True)

    @property
    def has_same_tokens(self) -> bool:
        return self.case.old.template_variables == self.case.new.template_variables and not self.case.changed_variables

    @property
    def differs_only_in_comments(self) -> bool:
        """Or in spacing that Jinja drops. transformers also looks in the source for the field to continue."""
        texts = self.old.template.text, self.new.template.text
        is_jinja = not (self.old.bundle.runtime or self.new.bundle.runtime)
        same_words = all(
            (word in texts[0]) == (word in texts[1])
            for word in ("content", "thinking", "reasoning", "reasoning_content")
        )
        return bool(
            is_jinja and same_words and self.has_same_tokens and self.before and self.before.tree == self.after.tree
        )

    def spot(self, line: int | None, first_change: int = 1) -> Spot:
        """The place of a line of the new template, or else of its change. In JSON, a template has only its key."""
        spot = self.new.template.spot
        return spot._replace(line=line or self._changed_line(first_change)) if spot.line else spot

    def _changed_line(self, start: int) -> int:
        """The first line of the new template, from `start` on, that was edited or follows a deleted one."""
        texts = (side.template.text.replace("\r\n", "\n").rstrip("\n") for side in (self.old, self.new))
        before, after = (text.split("\n") for text in texts)
        changes = (hunk for hunk in hunks(before, after) if max(hunk.new_end, hunk.new_start + 1) >= start)
        return min(max(next((hunk.new_start + 1 for hunk in changes), start), start), len(after))


@dataclass(frozen=True)
class TemplateDifference:
    kinds: Mapping[str, KindOutcome]
    # The gravest first.
    divergences: tuple[Divergence, ...]
    searched: Searched = field(default_factory=Searched)
    # For each kind that neither template renders, the new one's error.
    errors: Mapping[str, str] = field(default_factory=dict)
    # The user's own conversations that differ.
    from_corpus: tuple[Divergence, ...] = ()


def difference(pair: TemplatePair) -> TemplateDifference:
    """The difference on the listed conversations, with what a search and the corpus add to it."""
    before, after = pair.before, pair.after
    marks_differ = not pair.has_same_marks and bool(before and before.mark_lines and after.mark_lines)
    found = on_kinds(pair.old, pair.new, pair.audience)
    proven = not (marks_differ or found.divergences) and pair.has_same_tokens and pair.has_same_prompts
    if not (proven and before and before.tree == after.tree):
        pair.case.progress("Searching for the conversations that the chat template treats differently")
        found = _searched(pair, found, proven)
    return replace(found, divergences=found.divergences or _continued(pair))


def on_kinds(old: ChatTemplate | None, new: ChatTemplate | None, audience: Audience) -> TemplateDifference:
    """The difference on the listed conversations of each kind."""
    listed = [
        (kind, sent)
        for kind, conversations in KINDS.items()
        if audience is not Audience.WITH_TOOLS or kind in _KINDS_WITH_TOOLS
        for sent in filter(None, map(audience.sends, conversations))
    ]
    compared = _compared(old, new, [conversation for _, conversation in listed])
    by_kind: dict[str, list[KindOutcome]] = {}
    for (kind, _), each in zip(listed, compared, strict=True):
        by_kind.setdefault(kind, []).append(each.outcome)
    served = {kind: sent for kind, each in SERVED.items() if kind in by_kind and (sent := audience.sends(each))}
    as_served = _compared(old, new, list(served.values()))
    for kind, each in zip(served, as_served, strict=True):
        by_kind[kind] += [each.outcome] if each.outcome.differs else []
    kinds = {kind: gravest(outcomes) for kind, outcomes in by_kind.items()}
    errors = {
        kind: each.error
        for (kind, _), each in reversed(list(zip(listed, compared, strict=True)))
        if kinds[kind] is KindOutcome.UNSUPPORTED and each.error
    }
    return TemplateDifference(
        kinds, tuple(each for each in (*compared, *as_served) if each.outcome.differs), errors=errors
    )


def _searched(pair: TemplatePair, listed: TemplateDifference, proven: bool) -> TemplateDifference:
    kinds, real = dict(listed.kinds), _from_corpus(pair)
    search = pair.old.searched_against(pair.new, pair.audience, [each.conversation for each in real], proven)
    suggested = search.divergences
    confirmed = zip(suggested, _compared(pair.old, pair.new, [each.conversation for each in suggested]), strict=True)
    divergences = [each for each, by_runtime in confirmed if each.outcome is by_runtime.outcome]
    # A runtime may see what the search, which renders as transformers 5 does, cannot.
    for each in (*listed.divergences, *real):
        if all(each.outcome is not known.outcome for known in divergences) and _repeats(pair, each):
            divergences.append(each)
    for each in divergences:
        features = kinds_of(each.conversation)
        if each.realism is Realism.STANDARD and all(kinds.get(kind) is not each.outcome for kind in features):
            kinds[features[-1]] = gravest((each.outcome, kinds.get(features[-1], each.outcome)))
    in_order = tuple(sorted(divergences, key=lambda each: each.outcome.rank))
    return TemplateDifference(kinds, in_order, search, listed.errors, tuple(real))


def _continued(pair: TemplatePair) -> tuple[Divergence, ...]:
    """A conversation that fares differently under continue_final_message, if there is one."""
    compared = _compared(pair.old, pair.new, list(filter(None, map(pair.audience.sends, CONTINUED))))
    differing = [each for each in compared if each.outcome.differs and _repeats(pair, each)]
    return tuple(replace(each, realism=Realism.EXTENDED) for each in differing[:1])


def _compared(
    old: ChatTemplate | None, new: ChatTemplate | None, conversations: Sequence[Conversation]
) -> list[Divergence]:
    outputs = [side.render(conversations) if side else [NO_TEMPLATE] * len(conversations) for side in (old, new)]
    compared = []
    for conversation, before, after in zip(conversations, *outputs, strict=True):
        raised = next((side for side in (after, before) if isinstance(side, Raised)), None)
        divergence = Divergence(
            outcome_of(before, after), conversation, raised.line if raised else None, raised is before
        )
        compared.append(
            replace(divergence, realism=realism(conversation))
            if divergence.outcome.differs
            else replace(divergence, error=raised.message if raised else None)
        )
    return compared


def _repeats(pair: TemplatePair, divergence: Divergence) -> bool:
    """Whether each side renders it alike twice. A template that prints something random shows nothing."""
    twice = [divergence.conversation] * 2
    return not any(outcome_of(*side.render(twice)).differs for side in (pair.old, pair.new))


def _from_corpus(pair: TemplatePair) -> list[Divergence]:
    """The shortest conversation for each way in which the corpus fares differently."""
    shortest: dict[tuple[KindOutcome, int | None], Divergence] = {}
    for batch in batches(_conversations(pair), _CORPUS_BATCH):
        for (origin, _), compared in zip(
            batch, _compared(pair.old, pair.new, [each for _, each in batch]), strict=True
        ):
            if (each := replace(compared, origin=origin)).outcome.differs:
                known = shortest.setdefault((each.outcome, each.line), each)
                shortest[each.outcome, each.line] = min(known, each, key=lambda one: len(str(one.conversation)))
    # Clients do send these, whatever they look like.
    real = (replace(each, realism=Realism.STANDARD) for each in shortest.values())
    return sorted(real, key=lambda each: each.outcome.rank)[:_MOST_FROM_CORPUS]


def _conversations(pair: TemplatePair) -> Iterator[tuple[str, Conversation]]:
    for file in pair.case.options.corpus:
        for content, line, *_ in corpus.records(file):
            if isinstance(content, corpus.Conversation):
                # As it is trained on, and as a server is asked for its last answer.
                for conversation in (content.as_arguments(), *map(content.before, filter(None, content.answers[-1:]))):
                    if pair.audience.sends(conversation) is conversation:
                        yield f"{file.path}:{line}", conversation
