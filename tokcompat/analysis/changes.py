"""The question "Changes": what differs between two open sides, as findings with their causes."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import TypeVar

from tokcompat.analysis import upgrades
from tokcompat.analysis.findings import finish, with_cause
from tokcompat.analysis.flaws import as_drafts, flaws_of
from tokcompat.analysis.handover import hand_over, with_unjudged
from tokcompat.analysis.not_compared import no_longer_stated, not_compared
from tokcompat.analysis.running import explaining_failures, require_compiling, requiring_running
from tokcompat.core.contract import Bundle
from tokcompat.core.findings import Comparison, Emep
from tokcompat.core.measures import Impact
from tokcompat.core.options import Options
from tokcompat.formats.lone_template import is_lone_template
from tokcompat.rules import emep, growth, id_flaws, registry
from tokcompat.rules.rule import Conversations, Draft, Result, Swept, drafts_of
from tokcompat.runtimes.case import Case
from tokcompat.runtimes.pool import Pool
from tokcompat.weights.remarks import on_weights

Section = TypeVar("Section", Emep, Swept, Impact, Conversations)


def between(old: Bundle, new: Bundle, options: Options, pool: Pool) -> Comparison:
    """The findings of the rules, with what the weights show and what an upgrade of the runtime caused."""
    case = Case(old, new, options, pool)
    lone = [name for name, side in (("old", old), ("new", new)) if is_lone_template(side.source)]
    case, unjudged = (case, None) if lone else hand_over(case)
    compare = partial(by_the_rules, lone=lone)
    comparison = compare(case, unjudged=unjudged)
    with explaining_failures(pool, {"old": case.old, "new": case.new}):
        comparison = replace(comparison, weights=() if lone else on_weights(case))
    return upgrades.explained(case, comparison, compare) if upgrades.is_upgrade(options) else comparison


def by_the_rules(case: Case, lone: Collection[str] = (), unjudged: Draft | None = None) -> Comparison:
    """`lone` names the sides that are a chat template alone. With one of those, only templates can be compared."""
    with explaining_failures(case.pool, {"old": case.old, "new": case.new}):
        results = _of_templates(case, has_tokenizer=len(lone) < 2) if lone else _of_tokenizers(case, unjudged)
    drafts, swept, conversations = drafts_of(results), _section(results, Swept), _section(results, Conversations)
    findings = finish(drafts, case.new, case.options)
    comparison = Comparison(
        findings,
        emep=_section(results, Emep),
        not_compared=not_compared(case, {finding.rule for finding in findings}, lone),
        swept=swept.summary if swept else None,
        impact=_section(results, Impact),
        no_longer_stated=no_longer_stated(case, lone),
        shared_defects=() if lone else finish(_shared_defects(case, drafts), case.new, case.options),
        conversations=conversations.outcomes if conversations else None,
    )
    return with_cause(case, comparison)


def _of_tokenizers(case: Case, unjudged: Draft | None) -> list[Result]:
    if not case.own.shows_unstated:
        case.pool.engine(case.old.own)
    # The EMEP flow comes first, while the library is still loading.
    flow = list(emep.check(case))
    is_strict = case.options.profile == "strict"
    with requiring_running(case):
        results = registry.run(case) if is_strict else []
    if unjudged and is_strict:
        results = with_unjudged(results, unjudged)
    return [*results, *flow, *growth.follow_up(case, drafts_of(results))]


def _of_templates(case: Case, has_tokenizer: bool) -> list[Result]:
    """Every profile applies the templates' rules, since the EMEP flow has nothing to look at."""
    require_compiling(case.new, case.pool)
    return registry.run_on_templates(case, has_tokenizer)


def _shared_defects(case: Case, found: list[Draft]) -> list[Draft]:
    """The defects that the old side has too. Only those in the IDs count, since finding them takes no search."""
    reported = {draft.rule for draft in found}
    flaws = flaws_of(case.new, case.pool, id_flaws.RULES if case.options.profile == "strict" else ())
    return [draft for draft in as_drafts(case.new, flaws) if draft.rule not in reported]


def _section(results: list[Result], kind: type[Section]) -> Section | None:
    return next((each for each in results if isinstance(each, kind)), None)
