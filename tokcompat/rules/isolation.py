"""Where a diff holds several changes to how text is cut: the old tokenizer with just one of them made."""

from __future__ import annotations

from dataclasses import replace

from tokcompat.canonical import pipeline
from tokcompat.core.contract import Contract
from tokcompat.rules.model_options import effective_options
from tokcompat.views.case import View, with_stages_of


def with_only_stage(view: View, stage: str) -> Contract | None:
    """None if the new side will do, or if the two cannot be mixed."""
    if not _mixable(view) or (_changed_parts(view) == {stage} and not view.tokens):
        return None
    return with_stages_of(view.old, view.new, [stage])


def with_only_options(view: View) -> Contract | None:
    same_kind = view.old.algorithm == view.new.algorithm and view.old.library.has_stages
    if not (_mixable(view) and same_kind) or _changed_parts(view) <= {"options"}:
        return None
    return view.old.edited(options=view.new.options)


def with_only_model(view: View) -> Contract | None:
    """The new merges or scores, in the old pipeline."""
    if not _mixable(view) or _changed_parts(view) <= {"model"}:
        return None
    mixed = with_stages_of(view.new, view.old, ["normalizer", "pre_tokenizer"])
    return replace(mixed, options=view.old.options) if view.old.algorithm == view.new.algorithm else mixed


def _mixable(view: View) -> bool:
    return not view.across and (view.old.stages.get("version") == "2.0") == (view.new.stages.get("version") == "2.0")


def _changed_parts(view: View) -> set[str]:
    old, new = view.old, view.new
    differs = {
        "normalizer": pipeline.normalizer(old) != pipeline.normalizer(new),
        "pre_tokenizer": pipeline.pre_tokenizer(old) != pipeline.pre_tokenizer(new),
        "options": effective_options(old) != effective_options(new),
        "model": not view.same_merges or old.scores != new.scores,
    }
    return {part for part, changed in differs.items() if changed}
