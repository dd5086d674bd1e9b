"""`tokcompat check`: the gate, as the Action and the hook run it."""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

import tokcompat.gate as gate
from tokcompat.cli import output
from tokcompat.cli.progress import showing_progress
from tokcompat.core.decision import Report


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--staged", action="store_true", help="check the index instead of the working tree")
    parser.add_argument("--target", metavar="REF", help="what the change builds on; its merge base with HEAD is used")
    parser.add_argument("--manifest", metavar="PATH", help="default: tokcompat.yaml at the repository's root")
    output.add_arguments(parser)


def run(args: Namespace) -> int:
    report = report_for(args)
    output.publish(report, args)
    return report.exit_status


def report_for(args: Namespace) -> Report:
    with showing_progress() as progress:
        return gate.check(
            staged=args.staged,
            target=args.target,
            manifest=args.manifest,
            cwd=Path.cwd(),
            env=os.environ,
            progress=progress,
        )
