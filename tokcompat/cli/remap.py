"""`tokcompat remap`: the map for moving embedding rows."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from tokcompat import api
from tokcompat.cli import terminal, values
from tokcompat.reports.escape import json_text


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", help=values.SOURCE_HELP)
    parser.add_argument("new", metavar="NEW", help="likewise")
    parser.add_argument("--format", type=str.lower, choices=("json",), default="json", help="the only format")
    values.add_rank_arguments(parser, ("old", "new"))


def run(args: Namespace) -> int:
    mapping = api.remap(values.source(args, "old"), values.source(args, "new"))
    data = {"schema": 1, **vars(mapping), "new_tokens": [vars(token) for token in mapping.new_tokens]}
    terminal.emit(json_text(data, indent=None))
    return 0
