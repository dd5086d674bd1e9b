"""`--format github`: the log, annotations, the job summary, the comment and step outputs."""

from __future__ import annotations

import os
import tempfile
from argparse import Namespace
from pathlib import Path

from tokcompat.cli import terminal
from tokcompat.decision import Report
from tokcompat.reports import github, json_report, markdown, text


def publish(report: Report, args: Namespace) -> None:
    env = os.environ
    terminal.emit(github.fenced(text.render(report, colour=terminal.wants_colour())))
    terminal.emit("".join(github.all_annotations(report, env.get("GITHUB_WORKSPACE"))))
    if summary := env.get("GITHUB_STEP_SUMMARY"):
        terminal.write_file(Path(summary), markdown.render(report), "a")
    if getattr(args, "comment", False):
        from tokcompat.cli import comment

        if problem := comment.keep(report, env, topic=getattr(args, "manifest", None) or ""):
            terminal.emit(github.annotation("warning", "tokcompat: no comment", f"{problem} The verdict stands."))
    # Last, so that `passed` is never true for a run that then fails.
    if outputs := env.get("GITHUB_OUTPUT"):
        terminal.write_file(Path(outputs), github.outputs(report, str(_json_file(report, args))), "a")


def _json_file(report: Report, args: Namespace) -> Path:
    asked: Path | None = dict(getattr(args, "write", ())).get("json")
    if asked:
        return asked.absolute()
    runner_temp = os.environ.get("RUNNER_TEMP", "")
    path = Path(tempfile.mkdtemp(prefix="tokcompat-", dir=runner_temp if os.path.isdir(runner_temp) else None))
    # A container runs as root, and the steps that read the report do not.
    path.chmod(0o755)
    terminal.write_file(path / "report.json", json_report.render(report))
    return path / "report.json"
