"""`tokcompat key`: a hash for caches of tokenized data."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from tokcompat.analysis.cache_key import cache_key
from tokcompat.cli import terminal, values


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help=values.SOURCE_HELP)
    values.add_runtime_arguments(parser)
    values.add_rank_arguments(parser)


def run(args: Namespace) -> int:
    terminal.emit(f"{cache_key(values.source(args, 'source'), args.runtime, args.offline)}\n")
    return 0
