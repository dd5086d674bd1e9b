"""Two open sides to a comparison: run the flow and the rules, and finish their drafts."""

from __future__ import annotations

from dataclasses import replace
from typing import TypeVar

from tokcompat.analysis import upgrades
from tokcompat.analysis.findings import finish, with_cause
from tokcompat.analysis.flaws import as_drafts, flaws_of
from tokcompat.analysis.handover import hand_over
from tokcompat.analysis.not_compared import no_longer_stated, not_compared
from tokcompat.analysis.running import explaining_failures, requiring_running
from tokcompat.core.contract import Bundle
from tokcompat.core.findings import Comparison, Emep
from tokcompat.core.measures import Impact
from tokcompat.core.options import Options
from tokcompat.core.verdict import Verdict
from tokcompat.rules import (
    emep,
    growth,
    id_flaws,
    registry,
)
from tokcompat.rules.rule import Conversations, Draft, Result, Swept, drafts_of
from tokcompat.runtimes.case import Case
from tokcompat.runtimes.pool import Pool
from tokcompat.weights.remarks import on_weights

Section = TypeVar("Section", Emep, Swept, Impact, Conversations)


def in_full(old: Bundle, new: Bundle, options: Options, pool: Pool) -> Comparison:
    """With what the weights show, and what an upgrade caused."""
    case, unjudged = hand_over(Case(old, new, options, pool))
    comparison = judge(case, unjudged)
    with explaining_failures(pool, {"old": case.old, "new": case.new}):
        comparison = replace(comparison, weights=on_weights(case))
    return upgrades.explained(case, comparison, judge) if upgrades.is_upgrade(options) else comparison


def judge(case: Case, unjudged: Draft | None = None) -> Comparison:
    with explaining_failures(case.pool, {"old": case.old, "new": case.new}):
        if not case.own.shows_unstated:
            case.pool.engine(case.old.own)
        # This comes first, while the library is still loading.
        flow = list(emep.check(case))
        with requiring_running(case):
            results = _strict(case, unjudged) if case.options.profile == "strict" else []
        results += [*flow, *growth.follow_up(case, drafts_of(results))]
    swept, conversations = _section(results, Swept), _section(results, Conversations)
    findings = finish(drafts_of(results), case.new, case.options)
    comparison = Comparison(
        findings,
        _section(results, Emep),
        not_compared(case, {finding.rule for finding in findings}),
        swept.summary if swept else None,
        _section(results, Impact),
        no_longer_stated(case),
        finish(_shared_defects(case, drafts_of(results)), case.new, case.options),
        conversations.outcomes if conversations else None,
    )
    return with_cause(case, comparison)


def _strict(case: Case, unjudged: Draft | None) -> list[Result]:
    results = registry.run(case)
    return _at_worst(results, unjudged) if unjudged else results


def _at_worst(results: list[Result], unjudged: Draft) -> list[Result]:
    """A change that is unproven already keeps its finding, and so its waiver."""
    for index, each in enumerate(results):
        if isinstance(each, Draft) and each.rule is unjudged.rule and not each.apart:
            message = f"{each.message} {unjudged.message}"
            graver = replace(each, message=message, at_worst=unjudged.at_worst, action=unjudged.action)
            return [*results[:index], graver, *results[index + 1 :]]
    is_a_break = any(draft.rule.verdict is Verdict.INCOMPATIBLE and not draft.unproven for draft in drafts_of(results))
    return results if is_a_break else [*results, unjudged]


def _shared_defects(case: Case, found: list[Draft]) -> list[Draft]:
    """The defects that the old side has too. Only those in the IDs count, since finding them takes no search."""
    reported = {draft.rule for draft in found}
    flaws = flaws_of(case.new, case.pool, id_flaws.RULES if case.options.profile == "strict" else ())
    return [draft for draft in as_drafts(case.new, flaws) if draft.rule not in reported]


def _section(results: list[Result], kind: type[Section]) -> Section | None:
    return next((each for each in results if isinstance(each, kind)), None)
