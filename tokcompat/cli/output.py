"""Where a report goes: standard output, files, and GitHub's channels."""

from __future__ import annotations

import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import suppress
from pathlib import Path

from tokcompat import reports
from tokcompat.cli import terminal
from tokcompat.core.decision import Report
from tokcompat.core.errors import TokcompatError
from tokcompat.core.quoting import visible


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
    report = Report("diff" if args.command == "diff" else "check", error=error)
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
    default = "github" if terminal.on_github() and args.command in ("check", "diff") else "text"
    format_ = getattr(args, "format", None) or default
    if format_ == "github":
        from tokcompat.cli import github

        github.publish(report, args)
        return
    if format_ in reports.FORMATS and format_ != "text":
        terminal.emit(reports.render(report, format_))
    elif not _is_only_an_error(report):
        from tokcompat.reports import text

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
