"""How many more tokens the corpus takes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from fractions import Fraction

from tokcompat.core.contract import Spot
from tokcompat.core.fingerprints import Changed
from tokcompat.core.measures import Impact
from tokcompat.core.phrasing import visible
from tokcompat.core.verdict import Verdict
from tokcompat.impact import costs
from tokcompat.rules.rule import Draft, Rule, table
from tokcompat.runtimes.case import Case

TOKEN_GROWTH = Rule(
    "token-growth",
    Verdict.CONDITIONALLY_COMPATIBLE,
    summary="Token counts on the corpus grew past policy.max_token_growth.",
    why="More tokens for the same text cost time, money and context.",
    before="the corpus takes 10,000 tokens, and max_token_growth is 2%",
    after="it takes 10,300 tokens",
    action="Find the cause in the other findings, or accept the cost and declare it (tokcompat bump).",
)


def follow_up(case: Case, found: Sequence[Draft]) -> Iterator[Impact | Draft]:
    strict = case.options.profile == "strict"
    if strict and not case.options.corpus and not any(draft.rule.verdict for draft in found):
        return
    impact, tallies = costs.measure(case, [draft.witness for draft in found if draft.witness])
    yield impact
    if strict and (draft := _growth(case, [tally for tally in tallies if not tally.built_in])):
        yield draft


def _growth(case: Case, tallies: list[costs.Tally]) -> Draft | None:
    limit, corpus = case.options.max_token_growth, [tally.row() for tally in tallies]
    old, new = sum(row.old.tokens for row in corpus), sum(row.new.tokens for row in corpus)
    if limit is None or new <= old * (1 + limit):
        return None
    # Waivers name a growth by the counts of the records' main content, wherever that alone is past the limit.
    old_main, new_main = sum(tally.old_main for tally in tallies), sum(tally.new_main for tally in tallies)
    evidence = Changed(old_main, new_main) if new_main > old_main * (1 + limit) else Changed(old, new)
    # Rounded up, so that it never looks equal to the limit.
    grown = f"{-(-Fraction(new - old, old) * 10_000 // 1) / 100:g}% more tokens" if old else "tokens where it took none"
    message = f"The corpus takes {grown} ({old:,} → {new:,}), and the policy allows {float(limit * 100):g}%."
    worst_first = sorted(corpus, key=lambda row: -row.growth) if len(corpus) > 1 else []
    samples = table((visible(row.name), f"{row.growth:+.1%}") for row in worst_first)
    return Draft(TOKEN_GROWTH, message, evidence, Spot(case.new.own.file), samples=samples)
