"""The normalizer and the pre-tokenizer."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import chain

from tokcompat.canonical import pipeline
from tokcompat.core.findings import Witness
from tokcompat.rules.aspects import Change, changes_in, draft_of, shown, step_changes
from tokcompat.rules.draft import Draft
from tokcompat.rules.isolation import with_only_stage
from tokcompat.views.case import Case
from tokcompat.witness import search, texts

SETTINGS = (
    "do_lower_case",
    "strip_accents",
    "tokenize_chinese_chars",
    "add_prefix_space",
    "legacy",
    "word_delimiter_token",
)
_STAGES = (
    ("normalizer", "normalizer", pipeline.normalizer, "rewrites text differently"),
    ("pre_tokenizer", "pre-tokenizer", pipeline.pre_tokenizer, "splits text differently"),
)


def check(case: Case) -> Iterator[Draft]:
    for stage, name, describe, effect in _STAGES:
        if found := changes_in(case, stage, describe):
            case.progress(f"Searching for a text that shows the change to the {name}")
            showing = shown(found, partial(_witness, case, stage))
            messages = (
                f"The {name} {effect}, so the same input gets other IDs.",
                f"The {name} changed, and no text was found that shows it.",
            )
            yield draft_of(
                case, f"{name}-changed", found, showing, messages, (stage,), SETTINGS, step_changes(*showing[0][1:])
            )


def _witness(case: Case, stage: str, change: Change) -> Witness | None:
    view = change.view
    candidates = chain(texts.common(case, view), texts.for_steps(change.old, change.new), texts.everything(view.old))
    return search.find_cut(case, view, candidates, with_only_stage(view, stage))
