"""`tokcompat pin`: a new baseline."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from tokcompat.cli import editing, terminal
from tokcompat.core.errors import TokcompatError
from tokcompat.core.quoting import visible
from tokcompat.gate import upkeep
from tokcompat.gate.change import find_change, find_target
from tokcompat.manifest.editor import edit
from tokcompat.manifest.hub_models import model_at
from tokcompat.manifest.writing import Value


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="one entry; default: all that need it")
    editing.add_arguments(parser)


def run(args: Namespace) -> int:
    """Status 2 means that some tokenizer cannot be pinned yet. The others are."""
    edits: dict[tuple[str, ...], Value | None] = {}
    pinned, refusals = [], []
    with editing.opened(args) as checkout:
        change = find_change(checkout, find_target(checkout, args.target))
        content, entries = editing.load_entries(checkout, args.name)
        for entry in entries.values():
            if len(entries) > 1 and upkeep.is_up_to_date(change, entry):
                continue
            try:
                edits |= upkeep.pin_edits(change, entry)
                pinned.append(entry)
            except TokcompatError as error:
                refusals.append(error)
        if edits:
            editing.save(checkout, edit(content, checkout.manifest_path, edits), content)
    for entry in pinned:
        place = "the revision that it serves" if entry.hub_from or model_at(entry.path) else change.description
        terminal.say(f"{entry.name}: version {entry.version} is pinned to {place}. It applies once merged.")
    for refusal in refusals:
        terminal.complain(f"tokcompat: {visible(str(refusal))}")
    if not pinned and not refusals:
        terminal.say("Every pin is up to date.")
    return 2 if refusals else 0
