"""`tokcompat explain`: the catalogue of rules."""

from __future__ import annotations

import difflib
import textwrap
from argparse import ArgumentParser, Namespace

from tokcompat.cli import terminal
from tokcompat.core.errors import TokcompatError
from tokcompat.reports import reference
from tokcompat.reports.markup import json_text
from tokcompat.rules.registry import RULES
from tokcompat.rules.rule import Rule

_FIELDS = ("id", "verdict", "summary", "why", "before", "after", "action", "defect")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("rule", metavar="RULE", nargs="?", help="a rule's id; default: list them all")
    parser.add_argument("--format", type=str.lower, choices=("text", "json", "markdown"), default="text")


def run(args: Namespace) -> int:
    chosen = [_find(args.rule)] if args.rule else list(RULES.values())
    if args.format == "json":
        listed = [{key: getattr(rule, key) for key in _FIELDS} | {"verdict": str(rule.verdict)} for rule in chosen]
        terminal.emit(json_text({"schema": 1, "rules": listed}))
    elif args.format == "markdown":
        terminal.emit(reference.section(chosen[0]) if args.rule else reference.reference())
    else:
        terminal.show(_one(chosen[0]) if args.rule else _listing(chosen))
    return 0


def _find(typed: str) -> Rule:
    name = typed.strip().lower().replace("_", "-")
    if name in RULES:
        return RULES[name]
    nearest = difflib.get_close_matches(name, RULES, n=1)
    hint = f"Did you mean `{nearest[0]}`? " if nearest else ""
    raise TokcompatError(f"There is no rule `{typed}`.", f"{hint}`tokcompat explain` lists them all.")


def _one(rule: Rule) -> str:
    summary, why, fix = (
        textwrap.fill(each, 98) for each in (rule.summary, f"Why it matters: {rule.why}", f"Fix: {rule.action}")
    )
    body = textwrap.indent("\n\n".join((summary, reference.example(rule), why, fix)), "  ")
    return f"{rule.id}: {reference.default(rule)}\n\n{body}\n"


def _listing(chosen: list[Rule]) -> str:
    width = max(len(rule.id) for rule in chosen)
    groups: dict[str, list[str]] = {}
    for rule in sorted(chosen, key=lambda rule: -rule.verdict):
        groups.setdefault(reference.default(rule), []).append(f"  {rule.id:<{width}}  {rule.summary}\n")
    return "\n".join(f"{title}\n{''.join(lines)}" for title, lines in groups.items())
