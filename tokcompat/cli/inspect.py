"""`tokcompat inspect`: one tokenizer, with nothing to compare it to."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from tokcompat import api
from tokcompat.analysis.inspection import inspect as inspected
from tokcompat.cli import terminal, values
from tokcompat.cli.terminal import showing_progress
from tokcompat.core.options import Options
from tokcompat.reports import dump, inspection, markup
from tokcompat.reports.markup import without_log_commands
from tokcompat.runtimes.load import load


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SOURCE", help=values.SOURCE_HELP)
    values.add_corpus_arguments(parser)
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--dump", action="store_true", help="print one line a fact, as a textconv for git diff")
    how.add_argument("--format", type=str.lower, choices=("text", "json", "markdown"), help="default: text")
    values.add_variable_argument(parser)
    values.add_runtime_arguments(parser)
    values.add_rank_arguments(parser)


def run(args: Namespace) -> int:
    source = values.source(args, "source")
    if args.dump:
        lines = dump.render(load(source))
        terminal.emit(without_log_commands(lines) if terminal.on_github() else lines)
        return 0
    with showing_progress() as progress:
        corpus = api.corpus_files(args.corpus)
        options = Options(
            corpus=corpus,
            corpus_field=args.corpus_field,
            new_runtime=args.runtime,
            offline=args.offline,
            variables=dict(args.var),
            progress=progress,
        )
        found = inspected(source, options)
    if args.format in (None, "text"):
        terminal.show(inspection.as_text(found, markup.coloured if terminal.wants_colour() else markup.plain))
    else:
        terminal.emit(inspection.as_json(found) if args.format == "json" else inspection.as_markdown(found))
    return 0
