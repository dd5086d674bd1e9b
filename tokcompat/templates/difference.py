"""Which conversations two templates treat differently. A search suggests them, and each side's runtime is the judge."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tokcompat.core.batching import batches
from tokcompat.core.source import File
from tokcompat.formats import corpus
from tokcompat.templates.conversations import CONTINUED, KINDS, Audience, Conversation, Realism, kinds_of
from tokcompat.templates.outcomes import NO_TEMPLATE, Divergence, KindOutcome, Raised, Searched, gravest, outcome_of
from tokcompat.templates.rendering import ChatTemplate

_KINDS_WITH_TOOLS = ("tools", "tool-call", "tool-result")
_CORPUS_BATCH = 64
_MOST_FROM_CORPUS = 8


@dataclass(frozen=True)
class TemplateDifference:
    kinds: Mapping[str, KindOutcome]
    # The gravest first.
    divergences: tuple[Divergence, ...]
    searched: Searched = field(default_factory=Searched)


def difference(old: ChatTemplate | None, new: ChatTemplate | None, audience: Audience) -> TemplateDifference:
    """On the listed conversations of each kind."""
    listed = [
        (kind, sent)
        for kind, conversations in KINDS.items()
        if audience is not Audience.WITH_TOOLS or kind in _KINDS_WITH_TOOLS
        for sent in filter(None, map(audience.sends, conversations))
    ]
    judged = _judged(old, new, [conversation for _, conversation in listed])
    by_kind: dict[str, list[KindOutcome]] = {}
    for (kind, _), each in zip(listed, judged, strict=True):
        by_kind.setdefault(kind, []).append(each.outcome)
    kinds = {kind: gravest(outcomes) for kind, outcomes in by_kind.items()}
    return TemplateDifference(kinds, tuple(each for each in judged if each.outcome.differs))


def searched(
    old: ChatTemplate,
    new: ChatTemplate,
    audience: Audience,
    listed: TemplateDifference,
    files: Sequence[File],
    proven: bool,
) -> TemplateDifference:
    """The difference on the listed conversations, with what a search and the corpus in `files` add to it."""
    kinds = dict(listed.kinds)
    real = _from_corpus(old, new, audience, files)
    search = old.searched_against(new, audience, [each.conversation for each in real], proven)
    suggested = search.divergences
    confirmed = zip(suggested, _judged(old, new, [each.conversation for each in suggested]), strict=True)
    divergences = [each for each, by_runtime in confirmed if each.outcome is by_runtime.outcome]
    # A runtime may see what the search, which renders as transformers 5 does, cannot.
    for each in (*listed.divergences, *real):
        if all(each.outcome is not known.outcome for known in divergences):
            divergences += [each] if _repeats(old, new, each) else []
    for each in divergences:
        features = kinds_of(each.conversation)
        if each.realism is Realism.STANDARD and all(kinds.get(kind) is not each.outcome for kind in features):
            kinds[features[-1]] = gravest((each.outcome, kinds.get(features[-1], each.outcome)))
    return TemplateDifference(kinds, tuple(sorted(divergences, key=lambda each: each.outcome.rank)), search)


def continued(old: ChatTemplate, new: ChatTemplate, audience: Audience) -> tuple[Divergence, ...]:
    """A conversation that fares differently under continue_final_message, if there is one."""
    judged = _judged(old, new, list(filter(None, map(audience.sends, CONTINUED))))
    differing = [each for each in judged if each.outcome.differs and _repeats(old, new, each)]
    return tuple(replace(each, realism=Realism.EXTENDED) for each in differing[:1])


def _judged(
    old: ChatTemplate | None, new: ChatTemplate | None, conversations: Sequence[Conversation]
) -> list[Divergence]:
    outputs = [side.render(conversations) if side else [NO_TEMPLATE] * len(conversations) for side in (old, new)]
    judged = []
    for conversation, before, after in zip(conversations, *outputs, strict=True):
        raised = next((side for side in (after, before) if isinstance(side, Raised)), None)
        judged.append(
            Divergence(outcome_of(before, after), conversation, raised.line if raised else None, raised is before)
        )
    return judged


def _repeats(old: ChatTemplate, new: ChatTemplate, divergence: Divergence) -> bool:
    """A template that prints something random shows nothing."""
    twice = [divergence.conversation] * 2
    return not any(outcome_of(*side.render(twice)).differs for side in (old, new))


def _from_corpus(old: ChatTemplate, new: ChatTemplate, audience: Audience, files: Sequence[File]) -> list[Divergence]:
    """The shortest conversation for each way in which the corpus fares differently."""
    shortest: dict[tuple[KindOutcome, int | None], Divergence] = {}
    for batch in batches(_conversations(files, audience), _CORPUS_BATCH):
        for each in _judged(old, new, batch):
            if each.outcome.differs:
                known = shortest.setdefault((each.outcome, each.line), each)
                shortest[each.outcome, each.line] = min(known, each, key=lambda one: len(str(one.conversation)))
    return sorted(shortest.values(), key=lambda each: each.outcome.rank)[:_MOST_FROM_CORPUS]


def _conversations(files: Sequence[File], audience: Audience) -> Iterator[Conversation]:
    for file in files:
        for content, _, _ in corpus.records(file):
            if isinstance(content, corpus.Conversation):
                conversation = content.as_arguments()
                if audience.sends(conversation) is conversation:
                    yield conversation
