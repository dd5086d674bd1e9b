"""Workflow commands and step outputs for GitHub's runner."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from tokcompat.core.decision import Report
from tokcompat.core.findings import Location
from tokcompat.core.phrasing import counted, visible
from tokcompat.reports import listing
from tokcompat.reports.alerts import alerts
from tokcompat.reports.markup import without_log_commands

# GitHub shows ten of each kind for a step, and a step that fails adds an error of its own.
_SHOWN = {"error": 9, "warning": 10, "notice": 10}
_TITLE_UNITS, _MESSAGE_UNITS = 255, 4096
# The runner has an escape for line ends, and prints any other control character as it is.
_CONTROL = re.compile(r"(?![\r\n])[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def fenced(log: str) -> str:
    """Text in which the runner obeys nothing. The marker is random, so that no token can spell it."""
    marker = os.urandom(16).hex()
    return f"::stop-commands::{marker}\n{log}::{marker}::\n"


def all_annotations(report: Report, workspace: str | None = None) -> Iterator[str]:
    found = alerts(report)
    for level, room in _SHOWN.items():
        of_level = [alert for alert in found if alert.level == level]
        shown = of_level if len(of_level) <= room else of_level[: room - 1]
        for alert in shown:
            yield annotation(level, alert.title, "\n".join(alert.lines), _relative(alert.location, workspace))
        if hidden := len(of_level) - len(shown):
            yield annotation(level, "tokcompat", f"And {counted(hidden, f'more {level}')}: see the job summary.")


def annotation(level: str, title: str, message: str, location: Location | None = None) -> str:
    properties: dict[str, object] = {}
    if location:
        properties = {"file": _CONTROL.sub(lambda match: visible(match[0]), location.path), "line": location.line}
        if location.line and location.column:
            properties |= {"col": location.column, "endColumn": location.end_column}
    properties["title"] = _cut(without_log_commands(title), _TITLE_UNITS)
    listed = ",".join(f"{name}={_property(str(value))}" for name, value in properties.items() if value)
    return f"::{level} {listed}::{_data(_cut(without_log_commands(message), _MESSAGE_UNITS))}\n"


def outputs(report: Report, report_path: str) -> str:
    verdict = listing.known_verdict(report)
    values = {
        "verdict": "UNKNOWN" if verdict is None else str(verdict),
        "passed": "true" if report.passed else "false",
        "required-bump": str(report.required_bump),
        "report": report_path,
    }
    return "".join(_output(name, value) for name, value in values.items())


def _output(name: str, value: str) -> str:
    if value.isprintable() and "<<" not in value:
        return f"{name}={value}\n"
    delimiter = os.urandom(16).hex()
    return f"{name}<<{delimiter}\n{value}\n{delimiter}\n"


def _relative(location: Location | None, workspace: str | None) -> Location | None:
    if location is None or not workspace:
        return location
    root = workspace.replace("\\", "/").rstrip("/") + "/"
    return Location(location.path.removeprefix(root), location.line, location.column, location.end_column)


def _cut(text: str, units: int) -> str:
    """The runner counts UTF-16 code units."""
    encoded = text.encode("utf-16-le", "backslashreplace")
    return text if len(encoded) <= 2 * units else encoded[: 2 * units - 2].decode("utf-16-le", "ignore") + "…"


def _data(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _property(text: str) -> str:
    return _data(text).replace(":", "%3A").replace(",", "%2C")
