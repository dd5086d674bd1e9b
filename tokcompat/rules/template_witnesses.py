"""Conversations as witnesses: both prompts, the passages that differ, and the tokens there."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from tokcompat.core.contract import Spot
from tokcompat.core.findings import Hunk, Witness
from tokcompat.core.json_types import Json
from tokcompat.formats.canonical.spelling import display
from tokcompat.runtimes.case import Case
from tokcompat.templates.conversations import Audience, Conversation, Realism, kinds_of
from tokcompat.templates.outcomes import (
    NO_TEMPLATE,
    Divergence,
    KindOutcome,
    Parsed,
    Rendered,
    common_length,
    edit_of,
    hunks,
    joined,
    outcome_of,
    prompt_hunks,
)
from tokcompat.templates.rendering import ChatTemplate
from tokcompat.witness.search import chat_witness

_MOST_PASSAGES = 3
# Changes that lie closer than this are shown as one.
_PASSAGE_GAP = 30
_TOKENS_AROUND, _TOKENS_SHOWN = 3, 16
_EFFECTS = {
    KindOutcome.FAILS: "fails at",
    KindOutcome.REFUSED: "is refused at",
    KindOutcome.CHANGED: "changes at",
    KindOutcome.NOW_WORKS: "no longer raises at",
}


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
        """By proof, which takes longer than finding a conversation that differs. Ask for it last."""
        # A template may print whole messages. transformers then continues one only if the source holds this word.
        if self.before is None or ("content" in self.old.template.text) != ("content" in self.new.template.text):
            return False
        return self.has_same_form or self.old.is_equivalent_to(self.new, self.constants, with_marks=False)

    def spot(self, line: int | None, first_change: int = 1) -> Spot:
        """At a line of the new template, or else where it changed. In JSON, a template has only its key."""
        spot = self.new.template.spot
        return spot._replace(line=line or self.changed_line(first_change)) if spot.line else spot

    def changed_line(self, start: int) -> int:
        """The first line of the new template, from `start` on, that was edited or follows a deleted one."""
        texts = (side.template.text.replace("\r\n", "\n").rstrip("\n") for side in (self.old, self.new))
        before, after = (text.split("\n") for text in texts)
        changes = (hunk for hunk in hunks(before, after) if max(hunk.new_end, hunk.new_start + 1) >= start)
        return min(max(next((hunk.new_start + 1 for hunk in changes), start), start), len(after))


def witnesses(pair: TemplatePair, divergences: Iterable[Divergence]) -> list[Witness]:
    """Each shows the passages that no earlier one has."""
    found: list[Witness] = []
    shown: set[tuple[str, ...]] = set()
    for divergence in divergences:
        if witness := replayed(pair.case, pair.name, pair.old, pair.new, divergence.conversation):
            if isinstance(witness.old, str) and isinstance(witness.new, str):
                witness = _with_passages(pair, witness, shown)
            found.append(replace(witness, cause=_cause(divergence)))
    return found


def replayed(
    case: Case, name: str, old: ChatTemplate | None, new: ChatTemplate | None, conversation: Conversation
) -> Witness | None:
    # Shown with today's date if it can be, so that it replays.
    for now in (datetime.now(), None):
        before, after = (side.render([conversation], now)[0] if side else NO_TEMPLATE for side in (old, new))
        if outcome_of(before, after).differs:
            return witness_of(case, name, conversation, before, after)
    return None


def witness_of(case: Case, name: str, conversation: Conversation, before: Rendered, after: Rendered) -> Witness:
    return chat_witness(case, name, conversation, _output(before), _output(after))


def in_words(words: Iterable[str]) -> str:
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last


def _output(rendered: Rendered) -> Json:
    return rendered if isinstance(rendered, str) else {"error": rendered.message}


def _cause(divergence: Divergence) -> str:
    effect = _EFFECTS[divergence.outcome]
    if divergence.outcome is KindOutcome.CHANGED and divergence.in_old_template:
        effect = "loses text from"
    template = "the old template" if divergence.in_old_template else "the template"
    what = f"{effect} line {divergence.line} of {template}" if divergence.line else effect.rpartition(" ")[0]
    features = kinds_of(divergence.conversation)
    kinds = " + ".join(kind for kind in features if not (kind == "tool-call" and "tool-result" in features))
    unusual = " No ordinary conversation was found that shows it." * (divergence.realism is Realism.MALFORMED)
    return f"{kinds}: {what}.{unusual}"


def _with_passages(pair: TemplatePair, witness: Witness, shown: set[tuple[str, ...]]) -> Witness:
    every = prompt_hunks(witness.old, witness.new)
    fresh = joined(_not_yet_shown(witness, every, shown), _PASSAGE_GAP)[:_MOST_PASSAGES] or every[:1]
    return with_tokens(pair, replace(witness, passages=tuple(fresh)))


def with_tokens(pair: TemplatePair, witness: Witness) -> Witness:
    old_start, old_end, new_start, new_end = witness.passages[0]
    return replace(
        witness,
        old_pieces=_tokens(pair.old, witness.old, old_start, old_end),
        new_pieces=_tokens(pair.new, witness.new, new_start, new_end),
    )


def _not_yet_shown(witness: Witness, every: list[Hunk], shown: set[tuple[str, ...]]) -> Iterator[Hunk]:
    for hunk in every:
        edit = edit_of(witness.old, witness.new, hunk)
        if edit not in shown:
            shown.add(edit)
            yield hunk


def _tokens(side: ChatTemplate, prompt: str, start: int, end: int) -> tuple[str, ...]:
    """The tokens of the whole prompt that lie around one passage of it."""
    contract = side.bundle.effective
    if not contract.ids or contract.unknown & {"added", "merges"}:
        return ()
    texts = [text.encode(errors="replace").decode() for text in (prompt, prompt[:start], prompt[:end])]
    whole, head, through = side.pool.engine(contract).encode(texts)
    if not (isinstance(whole, list) and isinstance(head, list) and isinstance(through, list)):
        return ()
    window = whole[max(common_length(whole, head) - _TOKENS_AROUND, 0) : common_length(whole, through) + _TOKENS_AROUND]
    return tuple(display(contract, contract.tokens.get(id, f"<ID {id}>")) for id in window[:_TOKENS_SHOWN])
