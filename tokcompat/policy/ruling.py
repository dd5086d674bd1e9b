"""Whether one tokenizer's version and floor allow what its comparisons found."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from tokcompat.core.findings import Comparison, Finding
from tokcompat.core.verdict import Bump, Verdict, worst
from tokcompat.manifest.version import FIRST, Version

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
class Case:
    """Everything that the decision depends on. The sets hold fingerprints."""

    version: Version
    floor: Verdict
    baseline: Reference | None = None
    target: Reference | None = None
    # Versions never go down, whatever was found.
    lowest_version: Version | None = None
    # The candidate's waivers, and those of them that the target has too.
    waivers: Mapping[str, str] = field(default_factory=dict)
    standing_waivers: frozenset[str] = frozenset()
    # Findings against the baseline that the target already has.
    inherited: frozenset[str] = frozenset()
    # Findings against the baseline that continue drift which the target has waived, and the waivers that did so.
    grown: frozenset[str] = frozenset()
    grown_from: frozenset[str] = frozenset()

    @property
    def references(self) -> tuple[Reference, ...]:
        return tuple(filter(None, (self.baseline, self.target)))

    @property
    def excused(self) -> frozenset[str]:
        """The findings against the baseline that are not this change's doing."""
        if self.baseline is None or self.target is None:
            return self.inherited | self.grown
        # A defect that this change brings shows against the target too, and is judged there.
        defects = {f.fingerprint for f in self.baseline.downgrades if f.rule in f.defects}
        return self.inherited | self.grown | defects.difference(f.fingerprint for f in self.target.downgrades)


@dataclass(frozen=True)
class Ruling:
    # The findings that the version does not declare, and those that no version could, because of the floor.
    undeclared: tuple[Finding, ...]
    below_floor: tuple[Finding, ...]
    # Those of the undeclared findings that are, or come with, a defect of this change's making.
    defects: tuple[Finding, ...]
    failed: frozenset[str]
    version_went_down: bool
    # The lowest version that would do, where any is needed, and how far that is from the target's.
    required_version: Version | None
    required_bump: Bump
    # Whether there are findings that the version has to declare.
    needs_declaring: bool

    @property
    def passed(self) -> bool:
        return not self.failed and not self.version_went_down


def is_declarable(finding: Finding) -> bool:
    return finding.rule != ONLY_WAIVABLE and finding.rule not in finding.defects


def rule_on(case: Case) -> Ruling:
    undeclared: list[Finding] = []
    failed: set[str] = set()
    nearest = case.target or case.baseline
    defects = [f for f in _open_findings(case, nearest) if f.defects] if nearest else []
    needed = [case.lowest_version] if case.lowest_version and case.version < case.lowest_version else []
    went_down, bump, needs_declaring = bool(needed), Bump.NONE, False
    for reference in case.references:
        start, findings = reference.version or FIRST, _open_findings(case, reference)
        lacking = [
            f for f in findings if f in defects or not is_declarable(f) or case.version < start.bumped(f.verdict.bump)
        ]
        if lacking:
            undeclared += lacking
            failed.add(reference.role)
        if own_bump := worst(f.verdict for f in findings if is_declarable(f)).bump:
            needs_declaring = True
            needed.append(start.bumped(own_bump))
            # Drift from the baseline that the target's version has declared asks nothing more of this change.
            if not (case.target and case.target.version and case.target.version >= needed[-1]):
                bump = max(bump, own_bump)
    below_floor = list(_below_floor(case))
    return Ruling(
        _once_each(undeclared),
        _once_each(finding for _, finding in below_floor),
        tuple(defects),
        frozenset(failed.union(role for role, _ in below_floor)),
        went_down,
        max(needed, default=None),
        bump,
        needs_declaring,
    )


def _open_findings(case: Case, reference: Reference) -> list[Finding]:
    excused = case.excused if reference is case.baseline else frozenset()
    return [f for f in reference.downgrades if f.fingerprint not in case.waivers and f.fingerprint not in excused]


def _below_floor(case: Case) -> Iterable[tuple[str, Finding]]:
    measured: list[tuple[str, Finding]] = []
    if case.baseline:
        excused = case.excused
        measured += [("baseline", f) for f in case.baseline.downgrades if f.fingerprint not in excused]
    if case.target:
        # Where waived drift has grown, the growth is what this change did, and that must clear the floor.
        stands_in = case.baseline is None or bool(case.grown)
        measured += [("target", f) for f in case.target.downgrades if stands_in or not is_declarable(f)]
    return ((role, f) for role, f in measured if f.verdict > case.floor and f.fingerprint not in case.standing_waivers)


def _once_each(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple({finding.fingerprint: finding for finding in findings}.values())
