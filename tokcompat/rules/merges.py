"""BPE merges, whether listed, or implied by ranks or scores."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from tokcompat.core.contract import Contract, Pair, Spot
from tokcompat.core.phrasing import counted
from tokcompat.core.verdict import Verdict
from tokcompat.formats.canonical.spelling import speller
from tokcompat.formats.canonical.tables import joined, merge_pairs
from tokcompat.rules.aspects import with_only_model
from tokcompat.rules.rule import Cause, Draft, Rule, table, token
from tokcompat.rules.scores import SCORES_CHANGED
from tokcompat.rules.vocabulary import is_retrained
from tokcompat.runtimes.case import Case, View
from tokcompat.witness import search, texts
from tokcompat.witness.bpe import MergeDiff, Table

MERGES_CHANGED = Rule(
    "merges-changed",
    Verdict.INCOMPATIBLE,
    summary="Merges were removed, added or reordered, so text is cut differently.",
    why="The IDs keep their meaning, but the model gets sequences of them that it never saw in training.",
    before='with the merge "Ġc at", " cat" is one token',
    after='without it, " cat" is cut into Ġc, at',
    action="Restore the merges, or fine-tune with the new ones and declare it (tokcompat bump).",
    reports=Cause.MERGES,
)

_STRINGS_TRIED = 3000


class _Ranks(NamedTuple):
    left: str
    right: str
    old: float | None
    new: float | None


class _MergeChanges(NamedTuple):
    removed: list[_Ranks]
    added: list[_Ranks]
    displaced: list[_Ranks]
    # Old tokens that a merge with a new token now makes.
    bridges: list[str]


def check(case: Case) -> Iterator[Draft]:
    view = case.own
    diff = merge_diff(view)
    if diff is None:
        return
    by_scores = view.old.algorithm == view.new.algorithm == "ScoredBPE"
    changed = bool(diff.removed or diff.added or diff.displaced) and not (_is_plain(view, diff) and diff.equivalent())
    # A merge that takes a new token back into the old vocabulary can change a cut and leave no new token in it.
    bridges = [] if view.across else _bridges(view)
    if not changed and not bridges:
        return
    case.progress("Searching for a text that shows the change to the merges")
    candidates: Iterable[str] = texts.reaching(view.new, bridges[:200])
    if changed:
        candidates = chain(suspect_texts(view, diff), candidates, texts.common(case, view), texts.vocabulary(view.old))
    witness = search.find_cut(case, view, candidates, with_only_model(view))
    if witness is None and not changed:
        return
    groups = {"removed": diff.removed, "added": diff.added, "moved": diff.displaced}
    if view.across or by_scores:
        # Of the merges that ranks or scores imply, most can never fire.
        live = set(islice(diff.live(), 1000))
        groups = {verb: [pair for pair in pairs if pair in live] for verb, pairs in groups.items()}
    what = (
        " and ".join(f"{counted(len(pairs), 'merge')} {verb}" for verb, pairs in groups.items() if pairs)
        or "new merges lead back to old tokens"
    )
    what = f"Scores changed the order in which pieces merge ({what})" if by_scores else what[0].upper() + what[1:]
    rows = (
        (f"{token(view.old, pair[0])} + {token(view.old, pair[1])}", _fate(diff, pair, verb))
        for verb, pairs in groups.items()
        for pair in pairs
    )
    yield Draft(
        SCORES_CHANGED if by_scores else MERGES_CHANGED,
        f"{what}, so text is cut differently."
        if witness
        else f"{what}. No text was found that shows it, and no proof that none does.",
        _MergeChanges(_ranks(diff, diff.removed), _ranks(diff, diff.added), _ranks(diff, diff.displaced), bridges),
        _spot(view, diff, next(chain(*groups.values()), None)),
        witness,
        table(rows),
        max(1, sum(map(len, groups.values()))),
        unproven=witness is None,
        # In a rank file a token's ID is its priority too.
        caused_by=Cause.MOVE if "RankedBPE" in (view.old.algorithm, view.new.algorithm) else Cause.NONE,
    )


def merge_diff(view: View) -> MergeDiff | None:
    """The merges among tokens that both sides have. None where there is nothing to compare."""
    old, new = view.old, view.new
    if not (old.algorithm.endswith("BPE") and new.algorithm.endswith("BPE") and view.states("merges")):
        return None
    if old.merges and new.merges:
        same = view.same_merges
    else:
        same_scores = (
            old.scores is None
            or new.scores is None
            or all(old.scores[id] == new.scores[new.vocab[text]] for text, id in old.vocab.items() if text in new.vocab)
        )
        same = old.algorithm == new.algorithm and same_scores
    if same or is_retrained(view):
        return None
    apart = {*view.tokens.gone, *view.tokens.fresh}
    if old.algorithm != "BPE" or new.algorithm != "BPE":
        apart |= {text for side in (old, new) for text in (*side.added_by_text, *side.piece_types)}
    return MergeDiff(_table(old, apart), _table(new, apart), ties_matter=old.algorithm == new.algorithm)


def suspect_texts(view: View, diff: MergeDiff) -> Iterator[str]:
    spell = speller(view.old)
    if _is_plain(view, diff):
        spans = (spell(string) for string in diff.differing_strings())
        yield from (
            text
            for span in islice(spans, _STRINGS_TRIED)
            for core in islice(texts.as_text(span), 6)
            for text in texts.in_context(core)
        )
    else:
        pairs = [*diff.removed, *diff.added, *diff.displaced][:200]
        yield from texts.reaching(view.old, [joined(view.old, pair) for pair in pairs])


def _table(contract: Contract, apart: set[str]) -> Table:
    pairs = merge_pairs(contract)
    if apart:
        pairs = [
            pair
            for pair in pairs
            if pair[0] not in apart and pair[1] not in apart and joined(contract, pair) not in apart
        ]
    if contract.algorithm == "BPE":
        # Of a repeated merge the later counts.
        return {pair: rank for rank, pair in enumerate(pairs)}
    ids = {pair: contract.vocab[pair[0] + pair[1]] for pair in pairs}
    scores = contract.scores if contract.algorithm == "ScoredBPE" else None
    return {pair: -scores[id] for pair, id in ids.items()} if scores else ids


def _is_plain(view: View, diff: MergeDiff) -> bool:
    """Whether text starts as its characters and every merge fires when it can, which the argument assumes."""
    unusual = ("continuing_subword_prefix", "end_of_word_suffix", "dropout")
    if any(
        side.options.get(key) or "UNUSED" in side.piece_types.values()
        for side in (view.old, view.new)
        for key in unusual
    ):
        return False
    whole = ["<0x", *(side.options["unk_token"] for side in (view.old, view.new) if side.options.get("unk_token"))]
    return not any(
        mark in part for pair in (*diff.removed, *diff.added, *diff.displaced) for part in pair for mark in whole
    )


def _bridges(view: View) -> list[str]:
    fresh, new = view.tokens.fresh, view.new
    pairs = new.merges.pairs if fresh and new.merges else []
    return [
        joined(new, pair) for pair in pairs if (pair[0] in fresh or pair[1] in fresh) and joined(new, pair) not in fresh
    ]


def _ranks(diff: MergeDiff, pairs: list[Pair]) -> list[_Ranks]:
    return [_Ranks(*pair, diff.old.get(pair), diff.new.get(pair)) for pair in pairs]


def _fate(diff: MergeDiff, pair: Pair, verb: str) -> str:
    return f"rank {diff.old[pair]:.10g} → {diff.new[pair]:.10g}" if verb == "moved" else verb


def _spot(view: View, diff: MergeDiff, pair: Pair | None) -> Spot:
    merges = view.new.merges
    if not (merges and merges.pairs):
        return view.new.spot(joined(view.new, pair)) if pair else Spot(view.new.file)
    if pair is not None and pair in diff.new:
        return merges.spot(len(merges.pairs) - 1 - merges.pairs[::-1].index(pair))
    place = int(diff.old[pair]) if pair and view.old.merges else 0
    return merges.spot(min(place, len(merges.pairs) - 1))
