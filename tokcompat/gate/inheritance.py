"""Sets aside the findings against the baseline that the target already has."""

from __future__ import annotations

from dataclasses import replace

from tokcompat.core.decision import Note
from tokcompat.gate.comparer import Comparer
from tokcompat.gate.drift import grown_from_waived
from tokcompat.gate.sides import Side
from tokcompat.gate.trial import Trial
from tokcompat.policy.ruling import Case, rule_on


def inherit(trial: Trial, case: Case, baseline: Side, comparer: Comparer, notes: list[Note]) -> Case:
    """This takes further comparisons, so only a failure against the baseline prompts it."""
    if case.baseline is None or case.target is None or not _fails_against_baseline(case):
        return case
    context, name, is_on_target = trial.context, trial.subject.guard.name, trial.subject.is_on_target
    unsettled = [each for each in case.baseline.downgrades if each.fingerprint not in case.standing_waivers]
    state = trial.candidate if trial.unchanged else trial.on_target
    waivers = context.before.waivers if is_on_target else {}
    grown = grown_from_waived(unsettled, baseline, state, context.change.target, waivers, comparer)
    if removed := sorted(grown.waivers.difference(context.after.waivers)):
        message = f"{name} still needs the waiver for {', '.join(removed)}. Restore it, or re-pin."
        notes.append(trial.note("waiver-still-needed", message, "baseline"))
    inherited = frozenset(each.fingerprint for each in unsettled) - grown.findings
    only_resaves = is_on_target and not trial.unchanged and not case.target.downgrades
    case = replace(case, grown=grown.findings, grown_from=grown.waivers)
    if not _fails_against_baseline(case) or not (trial.inherits_all or only_resaves):
        return case
    if only_resaves:
        # Changes that are each harmless can add up, so this one inherits only what the target provably has.
        inherited &= {each.fingerprint for each in comparer.compare(baseline, trial.on_target).findings}
    if inherited and not trial.edits_pin:
        message = (
            f"{name} already fails against its baseline on the target. That does not block this change, but it will "
            "block the next change to the tokenizer. Declare it, restore the files or re-pin."
        )
        notes.append(trial.note("baseline-fails", message, "baseline"))
    return replace(case, inherited=inherited)


def _fails_against_baseline(case: Case) -> bool:
    return "baseline" in rule_on(case).failed
