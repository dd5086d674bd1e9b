"""Conversations as witnesses: both prompts, the passages that differ, and the tokens there."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from tokcompat.core.findings import Hunk, Witness
from tokcompat.formats.canonical.spelling import display
from tokcompat.runtimes.case import Case
from tokcompat.runtimes.interface import Text
from tokcompat.templates.conversations import Conversation, Realism, kinds_of
from tokcompat.templates.difference import TemplatePair
from tokcompat.templates.outcomes import (
    NO_TEMPLATE,
    Divergence,
    KindOutcome,
    Raised,
    Rendered,
    common_length,
    edit_of,
    joined,
    outcome_of,
    prompt_hunks,
)
from tokcompat.templates.rendering import ChatTemplate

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


def witnesses(pair: TemplatePair, divergences: Iterable[Divergence], own: Sequence[Divergence] = ()) -> list[Witness]:
    """A witness for each divergence that shows again, with the passages that no earlier witness has.

    The user's `own` conversations come first, and stand in for those that would only show the same again.
    """
    found: list[Witness] = []
    shown: set[tuple[str, ...]] = set()
    for divergence in (*own, *divergences):
        if witness := replayed(pair.case, pair.name, pair.old, pair.new, divergence.conversation):
            known = len(shown)
            if isinstance(witness.old, str) and isinstance(witness.new, str):
                witness = _with_passages(pair, witness, shown)
            is_repeat = own and witness.passages and len(shown) == known
            if not (is_repeat or witness.input in [each.input for each in found]):
                found.append(replace(witness, cause=_cause(divergence)))
    return found


def replayed(
    case: Case, name: str, old: ChatTemplate | None, new: ChatTemplate | None, conversation: Conversation
) -> Witness | None:
    """The witness, if the conversation fares differently. It has today's date if it can, so that it replays."""
    for now in (datetime.now(), None):
        before, after = (side.render([conversation], now)[0] if side else NO_TEMPLATE for side in (old, new))
        if outcome_of(before, after).differs:
            return chat_witness(case, name, conversation, before, after)
    return None


def chat_witness(
    case: Case, name: str, conversation: Conversation, old: Rendered | Text | None, new: Rendered | Text
) -> Witness:
    """A witness of both outputs. It names builtin as a model of transformers, since it renders as that does."""
    before, after = case.old.rendered_by, case.new.rendered_by
    given = [case.pool.variables_of(side) for side in (case.old, case.new)]
    shared = {name: value for name, value in given[1].items() if (name, value) in given[0].items()}
    old_reader, reader = (program.name if program else "transformers" for program in (before, after))
    return Witness(
        "chat",
        reader,
        {**shared, **conversation} if shared else conversation,
        {"error": old.message} if isinstance(old, Raised) else old,
        {"error": new.message} if isinstance(new, Raised) else new,
        options=() if name in ("default", "tool_use") else (("chat_template", name),),
        old_reader=old_reader if old_reader != reader else None,
        versions=(before.version if before else None, after.version if after else None),
        modelled=(not before, not after),
    )


def _cause(divergence: Divergence) -> str:
    effect = _EFFECTS[divergence.outcome]
    if divergence.outcome is KindOutcome.CHANGED and divergence.in_old_template:
        effect = "no longer has the text of"
    template = "the old template" if divergence.in_old_template else "the template"
    what = f"{effect} line {divergence.line} of {template}" if divergence.line else effect.rpartition(" ")[0]
    if divergence.origin:
        return f"Your conversation at {divergence.origin} {what}."
    features = kinds_of(divergence.conversation)
    kinds = " + ".join(kind for kind in features if not (kind == "tool-call" and "tool-result" in features))
    unusual = " No ordinary conversation was found that shows it." * (divergence.realism is Realism.MALFORMED)
    return f"{kinds}: {what}.{unusual}"


def _with_passages(pair: TemplatePair, witness: Witness, shown: set[tuple[str, ...]]) -> Witness:
    every = prompt_hunks(witness.old, witness.new)
    fresh = joined(_not_yet_shown(witness, every, shown), _PASSAGE_GAP)[:_MOST_PASSAGES] or every[:1]
    return with_tokens(pair.old, pair.new, replace(witness, passages=tuple(fresh)))


def with_tokens(old: ChatTemplate, new: ChatTemplate, witness: Witness) -> Witness:
    """The witness with each side's tokens around its first passage."""
    old_start, old_end, new_start, new_end = witness.passages[0]
    return replace(
        witness,
        old_pieces=_tokens(old, witness.old, old_start, old_end),
        new_pieces=_tokens(new, witness.new, new_start, new_end),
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
    whole, head, through = side.encode([prompt, prompt[:start], prompt[:end]])
    if not (isinstance(whole, list) and isinstance(head, list) and isinstance(through, list)):
        return ()
    window = whole[max(common_length(whole, head) - _TOKENS_AROUND, 0) : common_length(whole, through) + _TOKENS_AROUND]
    return tuple(display(contract, contract.tokens.get(id, f"<ID {id}>")) for id in window[:_TOKENS_SHOWN])
