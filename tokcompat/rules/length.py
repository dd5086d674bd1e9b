"""Truncation, padding, their sides and the maximum length."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tokcompat.core.contract import Bundle, Contract, Spot
from tokcompat.core.findings import Witness
from tokcompat.formats.side_files import UNLIMITED_LENGTH
from tokcompat.rules.draft import Draft, changes
from tokcompat.runtimes.builtin import classes
from tokcompat.views.case import Case
from tokcompat.witness import search

SETTINGS = ("model_max_length", "max_len", "padding_side", "truncation_side")
_DEFAULTS: dict[str, dict[str, Any]] = {
    "truncation": {"direction": "Right", "stride": 0, "strategy": "LongestFirst"},
    "padding": {"pad_to_multiple_of": None},
}
_LONGEST_WITNESS = 20_000


def check(case: Case) -> Iterator[Draft]:
    view = case.own
    stored = []
    if view.states("length"):
        stored = [
            (stage, old, new)
            for stage in _DEFAULTS
            if (old := _stored(view.old, stage)) != (new := _stored(view.new, stage))
        ]
        stored = [
            row
            for row in stored
            if not (row[1] and {**row[1], "pad_id": view.tokens.follow(row[1].get("pad_id"))} == row[2])
        ]
    settings = []
    if case.resolved:
        before, after = _settings(case.old), _settings(case.new)
        settings = [(key, before[key], after[key]) for key in before if before[key] != after[key]]
    if stored:
        message = (
            f"The stored {' and '.join(row[0] for row in stored)} changed, so inputs are cut or padded differently."
        )
        yield Draft(
            "length-changed",
            message,
            [stored, settings],
            Spot(view.new.file, (stored[0][0],)),
            _witness(case, stored),
            changes(stored + settings),
        )
    elif settings:
        message = f"{' and '.join(row[0] for row in settings)} changed, so inputs are cut or padded differently."
        echoes = () if case.changed_settings(SETTINGS) else {"class-changed"}
        yield Draft(
            "length-changed",
            message,
            [stored, settings],
            case.setting_spot(settings[0][0]),
            None,
            changes(settings),
            echoes=echoes,
        )


def max_length(bundle: Bundle) -> Any:
    """None where there is no limit."""
    stated = [bundle.settings[key].value for key in SETTINGS[:2] if key in bundle.settings]
    length = stated[0] if stated else classes.defaults(bundle.tokenizer_class).get("model_max_length")
    return None if isinstance(length, int | float) and length >= UNLIMITED_LENGTH else length


def _stored(contract: Contract, stage: str) -> dict[str, Any] | None:
    return {**_DEFAULTS[stage], **value} if (value := contract.stage(stage)) else None


def _settings(bundle: Bundle) -> dict[str, Any]:
    found = {"model_max_length": max_length(bundle)}
    for stage in _DEFAULTS:
        key, stored = f"{stage}_side", _stored(bundle.own, stage)
        default = (
            str(stored.get("direction")).lower()
            if stored
            else classes.defaults(bundle.tokenizer_class).get(key, "right")
        )
        found[key] = bundle.settings[key].value if key in bundle.settings else default
    return found


def _witness(case: Case, stored: list[tuple[str, Any, Any]]) -> Witness | None:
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
