"""What is wrong with one side as it stands.

Each topic in `_TOPICS` finds the flaws of its rules in one side. `inspect` lists them, and a side that arrives is held
to its defects. In a comparison, the topic's check reports the new side's flaws less the old side's (`new_flaws`).
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from tokcompat.analysis.finishing import finish
from tokcompat.analysis.opening import open_side, open_template
from tokcompat.analysis.running import explaining_failures, require_compiling, require_running_alone
from tokcompat.core.contract import Bundle
from tokcompat.core.findings import Finding
from tokcompat.core.options import Options
from tokcompat.core.source import Source
from tokcompat.formats.lone_template import is_lone_template
from tokcompat.rules import agreement, id_flaws, prompt_flaws, registry, special_token_flaws
from tokcompat.rules.rule import Draft, Flaw, Rule
from tokcompat.runtimes.case import Case
from tokcompat.runtimes.pool import Pool

_TOPICS = (id_flaws, special_token_flaws, prompt_flaws)
FLAW_RULES: tuple[Rule, ...] = tuple(rule for topic in _TOPICS for rule in topic.RULES)

_ON_ARRIVAL = (*id_flaws.RULES, prompt_flaws.TEMPLATE_FAILS)


def flaws_of(side: Bundle, pool: Pool, rules: Collection[Rule], everyday: bool = False) -> Iterator[Flaw]:
    """The side's flaws of these rules. A topic that has none of the rules does no work.

    With `everyday`, a template is only tried for errors on the conversations that every model gets.
    """
    wanted = {rule.id for rule in rules}
    searches = id_flaws.flaws(side), special_token_flaws.flaws(side, pool), prompt_flaws.flaws(side, pool, everyday)
    for topic, search in zip(_TOPICS, searches, strict=True):
        if any(rule.id in wanted for rule in topic.RULES):
            yield from (flaw for flaw in search if flaw.rule.id in wanted)


def as_drafts(side: Bundle, flaws: Iterable[Flaw]) -> list[Draft]:
    """The drafts that report these flaws of the side."""
    found = list(flaws)
    return [draft for topic in _TOPICS for draft in topic.drafts(side, [x for x in found if x.rule in topic.RULES])]


def on_arrival(source: Source, options: Options, pool: Pool) -> tuple[Finding, ...]:
    """The defects of a side that has no old one. Raises unless it loads and runs."""
    runtime, is_lone = options.new_runtime, is_lone_template(source)
    side = open_template(source, None, runtime, pool) if is_lone else open_side(source, runtime, pool)
    with explaining_failures(pool, {"new": side}):
        (require_compiling if is_lone else require_running_alone)(side, pool)
        if options.profile != "strict" and not is_lone:
            return ()
        drafts = as_drafts(side, flaws_of(side, pool, _ON_ARRIVAL, everyday=True))
        alone = Case(replace(side, companions={}), side, options, pool)
        drafts += agreement.of_companions(alone, (), registry.compare_files)
    return finish((draft for draft in drafts if draft.rule.defect), side, options)
