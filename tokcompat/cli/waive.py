"""`tokcompat waive`: waivers for what blocks, each with a comment that says what it accepts."""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace

from tokcompat.cli import check, editing, terminal
from tokcompat.core.decision import Outcome, Report
from tokcompat.core.errors import TokcompatError
from tokcompat.core.findings import Finding
from tokcompat.manifest import reader
from tokcompat.manifest.editor import Commented, append
from tokcompat.policy.advice import is_placeholder, what_it_accepts
from tokcompat.sources.git import from_system

# Without a `tokenizers` key, every tokenizer is still guarded.
_EMPTY_MANIFEST = b"schema: 1\n"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("fingerprints", nargs="*", metavar="FINGERPRINT", type=str.lower, help="default: every finding that blocks")
    add("--reason", required=True, metavar="TEXT", help="why the weights are safe, for whoever approves it")
    add("--staged", action="store_true", help="check the index instead of the working tree")
    add("--lint", action="store_true", help="also the defects that `tokcompat lint` finds")
    editing.add_arguments(parser)
    check.add_runtime_arguments(parser)


def run(args: Namespace) -> int:
    reason = from_system(args.reason).strip()
    if not reason or is_placeholder(reason):
        raise TokcompatError("A waiver needs a reason.", "Say in your own words why the change is safe.")
    with editing.opened(args) as checkout:
        repository, path = checkout.repository, checkout.manifest_path
        loaded = editing.load(repository, path) if os.path.lexists(repository.on_disk(path)) else None
        content = _EMPTY_MANIFEST if loaded is None else loaded
        known = reader.read(content, path).waivers
        report = check.report_for(args)
        if not args.lint and not _found(report).keys() >= set(args.fingerprints):
            report = check.report_for(Namespace(**vars(args) | {"lint": True}))
        if report.errors:
            raise report.errors[0]
        chosen = _chosen(report, args.fingerprints)
        fresh = {
            key: what_it_accepts(each.name, finding) for key, (each, finding) in chosen.items() if key not in known
        }
        if fresh:
            items = [Commented({"finding": key, "reason": reason}, accepts) for key, accepts in fresh.items()]
            editing.save(checkout, append(content, path, "waivers", items), loaded)
    for fingerprint in chosen:
        terminal.say(
            f"Waived {fingerprint}, {fresh[fingerprint]}"
            if fingerprint in fresh
            else f"{fingerprint} has a waiver already."
        )
    if any(finding.fingerprint in chosen for each in report.tokenizers for finding in each.awaiting_merge):
        terminal.say(
            f"A waiver counts against the floor once merged, so merge {path} alone first. With `waivers: same-change` "
            "in the target's policy, one pull request would do."
        )
    elif fresh:
        terminal.say(f"Commit {path} with the change.")
    elif not chosen:
        terminal.say("No finding blocks this change.")
    return 0


def _found(report: Report) -> dict[str, tuple[Outcome, Finding]]:
    return {
        finding.fingerprint: (each, finding)
        for each in report.tokenizers
        for compared in each.comparisons
        for finding in compared.comparison.findings
    }


def _chosen(report: Report, fingerprints: list[str]) -> dict[str, tuple[Outcome, Finding]]:
    if not fingerprints:
        return {finding.fingerprint: (each, finding) for each in report.tokenizers for finding in each.blocking}
    found = _found(report)
    for fingerprint in fingerprints:
        if fingerprint not in found:
            fix = (
                "Copy it from `tokcompat check` or `tokcompat lint`, and run this with the change in the working tree."
            )
            raise TokcompatError(f"No finding of this change has the fingerprint {fingerprint}.", fix)
    return {fingerprint: found[fingerprint] for fingerprint in fingerprints}
