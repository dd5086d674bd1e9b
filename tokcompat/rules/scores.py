"""Unigram scores."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice, product

from tokcompat.core.phrasing import counted
from tokcompat.core.verdict import Verdict
from tokcompat.formats.canonical.spelling import speller
from tokcompat.formats.canonical.tables import loaded_apart
from tokcompat.rules.aspects import with_only_model
from tokcompat.rules.evidence import Changed, Named
from tokcompat.rules.rule import Cause, Draft, Rule, table, token
from tokcompat.rules.vocabulary import is_retrained
from tokcompat.runtimes.case import Case, View
from tokcompat.witness import search, texts
from tokcompat.witness.unigram import Lattice, tied_runs

SCORES_CHANGED = Rule(
    "scores-changed",
    Verdict.INCOMPATIBLE,
    summary="Piece scores changed, so text is cut differently.",
    why="Scores choose between the ways to cut a word, so the model gets sequences that it never saw in training.",
    before='"▁cat" scores -8.1, and "cat" is one token',
    after='"▁cat" scores -30, and "cat" is cut into ▁c, at',
    action="Restore the scores, or fine-tune with the new ones and declare it (tokcompat bump).",
    reports=Cause.SCORES,
)

_DEEP_SEARCHES = 6


def check(case: Case) -> Iterator[Draft]:
    if changed := changed_scores(case.own):
        yield _draft(case, case.own, changed, suspect_texts(case.own, changed))


def last_digits(case: Case, view: View) -> Iterator[Draft]:
    """Scores that are equal as float32 but not in tokenizers. They have a finding, and a fingerprint, of their own."""
    old, new = view.old, view.new
    if not (old.algorithm == new.algorithm == "Unigram" and old.library.has_stages and old.run_by == new.run_by):
        return
    apart = loaded_apart(old, new)
    coarse = changed_scores(view) if apart else {}
    if changed := {text: pair for text, pair in apart.items() if text not in coarse}:
        # Which of two equal cuts wins depends on how the sum of the scores before them was rounded.
        runs = list(tied_runs(old.vocab, range(3, 5)))
        after_pieces = (f"{text.replace('▁', ' ')}{run}" for text in islice(changed, 300) for run in runs)
        suspects = chain(tied_runs(old.vocab), after_pieces, suspect_texts(view, changed))
        yield replace(_draft(case, view, changed, suspects, style=""), caused_by=Cause.NONE, apart=True)


def _draft(
    case: Case, view: View, changed: dict[str, tuple[float, float]], suspects: Iterable[str], style: str = ".7g"
) -> Draft:
    case.progress("Searching for a text that shows the change to the scores")
    candidates = chain(suspects, texts.common(case, view), texts.vocabulary(view.old))
    witness = search.find_cut(case, view, candidates, with_only_model(view))
    consequence = (
        ", so text is cut differently."
        if witness
        else ". No text was found that shows it, and no proof that none does."
    )
    return Draft(
        SCORES_CHANGED,
        f"{counted(len(changed), 'score')} changed{consequence}",
        [Named(text, Changed(*scores)) for text, scores in sorted(changed.items())],
        view.new.spot(next(iter(changed))),
        witness,
        table((token(view.new, text), f"{old:{style}} → {new:{style}}") for text, (old, new) in changed.items()),
        len(changed),
        unproven=witness is None,
        # Swapping two pieces' texts and not their rows gives each the other's score too.
        caused_by=Cause.MOVE if changed.keys() <= view.tokens.moved.keys() else Cause.NONE,
    )


def changed_scores(view: View) -> dict[str, tuple[float, float]]:
    """As float32, which is what SentencePiece stores, the largest change first."""
    old, new = view.old, view.new
    if not (old.algorithm == new.algorithm == "Unigram" and old.scores and new.scores):
        return {}
    before, after = old.scores, new.scores
    if old.is_renumbering_of(new) or is_retrained(view):
        return {}
    ids = new.vocab
    differing = [
        (text, before[id], after[ids[text]])
        for text, id in old.vocab.items()
        if text in ids and before[id] != after[ids[text]]
    ]
    # sentencepiece scores only ordinary pieces. In tokenizers, any piece's score can set the unknown token's.
    special = [{*side.added_by_text, *side.piece_types} for side in (old, new)]
    scoreless = special[0] & special[1] if view.across or old.library.has_typed_pieces else set()
    changed = {}
    for text, one, other in differing:
        rounded = array("f", (one, other))
        if text not in scoreless and rounded[0] != rounded[1] and not abs(one - other) < 1e-9 * abs(one):
            changed[text] = rounded[0], rounded[1]
    return dict(sorted(changed.items(), key=lambda item: -abs(item[1][0] - item[1][1])))


def suspect_texts(view: View, changed: dict[str, tuple[float, float]]) -> Iterator[str]:
    yield from texts.reaching(view.old, islice(changed, 200))
    old, spell = view.old, speller(view.old)
    yield from (text for piece in islice(changed, 200) if piece in old.added_by_text for text in texts.around(piece))
    scores = old.scores or ()
    lattice = Lattice(
        {
            text: scores[id]
            for text, id in old.vocab.items()
            if text in changed or (text not in old.added_by_text and text not in old.piece_types)
        }
    )
    for text, (before, after) in islice(changed.items(), _DEEP_SEARCHES):
        for string in lattice.tipping_strings(text, after - before):
            yield from (each for core in islice(texts.as_text(spell(string)), 3) for each in texts.in_context(core))
    # When many scores move alike, the best cut changes where the number of pieces can.
    pairs = (one + other for one, other in product(list(changed)[:250], repeat=2))
    yield from (text for pair in pairs for text in islice(texts.as_text(spell(pair)), 1))
