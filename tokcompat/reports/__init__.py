"""A decision to text, one module a format."""

from __future__ import annotations

from importlib import import_module

from tokcompat.core.decision import Report

# Formats that are one document, and their modules. `github` writes to several places, so the command line drives it.
FORMATS = {"text": "text", "json": "json_report", "markdown": "markdown", "sarif": "sarif", "gitlab": "gitlab"}


def render(report: Report, format_: str) -> str:
    document: str = import_module(f"tokcompat.reports.{FORMATS[format_]}").render(report)
    return document
