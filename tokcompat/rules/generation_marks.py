"""{% generation %} marks, which tell a trainer what text to learn from: whether they arrived, moved or went."""

from __future__ import annotations

from typing import NamedTuple

from tokcompat.rules.draft import data
from tokcompat.rules.template_witnesses import TemplatePair
from tokcompat.templates.conversations import KINDS, Conversation
from tokcompat.templates.difference import TemplateDifference
from tokcompat.templates.flaws import contents_in
from tokcompat.templates.rendering import ChatTemplate


class MarksChange(NamedTuple):
    # What follows "The chat template".
    words: str
    samples: tuple[str, ...] = ()
    # Whether the loss mask is known to differ.
    shown: bool = True


def are_the_same(pair: TemplatePair) -> bool:
    before, after = pair.before, pair.after
    if before is None or before.marked_form == after.marked_form or not (before.mark_lines or after.mark_lines):
        return True
    return pair.has_same_prompts and pair.old.is_equivalent_to(pair.new, pair.constants, with_marks=True)


def change(pair: TemplatePair, found: TemplateDifference) -> MarksChange:
    listed = list(filter(None, (pair.audience.sends(conversations[0]) for conversations in KINDS.values())))
    if pair.before and not pair.before.mark_lines:
        words = "gains {% generation %} marks, which set the loss mask for training"
        marked = [each for each in _marked(pair.new, listed) if each]
        return MarksChange(words, tuple(f"Marked as the assistant's: {data(each)}" for each in marked[:1]))
    if not pair.after.mark_lines:
        return MarksChange("loses its {% generation %} marks, so the loss mask for training is empty")
    moved = found.searched.marks_moved
    tried = [moved] if moved else listed
    for before, after in zip(_marked(pair.old, tried), _marked(pair.new, tried), strict=True):
        # Where the prompts differ too, only the conversation's own texts can be held against each other.
        if before is not None and after is not None and (moved or contents_in(str(before)) != contents_in(str(after))):
            words = "moves its {% generation %} marks, so the loss mask for training covers other text"
            return MarksChange(words, (f"Marked before: {data(before)}", f"Marked now:    {data(after)}"))
    return MarksChange("has other {% generation %} marks, though no conversation shows another loss mask", shown=False)


def _marked(template: ChatTemplate, conversations: list[Conversation]) -> list[list[str] | None]:
    """The marked texts of each conversation that renders."""
    return [
        [trace.rendered[start:end] for start, end in trace.marked_spans()]
        if trace and isinstance(trace.rendered, str)
        else None
        for trace in template.trace(conversations)
    ]
