"""The edits, by the kind of file that they change."""

from tests.mutation.edits import (  # noqa: F401
    folders,
    gguf_keys,
    json_model,
    json_respellings,
    json_stages,
    json_tokens,
    lists,
    pieces,
    ranks,
    templates,
)
from tests.mutation.edits.registry import GROUPS, Edit
from tests.mutation.judge import BREAKING, CONDITIONAL, HARMLESS
from tests.mutation.sides import NotApplicable

FAITHFUL = Edit("faithful_conversion", lambda _: None, HARMLESS)
_ATTEMPTS = 20


def edits_for(specimen):
    edits = [edit for group in specimen.groups for edit in GROUPS[group]]
    if specimen.old.format != specimen.base.format or specimen.old.companion:
        # What lies around the tokens is seldom stated by both formats.
        edits = [edit for edit in edits if edit.ceiling != CONDITIONAL]
    changes = [edit for edit in edits if edit.ceiling != HARMLESS]
    respellings = [edit for edit in edits if edit.ceiling == HARMLESS]
    combined = [
        Edit("two_changes", _together(changes, changes), BREAKING),
        Edit("change_under_a_respelling", _together(changes, respellings), BREAKING),
    ]
    return edits + combined


def _together(*choices):
    def apply(copy):
        first, second = (_one_of(copy, edits) for edits in choices)
        return [*first, *second]

    return apply


def _one_of(copy, edits):
    for _ in range(_ATTEMPTS):
        try:
            return copy.pick(edits).apply(copy) or ()
        except NotApplicable:
            continue
    raise NotApplicable
