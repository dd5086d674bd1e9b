"""How the model cuts a word: its algorithm and options, its BPE merges and its Unigram scores."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice, product
from typing import NamedTuple

from tokcompat.core.contract import Contract, Pair, Spot
from tokcompat.core.findings import Witness
from tokcompat.core.fingerprints import Changed, Named
from tokcompat.core.json_types import Json
from tokcompat.core.phrasing import counted
from tokcompat.core.verdict import Verdict
from tokcompat.formats.canonical.model_options import effective_options, is_affixed
from tokcompat.formats.canonical.spelling import speller
from tokcompat.formats.canonical.tables import joined, loaded_apart, merge_pairs
from tokcompat.rules.rule import Cause, Draft, Rule, changes, table, token
from tokcompat.rules.stages import (
    Difference,
    Stage,
    can_mix,
    changed_parts,
    changes_in,
    shown,
    stage_draft,
)
from tokcompat.rules.vocabulary import is_retrained
from tokcompat.runtimes.case import Case, View, with_stages_of
from tokcompat.witness import bpe, search, texts
from tokcompat.witness.bpe import MergeDiff, Table
from tokcompat.witness.unigram import Lattice, tied_runs

MODEL_CHANGED = Rule(
    "model-changed",
    Verdict.INCOMPATIBLE,
    summary="The algorithm, a piece's type or a model option (unknown token, byte fallback, ignore_merges, "
    "dropout, word length) cuts text differently, in the file or a GGUF key.",
    why="The same vocabulary yields other IDs, often only for rare or unknown text, where nobody looks.",
    before='"byte_fallback": true, and "ё" is <0xD1>, <0x91>',
    after='"byte_fallback": false, and "ё" is <unk>',
    action="Restore the setting, or fine-tune with the new one and declare it (tokcompat bump).",
    reports=Cause.MODEL,
)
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


_STRINGS_TRIED = 3000


_DEEP_SEARCHES = 6


def check(case: Case) -> Iterator[Draft]:
    yield from _merges(case)
    yield from _scores(case)
    yield from _options(case)


def _options(case: Case) -> Iterator[Draft]:
    differences = [change for each in changes_in(case, "options", _described) if (change := _what_matters(each))]
    if not differences:
        return
    case.progress("Searching for a text that shows the change to the model")
    change, witness = shown(differences, partial(_options_witness, case))
    rows = [(key, change.old.get(key), change.new.get(key)) for key in sorted(change.old.keys() | change.new.keys())]
    first = rows[0][0].replace("unk_token", "unk_id") if change.view.new.algorithm == "Unigram" else rows[0][0]
    message = "The model's settings changed, so it cuts text differently."
    without_witness = "The model's settings changed, and no text was found that shows it."
    stage = Stage(MODEL_CHANGED, ("model", first), ("unk_token",), message, without_witness)
    draft = stage_draft(case, stage, differences, change, witness, changes(rows))
    if any(key == "dropout" for key, _, _ in rows) and draft.unproven:
        draft = replace(
            draft,
            message="BPE dropout changed. It cuts text at random, so no single input can show it.",
            unproven=False,
        )
    if rows[0][0] == "type":
        draft = replace(draft, caused_by=Cause.RETRAINING)
    elif draft.unproven:
        draft = replace(draft, caused_by=Cause.VOCABULARY | Cause.ROLE)
    yield draft


def _described(contract: Contract) -> dict[str, Json]:
    unused = {f"type of {text}": kind for text, kind in contract.piece_types.items()}
    # transformers runs a converted SentencePiece BPE and a saved one alike.
    algorithm = "BPE" if contract.library.has_stages and contract.algorithm.endswith("BPE") else contract.algorithm
    return {"type": algorithm, **effective_options(contract), **unused}


def _what_matters(change: Difference) -> Difference | None:
    """The difference, less the keys that cannot change a cut or that another finding explains. None if that is all."""
    view, old, new = change
    keys = {key for key in old.keys() | new.keys() if old.get(key) != new.get(key)}
    if "type" in keys:
        keys = {"type"}
    # An option that stays as it is can start to matter, but then another finding has the cause.
    keys -= {key for key in keys if key in view.old.options and view.old.options[key] == view.new.options.get(key)}
    if view.old.piece_types or view.new.piece_types:
        keys -= {f"type of {text}" for text in (*view.tokens.gone, *view.tokens.fresh)}
    unknown = old.get("unk_token")
    if unknown in view.tokens.gone and view.old.ids[unknown] == view.new.ids.get(new.get("unk_token")):
        keys.discard("unk_token")
    if (
        "ignore_merges" in keys
        and not (old.get("dropout") or is_affixed(view.new))
        and next(_unreachable(view), None) is None
    ):
        keys.discard("ignore_merges")
    old, new = ({key: side[key] for key in sorted(keys) if key in side} for side in (old, new))
    return Difference(view, old, new) if keys else None


def _unreachable(view: View) -> Iterator[str]:
    """Tokens that the merges do not build from their own text. ignore_merges matters for these alone."""
    contract = view.new
    table = {pair: rank for rank, pair in enumerate(merge_pairs(contract))}
    ordinary = (text for text in contract.vocab if text not in contract.added_by_text and text not in view.tokens.fresh)
    yield from (text for text in ordinary if len(text) > 512 or len(bpe.run(text, table).tokens) > 1)


def _options_witness(case: Case, change: Difference) -> Witness | None:
    view, keys = change.view, change.old.keys() | change.new.keys()
    if keys == {"dropout"}:
        return None
    limits = [side.get("max_input_chars_per_word") for side in (change.old, change.new)]
    lengths = [limit + 1 for limit in limits if isinstance(limit, int) and limit < 5000]
    suspects = [key.removeprefix("type of ") for key in sorted(keys) if key.startswith("type of ")][:50]
    candidates = chain(
        texts.reaching(view.old, suspects),
        (letter * length for length in sorted(lengths) for letter in "a1eo"),
        (
            text
            for token in islice(_unreachable(view), 2000 if "ignore_merges" in keys else 0)
            for text in islice(texts.reaching(view.new, [token]), 3)
        ),
        texts.common(case, view),
        texts.everything(view.old),
    )
    return search.find_cut(case, view, candidates, _with_only_options(view))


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


def _merges(case: Case) -> Iterator[Draft]:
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
        candidates = chain(merge_suspects(view, diff), candidates, texts.common(case, view), texts.vocabulary(view.old))
    witness = search.find_cut(case, view, candidates, _with_only_model(view))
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
        _merge_spot(view, diff, next(chain(*groups.values()), None)),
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
    return MergeDiff(_merge_table(old, apart), _merge_table(new, apart), ties_matter=old.algorithm == new.algorithm)


def merge_suspects(view: View, diff: MergeDiff) -> Iterator[str]:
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


def _merge_table(contract: Contract, apart: set[str]) -> Table:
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


def _merge_spot(view: View, diff: MergeDiff, pair: Pair | None) -> Spot:
    merges = view.new.merges
    if not (merges and merges.pairs):
        return view.new.spot(joined(view.new, pair)) if pair else Spot(view.new.file)
    if pair is not None and pair in diff.new:
        return merges.spot(len(merges.pairs) - 1 - merges.pairs[::-1].index(pair))
    place = int(diff.old[pair]) if pair and view.old.merges else 0
    return merges.spot(min(place, len(merges.pairs) - 1))


def _scores(case: Case) -> Iterator[Draft]:
    if changed := changed_scores(case.own):
        yield _scores_draft(case, case.own, changed, score_suspects(case.own, changed))


def last_digits(case: Case, view: View) -> Iterator[Draft]:
    """Scores that are equal as float32 but not in tokenizers. They have a finding, and a fingerprint, of their own."""
    old, new = view.old, view.new
    if not (old.algorithm == new.algorithm == "Unigram" and old.library.has_stages and view.same_program):
        return
    apart = loaded_apart(old, new)
    coarse = changed_scores(view) if apart else {}
    if changed := {text: pair for text, pair in apart.items() if text not in coarse}:
        # Which of two equal cuts wins depends on how the sum of the scores before them was rounded.
        runs = list(tied_runs(old.vocab, range(3, 5)))
        after_pieces = (f"{text.replace('▁', ' ')}{run}" for text in islice(changed, 300) for run in runs)
        suspects = chain(tied_runs(old.vocab), after_pieces, score_suspects(view, changed))
        yield replace(_scores_draft(case, view, changed, suspects, style=""), caused_by=Cause.NONE, apart=True)


def _scores_draft(
    case: Case, view: View, changed: dict[str, tuple[float, float]], suspects: Iterable[str], style: str = ".7g"
) -> Draft:
    case.progress("Searching for a text that shows the change to the scores")
    candidates = chain(suspects, texts.common(case, view), texts.vocabulary(view.old))
    witness = search.find_cut(case, view, candidates, _with_only_model(view))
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


def score_suspects(view: View, changed: dict[str, tuple[float, float]]) -> Iterator[str]:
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


def _with_only_options(view: View) -> Contract | None:
    """The old side with the new options. None if nothing else changed, or if the two cannot be mixed."""
    same_kind = view.old.algorithm == view.new.algorithm and view.old.library.has_stages
    if not (can_mix(view) and same_kind) or changed_parts(view) <= {"options"}:
        return None
    return view.old.edited(options=view.new.options)


def _with_only_model(view: View) -> Contract | None:
    """The new merges or scores, in the old pipeline."""
    if not can_mix(view) or changed_parts(view) <= {"model"}:
        return None
    mixed = with_stages_of(view.new, view.old, ["normalizer", "pre_tokenizer"])
    return replace(mixed, options=view.old.options) if view.old.algorithm == view.new.algorithm else mixed
