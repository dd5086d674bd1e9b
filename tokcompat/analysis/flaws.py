"""The question "Flaws": what is wrong with one side as it stands.

Each topic in `_TOPICS` finds the flaws of its rules in one side. `lint` and `inspect` list them, and a side that
arrives is held to its defects. In a comparison, the topic's check reports the new side's flaws less the old side's.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Iterator
from dataclasses import replace

from tokcompat.analysis.finishing import finding_of, finish
from tokcompat.analysis.not_compared import not_linted
from tokcompat.analysis.opening import open_as_it_stands
from tokcompat.analysis.remedies import best_remedy
from tokcompat.analysis.running import explaining_failures, require_compiling, require_running_alone
from tokcompat.core.contract import Bundle
from tokcompat.core.findings import Comparison, Location, Witness
from tokcompat.core.options import Options
from tokcompat.core.source import Source
from tokcompat.formats.fixes import Edit
from tokcompat.formats.lone_template import is_lone_template
from tokcompat.rules import (
    agreement,
    export_flaws,
    framing,
    id_flaws,
    prompt_flaws,
    registry,
    special_token_flaws,
    training_flaws,
)
from tokcompat.rules.rule import OR_DECLARE, Cause, Draft, Flaw, Rule, drafts_of
from tokcompat.runtimes.case import Case, View
from tokcompat.runtimes.pool import Pool
from tokcompat.templates.witnesses import chat_witness
from tokcompat.witness import search

_TOPICS = (id_flaws, special_token_flaws, prompt_flaws, export_flaws, training_flaws)
_AROUND_THE_TEXT = (framing.FRAMING_CHANGED, framing.LENGTH_CHANGED)
FLAW_RULES: tuple[Rule, ...] = tuple(rule for topic in _TOPICS for rule in topic.RULES)


def flaws_of(side: Bundle, pool: Pool, rules: Collection[Rule] = FLAW_RULES) -> Iterator[Flaw]:
    """The side's flaws of these rules. A topic that has none of the rules does no work."""
    wanted = {rule.id for rule in (prompt_flaws.RULES if is_lone_template(side.source) else rules)}
    searches = (id_flaws.flaws(side), *(topic.flaws(side, pool) for topic in _TOPICS[1:]))
    for topic, found_by_topic in zip(_TOPICS, searches, strict=True):
        if any(rule.id in wanted for rule in topic.RULES):
            yield from (flaw for flaw in found_by_topic if flaw.rule.id in wanted)


def as_drafts(side: Bundle, flaws: Iterable[Flaw]) -> list[Draft]:
    """The drafts that report these flaws of the side."""
    found = list(flaws)
    ids = [{rule.id for rule in topic.RULES} for topic in _TOPICS]
    own = ([flaw for flaw in found if flaw.rule.id in each] for each in ids)
    return [draft for topic, each in zip(_TOPICS, own, strict=True) for draft in topic.drafts(side, each)]


def as_it_stands(side: Bundle, options: Options, pool: Pool, looks_for_flaws: bool) -> Comparison:
    """The findings on a side that has no old one, defects first. Raises unless it loads and runs."""
    is_lone = is_lone_template(side.source)
    with explaining_failures(pool, {"new": side}):
        (require_compiling if is_lone else require_running_alone)(side, pool)
        if not (looks_for_flaws and (options.profile == "strict" or is_lone)):
            return Comparison(())
        alone, flaws = Case(replace(side, companions={}), side, options, pool), list(flaws_of(side, pool))
        drafts = [_standing(alone, draft, flaws) for draft in as_drafts(side, flaws)]
        drafts += (each for each in agreement.of_companions(alone, (), registry.compare_files) if each.is_defect)
        of_rows = list(training_flaws.of_corpus(side, options, pool)) if options.corpus and not is_lone else []
    in_rows = (finding_of(draft, Location(path, line), options) for draft, path, line in of_rows)
    findings = sorted((*finish(drafts, side, options), *in_rows), key=lambda finding: not finding.defects)
    return Comparison(tuple(findings), not_compared=not_linted(side))


def working_edits(source: Source, options: Options, pool: Pool, rules: Collection[str]) -> tuple[Edit, ...]:
    """Edits that each remove a flaw of these rules, bring no other, and leave every ID and role as it is."""
    side = open_as_it_stands(source, options, pool)
    flaws = list(flaws_of(side, pool))

    def remaining(edited: Source) -> Iterator[Hashable]:
        mended = open_as_it_stands(edited, options, pool)
        yield from (flaw.key for flaw in flaws_of(mended, pool))
        for draft in drafts_of(registry.compare_files(Case(side, mended, options, pool))):
            if draft.rule.reports & (Cause.VOCABULARY | Cause.ROLE | Cause.FLAGS) or draft.rule in _AROUND_THE_TEXT:
                yield draft.rule.id

    fixes = {repr(fix): fix for flaw in flaws if flaw.rule.id in rules and not source.training for fix in flaw.fixes}
    return best_remedy(source, fixes.values(), (flaw.key for flaw in flaws), remaining).edits


def _standing(alone: Case, draft: Draft, flaws: Iterable[Flaw]) -> Draft:
    """The draft with its first flaw's witness, and with advice that needs no earlier version."""
    flaw = min((each for each in flaws if each.rule is draft.rule), key=lambda each: each.may_be_meant)
    action = (draft.action or draft.rule.action).removesuffix(OR_DECLARE).strip()
    action += " `tokcompat lint --fix` tries that." * bool(flaw.fixes and not alone.new.source.training)
    return replace(draft, action=action, witness=draft.witness or _witness(alone, flaw))


def _witness(alone: Case, flaw: Flaw) -> Witness | None:
    side = alone.new
    if isinstance(flaw.shown_by, str):
        witness = search.encoding(alone, View(side.effective, side.effective), flaw.shown_by)
        return replace(witness, old=None, old_pieces=(), labels=("", "IDs"))
    if flaw.shown_by and (template := (side.templates or {}).get("default")):
        (prompt,) = alone.pool.render(side, template, [flaw.shown_by])
        return replace(chat_witness(alone, "default", flaw.shown_by, None, prompt), labels=("", "prompt"))
    return None
