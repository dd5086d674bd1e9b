"""The normalizer and the pre-tokenizer."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import chain

from tokcompat.core.findings import Witness
from tokcompat.core.verdict import Verdict
from tokcompat.formats.canonical import pipeline
from tokcompat.rules.aspects import Difference, changes_in, draft_of, shown, step_changes, with_only_stage
from tokcompat.rules.rule import Cause, Draft, Rule
from tokcompat.runtimes.case import Case
from tokcompat.witness import search, texts

NORMALIZER_CHANGED = Rule(
    "normalizer-changed",
    Verdict.INCOMPATIBLE,
    summary="The normalizer treats text differently, in the file, a config (sentence-transformers' too) or a GGUF key.",
    why="Text is rewritten before it is cut, so the same input reaches the model as other IDs.",
    before='"do_lower_case": true, and "Cat" is cat',
    after='"do_lower_case": false, and "Cat" is [UNK]',
    action="Restore the normalizer, or fine-tune with the new one and declare it (tokcompat bump).",
    reports=Cause.NORMALIZER,
)
PRE_TOKENIZER_CHANGED = Rule(
    "pre-tokenizer-changed",
    Verdict.INCOMPATIBLE,
    summary="The pre-tokenizer or split pattern treats text differently, in the file, a config or a GGUF key.",
    why="Tokens never cross the boundaries that it draws, so other boundaries mean other IDs.",
    before=r'the pattern has \p{N}{1,3}, and "2024" is split into 202, 4',
    after=r'it has \p{N}, and "2024" is split into 2, 0, 2, 4',
    action="Restore the pre-tokenizer, or fine-tune with the new one and declare it (tokcompat bump).",
    reports=Cause.PRE_TOKENIZER,
)

SETTINGS = (
    "do_lower_case",
    "strip_accents",
    "tokenize_chinese_chars",
    "add_prefix_space",
    "legacy",
    "word_delimiter_token",
)
_STAGES = (
    (NORMALIZER_CHANGED, "normalizer", "normalizer", pipeline.normalizer, "rewrites text differently"),
    (PRE_TOKENIZER_CHANGED, "pre_tokenizer", "pre-tokenizer", pipeline.pre_tokenizer, "splits text differently"),
)


def check(case: Case) -> Iterator[Draft]:
    for rule, stage, name, describe, effect in _STAGES:
        if differences := changes_in(case, stage, describe):
            case.progress(f"Searching for a text that shows the change to the {name}")
            showing = shown(differences, partial(_witness, case, stage))
            messages = (
                f"The {name} {effect}, so the same input gets other IDs.",
                f"The {name} changed, and no text was found that shows it.",
            )
            yield draft_of(
                case, rule, differences, showing, messages, (stage,), SETTINGS, step_changes(*showing[0][1:])
            )


def _witness(case: Case, stage: str, change: Difference) -> Witness | None:
    view = change.view
    candidates = chain(texts.common(case, view), texts.for_steps(change.old, change.new), texts.everything(view.old))
    return search.find_cut(case, view, candidates, with_only_stage(view, stage))
