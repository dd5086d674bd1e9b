"""What most rules share: one aspect of a tokenizer, compared in every reader's view and reported once."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from tokcompat.canonical.pipeline import Step
from tokcompat.core.contract import Contract, Spot
from tokcompat.core.findings import Witness
from tokcompat.core.json_types import Json
from tokcompat.rules.draft import Draft, changes, data
from tokcompat.rules.evidence import Changed
from tokcompat.rules.rule import Cause, Rule
from tokcompat.views.case import Case, View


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
