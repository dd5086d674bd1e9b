"""What ends a block. The first step is the one to take next, and each is worded to stand alone."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from tokcompat.core.decision import Step
from tokcompat.core.findings import Finding
from tokcompat.core.phrasing import in_words, shorten
from tokcompat.core.verdict import worst
from tokcompat.manifest import DEFAULT_PATH
from tokcompat.manifest.contents import Manifest
from tokcompat.manifest.editor import inline
from tokcompat.policy.versions import ONLY_WAIVABLE, Decision, Facts

# What a printed waiver has in place of its reason.
WHY_SAFE, WHY_UNGUARDED = "say why the weights are safe", "say why it needs no guard"
# Where the files' version can be written: in their entry, in an entry that has yet to be made, or nowhere.
Versioning = Literal["entry", "unlisted", "none"]
_SAMPLES = 3


def is_placeholder(reason: str) -> bool:
    return " ".join(reason.lower().split()).rstrip(".") in (WHY_SAFE, WHY_UNGUARDED)


def what_it_accepts(name: str, finding: Finding) -> str:
    """A waiver's finding in one line, for whoever has to approve it."""
    samples = "; ".join(" ".join(sample.split()) for sample in finding.samples[:_SAMPLES])
    rules = " with ".join(dict.fromkeys((finding.rule, *finding.defects)))
    return f"{rules} in {name} ({finding.verdict}): {finding.message}{f' {shorten(samples, 200)}' if samples else ''}"


def way_through(
    name: str, facts: Facts, decision: Decision, manifest: Manifest, versioning: Versioning
) -> Iterator[Step]:
    if decision.defects:
        yield _fix_first(name, decision.defects)
    if decision.below_floor:
        yield from _past_the_floor(name, facts, decision, manifest)
        return
    drops = [finding for finding in decision.undeclared if finding.rule == ONLY_WAIVABLE]
    changes = [finding for finding in decision.undeclared if finding.rule != ONLY_WAIVABLE]
    # While there is a defect, no bump is advised: its fix changes what there is to declare.
    to_declare = changes and not decision.defects and facts.version < (decision.required_version or facts.version)
    if drops:
        text = (
            f"Restore the entry for {name}. To retire or rename it, keep {manifest.path} (`tokenizers: {{}}` is valid)"
        )
        yield Step(f"{text} and add this waiver:", _waivers(manifest, drops, WHY_UNGUARDED))
    is_deleted = any(finding.rule == "tokenizer-deleted" for finding in changes)
    if is_deleted and versioning == "entry":
        yield Step(f"If the files only moved, set the `path` of {name} in {manifest.path} to their new place.")
    if versioning == "entry" and (to_declare or facts.version_went_down):
        opening = "To declare the change, set" if to_declare else "Set"
        text = f"{opening} the version of {name} to {decision.required_version} in {manifest.path}, or run:"
        yield Step(text, _command("bump", name, manifest))
    if is_deleted and versioning == "unlisted":
        yield Step("Restore the files.")
    elif to_declare and versioning == "unlisted":
        text = f"To declare the change, list {name} in {manifest.path} at version {decision.required_version}, or run:"
        yield Step(text, f"tokcompat init{' --add' if manifest.tree else ''}\ntokcompat bump")
    if (changes or decision.defects) and versioning == "unlisted":
        yield Step(f"If {name} is only a test fixture, add it to `exclude` in the manifest, and merge that first.")
    if changes and versioning == "none":
        yield Step("No version speaks for these files any more. Restore them, delete them, or give them an entry.")
    if changes:
        text = f"To accept a finding that does no harm, run `{_waive(manifest)}` or add this to {manifest.path}:"
        yield Step(text, _waivers(manifest, changes, WHY_SAFE))


def past_linting(name: str, defects: Sequence[Finding], manifest: Manifest | None) -> Iterator[Step]:
    if defects:
        yield _fix_first(name, defects)
    if defects and manifest:
        text = f"To accept a defect that does no harm, run `{_waive(manifest)} --lint` or add this to {manifest.path}:"
        yield Step(text, _waivers(manifest, defects, WHY_SAFE))


def _fix_first(name: str, defects: Sequence[Finding]) -> Step:
    rules, first = dict.fromkeys(rule for finding in defects for rule in finding.defects), defects[0].location
    place = f"{first.path}:{first.line}" if first.line else first.path
    return Step(f"Fix {in_words(rules)} in {name}, at {place}. {defects[0].action}")


def _past_the_floor(name: str, facts: Facts, decision: Decision, manifest: Manifest) -> Iterator[Step]:
    verdict = worst(finding.verdict for finding in decision.below_floor)
    text = f"{name} may not go below its floor, {facts.floor}, and a change cannot lower its own floor."
    waivers = _waivers(manifest, [*decision.below_floor, *decision.undeclared], WHY_SAFE)
    if facts.counts_new_waivers:
        yield Step(
            f"{name} may not go below its floor, {facts.floor}, without a waiver. Run `{_waive(manifest)}`, and have "
            "it approved with this change."
        )
        yield Step(f"To write the waiver by hand, add this to {manifest.path}:", waivers)
        return
    if all(finding.rule == ONLY_WAIVABLE for finding in decision.below_floor):
        yield Step(f"{text} To drop the entry, first merge a change that only sets `floor: {verdict}`.")
    elif not decision.defects:
        version = f" with version {decision.required_version}" if decision.required_version else ""
        yield Step(
            f"{text} Undo the change, or ship it in three: merge `floor: {verdict}` alone; merge this one{version}; "
            f"then run `{_command('pin', name, manifest)}` and restore the floor."
        )
    text = f"A waiver counts against the floor once merged, so you may first add only this to {manifest.path}:"
    yield Step(text, waivers)
    yield Step(
        f"`{_waive(manifest)}` writes that. Once `waivers: same-change` is in the target's policy, it counts at once."
    )


def _waive(manifest: Manifest) -> str:
    return _command("waive", "--reason=TEXT", manifest)


def _command(verb: str, name: str, manifest: Manifest) -> str:
    where = [] if manifest.path == DEFAULT_PATH else ["--manifest", manifest.path]
    return shlex.join(["tokcompat", verb, name, *where])


def _waivers(manifest: Manifest, findings: Iterable[Finding], reason: str) -> str:
    rules = {finding.fingerprint: finding.rule for finding in findings}
    items = (f"  - finding: {inline(each)}  # {rule}\n    reason: {reason}" for each, rule in rules.items())
    # A second `waivers:` would be a repeated key.
    opening = "# under the `waivers:` that is there" if manifest.waivers else "waivers:"
    opening = f"schema: 1\n{opening}" if manifest.tree is None else opening
    return "\n".join((opening, *items))
