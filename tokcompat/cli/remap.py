"""`tokcompat remap`: the map for moving embedding rows, a checkpoint with them moved, or a check that they were."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tokcompat import api
from tokcompat.cli import terminal, values
from tokcompat.cli.terminal import showing_progress
from tokcompat.core.errors import TokcompatError
from tokcompat.core.findings import Comparison
from tokcompat.core.phrasing import counted, shorten, visible
from tokcompat.core.source import Source
from tokcompat.reports.markup import json_text
from tokcompat.rules.registry import RULES
from tokcompat.rules.rule import Cause
from tokcompat.weights import remapping
from tokcompat.weights.checkpoint import TensorChoice, open_checkpoint

if TYPE_CHECKING:
    from tokcompat.weights.applying import Plan


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("old", metavar="OLD", help=values.SOURCE_HELP)
    add("new", metavar="NEW", help="likewise")
    job = parser.add_mutually_exclusive_group()
    job.add_argument("--apply", metavar="OUT", help="write a new folder: NEW's tokenizer, and OLD's weights to match")
    job.add_argument("--verify", action="store_true", help="exit 1 if the rows of NEW's weights did not follow")
    add("--tensor", metavar="NAME", action="append", default=[], help="a tensor that IDs index; a glob; repeatable")
    add("--keep-tensor", metavar="NAME", action="append", default=[], help="one that they do not; likewise")
    add("--keep-key", metavar="NAME", action="append", default=[], help="a config key that holds no ID; likewise")
    add("--format", type=str.lower, choices=("text", "json"), help="default: text, except for the map, which is JSON")
    values.add_rank_arguments(parser, ("old", "new"))


def run(args: Namespace) -> int:
    old, new = values.source(args, "old"), values.source(args, "new")
    choice = TensorChoice(args.tensor, args.keep_tensor, args.keep_key)
    if args.apply is not None:
        return _apply(old, new, choice, args)
    if args.verify:
        return _verify(old, new, choice, args)
    if args.tensor or args.keep_tensor or args.keep_key or args.format == "text":
        raise TokcompatError("The map is JSON, and reads no tensor.", "Add --apply OUT or --verify.")
    mapping = _match(old, new).remap
    data = {"schema": 1, **vars(mapping), "new_tokens": [vars(token) for token in mapping.new_tokens]}
    terminal.emit(json_text(data, indent=None))
    return 0


def _match(old: Source, new: Source) -> remapping.Matched:
    matched = api.match_tokens(old, new)
    for warning in matched.warnings:
        terminal.complain(f"tokcompat: warning: {visible(warning)}")
    return matched


def _apply(old: Source, new: Source, choice: TensorChoice, args: Namespace) -> int:
    from tokcompat.weights import applying, writing

    writing.require_free(Path(args.apply), old, new)
    with showing_progress() as progress:
        plan = applying.plan(old, new, choice, _match)
        compared = api.compare(old, new)
        recut = _recutting(compared, plan.remap)
        writing.write(plan.folder, Path(args.apply), progress)
    lines = [f"Wrote {visible(args.apply)}", *(f"  {line}" for line in _plan_lines(plan))]
    if recut:
        lines.append(f"Text is also cut differently ({', '.join(recut)}), so the model still needs training.")
    stale = (each for each in compared.defects if "files-disagree" in each.defects)
    lines += (f"Its tokenizer files disagree, as NEW's do. {visible(each.action)}" for each in stale)
    if plan.started:
        lines.append(f"{counted(plan.started, 'new row')} started from a mean of old rows, and will need training.")
    data = {
        "tensors": [each.tensor.name for each in plan.folder.moving],
        "rows": len(plan.folder.rows.source),
        "new_rows": plan.started,
        "settings": [each._asdict() for each in plan.settings],
        "not_copied": plan.left_out,
        "cut_differently": bool(recut),
    }
    _publish(args, lines, data)
    return 0


def _plan_lines(plan: Plan) -> Iterator[str]:
    from tokcompat.weights.verify import shown

    for each in plan.folder.moving:
        yield f"{visible(each.tensor.name)}: {each.rows:,} → {plan.folder.rows.rows_for(each):,} rows"
    moved = sum(old_id not in (None, id) for id, old_id in enumerate(plan.remap.old_id_of))
    yield f"Tokens: {moved:,} moved, {plan.started:,} new, {len(plan.remap.dropped_ids):,} dropped"
    for file, key, old, new in plan.settings:
        yield f"{file}: {visible(key)} {shown(old)} → {shown(new)}"
    if plan.left_out:
        yield f"Not copied: {visible(shorten(', '.join(plan.left_out), 400))}"


def _recutting(compared: Comparison, mapping: remapping.Remap) -> list[str]:
    """Why some text is no longer the same tokens, so that no order of rows gives the old model back."""
    causes = [f"{counted(len(mapping.dropped_ids), 'token')} dropped"] if mapping.dropped_ids else []
    rules = dict.fromkeys(finding.rule for finding in compared.findings)
    return causes + [rule for rule in rules if RULES[rule].reports & (Cause.CUTTING | Cause.FLAGS)]


def _verify(old: Source, new: Source, choice: TensorChoice, args: Namespace) -> int:
    from tokcompat.weights.verify import check_sentence, stray_phrase, verify

    with showing_progress() as progress:
        checkpoints = open_checkpoint(old), open_checkpoint(new)
        found = verify(_match(old, new), *checkpoints, choice, progress)
    lines = []
    for check in found.tensors:
        lines += [check_sentence(check), *(f"  {stray_phrase(each)}" for each in check.samples)]
    lines += map(visible, found.faults)
    if not found.passed:
        lines.append("`tokcompat remap OLD NEW --apply OUT` moves the rows and the IDs, or says why it cannot.")
    _publish(args, lines, {"passed": found.passed, **asdict(found)})
    return 0 if found.passed else 1


def _publish(args: Namespace, lines: list[str], data: dict[str, Any]) -> None:
    if args.format == "json":
        terminal.emit(json_text({"schema": 1, **data}))
    else:
        terminal.show("".join(f"{line}\n" for line in lines))
