"""Checks one tokenizer: gathers its references, and has the policy rule on them."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from tokcompat.core.decision import Note, Outcome
from tokcompat.core.errors import TokcompatError
from tokcompat.gate import landing, references
from tokcompat.gate.comparer import Comparer
from tokcompat.gate.inheritance import inherit
from tokcompat.gate.sides import holds_tokenizer
from tokcompat.gate.trial import Trial
from tokcompat.policy.outcome import outcome_of
from tokcompat.policy.ruling import Case


class Judgement(NamedTuple):
    outcome: Outcome
    # The fingerprints for which a waiver is of use.
    waivable: frozenset[str]


def judge(trial: Trial) -> Judgement:
    """An error is part of the outcome, so that one broken tokenizer does not hide the others."""
    context, subject, guard = trial.context, trial.subject, trial.subject.guard
    outcome = Outcome(
        subject.name,
        subject.proposal.path,
        passed=False,
        version=None if subject.kind == "unlisted" else str(subject.proposal.version),
        policy=guard.policy.as_data(),
        policy_source="target" if subject.is_on_target else "default",
    )
    notes: list[Note] = []
    waivable: frozenset[str] = frozenset()
    if trial.edits_baseline_files:
        message = f"This change edits the baseline files of {guard.name}. That applies once merged."
        notes.append(replace(trial.note("baseline-edited", message, "baseline"), leads=True))
    try:
        case, comparer = _gather(trial, notes)
        waivable = case.grown_from.union(f.fingerprint for each in case.references for f in each.comparison.findings)
        outcome = outcome_of(outcome, case, context.after, guard.name, subject.versioning)
        if subject.kind in ("kept", "new"):
            notes += landing.check(trial, case, comparer)
    except TokcompatError as error:
        outcome = replace(outcome, error=error)
    passed = outcome.passed and not outcome.error and not any(note.level == "error" for note in notes)
    return Judgement(replace(outcome, passed=passed, notes=(*outcome.notes, *notes)), waivable)


def _gather(trial: Trial, notes: list[Note]) -> tuple[Case, Comparer]:
    context, subject, guard = trial.context, trial.subject, trial.subject.guard
    options = replace(guard.policy.options, name=guard.name, progress=context.progress)
    waivers = context.after.waivers
    standing = frozenset(waivers).intersection(context.before.waivers)
    case = Case(subject.proposal.version, guard.policy.floor, waivers=waivers, standing_waivers=standing)
    if subject.kind == "dropped" and (trial.unchanged or not holds_tokenizer(trial.candidate)):
        # Retiring a tokenizer is one decision, whether or not its files go with it.
        return replace(case, target=references.with_entry_dropped(trial, None, options)), Comparer(options)
    comparer = Comparer(replace(options, corpus=references.corpus(trial, notes)))
    target = references.target(trial, comparer, notes)
    baseline_side, baseline = references.baseline(trial, comparer, notes) or (None, None)
    target = references.on_its_own(trial, comparer, baseline, notes) or target
    if subject.kind == "dropped":
        target = references.with_entry_dropped(trial, target, options)
    earlier = [guard.version] if subject.kind == "kept" else []
    if (pin := subject.proposal.pin) and pin.version and (context.audit or trial.has_new_pin):
        earlier.append(pin.version)
    case = replace(case, baseline=baseline, target=target, lowest_version=max(earlier, default=None))
    return inherit(trial, case, baseline_side, comparer, notes) if baseline_side else case, comparer
