"""What most rules share: one aspect of a tokenizer, compared in every reader's view and reported once."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from tokcompat.core.contract import Contract, Spot
from tokcompat.core.findings import Witness
from tokcompat.core.json_types import Json
from tokcompat.formats.canonical import pipeline
from tokcompat.formats.canonical.pipeline import Step
from tokcompat.rules.evidence import Changed
from tokcompat.rules.model_options import effective_options
from tokcompat.rules.rule import Cause, Draft, Rule, changes, data
from tokcompat.runtimes.case import Case, View, with_stages_of


class Difference(NamedTuple):
    view: View
    old: Json
    new: Json

    @property
    def evidence(self) -> Changed:
        return Changed(self.old, self.new)


def changes_in(case: Case, part: str, describe: Callable[[Contract], object]) -> list[Difference]:
    """The distinct ways in which an aspect's canonical form changed."""
    found: list[Difference] = []
    for view in case.views:
        if view.states(part) and not view.across:
            old, new = describe(view.old), describe(view.new)
            is_new = old != new and all((old, new) != (seen.old, seen.new) for seen in found)
            if is_new and (found or not _rests_on_a_conversion(view, part)):
                found.append(Difference(view, old, new))
    return found


def _rests_on_a_conversion(view: View, part: str) -> bool:
    """How a past release converts another format is not known, only the settings that it applies around the result."""
    is_a_setting = part == "framing" or (part == "decoder" and view.old.clean_up != view.new.clean_up)
    return view.is_legacy and not view.same_format and not is_a_setting


def shown(found: list[Difference], find: Callable[[Difference], Witness | None]) -> tuple[Difference, Witness | None]:
    """The first change that has a witness."""
    for change in found:
        if witness := find(change):
            return change, witness
    return found[0], None


def draft_of(
    case: Case,
    rule: Rule,
    found: list[Difference],
    showing: tuple[Difference, Witness | None],
    messages: tuple[str, str],
    keys: tuple[str, ...],
    settings: Iterable[str],
    samples: tuple[str, ...],
) -> Draft:
    """`messages` are for a proven and an unproven change. It lies at `keys`, unless `settings` caused it."""
    change, witness = showing
    switches = sorted(key for key in case.new.shown_settings if not key.endswith("_token"))
    causes = case.changed_settings(dict.fromkeys((*settings, *switches))) if change.view.new.reader else []
    by_class = change.view.new.reader and case.old.tokenizer_class != case.new.tokenizer_class
    spot = Spot(change.view.new.file, keys if change.view.new.format.startswith("tokenizer.json") else ())
    if causes or by_class:
        spot = case.setting_spot(causes[0][0] if causes else "tokenizer_class")
    is_unproven = witness is None and not change.view.is_legacy
    only = f"Only {change.view.new.reader_name} obeys this change. " if change.view.is_legacy else ""
    return Draft(
        rule,
        only + messages[is_unproven],
        [each.evidence for each in found],
        spot,
        witness,
        changes(causes) or samples,
        unproven=is_unproven,
        caused_by=Cause.CLASS if by_class and not causes else Cause.NONE,
    )


def step_changes(old: list[Step], new: list[Step]) -> tuple[str, ...]:
    """The steps that went and came, as a diff."""
    lines = [
        f"{sign} {_step(step)}"
        for sign, ours, theirs in (("-", old, new), ("+", new, old))
        for step in ours
        if step not in theirs
    ]
    return tuple(lines[:6]) or tuple(
        f"{sign} {', '.join(step['type'] for step in steps)}" for sign, steps in (("-", old), ("+", new))
    )


def _step(step: Step) -> str:
    fields = {key: "…" if key == "precompiled_charsmap" else value for key, value in step.items() if key != "type"}
    return f"{data(step['type'])[1:-1]} {data(fields) if fields else ''}".rstrip()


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
