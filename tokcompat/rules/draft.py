"""What a rule reports: a finding before policy gives it a verdict and the locator gives it a line."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from tokcompat.canonical.spelling import display
from tokcompat.core.contract import Contract, Spot
from tokcompat.core.findings import Witness
from tokcompat.core.quoting import quoted, shorten, visible
from tokcompat.core.verdict import Verdict
from tokcompat.rules.evidence import Evidence
from tokcompat.rules.rule import Cause, Rule

SAMPLES = 5


@dataclass(frozen=True)
class Draft:
    rule: Rule
    message: str
    evidence: Evidence
    spot: Spot
    witness: Witness | None = None
    samples: tuple[str, ...] = ()
    count: int = 1
    # Neither a witness nor an equivalence was found.
    unproven: bool = False
    # The verdict of an unproven change that could be worse than such changes are by default.
    at_worst: Verdict | None = None
    # Causes that explain this draft in particular, beside those that its rule always folds into.
    caused_by: Cause = Cause.NONE
    # Whether it says of another file or reader what a draft of the same rule may have said already.
    repeats: bool = False
    # What the finding that it folds into should then add.
    aside: str | None = None
    # The rule that goes into the fingerprint, where released waivers know this finding under another.
    fingerprint_rule: Rule | None = None
    # What to do, where the rule's own advice would not fit.
    action: str | None = None
    # Whether it has a cause of its own, so that no echo folds into it.
    apart: bool = False
    # The rules of the drafts that have folded into this one.
    folded: tuple[Rule, ...] = ()
    more_witnesses: tuple[Witness, ...] = ()


class Swept(NamedTuple):
    """A sentence that says how much text two formats agreed on."""

    summary: str


class Conversations(NamedTuple):
    """The outcome for each kind of conversation, where a chat template changed."""

    outcomes: dict[str, str]


def drafts_of(results: Iterable[object]) -> list[Draft]:
    """A check may yield a section of the report beside its drafts."""
    return [each for each in results if isinstance(each, Draft)]


def reporting(drafts: Iterable[Draft], causes: Cause) -> list[Draft]:
    return [draft for draft in drafts if draft.rule.reports & causes]


def by_count(count: int, one: str, many: str) -> str:
    return one if count == 1 else many


def token(contract: Contract, text: str) -> str:
    return quoted(shorten(display(contract, text), 60))


def data(value: object) -> str:
    return visible(shorten(json.dumps(value, ensure_ascii=False, default=str), 160))


def table(rows: Iterable[tuple[str, str]]) -> tuple[str, ...]:
    """The first few rows, with their second column aligned."""
    first = list(islice(rows, SAMPLES))
    width = max((len(label) for label, _ in first), default=0)
    return tuple(f"{label:<{width}}  {change}".rstrip() for label, change in first)


def changes(rows: Iterable[tuple[str, object, object]]) -> tuple[str, ...]:
    return table((visible(shorten(name, 60)), f"{data(old)} → {data(new)}") for name, old, new in rows)
