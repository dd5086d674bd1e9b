"""GitLab's Code Quality report."""

from __future__ import annotations

from tokcompat.core.decision import Report
from tokcompat.core.verdict import Verdict
from tokcompat.reports.alerts import FALLBACK_LOCATION, Alert, alerts
from tokcompat.reports.markup import json_text


def render(report: Report) -> str:
    return json_text([_issue(alert) for alert in alerts(report)])


def _issue(alert: Alert) -> dict[str, object]:
    location = alert.location or FALLBACK_LOCATION
    return {
        # The merge request widget shows this alone, on one line.
        "description": f"{alert.title}: {' '.join(line.strip() for line in alert.lines)}",
        "check_name": alert.code,
        "fingerprint": alert.fingerprint,
        "severity": _severity(alert),
        "location": {"path": location.path.removeprefix("./"), "lines": {"begin": location.line or 1}},
    }


def _severity(alert: Alert) -> str:
    if alert.level == "error":
        return "major" if alert.verdict is Verdict.CONDITIONALLY_COMPATIBLE else "blocker"
    return "minor" if alert.level == "warning" else "info"
