"""What comparing two tokenizers yields."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from tokcompat.core.errors import NotChecked
from tokcompat.core.json_types import Json
from tokcompat.core.verdict import Verdict, worst

# The hook loads this module on every commit, so what only a comparison needs is imported late.
if TYPE_CHECKING:
    from tokcompat.core.measures import Impact


@dataclass(frozen=True)
class Location:
    """A place in the new side's files. Lines and columns count from 1; columns count characters."""

    path: str
    line: int | None = None
    column: int | None = None
    end_column: int | None = None


class Hunk(NamedTuple):
    """A stretch of the old side, and the stretch of the new side that stands in its place."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int


@dataclass(frozen=True)
class Witness:
    """An input, and the two outputs that the real library gave for it.

    kind     input                                         old and new
    encode   text                                          IDs
    decode   IDs                                           text
    pair     two texts                                     {"ids", "type_ids"}
    chat     {"messages", "add_generation_prompt", ...}    the prompt

    An output is {"error": message} where the library refuses the input. `old` is None for a flaw of one side.
    """

    kind: Literal["encode", "decode", "pair", "chat"]
    reader: str
    input: Json
    old: Json
    new: Json
    # For drawing boundaries: the text of each token of an output, or of those around a prompt's first passage.
    old_pieces: tuple[str, ...] = ()
    new_pieces: tuple[str, ...] = ()
    # Keyword arguments of the call, such as ("add_special_tokens", False).
    options: tuple[tuple[str, bool | str], ...] = ()
    # Across formats each side has a library of its own, and `reader` is the new side's.
    old_reader: str | None = None
    # What to call the two outputs. Two files in one folder that disagree go by their names.
    labels: tuple[str, str] = ("old", "new")
    # For each side, the release that ran, where a runtime has one.
    versions: tuple[str | None, str | None] = (None, None)
    # For each side, whether the output came from tokcompat's model of the reader, and not from the reader itself.
    modelled: tuple[bool, bool] = (False, False)
    # For `chat`: a sentence on what this one shows, and where to look.
    cause: str | None = None
    passages: tuple[Hunk, ...] = ()


@dataclass(frozen=True)
class Finding:
    """One cause. `message`, `samples` and `witness` quote users' files, so every output must escape them."""

    rule: str
    verdict: Verdict
    message: str
    action: str
    fingerprint: str
    location: Location
    witness: Witness | None = None
    # A few aligned lines such as `" cat"  3797 → 3290`, out of `count` things that this cause changed.
    samples: tuple[str, ...] = ()
    count: int = 1
    unproven: bool = False
    # The rules of the defects that this finding is, or that have folded into it. No version declares such a finding.
    defects: tuple[str, ...] = ()
    # Another fingerprint that an earlier release printed for it, and that waivers may hold.
    also_known_as: str | None = None
    # One for each further cause, where a chat template has changed in several ways.
    more_witnesses: tuple[Witness, ...] = ()

    @property
    def witnesses(self) -> tuple[Witness, ...]:
        return (self.witness, *self.more_witnesses) if self.witness else ()


@dataclass(frozen=True)
class Dimension:
    """One of the EMEP flow's seven dimensions. `matches` is None where a side's format cannot state it."""

    name: str
    old: str
    new: str
    matches: bool | None


@dataclass(frozen=True)
class Emep:
    """The EMEP flow's own verdict. `path` holds the questions asked, in order, with their answers.

    Questions: same-family, same-normalization, overlap-cross-family, overlap-same-family, same-special-tokens and
    same-added-tokens. An overlap question is answered True when the overlap reaches its threshold.
    """

    verdict: Verdict
    reason: str
    action: str | None
    overlap: float
    dimensions: tuple[Dimension, ...]
    path: tuple[tuple[str, bool], ...]
    same_family_threshold: float
    cross_family_threshold: float


@dataclass(frozen=True)
class Comparison:
    """Findings come most serious first."""

    findings: tuple[Finding, ...]
    # None where there are not two tokenizers to compare, as when one was deleted.
    emep: Emep | None = None
    not_compared: tuple[str, ...] = ()
    # Across formats: a sentence that says how much text was swept.
    swept: str | None = None
    impact: Impact | None = None
    # The parts that were not compared because the old side states them and the new one does not.
    no_longer_stated: tuple[str, ...] = ()
    # Defects that the old side has too. They are no part of the verdict.
    shared_defects: tuple[Finding, ...] = ()
    # Where a chat template changed: the outcome for each kind of conversation.
    conversations: Mapping[str, str] | None = None
    # The error for each kind that neither template renders.
    unsupported: Mapping[str, str] = field(default_factory=dict)
    # Where tokens moved and both sides' weights are at hand: sentences that say whether their rows followed.
    weights: tuple[str, ...] = ()
    # Where one edit brought several findings about: a sentence that says which.
    cause: str | None = None
    # Changed files of which nothing could be tried.
    not_checked: tuple[NotChecked, ...] = ()

    @property
    def defects(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.defects)

    @property
    def verdict(self) -> Verdict:
        return worst(finding.verdict for finding in self.findings)


def plain_name(part: str) -> str:
    """A part of a tokenizer as reports call it. Fingerprints and JSON keep the name that was released."""
    return "post-processing" if part == "framing" else part.replace("_", "-")
