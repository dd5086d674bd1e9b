"""SARIF 2.1.0, with the properties that GitHub's code scanning requires."""

from __future__ import annotations

import re
from pathlib import Path
from urllib.parse import quote

from tokcompat.core.decision import Report
from tokcompat.core.findings import Location
from tokcompat.core.version import __version__
from tokcompat.reports import reference
from tokcompat.reports.alerts import ERROR_CODE, FALLBACK_LOCATION, Alert, alerts
from tokcompat.reports.markup import json_text
from tokcompat.rules.registry import RULES

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_LEVELS = {"error": "error", "warning": "warning", "notice": "note"}


def render(report: Report) -> str:
    # Code scanning ignores `suppressions`, and would open an alert for a waived finding.
    found = [alert for alert in alerts(report) if alert.waiver_reason is None]
    codes = list(dict.fromkeys(alert.code for alert in found))
    driver = {
        "name": "tokcompat",
        "semanticVersion": __version__,
        "informationUri": "https://github.com/OWNER/tokcompat",
        "rules": [_rule(code) for code in codes],
    }
    run = {
        "tool": {"driver": driver},
        "invocations": [{"executionSuccessful": not report.errors, "exitCode": report.exit_status}],
        "columnKind": "unicodeCodePoints",
        "results": [_result(alert, codes.index(alert.code)) for alert in found],
    }
    return json_text({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]})


def _rule(code: str) -> dict[str, object]:
    if rule := RULES.get(code):
        summary, why, level = rule.summary, rule.why, ("note", "warning", "error")[rule.verdict]
        help_ = {"text": f"{rule.why} {rule.action}", "markdown": reference.section(rule)}
    else:
        failed = code == ERROR_CODE
        summary = "A tokenizer could not be checked." if failed else f"A message from the gate: {code}."
        why = "What could not be checked never passes." if failed else "It concerns the manifest or the run."
        help_, level = {"text": "The message says what to do."}, "error" if failed else "warning"
    return {
        "id": code,
        "shortDescription": {"text": summary},
        "fullDescription": {"text": why},
        "help": help_,
        "defaultConfiguration": {"level": level},
    }


def _result(alert: Alert, rule_index: int) -> dict[str, object]:
    result = {
        "ruleId": alert.code,
        "ruleIndex": rule_index,
        "level": _LEVELS[alert.level],
        "message": {"text": _message("\n".join(alert.lines))},
        "locations": [{"physicalLocation": _location(alert.location or FALLBACK_LOCATION)}],
        # upload-sarif adds primaryLocationLineHash, and warns if it finds any but its own.
        "partialFingerprints": {"tokcompat/v1": alert.fingerprint},
    }
    if alert.verdict is not None:
        result["properties"] = {"verdict": str(alert.verdict)}
    return result


def _message(text: str) -> str:
    """In a SARIF message `{0}` is a placeholder, and `[text](target)` a link."""
    return re.sub(r"\](?=\()", r"\\]", text).replace("{", "{{").replace("}", "}}")


def _location(location: Location) -> dict[str, object]:
    path = Path(location.path)
    uri = path.as_uri() if path.is_absolute() else quote(location.path, errors="backslashreplace")
    region = {"startLine": location.line or 1}
    if location.line and location.column:
        region["startColumn"] = location.column
        if location.end_column:
            # SARIF's end is the column after the last character.
            region["endColumn"] = location.end_column + 1
    return {"artifactLocation": {"uri": uri}, "region": region}
