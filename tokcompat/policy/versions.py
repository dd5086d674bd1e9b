"""Whether one tokenizer's version and floor allow what its comparisons found."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from tokcompat.core.findings import Comparison, Finding
from tokcompat.core.verdict import Bump, Verdict, worst
from tokcompat.manifest.contents import FIRST, Version

# A version speaks for a tokenizer that is still guarded, so none can declare that it no longer is.
ONLY_WAIVABLE = "entry-dropped"


@dataclass(frozen=True)
class Reference:
    role: Literal["baseline", "target"]
    label: str
    version: Version | None
    comparison: Comparison

    @property
    def downgrades(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.comparison.findings if finding.verdict)


@dataclass(frozen=True)
class Drift:
    """Findings against the baseline that continue what the target has waived, and the waivers that did so."""

    findings: frozenset[str] = frozenset()
    waivers: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Facts:
    """Everything that the decision depends on. The sets hold fingerprints."""

    version: Version
    floor: Verdict
    baseline: Reference | None
    target: Reference | None
    # The candidate's waivers, and those of them that count against the floor too.
    waivers: Mapping[str, str]
    binding_waivers: frozenset[str]
    # Versions never go down, whatever was found.
    lowest_version: Version | None = None
    # Findings against the baseline that the target already has.
    inherited: frozenset[str] = frozenset()
    drift: Drift = Drift()
    # Whether the target's policy lets a waiver count against the floor in the change that adds it.
    counts_new_waivers: bool = False
    allow: Verdict = Verdict.COMPATIBLE

    @property
    def references(self) -> tuple[Reference, ...]:
        return tuple(filter(None, (self.baseline, self.target)))

    @property
    def version_went_down(self) -> bool:
        return self.lowest_version is not None and self.version < self.lowest_version

    @property
    def waivable(self) -> frozenset[str]:
        """What a waiver is of use for."""
        return self.drift.waivers.union(f.fingerprint for each in self.references for f in each.comparison.findings)

    @property
    def excused(self) -> frozenset[str]:
        """The findings against the baseline that are not this change's doing."""
        excused = self.inherited | self.drift.findings
        if self.baseline is None or self.target is None:
            return excused
        # A defect that this change brings shows against the target too, and is decided there.
        defects = {f.fingerprint for f in self.baseline.downgrades if f.rule in f.defects}
        return excused | defects.difference(f.fingerprint for f in self.target.downgrades)


@dataclass(frozen=True)
class Decision:
    passed: bool
    # The roles of the references against which it fails.
    failed: frozenset[str]
    # The findings that the version does not declare; those that none could, for the floor or for a new defect.
    undeclared: tuple[Finding, ...]
    below_floor: tuple[Finding, ...]
    defects: tuple[Finding, ...]
    # The lowest version that would do, where any is needed, and how far that is from the target's.
    required_version: Version | None
    required_bump: Bump
    # Fingerprints of the findings that need no bump, under `allow`.
    allowed: frozenset[str]


def decide(facts: Facts) -> Decision:
    undeclared: list[Finding] = []
    below_floor: list[Finding] = []
    defects: list[Finding] = []
    failed: set[str] = set()
    allowed: set[str] = set()
    needed, bump = [facts.lowest_version] if facts.lowest_version and facts.version_went_down else [], Bump.NONE
    for reference in facts.references:
        start, excused = reference.version or FIRST, facts.excused if reference is facts.baseline else frozenset()
        own = [f for f in reference.downgrades if f.fingerprint not in excused]
        unwaived = [f for f in own if f.fingerprint not in facts.waivers]
        if reference is facts.references[-1]:
            defects = [f for f in unwaived if f.defects]
        passes = {
            f.fingerprint for f in unwaived if f.verdict <= facts.allow and _is_declarable(f) and f not in defects
        }
        allowed |= passes
        unwaived = [f for f in unwaived if f.fingerprint not in passes]
        lacking = [f for f in unwaived if f in defects or not _declares(facts.version, start, f)]
        too_low = [f for f in own if _is_below_floor(f, reference, facts)]
        if lacking or too_low:
            undeclared += lacking
            below_floor += too_low
            failed.add(reference.role)
        if own_bump := worst(f.verdict for f in unwaived if _is_declarable(f)).bump:
            needed.append(start.bumped(own_bump))
            # Drift from the baseline that the target's version has declared asks nothing more of this change.
            if not (facts.target and facts.target.version and facts.target.version >= needed[-1]):
                bump = max(bump, own_bump)
    return Decision(
        not failed and not facts.version_went_down,
        frozenset(failed),
        tuple(undeclared),
        tuple(below_floor),
        tuple(defects),
        max(needed, default=None),
        bump,
        frozenset(allowed.difference(f.fingerprint for f in (*undeclared, *below_floor))),
    )


def _is_declarable(finding: Finding) -> bool:
    return finding.rule != ONLY_WAIVABLE and finding.rule not in finding.defects


def _declares(version: Version, start: Version, finding: Finding) -> bool:
    return _is_declarable(finding) and version >= start.bumped(finding.verdict.bump)


def _is_below_floor(finding: Finding, reference: Reference, facts: Facts) -> bool:
    # The floor is measured from the baseline. But where waived drift has grown, the growth must clear it.
    is_measured = reference is facts.references[0] or bool(facts.drift.findings) or not _is_declarable(finding)
    return is_measured and finding.verdict > facts.floor and finding.fingerprint not in facts.binding_waivers
