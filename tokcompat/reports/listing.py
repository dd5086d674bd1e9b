"""A report as a reader wants it: each finding once, with what it means for the decision, and the next step."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple

from tokcompat.core.decision import Compared, Note, Outcome, Report, Step
from tokcompat.core.verdict import Verdict

if TYPE_CHECKING:
    from tokcompat.core.findings import Comparison, Finding, Witness


Level = Literal["error", "warning", "notice"]
LEVELS: tuple[Level, ...] = ("error", "warning", "notice")
Status = Literal["blocking", "declared", "allowed", "inherited", "waived", "notice"]
_URGENCY = ("blocking", "declared", "allowed", "inherited", "waived", "notice")


BUMP = "tokcompat bump"


class Listed(NamedTuple):
    finding: Finding
    status: Status
    # The references against which it was found.
    against: tuple[str, ...]
    waiver_reason: str | None
    # Whether it is the edit that the other findings follow from.
    is_cause: bool = False


def status_of(finding: Finding, compared: Compared, outcome: Outcome) -> Status:
    if finding.fingerprint in dict(compared.waived):
        return "waived"
    if finding.verdict is Verdict.COMPATIBLE:
        return "notice"
    if finding.fingerprint in compared.inherited:
        return "inherited"
    if finding.fingerprint in compared.allowed:
        return "allowed"
    if not compared.passed and not outcome.passed:
        return "blocking"
    return "declared" if outcome.declared else "allowed"


def findings(outcome: Outcome) -> list[Listed]:
    """Most urgent first. A finding that both references yield is listed once, under its more urgent status."""
    merged: dict[tuple[str, str], Listed] = {}
    for compared in outcome.comparisons:
        for finding in compared.comparison.findings:
            reason = dict(compared.waived).get(finding.fingerprint)
            is_cause = finding.rule == "class-changed" and compared.comparison.cause is not None
            listed = Listed(finding, status_of(finding, compared, outcome), compared.against, reason, is_cause)
            key = finding.rule, finding.fingerprint
            if earlier := merged.get(key):
                listed = min(earlier, listed, key=_urgency)._replace(against=earlier.against + compared.against)
            merged[key] = listed
    return sorted(merged.values(), key=_urgency)


def in_sequence(outcome: Outcome) -> Iterator[Listed]:
    """The findings for a report that is read from top to bottom, where a witness need not be shown twice."""
    # A commit with nothing to report is spared this import.
    from dataclasses import replace

    shown: list[Witness] = []
    for listed in findings(outcome):
        finding = listed.finding
        fresh = [witness for witness in finding.witnesses if witness not in shown]
        shown += fresh
        if len(fresh) < len(finding.witnesses):
            samples = (*finding.samples, "An input above shows this too.")
            finding = replace(
                finding, samples=samples, witness=next(iter(fresh), None), more_witnesses=tuple(fresh[1:])
            )
        yield listed._replace(finding=finding)


def has_background(compared: Compared) -> bool:
    """Whether its findings are followed by its measures and its limits."""
    return bool(compared.comparison.findings and compared.against)


def causes(outcome: Outcome) -> list[str]:
    return list(dict.fromkeys(each.comparison.cause for each in outcome.comparisons if each.comparison.cause))


def flow_decides(comparison: Comparison) -> bool:
    """Under the strict profile the flow's findings usually fold into those of the rules that name their cause."""
    return any(finding.rule.startswith("emep-") for finding in comparison.findings)


def all_findings(report: Report) -> list[tuple[Outcome, Listed]]:
    pairs = [(outcome, listed) for outcome in report.tokenizers for listed in findings(outcome)]
    return sorted(pairs, key=lambda pair: _urgency(pair[1]))


def all_notes(report: Report) -> list[Note]:
    notes = [*report.notes, *(note for outcome in report.tokenizers for note in outcome.notes)]
    if report.not_checked:
        from tokcompat.core.findings import Location

        notes += [
            Note("not-checked", "warning", f"Not checked. {each.reason}", Location(each.path))
            for each in report.not_checked
        ]
    return sorted(notes, key=lambda note: (not note.leads, LEVELS.index(note.level)))


def noteworthy(report: Report) -> list[Outcome]:
    """The tokenizers that there is something to say about, those that stop the change first."""
    chosen = [each for each in report.tokenizers if not each.passed or each.error or findings(each)]
    return sorted(chosen, key=lambda each: (each.passed, -each.verdict))


def is_quiet(report: Report) -> bool:
    """A pass with nothing to show."""
    return report.passed and not noteworthy(report) and not all_notes(report)


def repeats_impact(compared: Compared, outcome: Outcome) -> bool:
    """Whether an earlier comparison of this tokenizer has the very same figures."""
    earlier = outcome.comparisons[: outcome.comparisons.index(compared)]
    return any(each.comparison.findings and each.comparison.impact == compared.comparison.impact for each in earlier)


def level(listed: Listed) -> Level:
    if listed.status == "blocking":
        return "error"
    return "notice" if listed.status in ("waived", "notice") else "warning"


def known_verdict(subject: Report | Outcome) -> Verdict | None:
    """None where something was not checked and could be worse, so that nobody reads an error as COMPATIBLE."""
    failed = subject.errors if isinstance(subject, Report) else subject.error
    return None if failed and subject.verdict is not Verdict.INCOMPATIBLE else subject.verdict


def _urgency(listed: Listed) -> tuple[int, bool, bool, bool, int]:
    """This change comes before earlier ones, a defect before other findings, and a cause before its effects."""
    is_earlier, finding = listed.against == ("baseline",), listed.finding
    return _URGENCY.index(listed.status), is_earlier, not finding.defects, not listed.is_cause, -finding.verdict


class NextStep(NamedTuple):
    # The tokenizer's name, where several are blocked.
    name: str | None
    step: Step
    # Alternatives to it, and what may follow it.
    others: tuple[Step, ...] = ()


def next_steps(report: Report) -> list[NextStep]:
    """An error carries its own fix, so a tokenizer that could not be checked has none."""
    steps = [(each, step) for each in report.tokenizers if not each.passed and (step := _first(each, report))]
    if steps:
        return [NextStep(each.name if len(steps) > 1 else None, step, each.way_through[1:]) for each, step in steps]
    blocking = [note for note in all_notes(report) if note.level == "error"]
    return [NextStep(None, Step(note.message)) for note in blocking[:1]]


def _first(outcome: Outcome, report: Report) -> Step | None:
    # A new version ends the block, but mends nothing. So the leading finding's own fix comes before it.
    blocking = (each.finding for each in findings(outcome) if each.status == "blocking")
    fix = next((finding.action.replace(f" ({BUMP})", "") for finding in blocking), None)
    if report.command == "diff" and fix and outcome.undeclarable:
        return Step(fix)
    if report.command == "diff" and fix:
        return Step(f"{fix} To accept the change as it is, add:", f"--allow {outcome.verdict}")
    step = next(iter(outcome.way_through), None)
    if step and fix and BUMP in (step.snippet or ""):
        return Step(f"{fix} {step.text}", step.snippet)
    return step
