"""`tokcompat diff`: two tokenizers, with the policy given as flags."""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tokcompat.api import corpus_files, diff_report
from tokcompat.cli import output, values
from tokcompat.cli.terminal import showing_progress
from tokcompat.core.errors import TokcompatError, unwritable
from tokcompat.core.json_types import JsonObject
from tokcompat.core.options import Options
from tokcompat.core.verdict import Verdict

_DEFAULT = Options()


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("old", metavar="OLD", help=values.SOURCE_HELP)
    add("new", metavar="NEW", help="likewise, or a running server as http://HOST:PORT")
    add("--profile", type=str.lower, choices=("strict", "emep"), default="strict", help="default: strict")
    add(
        "--allow",
        metavar="VERDICT",
        type=values.verdict,
        default=Verdict.COMPATIBLE,
        help="the worst verdict that exits 0; default: COMPATIBLE",
    )
    values.add_corpus_arguments(parser)
    add(
        "--changed-rows",
        metavar="PATH",
        type=Path,
        help="write the file, line and prompts of each row whose IDs change",
    )
    add("--max-token-growth", metavar="SHARE", type=values.growth, help="of tokens on the corpus, such as 2%%")
    add(
        "--rule",
        metavar="ID=VERDICT",
        type=values.rule_verdict,
        action="append",
        default=[],
        help="replace a rule's default verdict; repeatable",
    )
    add(
        "--reader",
        metavar="LIBRARY=VERSION",
        type=values.reader,
        action="append",
        default=[],
        help="the oldest tokenizers or transformers that must load the files; repeatable",
    )
    for flag, default in (("same", _DEFAULT.same_family_overlap), ("cross", _DEFAULT.cross_family_overlap)):
        add(
            f"--{flag}-family-overlap",
            metavar="SHARE",
            type=values.overlap,
            default=default,
            help=f"a threshold of the EMEP flow; default: {default * 100}%%",
        )
    add("--served-model", metavar="NAME", help="which model to ask, if a side is a server that has several")
    values.add_variable_argument(parser)
    values.add_runtime_arguments(parser, ("old", "new"))
    values.add_rank_arguments(parser, ("old", "new"))
    output.add_arguments(parser)


def run(args: Namespace) -> int:
    readers = dict(args.reader)
    with showing_progress() as progress, recording(args.changed_rows, args.corpus) as on_changed_row:
        options = Options(
            profile=args.profile,
            rules=dict(args.rule),
            same_family_overlap=args.same_family_overlap,
            cross_family_overlap=args.cross_family_overlap,
            oldest_tokenizers=readers.get("tokenizers", _DEFAULT.oldest_tokenizers),
            oldest_transformers=readers.get("transformers", _DEFAULT.oldest_transformers),
            max_token_growth=args.max_token_growth,
            corpus=corpus_files(args.corpus, limited=args.max_token_growth is not None),
            old_runtime=args.old_runtime or args.runtime,
            new_runtime=args.new_runtime or args.runtime,
            offline=args.offline,
            corpus_field=args.corpus_field,
            served_model=args.served_model,
            variables=dict(args.var),
            on_changed_row=on_changed_row,
            progress=progress,
        )
        report = diff_report(values.source(args, "old"), values.source(args, "new"), options, args.allow)
        if on_changed_row and report.tokenizers[0].comparisons[0].comparison.impact is None:
            raise TokcompatError("No rows can be listed, since a side gives no IDs.", "Run it without --changed-rows.")
    output.publish(report, args)
    return report.exit_status


@contextmanager
def recording(path: Path | None, corpus: Sequence[str]) -> Iterator[Callable[[JsonObject], None] | None]:
    if path is None:
        yield None
        return
    if not corpus:
        raise TokcompatError("--changed-rows lists the rows of a corpus.", "Name one with --corpus.")
    if path.exists() and (not path.is_file() or any(Path(each).exists() and path.samefile(each) for each in corpus)):
        raise TokcompatError(
            "This is the corpus, or no regular file.", "Name a new file for the rows.", path.as_posix()
        )
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        try:
            with partial.open("w", encoding="utf-8", newline="\n") as rows:
                yield lambda row: print(json.dumps(row), file=rows)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise unwritable("The rows", error, path.as_posix()) from None
