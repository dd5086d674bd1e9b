"""`tokcompat loss`: how well the real model predicts a corpus through each of two tokenizers."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from tokcompat.analysis.loss import Loss, measure
from tokcompat.api import corpus_files
from tokcompat.cli import terminal, values
from tokcompat.core.errors import TokcompatError
from tokcompat.core.json_types import JsonObject
from tokcompat.core.options import Options
from tokcompat.core.phrasing import counted, visible
from tokcompat.core.runtime_spec import AUTO, parse_runtime
from tokcompat.reports.markup import columns, json_text


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("old", metavar="OLD", help="a model with safetensors weights: a folder, git:REV:PATH, or hf:ORG/NAME[@REV]")
    add("new", metavar="NEW", help="the changed tokenizer or template, with or without weights")
    values.add_corpus_arguments(parser)
    add("--python", metavar="PATH", required=True, help="an interpreter that has torch and transformers")
    add("--max-increase", metavar="SHARE", type=values.growth, help="exit 1 if bits per byte grow by more, such as 2%%")
    add("--format", choices=("text", "json"), default="text")
    values.add_variable_argument(parser)
    values.add_runtime_arguments(parser, ("old", "new"))


def run(args: Namespace) -> int:
    if not args.corpus:
        raise TokcompatError("There is nothing to score.", "Name texts or conversations with --corpus.")
    python = parse_runtime(f"python:{args.python}")
    reader = python if args.runtime is AUTO else args.runtime
    with terminal.showing_progress() as progress:
        options = Options(
            corpus=corpus_files(args.corpus),
            corpus_field=args.corpus_field,
            old_runtime=args.old_runtime or reader,
            new_runtime=args.new_runtime or reader,
            offline=args.offline,
            variables=dict(args.var),
            progress=progress,
        )
        loss = measure(values.source(args, "old"), values.source(args, "new"), python, options)
    old, new = loss.bits_per_byte
    passed = args.max_increase is None or new <= old * (1 + args.max_increase)
    if args.format == "json":
        terminal.emit(json_text({"passed": passed, **_as_json(loss)}))
    else:
        limit = f"{'Passed' if passed else 'Blocked'}: the increase may be {float(args.max_increase or 0):.1%} at most."
        terminal.emit("".join(f"{line}\n" for line in (*_lines(loss), *[limit] * (args.max_increase is not None))))
    return int(not passed)


def _as_json(loss: Loss) -> JsonObject:
    sides = zip(("old", "new"), loss.bits_per_byte, loss.weights, strict=True)
    return {
        **{name: {"bits_per_byte": score, "weights": weights} for name, score, weights in sides},
        "interval": loss.interval,
        "rows": len(loss.rows),
        "left_out": loss.left_out,
        "worst": [row._asdict() for row in loss.worst],
    }


def _lines(loss: Loss) -> Iterator[str]:
    old, new = loss.bits_per_byte
    yield f"Bits per byte on {counted(len(loss.rows), 'row')}, run on {loss.device}. Lower is better."
    for name, score, weights in zip(("old", "new"), (old, new), loss.weights, strict=True):
        yield f"  {name}  {score:.3f}  with the weights of {visible(weights)}"
    interval = " The 95% interval is {:+.3f} to {:+.3f}.".format(*ends) if (ends := loss.interval) else ""
    yield f"The change is {new - old:+.3f} ({new / (old or 1) - 1:+.1%}).{interval}"
    if loss.left_out:
        yield f"Left out: {counted(loss.left_out, 'row')} with no answer, refused by a template, or too long."
    if loss.worst:
        yield "The rows that got worst:"
        rows = [
            (f"  {visible(row.file)}:{row.line}", f"{row.old_bits / row.bytes:.3f} → {row.new_bits / row.bytes:.3f}")
            for row in loss.worst
        ]
        yield from columns(rows)
