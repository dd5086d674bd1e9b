"""A new flaw: text that used to come back from encoding and decoding, and no longer does."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain, islice

from tokcompat.core.contract import Spot
from tokcompat.core.verdict import Verdict
from tokcompat.rules.rule import Cause, Draft, Rule, data, reporting
from tokcompat.runtimes.case import Case
from tokcompat.runtimes.interface import Engine, Text
from tokcompat.witness import search, texts

COVERAGE_LOST = Rule(
    "coverage-lost",
    Verdict.CONDITIONALLY_COMPATIBLE,
    summary="New flaw: text that used to survive encoding and decoding no longer does.",
    why="Characters are dropped or become the unknown token, so the model can neither read nor write them.",
    before='"a fox" decodes to "a fox"',
    after='an added token swallows the space, and it decodes to "afox"',
    action="Restore the byte tokens or the decoder that the text needs.",
    folds_into=Cause.OLD_TOKENS | Cause.CUTTING | Cause.DECODER | Cause.FLAGS,
    only_restates=True,
)


def follow_up(case: Case, found: Sequence[Draft]) -> Iterator[Draft]:
    view = case.own
    # Tokens that only trade IDs spell the same texts as before.
    suspects = reporting(found, (COVERAGE_LOST.folds_into | Cause.ADDITION) & ~Cause.MOVE)
    if not suspects or not view.states("decoder") or not search.runs(case, view):
        return
    old, new = case.engines_of(view)

    lost = search.Question(
        lambda batch: list(zip(_round_trips(old, batch), _round_trips(new, batch), strict=True)),
        lambda text, *_: search.encoding(case, view, text),
        lambda text, before, after: before == text != after,
    )
    newcomers = (each.text for each in view.new.added if each.text in view.tokens.fresh and each.matched)
    if witness := search.find(lost, chain(islice(newcomers, 500), texts.PROBES)):
        text = witness.input
        (back,) = _round_trips(new, [text])
        message = f"{data(text)} used to survive encoding and decoding, and now comes back as {data(back)}."
        yield Draft(
            COVERAGE_LOST,
            message,
            [draft.evidence for draft in suspects],
            Spot(view.new.file),
            witness if witness.old != witness.new else None,
            aside=message,
        )


def _round_trips(engine: Engine, batch: list[str]) -> list[Text]:
    return engine.decode([ids if isinstance(ids, list) else [] for ids in engine.encode(batch)])
