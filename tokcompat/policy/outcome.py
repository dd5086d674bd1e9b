"""A ruling as a report shows it."""

from __future__ import annotations

from dataclasses import replace

from tokcompat.core.decision import Judged, Note, Outcome
from tokcompat.manifest.model import Manifest
from tokcompat.policy.ruling import Case, Reference, Ruling, rule_on
from tokcompat.policy.steps import Versioning, way_through


def outcome_of(undecided: Outcome, case: Case, manifest: Manifest, entry: str, versioning: Versioning) -> Outcome:
    ruling = rule_on(case)
    notes = []
    if ruling.version_went_down:
        message = (
            f"The version of {entry} went down from {case.lowest_version} (on the target or in its pin) "
            f"to {case.version}. "
            "Versions never go down: to revert, restore the files and bump forward."
        )
        notes.append(Note("version-lowered", "error", message, manifest.locate("tokenizers", entry, "version")))
    return replace(
        undecided,
        passed=ruling.passed,
        comparisons=_comparisons(case, ruling),
        required_bump=ruling.required_bump,
        required_version=str(ruling.required_version) if ruling.required_version else None,
        declared=ruling.passed and ruling.needs_declaring,
        below_floor=bool(ruling.below_floor),
        has_defect=bool(ruling.defects),
        way_through=tuple(way_through(entry, case, ruling, manifest, versioning)),
        notes=tuple(notes),
    )


def _comparisons(case: Case, ruling: Ruling) -> tuple[Judged, ...]:
    baseline, target = case.baseline, case.target
    if baseline and target and baseline.comparison is target.comparison:
        label = target.label if baseline.label == target.label else f"{baseline.label}, {target.label}"
        return (_judged(case, ruling, replace(target, label=label), ("baseline", "target")),)
    return tuple(_judged(case, ruling, reference, (reference.role,)) for reference in case.references)


def _judged(case: Case, ruling: Ruling, reference: Reference, against: tuple[str, ...]) -> Judged:
    found = [finding.fingerprint for finding in reference.comparison.findings]
    return Judged(
        against,
        reference.label,
        reference.comparison,
        passed=ruling.failed.isdisjoint(against),
        reference_version=str(reference.version) if reference.version else None,
        waived=tuple((each, case.waivers[each]) for each in found if _is_waived(case, ruling, each)),
        inherited=case.excused.intersection(found) if against == ("baseline",) else frozenset(),
    )


def _is_waived(case: Case, ruling: Ruling, fingerprint: str) -> bool:
    """A new waiver does not get a finding past the floor, and the report must not say that it does."""
    return fingerprint in case.waivers and all(each.fingerprint != fingerprint for each in ruling.below_floor)
