"""The full check of a change: reads both manifests, and tries every tokenizer that the change touches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from tokcompat.decision import Note, Outcome, Report
from tokcompat.errors import BrokenFile, TokcompatError
from tokcompat.gate import manifests, unlisted
from tokcompat.gate.baselines import Baselines
from tokcompat.gate.change import Change
from tokcompat.gate.subjects import Context, listed_subjects
from tokcompat.gate.triage import no_manifest_note
from tokcompat.gate.trial import Trial
from tokcompat.policy.edits import manifest_edits


def review(change: Change, progress: Callable[[str], None] | None) -> Report:
    before, after, broken_before, broken_after = manifests.read_both(change)
    context = Context(change, before, after, bool(broken_before), False, Baselines(change.target.repository), progress)
    trials = [Trial(context, subject) for subject in listed_subjects(context)]
    unlisted_trials, notes = unlisted.review(context, trials)
    trials += unlisted_trials
    is_unrelated = not any(trial.is_touched for trial in trials) and not manifests.is_edited(change)
    if broken_after:
        return _despite(broken_after, change, is_unrelated)
    if is_unrelated and not change.has_tracked_changes:
        context = replace(context, audit=True)
        trials = [Trial(context, trial.subject) for trial in trials]
    notes += [*_about_the_run(context, broken_before), *manifest_edits(before, after)]
    # Any tokenizer may depend on a waiver that came or went.
    try_all = context.audit or before.waivers.keys() != after.waivers.keys()
    tried = [trial for trial in trials if try_all or trial.is_touched]
    outcomes = {trial: trial.run() for trial in tried}
    if not any(outcome.error for outcome in outcomes.values()) and (try_all or len(tried) == len(trials)):
        notes += _stale_waivers(context, tried, list(outcomes.values()))
    listed = (outcomes.get(trial) or _untouched(trial) for trial in trials)
    return Report("check", tuple(listed), tuple(notes), change.description)


def _despite(error: BrokenFile, change: Change, is_unrelated: bool) -> Report:
    """A manifest that was broken already stops every change to a tokenizer, but no other."""
    if not is_unrelated or not change.has_tracked_changes:
        raise error
    note = Note("manifest-broken", "warning", f"No tokenizer can be changed until the manifest is repaired. {error}")
    return Report("check", notes=(note,), target=change.description)


def _about_the_run(context: Context, broken_before: TokcompatError | None) -> Iterator[Note]:
    before, after, lost = context.before, context.after, context.change.lost
    if broken_before:
        detail = f"{broken_before.place}: {broken_before.cause}"
        yield Note(
            "manifest-repaired", "warning", f"The target's manifest is broken, so what remains applies. {detail}"
        )
    if after.tree is None and not before.entries:
        yield no_manifest_note(after.path)
    if lost and context.audit:
        if not after.entries or not all(entry.pin for entry in after.entries.values()):
            raise lost
        yield Note("target-lost", "warning", f"Only the baselines were checked. {lost.cause}")
    elif lost:
        yield Note("target-lost", "warning", f"The change was compared with HEAD. {lost}")


def _stale_waivers(context: Context, trials: Sequence[Trial], outcomes: Sequence[Outcome]) -> Iterator[Note]:
    comparisons = (judged.comparison for outcome in outcomes for judged in outcome.comparisons)
    used = {finding.fingerprint for comparison in comparisons for finding in comparison.findings}
    used.update(*(trial.waivers_relied_on for trial in trials))
    for fingerprint in (each for each in context.after.waivers if each not in used):
        message = (
            f"The waiver for {fingerprint} is stale: it matches no finding. Remove it, unless that is yet to come."
        )
        yield Note("waiver-stale", "notice", message, context.after.locate_waiver(fingerprint))


def _untouched(trial: Trial) -> Outcome:
    return Outcome(trial.subject.name, trial.proposal.path, passed=True, version=str(trial.proposal.version))
