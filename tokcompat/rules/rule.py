"""What a rule is, and the draft that it reports: a finding before policy gives it a verdict."""

from __future__ import annotations

import json
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Flag, auto
from itertools import islice
from typing import NamedTuple, TypeVar

from tokcompat.core.contract import Contract, Spot
from tokcompat.core.errors import NotChecked
from tokcompat.core.findings import Emep, Witness
from tokcompat.core.fingerprints import Evidence
from tokcompat.core.json_types import Json, JsonObject
from tokcompat.core.measures import Impact
from tokcompat.core.phrasing import quoted, shorten, visible
from tokcompat.core.verdict import Verdict
from tokcompat.formats.canonical.spelling import display
from tokcompat.formats.fixes import Fix

SAMPLES = 5
EVALUATE = "To measure what it costs the model: tokcompat loss OLD NEW --corpus FILE --python PATH."
OR_DECLARE = "If it is meant, declare it (tokcompat bump)."


class Cause(Flag):
    """A kind of change that can set off other rules too. One rule reports each, and the others' echoes fold into it."""

    NONE = 0
    MOVE = auto()
    REMOVAL = auto()
    REPLACEMENT = auto()
    RETRAINING = auto()
    RENAMED_SLOT = auto()
    ADDITION = auto()
    MERGES = auto()
    SCORES = auto()
    MODEL = auto()
    NORMALIZER = auto()
    PRE_TOKENIZER = auto()
    WORD_MATCHING = auto()
    CONVERSION = auto()
    ROLE = auto()
    STOP_IDS = auto()
    FLAGS = auto()
    DECODER = auto()
    CLASS = auto()
    STRAY_MARKER = auto()
    # Another draft of the same rule, which may have said of one file or view what this one says of another.
    SAME_RULE = auto()

    OLD_TOKENS = MOVE | REMOVAL | REPLACEMENT | RETRAINING | RENAMED_SLOT
    VOCABULARY = OLD_TOKENS | ADDITION
    CUTTING = MERGES | SCORES | MODEL | NORMALIZER | PRE_TOKENIZER | WORD_MATCHING | CONVERSION


@dataclass(frozen=True)
class Rule:
    id: str
    verdict: Verdict
    # What changed, why it matters, an example, and what to do.
    summary: str
    why: str
    before: str
    after: str
    action: str
    # A flaw that harms the model for certain, unless its draft `may_be_meant`. No version declares it.
    defect: bool = False
    reports: Cause = Cause.NONE
    # Where a finding that is at least as severe reports one of these, this rule's becomes part of it.
    folds_into: Cause = Cause.NONE
    # Whether it adds no evidence to the finding that it folds into.
    only_restates: bool = False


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
    # What the finding that it folds into should then add.
    aside: str | None = None
    # What to do, where the rule's own advice would not fit.
    action: str | None = None
    # Whether it has a cause of its own, so that no echo folds into it.
    apart: bool = False
    # One for each further cause, where a chat template has changed in several ways.
    more_witnesses: tuple[Witness, ...] = ()
    # Whether this case of a defect's rule is often deliberate, and so is no defect.
    may_be_meant: bool = False

    @property
    def is_defect(self) -> bool:
        return self.rule.defect and not self.may_be_meant


@dataclass(frozen=True)
class Flaw:
    """Something that is wrong with one side as it stands."""

    rule: Rule
    # Two sides have the same flaw if its rule, part and identity are the same.
    identity: Json
    # A whole sentence.
    words: str
    spot: Spot
    # The template, or the source of the embedding's size, where a rule judges each of several.
    part: str = ""
    # Its line in a finding's table of samples.
    row: tuple[str, str] = ("", "")
    # As in `Draft`.
    may_be_meant: bool = False
    # A text whose IDs show it, or a conversation whose prompt does.
    shown_by: str | JsonObject | None = None
    # Each is one way that might mend it. `lint --fix` tries them in turn.
    fixes: tuple[Fix, ...] = ()

    @property
    def is_defect(self) -> bool:
        return self.rule.defect and not self.may_be_meant

    @property
    def key(self) -> Hashable:
        return self.rule.id, self.part, self.identity


AnyFlaw = TypeVar("AnyFlaw", bound=Flaw)


def new_flaws(old: Iterable[Flaw], new: Iterable[AnyFlaw]) -> list[AnyFlaw]:
    """The new side's flaws less the old side's. `old` is not consumed unless the new side has a flaw."""
    found = list(new)
    known = {(flaw.key, grade) for flaw in (old if found else ()) for grade in (False, flaw.is_defect)}
    return [flaw for flaw in found if (flaw.key, flaw.is_defect) not in known]


def distinct(flaws: Iterable[Flaw]) -> list[Flaw]:
    """Each flaw once, with the words and the place of its last occurrence."""
    return list({flaw.key: flaw for flaw in flaws}.values())


def grouped(flaws: Iterable[AnyFlaw]) -> list[list[AnyFlaw]]:
    """The flaws by rule and part, with the defects first in each group. One draft reports each group."""
    groups: dict[tuple[str, str], list[AnyFlaw]] = {}
    for flaw in flaws:
        groups.setdefault((flaw.rule.id, flaw.part), []).append(flaw)
    return [sorted(group, key=lambda flaw: flaw.may_be_meant) for group in groups.values()]


def draft_of(group: Sequence[Flaw]) -> Draft:
    """A draft in the words of the group's first flaw, with the next few as samples."""
    first, evidence = group[0], sorted(flaw.identity for flaw in group)
    samples = tuple(flaw.words for flaw in group[1:SAMPLES])
    draft = Draft(first.rule, first.words, evidence, first.spot, samples=samples, count=len(group), aside=first.words)
    return replace(draft, may_be_meant=first.may_be_meant)


class Swept(NamedTuple):
    """A sentence that says how much text two formats agreed on."""

    summary: str


class Conversations(NamedTuple):
    """The outcome for each kind of conversation, where a chat template changed."""

    outcomes: dict[str, str]
    errors: dict[str, str]


# A check yields drafts, and may yield a section of the report beside them.
Result = Draft | Emep | Swept | Impact | Conversations | NotChecked


def drafts_of(results: Iterable[Result]) -> list[Draft]:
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
