"""The command line. Each command's module declares its own arguments, and only the one that runs is imported."""

from __future__ import annotations

import argparse
from functools import partial
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import NoReturn

from tokcompat.core.errors import TokcompatError
from tokcompat.core.version import __version__

# Each has a module of its name, with `add_arguments(parser)` and `run(args)`.
COMMANDS = {
    "check": "The gate: compare the repository's tokenizers with their baseline and target.",
    "lint": "What is wrong with each tokenizer as it stands. No earlier version is needed.",
    "diff": "Compare two tokenizers. No repository is needed.",
    "loss": "How much worse the real model predicts your corpus after a change.",
    "init": "Find the repository's tokenizers and write a manifest that pins them.",
    "bump": "Write the version that declares the change.",
    "waive": "Write waivers for the findings that block a change.",
    "pin": "Move a tokenizer's baseline.",
    "runtimes": "Install and list the programs that the manifest needs.",
    "explain": "What a rule means, why it matters and what to do.",
    "inspect": "One tokenizer's contract and health.",
    "remap": "Move embedding rows from one vocabulary to another, or check that they were.",
    "key": "A hash for caches of tokenized data, which changes whenever IDs may.",
}
# Those whose output is a report.
REPORTING = ("check", "diff", "lint")
_EXIT_STATUS = "Exit status: 0 passed, 1 blocked, 2 could not check."


class Answered(Exception):
    """--help or --version was printed."""


class _Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str, usage: str | None = None) -> None:
        # With no width, argparse imports shutil to measure the terminal, even when it shows no help.
        layout = partial(argparse.RawDescriptionHelpFormatter, width=100, max_help_position=34)
        super().__init__(prog, usage, description, _EXIT_STATUS, formatter_class=layout, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise TokcompatError(f"{message[:1].upper()}{message[1:].rstrip('.')}.", f"See `{self.prog} --help`.")

    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        raise Answered


def parse(words: list[str]) -> argparse.Namespace:
    if not words or words[0] not in COMMANDS:
        _refuse_or_answer(words)
    name = words[0]
    parser = _Parser(prog=f"tokcompat {name}", description=COMMANDS[name])
    module = import_module(f"tokcompat.cli.{name}")
    module.add_arguments(parser)
    return parser.parse_args(words[1:], argparse.Namespace(command=name, run=module.run))


def salvage(words: list[str]) -> argparse.Namespace:
    """What a command line says about where its report goes, whether or not the rest of it parses."""
    command = words[0] if words else None
    split = [part for word in words for part in (word.split("=", 1) if word.startswith("--") else [word])]
    formats = [value for flag, value in pairwise(split) if flag == "--format"]
    files = [value.partition("=") for flag, value in pairwise(split) if flag == "--write"]
    write = [(format_, Path(path)) for format_, _, path in files if path and command in REPORTING]
    return argparse.Namespace(command=command, format=formats[-1] if formats else None, write=write)


def _refuse_or_answer(words: list[str]) -> NoReturn:
    listing = "\n".join(f"  {name:<8} {job}" for name, job in COMMANDS.items())
    parser = _Parser(
        prog="tokcompat",
        usage="tokcompat COMMAND [options]",
        description=f"Blocks commits and pull requests that break a tokenizer.\n\ncommands:\n{listing}",
    )
    parser.add_argument("--version", action="version", version=f"tokcompat {__version__}")
    parser.parse_known_args(words[:1])
    problem = f"`{words[0]}` is not a command" if words else "a command is missing"
    parser.error(f"{problem}; choose from {', '.join(COMMANDS)}")
