"""`tokcompat pin`: a new baseline."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from tokcompat.cli import editing, terminal
from tokcompat.core.errors import TokcompatError
from tokcompat.core.quoting import visible
from tokcompat.gate import repinning
from tokcompat.gate.baselines import Baselines
from tokcompat.manifest.editor import edit
from tokcompat.manifest.writing import Value


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="one entry; default: all that need it")
    editing.add_arguments(parser)


def run(args: Namespace) -> int:
    """Status 2 means that some tokenizer cannot be pinned yet. The others are."""
    edits: dict[tuple[str, ...], Value | None] = {}
    pinned, refusals = [], []
    with editing.open_change(args) as change:
        content, entries = editing.load_entries(change, args.name)
        baselines = Baselines(change.target.repository)
        for entry in entries.values():
            if len(entries) > 1 and repinning.is_up_to_date(change, entry, baselines):
                continue
            try:
                edits |= repinning.pin_edits(change, entry)
                pinned.append(entry)
            except TokcompatError as error:
                refusals.append(error)
        if edits:
            editing.save(change, edit(content, change.manifest_path, edits), content)
    for entry in pinned:
        terminal.say(
            f"{entry.name}: version {entry.version} is pinned to {change.description}. It applies once merged."
        )
    for refusal in refusals:
        terminal.complain(f"tokcompat: {visible(str(refusal))}")
    if not pinned and not refusals:
        terminal.say("Every pin is up to date.")
    return 2 if refusals else 0
