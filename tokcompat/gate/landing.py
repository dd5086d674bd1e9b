"""A manifest must not wedge the branch that it lands on, so an edited entry is also tried on its own terms."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tokcompat.core.decision import Note
from tokcompat.gate.comparer import Comparer
from tokcompat.gate.corpus import corpus_files
from tokcompat.gate.drift import grown_from_waived
from tokcompat.gate.pins import compare_with_pin, movable_pin_note, unmerged_pin_note
from tokcompat.gate.trial import Trial
from tokcompat.policy.ruling import Case, Reference, rule_on


def check(trial: Trial, now: Case, comparer: Comparer) -> Iterator[Note]:
    """`now` and `comparer` are on the target's terms. Raises if a new pin or corpus does not resolve."""
    context, guard, entry = trial.context, trial.subject.guard, trial.subject.proposal
    corpus = comparer.options.corpus
    if entry.corpus != guard.corpus:
        corpus = corpus_files(context.change.candidate, entry, context.after)
    if entry.pin is None or not _has_new_terms(trial, now):
        return
    if (entry.policy.options, entry.corpus) != (guard.policy.options, guard.corpus):
        comparer = Comparer(replace(entry.policy.options, name=entry.name, corpus=corpus, progress=context.progress))
    side, comparison = compare_with_pin(trial, entry, comparer, as_on_target=False)
    if trial.edits_pin:
        yield from movable_pin_note(context, entry)
    if trial.has_new_pin:
        yield from unmerged_pin_note(context, entry)
    waivers = context.after.waivers
    baseline = Reference("baseline", side.label, entry.pin.version, comparison)
    later = Case(entry.version, entry.policy.floor, baseline, waivers=waivers, standing_waivers=frozenset(waivers))
    if not rule_on(later).passed:
        state = trial.candidate if trial.unchanged else trial.on_target
        grown = grown_from_waived(baseline.downgrades, side, state, context.change.target, waivers, comparer)
        later = replace(later, grown=grown.findings, target=now.target if grown.findings else None)
    ruling = rule_on(later)
    if ruling.below_floor:
        finding = ruling.below_floor[0]
        message = (
            f"Once merged, {entry.name} would be {finding.verdict} with its baseline ({finding.rule}), which is below "
            f"its own new floor, {entry.policy.floor}. Re-pin it with `tokcompat pin`, or leave the floor lower."
        )
        yield trial.note("fails-own-floor", message, "policy", "error")
    elif not ruling.passed and rule_on(now).passed and not now.inherited:
        message = f"Once merged, {entry.name} will need version {ruling.required_version} to pass against its baseline."
        yield trial.note("fails-once-merged", message, "version")


def _has_new_terms(trial: Trial, now: Case) -> bool:
    guard, entry = trial.subject.guard, trial.subject.proposal
    if trial.has_new_pin:
        return True
    if (entry.policy, entry.corpus) == (guard.policy, guard.corpus):
        return False
    # A change that leaves files and pin alone inherits their failure, as long as it does not tighten the floor.
    fails_already = now.baseline is None or bool(rule_on(replace(now, inherited=frozenset())).below_floor)
    return not (fails_already and trial.unchanged and entry.policy.floor >= guard.policy.floor)
