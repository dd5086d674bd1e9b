"""`tokcompat check`: the gate, as the Action and the hook run it."""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

import tokcompat.gate as gate
from tokcompat.cli import output
from tokcompat.cli.terminal import showing_progress
from tokcompat.core.decision import Report

if TYPE_CHECKING:
    from tokcompat.core.runtime_spec import RuntimeSpec


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--staged", action="store_true", help="check the index instead of the working tree")
    parser.add_argument("--target", metavar="REF", help="what the change builds on; its merge base with HEAD is used")
    parser.add_argument("--manifest", metavar="PATH", help="default: tokcompat.yaml at the repository's root")
    parser.add_argument("--lint", action="store_true", help="also lint every tokenizer, changed or not")
    add_runtime_arguments(parser)
    output.add_arguments(parser)


def add_runtime_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--runtime", type=_runtime, help="in place of the manifest's, such as python:.venv/bin/python")
    parser.add_argument("--offline", action="store_true", help="install no runtime, and read Hub models from the cache")


def _runtime(text: str) -> RuntimeSpec:
    # The hook usually has no such flag, and is spared the import.
    from tokcompat.core.runtime_spec import parse_runtime

    return parse_runtime(text)


def run(args: Namespace) -> int:
    report = report_for(args)
    output.publish(report, args)
    return report.exit_status


def report_for(args: Namespace) -> Report:
    with showing_progress() as progress:
        report = gate.check(
            staged=args.staged,
            target=args.target,
            manifest=args.manifest,
            cwd=Path.cwd(),
            env=os.environ,
            runtime=args.runtime,
            offline=args.offline,
            progress=progress,
        )
    if getattr(args, "lint", False) and not report.error:
        from tokcompat.cli import lint

        linted = lint.report_for(args)
        report = report._replace(tokenizers=report.tokenizers + linted.tokenizers, is_remembered=False)
        return report._replace(not_checked=report.not_checked + linted.not_checked)
    return report
