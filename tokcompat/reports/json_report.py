"""The report as data, described by schema/report.schema.json."""

from __future__ import annotations

from dataclasses import asdict

from tokcompat.core.decision import Compared, Note, Outcome, Report
from tokcompat.core.errors import TokcompatError
from tokcompat.core.findings import Emep, Finding, Witness
from tokcompat.core.measures import Impact
from tokcompat.core.version import __version__
from tokcompat.reports import listing, wording
from tokcompat.reports.markup import json_text

Data = dict[str, object]


def render(report: Report) -> str:
    return json_text(
        {
            "schema": 1,
            "tool_version": __version__,
            "command": report.command,
            **_decision(report),
            "target": report.target,
            "errors": [_error(error) for error in report.errors],
            "not_checked": [each._asdict() for each in report.not_checked],
            "notes": [_note(note) for note in report.notes],
            "tokenizers": [_outcome(outcome) for outcome in report.tokenizers],
        }
    )


def _decision(subject: Report | Outcome) -> Data:
    verdict = listing.known_verdict(subject)
    return {
        "passed": subject.passed,
        "verdict": None if verdict is None else str(verdict),
        "required_bump": str(subject.required_bump),
    }


def _outcome(outcome: Outcome) -> Data:
    return {
        "name": outcome.name,
        "path": outcome.path,
        **_decision(outcome),
        "version": outcome.version,
        "required_version": outcome.required_version,
        "declared": outcome.declared,
        "way_through": [step._asdict() for step in outcome.way_through],
        "policy": outcome.policy,
        "policy_source": outcome.policy_source,
        "error": _error(outcome.error) if outcome.error else None,
        "notes": [_note(note) for note in outcome.notes],
        "comparisons": [_comparison(compared, outcome) for compared in outcome.comparisons],
    }


def _comparison(compared: Compared, outcome: Outcome) -> Data:
    comparison = compared.comparison
    return {
        "against": compared.against,
        "reference": compared.reference,
        "reference_version": compared.reference_version,
        "passed": compared.passed,
        "verdict": str(comparison.verdict),
        "emep": _emep(comparison.emep) if comparison.emep else None,
        "not_compared": comparison.not_compared,
        "swept": comparison.swept,
        **({"conversations": comparison.conversations} if comparison.conversations else {}),
        "weights": comparison.weights,
        **({"cause": comparison.cause} if comparison.cause else {}),
        "findings": [_finding(finding, compared, outcome) for finding in comparison.findings],
        "impact": _impact(comparison.impact) if comparison.impact else None,
    }


def _note(note: Note) -> Data:
    location = asdict(note.location) if note.location else None
    return {"code": note.code, "level": note.level, "message": note.message, "location": location, "leads": note.leads}


def _finding(finding: Finding, compared: Compared, outcome: Outcome) -> Data:
    return {
        "rule": finding.rule,
        "verdict": str(finding.verdict),
        "status": listing.status_of(finding, compared, outcome),
        "message": finding.message,
        "action": wording.action(finding, outcome),
        "fingerprint": finding.fingerprint,
        "location": asdict(finding.location),
        "count": finding.count,
        "samples": finding.samples,
        "unproven": finding.unproven,
        "defects": finding.defects,
        "waiver_reason": dict(compared.waived).get(finding.fingerprint),
        "witness": _witness(finding.witness) if finding.witness else None,
        "more_witnesses": [_witness(witness) for witness in finding.more_witnesses],
    }


def _witness(witness: Witness) -> Data:
    return {**vars(witness), "options": dict(witness.options), "old_reader": witness.old_reader or witness.reader}


def _emep(emep: Emep) -> Data:
    path = [{"question": question, "answer": answer} for question, answer in emep.path]
    return {**asdict(emep), "verdict": str(emep.verdict), "path": path}


def _impact(impact: Impact) -> Data:
    return {
        "rows": [{**asdict(row), "growth": row.growth} for row in impact.rows],
        "embedding": asdict(impact.embedding) if impact.embedding else None,
        "readers": impact.readers,
    }


def _error(error: TokcompatError) -> Data:
    fields = ("cause", "fix", "path", "line", "column", "revision", "side")
    return {"message": str(error), **{name: getattr(error, name) for name in fields}}
