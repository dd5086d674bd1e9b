"""The one thing to do next about each part of a blocked report."""

from __future__ import annotations

from typing import NamedTuple

from tokcompat.core.decision import Outcome, Report, Step
from tokcompat.reports import listing

_BUMP = "tokcompat bump"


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
    blocking = [note for note in listing.all_notes(report) if note.level == "error"]
    return [NextStep(None, Step(note.message)) for note in blocking[:1]]


def _first(outcome: Outcome, report: Report) -> Step | None:
    # A new version ends the block, but mends nothing. So the leading finding's own fix comes before it.
    blocking = (each.finding for each in listing.findings(outcome) if each.status == "blocking")
    fix = next((finding.action.replace(f" ({_BUMP})", "") for finding in blocking), None)
    if report.command == "diff" and fix:
        return Step(f"{fix} To accept the change as it is, add:", f"--allow {outcome.verdict}")
    step = next(iter(outcome.way_through), None)
    if step and fix and _BUMP in (step.snippet or ""):
        return Step(f"{fix} {step.text}", step.snippet)
    return step
