"""The full check of a change: reads both manifests, and tries every tokenizer that the change touches."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

from tokcompat.core.decision import Note, Outcome, Report
from tokcompat.core.errors import BrokenFile, TokcompatError
from tokcompat.gate import manifests, unlisted
from tokcompat.gate.baselines import Baselines
from tokcompat.gate.change import Change
from tokcompat.gate.judgement import Judgement, judge
from tokcompat.gate.subjects import Context, listed_subjects
from tokcompat.gate.triage import no_manifest_note
from tokcompat.gate.trial import Trial, open_trial
from tokcompat.manifest.model import Manifest
from tokcompat.policy.edits import manifest_edits


def review(change: Change, progress: Callable[[str], None] | None) -> Report:
    before, after, broken_before, broken_after = manifests.read_both(change)
    context = Context(change, before, after, bool(broken_before), False, Baselines(change.target.repository), progress)
    trials = [open_trial(context, subject) for subject in listed_subjects(context)]
    unlisted_trials, notes = unlisted.review(context, trials)
    trials += unlisted_trials
    is_unrelated = not any(trial.is_touched for trial in trials) and not manifests.is_edited(change)
    if broken_after:
        return _despite(broken_after, change, is_unrelated)
    if is_unrelated and not change.is_proposed:
        context = replace(context, audit=True)
        trials = [replace(trial, context=context) for trial in trials]
    notes += [
        *_about_the_run(context, broken_before),
        *manifest_edits(before, after),
    ]
    notes += [*unlisted.left_unguarded(context, trials), *unlisted.without_a_past(trials)]
    # Any tokenizer may depend on a waiver that came or went.
    try_all = context.audit or before.waivers.keys() != after.waivers.keys()
    judged = {trial: judge(trial) for trial in trials if try_all or trial.is_touched}
    if broken_before and before.tree is None:
        notes += _repair_comes_first(judged.values(), before.path)
    if len(judged) == len(trials):
        notes += _stale_waivers(after, judged.values())
    listed = (judged[trial].outcome if trial in judged else _untouched(trial) for trial in trials)
    return Report("check", tuple(listed), tuple(notes), change.description)


def _despite(error: BrokenFile, change: Change, is_unrelated: bool) -> Report:
    """A manifest that was broken already stops every change to a tokenizer, but no other."""
    if not is_unrelated or not change.is_proposed:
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


def _repair_comes_first(judged: Collection[Judgement], path: str) -> Iterator[Note]:
    """Nothing can be declared under a manifest that is not even YAML."""
    comparisons = (each for judgement in judged for each in judgement.outcome.comparisons)
    if any(each.comparison.verdict and "target" in each.against for each in comparisons):
        cause = f"The target's {path} cannot be read, so its floors and versions are unknown."
        yield Note("manifest-unreadable", "error", f"{cause} Merge its repair alone, before this downgrade.")


def _stale_waivers(manifest: Manifest, judged: Collection[Judgement]) -> Iterator[Note]:
    if any(each.outcome.error for each in judged):
        return
    used = {fingerprint for each in judged for fingerprint in each.waivable}
    for fingerprint in (each for each in manifest.waivers if each not in used):
        message = (
            f"The waiver for {fingerprint} is stale: it matches no finding. Remove it, unless that is yet to come."
        )
        yield Note("waiver-stale", "notice", message, manifest.locate_waiver(fingerprint))


def _untouched(trial: Trial) -> Outcome:
    entry = trial.subject.proposal
    return Outcome(entry.name, entry.path, passed=True, version=str(entry.version))
