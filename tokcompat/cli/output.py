"""Where a report goes: standard output, files, and GitHub's channels."""

from __future__ import annotations

import os
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import suppress
from pathlib import Path

from tokcompat import reports
from tokcompat.cli import terminal
from tokcompat.cli.arguments import REPORTING
from tokcompat.core.decision import Report
from tokcompat.core.errors import TokcompatError
from tokcompat.core.phrasing import visible
from tokcompat.reports import text


def add_arguments(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("output")
    group.add_argument(
        "--format",
        type=str.lower,
        choices=(*reports.FORMATS, "github"),
        help="default: github under GitHub Actions, else text",
    )
    group.add_argument(
        "--write",
        metavar="FORMAT=PATH",
        type=_destination,
        action="append",
        default=[],
        help="also write the report to a file; repeatable",
    )
    group.add_argument("--flow", action="store_true", help="in text, show the EMEP flow even where it does not decide")
    group.add_argument(
        "--comment",
        action="store_true",
        help="with --format github: keep the summary in a pull request comment, using GITHUB_TOKEN",
    )


def publish(report: Report, args: Namespace) -> None:
    for format_, path in getattr(args, "write", ()):
        terminal.write_file(path, reports.render(report, format_))
    _to_standard_streams(report, args)


def publish_error(error: TokcompatError, args: Namespace) -> None:
    report = Report(args.command if args.command in REPORTING else "check", error=error)
    _write_where_possible(report, getattr(args, "write", []))
    _to_standard_streams(report, args)


def retract_earlier_reports(args: Namespace) -> None:
    """Before any work, so that however the run is stopped, it leaves no earlier run's pass behind."""
    error = TokcompatError("The run was stopped, or has not finished yet.", "Run it to its end.")
    earlier = [(format_, path) for format_, path in args.write if os.path.isfile(path)]
    _write_where_possible(Report(args.command, error=error), earlier)


def _write_where_possible(report: Report, destinations: list[tuple[str, Path]]) -> None:
    for format_, path in destinations:
        # The error being reported may be that this very format is unknown, or that this file cannot be written.
        if format_ in reports.FORMATS:
            with suppress(TokcompatError):
                terminal.write_file(path, reports.render(report, format_))


def _to_standard_streams(report: Report, args: Namespace) -> None:
    default = "github" if terminal.on_github() and args.command in REPORTING else "text"
    format_ = getattr(args, "format", None) or default
    if format_ == "github":
        _to_github(report, args)
        return
    if format_ in reports.FORMATS and format_ != "text":
        terminal.emit(reports.render(report, format_))
    elif not _is_only_an_error(report):
        colour, flow = terminal.wants_colour(), getattr(args, "flow", False)
        is_old_news = report.is_remembered and report.passed and not flow
        terminal.show(
            text.reminder(report, colour) if is_old_news else text.render(report, colour, errors=False, flow=flow)
        )
    for error in report.errors:
        terminal.complain(f"tokcompat: {visible(str(error))}")


def _is_only_an_error(report: Report) -> bool:
    others = [each for each in report.tokenizers if each.comparisons or each.notes or not each.error]
    return bool(report.errors) and not others and not report.notes


def _destination(text: str) -> tuple[str, Path]:
    format_, _, path = text.partition("=")
    if format_ not in reports.FORMATS or not path:
        raise ArgumentTypeError(f"`{text}` is not FORMAT=PATH, with one of {', '.join(reports.FORMATS)}")
    return format_, Path(path)


def _to_github(report: Report, args: Namespace) -> None:
    """The log, annotations, the job summary, the comment and step outputs."""
    from tokcompat.reports import github, markdown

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
    given += ["lint", *getattr(args, "sources", ())] * (args.command == "lint")
    parts = [*given, folder, os.environ.get("TOKCOMPAT_COMMENT_KEY")]
    # "null" is the Action's key outside a matrix. Commit ids change from push to push, and would each start a comment.
    topic = " ".join(part for part in parts if part and part not in (".", "null"))
    return re.sub(r"\b[0-9a-f]{40,64}\b", "", topic).strip()


def _json_file(report: Report, args: Namespace) -> Path:
    import tempfile

    asked: Path | None = dict(getattr(args, "write", ())).get("json")
    if asked:
        return asked.absolute()
    runner_temp = os.environ.get("RUNNER_TEMP", "")
    path = Path(tempfile.mkdtemp(prefix="tokcompat-", dir=runner_temp if os.path.isdir(runner_temp) else None))
    # A container runs as root, and the steps that read the report do not.
    path.chmod(0o755)
    terminal.write_file(path / "report.json", reports.render(report, "json"))
    return path / "report.json"
