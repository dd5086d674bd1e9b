"""A report as a reader wants it: each finding once, with what it means for the decision, and the next step."""

from __future__ import annotations

import shlex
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
_FEW = 3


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


def news(outcome: Outcome) -> list[Listed]:
    """The findings, less those that earlier changes have brought and settled."""
    versions = {each.reference_version for each in outcome.comparisons if "target" in each.against}
    return [
        each
        for each in findings(outcome)
        if each.against != ("baseline",) or each.status == "blocking" or versions != {outcome.version}
    ]


def in_sequence(outcome: Outcome) -> Iterator[Listed]:
    """The findings for a report that is read from top to bottom, where a witness need not be shown twice."""
    # A commit with nothing to report is spared this import.
    from dataclasses import replace

    shown: list[Witness] = []
    for listed in news(outcome):
        finding = listed.finding
        fresh = [witness for witness in finding.witnesses if witness not in shown]
        shown += fresh
        if len(fresh) < len(finding.witnesses):
            samples = (*finding.samples, "An input above shows this too.")
            finding = replace(
                finding, samples=samples, witness=next(iter(fresh), None), more_witnesses=tuple(fresh[1:])
            )
        yield listed._replace(finding=finding)


def has_background(compared: Compared, outcome: Outcome) -> bool:
    """Whether its findings are followed by its measures and its limits."""
    return any(set(compared.against) & set(each.against) for each in news(outcome))


def are_many(report: Report) -> bool:
    """Whether one table stands in for a section on each tokenizer."""
    return len(noteworthy(report)) > _FEW


def by_edit(report: Report) -> list[tuple[Outcome, Listed, list[Outcome]]]:
    """Each finding to show, with the other tokenizers that have the same edit."""
    groups: dict[object, tuple[Outcome, Listed, list[Outcome]]] = {}
    for outcome in noteworthy(report):
        for listed in in_sequence(outcome):
            key = (listed.status, listed.finding.rule, listed.finding.defects, _edit(listed.finding))
            first, _, others = groups.setdefault(key if are_many(report) else len(groups), (outcome, listed, []))
            others += [outcome] * (first is not outcome)
    return list(groups.values())


def _edit(finding: Finding) -> object:
    """For a template, the text that its prompts lose and gain."""
    texts = {
        (each.old[hunk.old_start : hunk.old_end].strip(), each.new[hunk.new_start : hunk.new_end].strip())
        for each in finding.witnesses
        for hunk in each.passages
        if each.old
    }
    return frozenset(texts) or (finding.message, finding.samples)


def causes(outcome: Outcome) -> list[str]:
    return list(dict.fromkeys(each.comparison.cause for each in outcome.comparisons if each.comparison.cause))


def flow_decides(comparison: Comparison) -> bool:
    """Under the strict profile the flow's findings usually fold into those of the rules that name their cause."""
    return any(finding.rule.startswith("emep-") for finding in comparison.findings)


def all_findings(report: Report) -> list[tuple[Outcome, Listed]]:
    pairs = [(outcome, listed) for outcome in report.tokenizers for listed in news(outcome)]
    return sorted(pairs, key=lambda pair: _urgency(pair[1]))


def all_notes(report: Report) -> list[Note]:
    notes = [
        *report.notes,
        *(note for each in report.tokenizers for note in each.notes if not (note.is_old and each.passed)),
    ]
    if report.not_checked:
        from tokcompat.core.findings import Location

        notes += [
            Note("not-checked", "warning", f"Not checked. {each.reason}", Location(each.path))
            for each in report.not_checked
        ]
    return sorted(notes, key=lambda note: (not note.leads, LEVELS.index(note.level)))


def noteworthy(report: Report) -> list[Outcome]:
    """The tokenizers that there is something to say about, those that stop the change first."""
    chosen = [each for each in report.tokenizers if not each.passed or each.error or news(each)]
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


def next_steps(report: Report) -> tuple[Step, ...]:
    """The one step to take next, and then the alternatives to it. An error carries its own fix, so it has none."""
    steps = [(each, step) for each in report.tokenizers if not each.passed and (step := _first(each, report))]
    if not steps:
        return tuple(Step(note.message) for note in all_notes(report) if note.level == "error")[:1]
    outcome, step = min(steps, key=lambda each: BUMP in (each[1].snippet or ""))
    if len(steps) == 1:
        return step, *outcome.way_through[1:]
    if BUMP not in (step.snippet or ""):
        return (Step(f"Start with {outcome.name}, and then check again. {step.text}", step.snippet),)
    text = "Undo the changes that you did not mean. To declare the others, all at once, run:"
    # Without a name, the command bumps every entry that needs it.
    command = (step.snippet or "").replace(f"{BUMP} {shlex.quote(outcome.name)}", BUMP)
    return Step(text, command), Step("To accept findings that do no harm, run `tokcompat waive --reason=TEXT`.")


def _first(outcome: Outcome, report: Report) -> Step | None:
    # A new version ends the block, but mends nothing. So the leading finding's own fix comes before it.
    blocking = (each.finding for each in findings(outcome) if each.status == "blocking")
    fix = next((finding.action.replace(f" ({BUMP})", "").partition(" To measure")[0] for finding in blocking), None)
    if report.command == "diff" and fix and outcome.undeclarable:
        return Step(fix)
    if report.command == "diff" and fix:
        return Step(f"{fix} To accept the change as it is, add:", f"--allow {outcome.verdict}")
    step = next(iter(outcome.way_through), None)
    if step and fix and BUMP in (step.snippet or ""):
        return Step(f"{fix} {step.text}", step.snippet)
    return step
