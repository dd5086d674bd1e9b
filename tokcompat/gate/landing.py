"""A manifest must not wedge the branch that it lands on, so an edited entry is also tried on its own terms."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tokcompat.decision import Note
from tokcompat.gate.comparer import Comparer
from tokcompat.gate.corpus import corpus_files
from tokcompat.gate.drift import grown_from_waived
from tokcompat.gate.pins import compare_with_pin, movable_pin_note, unmerged_pin_note
from tokcompat.gate.sides import Side
from tokcompat.gate.subjects import Context, Subject
from tokcompat.policy.ruling import Case, Reference, rule_on


class Edited(NamedTuple):
    files: bool
    pin: bool


def check(
    context: Context, subject: Subject, candidate: Side, now: Case, comparer: Comparer, edited: Edited
) -> Iterator[Note]:
    """`now` and `comparer` are those of the trial on the target's terms. Raises if the new pin does not resolve."""
    guard, entry, change = subject.guard, subject.proposal, context.change
    corpus = comparer.options.corpus
    if entry.corpus != guard.corpus:
        corpus = corpus_files(change.candidate, entry, context.after)
    if entry.pin is None or not (edited.pin or entry.policy != guard.policy or entry.corpus != guard.corpus):
        return
    # A change that leaves files and pin alone inherits their failure, as long as it does not tighten the floor.
    only_loosens = not edited.files and not edited.pin and entry.policy.floor >= guard.policy.floor
    if only_loosens and (now.baseline is None or rule_on(replace(now, inherited=frozenset())).below_floor):
        return
    if (entry.policy.options, entry.corpus) != (guard.policy.options, guard.corpus):
        comparer = Comparer(replace(entry.policy.options, name=entry.name, corpus=corpus, progress=context.progress))
    side, comparison = compare_with_pin(context, context.after, entry, change.candidate, candidate, comparer)
    if edited.pin:
        yield from movable_pin_note(context, entry) if subject.is_on_target else ()
        yield from unmerged_pin_note(context, entry)
    waivers = context.after.waivers
    baseline = Reference("baseline", side.label, entry.pin.version, comparison)
    later = Case(entry.version, entry.policy.floor, baseline, None, None, waivers, frozenset(waivers), grown=now.grown)
    if not rule_on(later).passed and not edited.files:
        grown = grown_from_waived(baseline.downgrades, side, candidate, change.target, waivers, comparer)
        later = replace(later, grown=grown.findings)
    ruling, place = rule_on(later), context.after.locate("tokenizers", entry.name)
    if ruling.below_floor:
        finding = ruling.below_floor[0]
        message = (
            f"Once merged, {entry.name} would be {finding.verdict} with its baseline ({finding.rule}), which is below "
            f"its own new floor, {entry.policy.floor}. Re-pin it with `tokcompat pin`, or leave the floor lower."
        )
        yield Note("fails-own-floor", "error", message, place)
    elif not ruling.passed and rule_on(now).passed and not now.inherited:
        message = f"Once merged, {entry.name} will need version {ruling.required_version} to pass against its baseline."
        yield Note("fails-once-merged", "warning", message, place)
