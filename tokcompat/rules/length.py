"""Truncation, padding, their sides and the maximum length."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tokcompat.core.contract import Bundle, Contract, Spot
from tokcompat.core.findings import Witness
from tokcompat.core.json_types import Json
from tokcompat.core.verdict import Verdict
from tokcompat.rules.evidence import KeyChanged
from tokcompat.rules.rule import Cause, Draft, Rule, changes
from tokcompat.runtimes.builtin import classes
from tokcompat.runtimes.case import Case
from tokcompat.witness import search

LENGTH_CHANGED = Rule(
    "length-changed",
    Verdict.CONDITIONALLY_COMPATIBLE,
    summary="Truncation, padding, their side or the maximum length changed, in the tokenizer or a sentence- "
    "transformers config.",
    why="Long inputs are cut, or batches padded, differently. Saving after a truncating call stores this by accident.",
    before='"truncation": null',
    after='"truncation": {"max_length": 128}',
    action="Restore the setting, or check it against the model's context length and declare it (tokcompat bump).",
)

SETTINGS = ("model_max_length", "max_len", "padding_side", "truncation_side")
_DEFAULTS: dict[str, dict[str, Json]] = {
    "truncation": {"direction": "Right", "stride": 0, "strategy": "LongestFirst"},
    "padding": {"pad_to_multiple_of": None},
}
_LONGEST_WITNESS = 20_000


class _Lengths(NamedTuple):
    stored: list[KeyChanged]
    settings: list[KeyChanged]


def check(case: Case) -> Iterator[Draft]:
    view = case.own
    stored = []
    if view.states("length"):
        stored = [
            KeyChanged(stage, old, new)
            for stage in _DEFAULTS
            if (old := _stored(view.old, stage)) != (new := _stored(view.new, stage))
        ]
        stored = [
            row
            for row in stored
            if not (row.old and {**row.old, "pad_id": view.tokens.follow(row.old.get("pad_id"))} == row.new)
        ]
    settings = []
    if case.resolved:
        before, after = limits_of(case.old), limits_of(case.new)
        settings = [KeyChanged(key, before[key], after[key]) for key in before if before[key] != after[key]]
    if stored:
        message = (
            f"The stored {' and '.join(row.key for row in stored)} changed, so inputs are cut or padded differently."
        )
        yield Draft(
            LENGTH_CHANGED,
            message,
            _Lengths(stored, settings),
            Spot(view.new.file, (stored[0].key,)),
            _witness(case, stored),
            changes(stored + settings),
        )
    elif settings:
        message = f"{' and '.join(row.key for row in settings)} changed, so inputs are cut or padded differently."
        cause = Cause.NONE if case.changed_settings(SETTINGS) else Cause.CLASS
        yield Draft(
            LENGTH_CHANGED,
            message,
            _Lengths(stored, settings),
            case.setting_spot(settings[0].key),
            None,
            changes(settings),
            caused_by=cause,
        )


def stored_in(contract: Contract) -> dict[str, Json]:
    return {stage: _stored(contract, stage) for stage in _DEFAULTS}


def _stored(contract: Contract, stage: str) -> dict[str, Json] | None:
    return {**_DEFAULTS[stage], **value} if (value := contract.stage(stage)) else None


def limits_of(bundle: Bundle) -> dict[str, Json]:
    found = {"model_max_length": classes.max_length(bundle)}
    for stage in _DEFAULTS:
        key, stored = f"{stage}_side", _stored(bundle.own, stage)
        default = (
            str(stored.get("direction")).lower()
            if stored
            else classes.defaults(bundle.tokenizer_class).get(key, "right")
        )
        found[key] = bundle.settings[key].value if key in bundle.settings else default
    return found


def _witness(case: Case, stored: list[KeyChanged]) -> Witness | None:
    limits = sorted(
        side["max_length"] for _, *sides in stored for side in sides if side and type(side.get("max_length")) is int
    )
    candidates = ["a", *("b " + "a " * limit for limit in limits if limit <= _LONGEST_WITNESS)]
    for text, (old, new) in zip(
        candidates, case.outputs(case.own, lambda engine: engine.encode_as_stored(candidates)), strict=True
    ):
        if old != new and len(old) + len(new) < 4 * _LONGEST_WITNESS:
            return search.witness(case.own, "encode", text, old, new, add_special_tokens=True, stored_lengths=True)
    return None
