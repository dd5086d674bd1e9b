"""A report as a flat list of messages that each stand alone, for annotations, SARIF and GitLab."""

from __future__ import annotations

from typing import NamedTuple

from tokcompat.core.decision import Outcome, Report
from tokcompat.core.errors import TokcompatError
from tokcompat.core.findings import Location
from tokcompat.core.fingerprints import fingerprint
from tokcompat.core.phrasing import shorten, visible
from tokcompat.core.verdict import Verdict
from tokcompat.reports import listing, text, wording
from tokcompat.reports.listing import Listed

ERROR_CODE = "could-not-check"
# SARIF and GitLab need a file for everything. What has none is about the run, which the manifest sets up.
FALLBACK_LOCATION = Location("tokcompat.yaml")


class Alert(NamedTuple):
    # A rule's id, a note's code or ERROR_CODE.
    code: str
    level: listing.Level
    title: str
    # Visible text. The first line is a whole sentence.
    lines: tuple[str, ...]
    location: Location | None
    fingerprint: str
    # Only findings have these.
    verdict: Verdict | None = None
    waiver_reason: str | None = None


def alerts(report: Report) -> list[Alert]:
    """Most serious first."""
    notes = listing.all_notes(report)
    of_notes = [_plain(note.code, note.level, note.message, note.location) for note in notes]
    leading = sum(note.leads for note in notes)
    of_findings = [_of_finding(listed, outcome) for outcome, listed in listing.all_findings(report)]
    of_errors = [_plain(ERROR_CODE, "error", str(error), _error_location(error)) for error in report.errors]
    found = [*of_errors, *of_notes[:leading], *of_findings, *of_notes[leading:]]
    if not report.passed and not any(alert.level == "error" for alert in found):
        steps = [step.text for outcome in report.tokenizers for step in outcome.way_through]
        message = " ".join((f"Blocked: {wording.headline(report)}", *steps))
        found.append(_plain("blocked", "error", message, None))
    return sorted(found, key=lambda alert: listing.LEVELS.index(alert.level))


def _error_location(error: TokcompatError) -> Location | None:
    """Where to point in the files on disk. A line in another revision would point at the wrong text."""
    if error.path is None:
        return None
    return Location(error.path) if error.revision else Location(error.path, error.line, error.column)


def _plain(code: str, level: listing.Level, message: str, location: Location | None) -> Alert:
    identity = fingerprint(location.path if location else "", code, visible(message).encode())
    return Alert(code, level, f"tokcompat: {code}", (visible(message),), location, identity)


def _of_finding(listed: Listed, outcome: Outcome) -> Alert:
    finding = listed.finding
    qualifiers = "".join(f", {word}" for word in wording.qualifiers(listed, outcome))
    title = f"{wording.label(finding, outcome)} {finding.rule} ({outcome.name}{qualifiers})"
    # GitHub does not show a diff of a large or binary file, so the message says where it is.
    where = f"In {wording.place(finding.location)}."
    lines = [finding.message, *listing.causes(outcome), *text.evidence(finding), where, wording.advice(listed, outcome)]
    if listed.status == "blocking":
        steps = (step for step in outcome.way_through[:1] if "\n" not in (step.snippet or ""))
        lines += [f"{step.text} {step.snippet or ''}".strip() for step in steps]
    return Alert(
        finding.rule,
        listing.level(listed),
        visible(title),
        tuple(shorten(visible(line), 600) for line in lines),
        finding.location,
        finding.fingerprint,
        finding.verdict,
        listed.waiver_reason,
    )
