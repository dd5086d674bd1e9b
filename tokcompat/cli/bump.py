"""`tokcompat bump`: the version that declares a change."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from tokcompat.cli import check, editing, terminal
from tokcompat.manifest.contents import parse_version
from tokcompat.manifest.editor import Edits, edit


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="one entry; default: all that need it")
    parser.add_argument("--staged", action="store_true", help="check the index instead of the working tree")
    editing.add_arguments(parser)
    check.add_runtime_arguments(parser)


def run(args: Namespace) -> int:
    """Status 1 means that no version can let the change through."""
    with editing.opened(args) as checkout:
        content, entries = editing.load_entries(checkout, args.name)
        report = check.report_for(args)
        outcomes = [each for each in report.tokenizers if each.name in entries]
        if error := report.error or next((each.error for each in outcomes if each.error), None):
            raise error
        needed = {each.name: parse_version(each.required_version) for each in outcomes if each.required_version}
        raised = {name: version for name, version in needed.items() if version > entries[name].version}
        edits: Edits = {("tokenizers", name, "version"): str(version) for name, version in raised.items()}
        if edits:
            editing.save(checkout, edit(content, checkout.manifest_path, edits), content)
    for name, version in raised.items():
        terminal.say(f"{name}: {entries[name].version} → {version}. Commit {checkout.manifest_path} with the change.")
    stuck = [each for each in outcomes if each.undeclarable]
    # A tokenizer with no entry has no version to raise.
    stuck += [
        each
        for each in report.tokenizers
        if not args.name and each.version is None and each.way_through and not each.passed
    ]
    for each in stuck:
        terminal.say(f"Still blocked. {each.way_through[0].text}")
    if not raised and not stuck:
        terminal.say("No version needs a bump.")
    return 1 if stuck else 0
