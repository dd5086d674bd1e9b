"""`--format github`: the log, annotations, the job summary, the comment and step outputs."""

from __future__ import annotations

import os
import re
import tempfile
from argparse import Namespace
from pathlib import Path

from tokcompat.cli import terminal
from tokcompat.core.decision import Report
from tokcompat.reports import github, json_report, markdown, text


def publish(report: Report, args: Namespace) -> None:
    env = os.environ
    terminal.emit(github.fenced(text.render(report, colour=terminal.wants_colour(), flow=getattr(args, "flow", False))))
    terminal.emit("".join(github.all_annotations(report, env.get("GITHUB_WORKSPACE"))))
    if summary := env.get("GITHUB_STEP_SUMMARY"):
        terminal.write_file(Path(summary), markdown.render(report), "a")
    if getattr(args, "comment", False):
        from tokcompat.cli import comment

        if problem := comment.keep(report, env, _topic(args)):
            terminal.emit(github.annotation("warning", "tokcompat: no comment", f"{problem} The verdict stands."))
    # Last, so that `passed` is never true for a run that then fails.
    if outputs := env.get("GITHUB_OUTPUT"):
        terminal.write_file(Path(outputs), github.outputs(report, str(_json_file(report, args))), "a")


def _topic(args: Namespace) -> str:
    """What sets this run apart from the job's other runs, such as the legs of a matrix, so that each has a comment."""
    folder = os.path.relpath(os.getcwd(), os.path.realpath(os.environ.get("GITHUB_WORKSPACE", ".")))
    given = [getattr(args, name, None) for name in ("manifest", "target", "old", "new")]
    parts = [*given, folder, os.environ.get("TOKCOMPAT_COMMENT_KEY")]
    # "null" is the Action's key outside a matrix. Commit ids change from push to push, and would each start a comment.
    topic = " ".join(part for part in parts if part and part not in (".", "null"))
    return re.sub(r"\b[0-9a-f]{40,64}\b", "", topic).strip()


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
