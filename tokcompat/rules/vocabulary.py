"""Tokens that moved, went, were replaced or are new. The gate reports a whole tokenizer or entry that is gone."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from operator import itemgetter
from typing import NamedTuple, TypeVar

from tokcompat.core.contract import Contract, Spot
from tokcompat.core.findings import Witness
from tokcompat.core.fingerprints import Changed
from tokcompat.core.names import ADAPTER_CONFIG
from tokcompat.core.phrasing import counted
from tokcompat.core.verdict import Verdict
from tokcompat.formats.canonical.spelling import display, is_reserved
from tokcompat.formats.canonical.tables import joined
from tokcompat.rules import id_flaws
from tokcompat.rules.rule import SAMPLES, Cause, Draft, Rule, by_count, table, token
from tokcompat.runtimes.case import Case, TokenDiff, View
from tokcompat.runtimes.interface import Encoded
from tokcompat.witness import search, texts

TOKEN_MOVED = Rule(
    "token-moved",
    Verdict.INCOMPATIBLE,
    summary="A token, ordinary or added, has another ID.",
    why="An ID selects a row of the embedding matrix. The weights read a moved token as whatever had its ID before.",
    before='" cat" has ID 3797, and " dog" 3290',
    after='" cat" has ID 3290, and " dog" 3797',
    action="Restore the IDs, or move the embedding rows (tokcompat remap) and declare it (tokcompat bump).",
    reports=Cause.MOVE,
)
TOKEN_REMOVED = Rule(
    "token-removed",
    Verdict.INCOMPATIBLE,
    summary="A token is gone.",
    why="Text that used it is cut into other tokens, and the model can still emit an ID that no longer decodes.",
    before='"resting" is cut into rest, ##ing',
    after='"rest" is gone, and "resting" is cut into r, ##e, ##s, ##t, ##ing',
    action="Restore the tokens, or fine-tune on the new vocabulary and declare it (tokcompat bump).",
    reports=Cause.REMOVAL,
)
TOKEN_REPLACED = Rule(
    "token-replaced",
    Verdict.INCOMPATIBLE,
    summary="An ID now stands for other text.",
    why="The row was trained for the old token, so the model misreads the new one and emits it by mistake.",
    before='ID 4937 is "cat"',
    after='ID 4937 is "cow"',
    action="Restore the tokens and append new ones at new IDs, or retrain these rows and declare it (tokcompat bump).",
    reports=Cause.REPLACEMENT,
)
VOCABULARY_REPLACED = Rule(
    "vocabulary-replaced",
    Verdict.INCOMPATIBLE,
    summary="The vocabulary is a different one, as after retraining the tokenizer.",
    why="Most IDs change meaning, so weights trained with the old vocabulary produce noise.",
    before='"Hello world" is [15496, 995]',
    after="trained again on other text, it is [4103, 871]",
    action="Use it with new weights, or carry rows over (tokcompat remap) and train; then declare it (tokcompat bump).",
    reports=Cause.RETRAINING,
)
TOKEN_ADDED = Rule(
    "token-added",
    Verdict.CONDITIONALLY_COMPATIBLE,
    summary="There are new tokens at new IDs, with the merges that build them.",
    why="Existing IDs are safe, but the new ones have no trained row, and text that holds a new token is cut "
    "differently. Tokens for a language change nearly every text in it.",
    before='"है" is cut into six bytes',
    after='"है" is a new token, so every Hindi text that holds it gets other IDs',
    action="Give each new ID an embedding row and train it, then declare it (tokcompat bump).",
    reports=Cause.ADDITION,
)
SLOT_RENAMED = Rule(
    "slot-renamed",
    Verdict.CONDITIONALLY_COMPATIBLE,
    summary="A reserved or control slot, such as [unused7], was renamed in place.",
    why="No ordinary text used the slot, but its row has not been trained for the new meaning.",
    before='ID 8 is "[unused7]"',
    after='ID 8 is "covid"',
    action="Train the rows, update whatever spells the old names, and declare it (tokcompat bump).",
    reports=Cause.RENAMED_SLOT,
)
TOKENIZER_DELETED = Rule(
    "tokenizer-deleted",
    Verdict.INCOMPATIBLE,
    summary="The tokenizer's files are gone.",
    why="Weights cannot be used without the tokenizer that they were trained with.",
    before="models/chat holds tokenizer.json",
    after="models/chat holds no tokenizer, and its entry is still there",
    action="Restore the files. To retire the tokenizer, drop its manifest entry too and waive that finding.",
)
ENTRY_DROPPED = Rule(
    "entry-dropped",
    Verdict.INCOMPATIBLE,
    summary="A tokenizer's entry, or the whole manifest, is gone.",
    why="Without its entry a tokenizer is no longer guarded, so dropping one must be a visible decision.",
    before="tokcompat.yaml lists chat and search",
    after="tokcompat.yaml lists only search",
    action="Restore the entry, or retire the tokenizer with a waiver for this finding.",
)

_TRIED_TOKENS = 24
_UPDATE_NAMES = "Update the templates, data and code that spell the old names, and declare it (tokcompat bump)."
_TRAIN_ROWS = "The weights have their rows. Train them if that is still to do, and declare it (tokcompat bump)."

# One ID, or an old and a new one.
Ids = TypeVar("Ids", int, tuple[int, int])


class _Moved(NamedTuple):
    moved: list[tuple[str, tuple[int, int]]]
    inserted: list[tuple[str, int]]
    dropped: list[tuple[str, int]]


class _Retrained(NamedTuple):
    moved: list[tuple[str, tuple[int, int]]]
    gone: list[tuple[str, int]]
    fresh: list[tuple[str, int]]
    merges_or_scores: Changed


class _HowBuilt(NamedTuple):
    flags: Sequence[tuple[str | bool, ...]]
    scores: list[tuple[str, float]]
    merges: list[tuple[int, str, str]]


class _Newcomers(NamedTuple):
    # (text, ID) at new IDs, and (ID, old text, new text) at old ones.
    tokens: list[tuple[str, int]] | list[tuple[int, str, str]]
    how_built: _HowBuilt


def check(case: Case) -> Iterator[Draft]:
    reported: set[str] = set()
    for view in case.views:
        if view is not case.own and (view.old.vocab, view.new.vocab) == (case.own.old.vocab, case.own.new.vocab):
            # The vocabularies are the files' own, so only added tokens can tell this view's diff from theirs.
            unseen = (view.old.added_by_text.keys() | view.new.added_by_text.keys()) - reported
            if all(view.old.ids.get(text) == view.new.ids.get(text) for text in unseen):
                continue
        diff = _without(view.tokens, reported)
        for draft in _drafts(case, view, diff):
            yield (
                draft if view is case.own else replace(draft, caused_by=Cause.SAME_RULE | Cause.MOVE | Cause.RETRAINING)
            )
        if view is not case.views[-1]:
            reported |= {*diff.moved, *diff.gone, *diff.fresh}


def _is_word(contract: Contract, text: str) -> bool:
    word = display(contract, text).strip()
    return len(word) > 2 and word.isalpha()


def _without(diff: TokenDiff, reported: set[str]) -> TokenDiff:
    def rest(tokens: Mapping[str, Ids]) -> dict[str, Ids]:
        return {text: value for text, value in tokens.items() if text not in reported}

    return TokenDiff(rest(diff.moved), rest(diff.gone), rest(diff.fresh)) if reported else diff


def _drafts(case: Case, view: View, diff: TokenDiff) -> Iterator[Draft]:
    if not diff:
        return
    if is_retrained(view):
        yield _retrained(case, view, diff)
        return
    causes = sort_by_cause(view.old, diff)
    if causes.moved:
        yield _moved(case, view, causes.moved, causes.inserted, causes.dropped)
    if causes.replaced:
        message = f"The text of {counted(len(causes.replaced), 'ID')} changed, so the weights will misread it."
        yield _in_place(case, view, causes.replaced, TOKEN_REPLACED, message)
    if causes.removed:
        yield _removed(case, view, causes.removed)
    if causes.renamed_slots:
        yield _renamed(case, view, causes.renamed_slots)
    if causes.appended:
        yield _added(case, view, causes.appended)


def _retrained(case: Case, view: View, diff: TokenDiff) -> Draft:
    message = (
        f"The vocabulary is a different one: of {counted(len(view.old.ids), 'token')}, {len(diff.gone):,} are gone and "
        f"{len(diff.moved):,} have other IDs, and {len(diff.fresh):,} are new."
    )
    changed = sorted({*diff.gone.values(), *(ids[0] for ids in diff.moved.values())})
    rows = (
        (f"ID {id}", f"{token(view.old, view.old.tokens[id])} → {token(view.new, view.new.tokens[id])}")
        for id in changed
        if id in view.new.tokens
    )
    witness = search.encoding(case, view, "Hello world") if search.runs(case, view) else None
    if witness is None or witness.old == witness.new:
        witness = _witness(case, view, view.old, diff.gone)
    merges = [side.merges.pairs if side.merges else side.scores for side in (view.old, view.new)]
    evidence = _Retrained(_sorted(diff.moved), _sorted(diff.gone), _sorted(diff.fresh), Changed(*merges))
    return Draft(
        VOCABULARY_REPLACED,
        message,
        evidence,
        next(map(view.new.spot, diff.fresh), Spot(view.new.file)),
        witness,
        table(rows),
        len(changed),
    )


def _moved(
    case: Case, view: View, moved: dict[str, tuple[int, int]], inserted: dict[str, int], dropped: dict[str, int]
) -> Draft:
    causes = [
        f"{counted(len(tokens), 'token')} {verb} at ID {min(tokens.values())}"
        for tokens, verb in ((inserted, "inserted"), (dropped, "removed"))
        if tokens
    ]
    if causes:
        message = f"{' and '.join(causes)} moved {counted(len(moved), 'ID')}, so the weights will misread those tokens."
    elif len(moved) == 2 and len({frozenset(ids) for ids in moved.values()}) == 1:
        message = "2 tokens swapped IDs, so the weights will read each as the other."
    else:
        verb, them = by_count(len(moved), "has another ID", "have other IDs"), by_count(len(moved), "it", "them")
        message = f"{counted(len(moved), 'token')} {verb}, so the weights will misread {them}."
    first = dict(islice(moved.items(), 600))
    # Where there are too many to list, words make better samples than bytes do.
    order = sorted(first, key=lambda text: (len(first) > SAMPLES and not _is_word(view.new, text), first[text]))[
        :_TRIED_TOKENS
    ]
    rows = [(token(view.new, text), f"new at {id}") for text, id in islice(inserted.items(), 2)]
    rows += [(token(view.old, text), f"was {id}") for text, id in islice(dropped.items(), 2)]
    rows += [(token(view.new, text), f"{moved[text][0]} → {moved[text][1]}") for text in order]
    witness = _witness(case, view, view.new, {text: moved[text][1] for text in order})
    evidence = _Moved(_sorted(moved), _sorted(inserted), _sorted(dropped))
    return Draft(
        TOKEN_MOVED,
        message,
        evidence,
        view.new.spot(next(iter(inserted), order[0])),
        witness,
        table(rows),
        len(moved) + len(inserted) + len(dropped),
    )


def _renamed(case: Case, view: View, names: dict[int, tuple[str, str]]) -> Draft:
    old_roles, new_roles = case.old.effective.role_ids, case.new.effective.role_ids
    kept = {role: id for role, id in old_roles.items() if id in names and new_roles.get(role) == id}
    if set(kept.values()) == set(names):
        roles = ", ".join(role.upper() for role in kept)
        message = (
            f"The name of {counted(len(names), 'special token')} changed, with the same ID and role ({roles}). "
            "The weights still fit, but text that spells an old name is now cut into pieces."
        )
        return replace(_in_place(case, view, names, SLOT_RENAMED, message), action=_UPDATE_NAMES)
    slots = counted(len(names), "reserved or control slot")
    message = f"The name of {slots} changed, and the weights were not trained for the new meaning."
    return _in_place(case, view, names, SLOT_RENAMED, message)


def _in_place(case: Case, view: View, names: dict[int, tuple[str, str]], rule: Rule, message: str) -> Draft:
    order = sorted(names)
    rows = ((f"ID {id}", f"{token(view.old, names[id][0])} → {token(view.new, names[id][1])}") for id in order)
    newcomers = {names[id][1]: id for id in order}
    evidence = _Newcomers([(id, *names[id]) for id in order], _how_built(view.new, newcomers))
    return Draft(
        rule,
        message,
        evidence,
        view.new.spot(names[order[0]][1]),
        _witness(case, view, view.new, newcomers),
        table(rows),
        len(names),
    )


def _removed(case: Case, view: View, gone: dict[str, int]) -> Draft:
    rows = ((token(view.old, text), f"was {id}") for text, id in sorted(gone.items(), key=lambda item: item[1]))
    consequence = by_count(
        len(gone),
        "is gone: text that used it is cut differently, and its ID no longer decodes",
        "are gone: text that used them is cut differently, and their IDs no longer decode",
    )
    text, id = min(gone.items(), key=lambda item: item[1])
    neighbour = view.new.tokens.get(id + 1) or view.new.tokens.get(id - 1)
    was = view.old.spot(text).file
    spot = (
        view.new.spot(neighbour)
        if neighbour and view.new.spot(neighbour).file == was
        else Spot(was if was in case.new.source.files else view.new.file)
    )
    return Draft(
        TOKEN_REMOVED,
        f"{counted(len(gone), 'token')} {consequence}.",
        _sorted(gone),
        spot,
        _witness(case, view, view.old, gone),
        table(rows),
        len(gone),
    )


def _added(case: Case, view: View, fresh: dict[str, int]) -> Draft:
    order = sorted(fresh, key=fresh.__getitem__)
    verb = by_count(len(fresh), "has an ID", "have IDs")
    message = f"{counted(len(fresh), 'new token')} {verb} that the weights were not trained on."
    witness = _witness(case, view, view.new, fresh)
    if witness and witness.kind == "encode":
        message += f" Any text that holds {by_count(len(fresh), 'it', 'one')} can now be cut differently."
    base_rows = (
        [each.value for each in case.old.embedding.rows.values()] if ADAPTER_CONFIG in case.new.source.files else []
    )
    if past := sum(id >= max(base_rows) for id in fresh.values()) if base_rows else 0:
        message += f" The base model lacks rows for {past:,}, so it must be resized before this adapter is loaded."
    rows = ((token(view.new, text), f"new at {fresh[text]}") for text in order)
    evidence = _Newcomers(_sorted(fresh), _how_built(view.new, fresh))
    return Draft(
        TOKEN_ADDED,
        message,
        evidence,
        view.new.spot(order[0]),
        witness,
        table(rows),
        len(fresh),
        action=_TRAIN_ROWS if id_flaws.has_rows_in_weights(case.new) else None,
    )


def _how_built(contract: Contract, tokens: Mapping[str, int]) -> _HowBuilt:
    """The flags, scores and merges of new tokens, which no other rule looks at but a waiver must not stretch over."""
    flags = [
        (each.text, each.special, each.lstrip, each.rstrip, each.single_word, each.normalized, each.matched)
        for each in contract.added
        if each.text in tokens
    ]
    in_model = {text: id for text, id in tokens.items() if text in contract.vocab}
    scores = [(text, round(contract.scores[id], 4)) for text, id in sorted(in_model.items())] if contract.scores else []
    pairs = contract.merges.pairs if contract.merges and in_model else []
    merges = [
        (rank, *pair)
        for rank, pair in enumerate(pairs)
        if pair[0] in in_model or pair[1] in in_model or joined(contract, pair) in in_model
    ]
    return _HowBuilt(sorted(flags), scores, merges)


def _witness(case: Case, view: View, holder: Contract, tokens: Mapping[str, int]) -> Witness | None:
    """A text that uses one of the tokens. If no text can, their IDs still decode differently."""
    if not search.runs(case, view):
        return None
    tried = dict(islice(tokens.items(), _TRIED_TOKENS))
    ids, side = set(tried.values()), int(holder is view.new)

    def shows(text: str, *outputs: Encoded) -> bool:
        return outputs[0] != outputs[1] and isinstance(outputs[side], list) and not ids.isdisjoint(outputs[side])

    using = replace(search.cutting(case, view), differ=shows, shrinks=False)
    found = search.find(using, texts.reaching(holder, tried))
    return found or search.find(search.decoding(case, view), ([id] for id in tried.values()))


def _sorted(tokens: Mapping[str, Ids]) -> list[tuple[str, Ids]]:
    # In a file that lists tokens by ID, this is the order that they are already in.
    return sorted(tokens.items(), key=itemgetter(1, 0))


class Causes(NamedTuple):
    """Tokens by text, with their IDs; but what changed in place by ID, with its old and new text."""

    moved: dict[str, tuple[int, int]]
    # What came or went below the moved tokens, and so moved them.
    inserted: dict[str, int]
    dropped: dict[str, int]
    replaced: dict[int, tuple[str, str]]
    renamed_slots: dict[int, tuple[str, str]]
    removed: dict[str, int]
    appended: dict[str, int]


def sort_by_cause(old: Contract, diff: TokenDiff) -> Causes:
    moved, gone, fresh = dict(diff.moved), dict(diff.gone), dict(diff.fresh)
    newcomers = {id: text for text, id in fresh.items()}
    if any(is_reserved(text) and id in newcomers for text, id in gone.items()):
        # Naming one reserved slot often renumbers the names of those after it, which is still only renaming.
        for text, (old_id, new_id) in diff.moved.items():
            if is_reserved(text) and is_reserved(old.tokens.get(new_id, "")):
                del moved[text]
                gone[text], fresh[text], newcomers[new_id] = old_id, new_id, text
    in_place = {id: (text, newcomers[id]) for text, id in gone.items() if id in newcomers}
    slots = {id: names for id, names in in_place.items() if _is_slot(old, names[0])}
    gone, fresh = ({text: id for text, id in tokens.items() if id not in in_place} for tokens in (gone, fresh))
    old_ids, new_ids = ({ids[side] for ids in moved.values()} if gone or fresh else set() for side in (0, 1))
    inserted, dropped = _displacing(fresh, old_ids, new_ids), _displacing(gone, new_ids, old_ids)
    return Causes(
        moved,
        inserted,
        dropped,
        {id: names for id, names in in_place.items() if id not in slots},
        slots,
        {text: id for text, id in gone.items() if text not in dropped},
        {text: id for text, id in fresh.items() if text not in inserted},
    )


def _displacing(tokens: dict[str, int], ids_without: set[int], ids_with: set[int]) -> dict[str, int]:
    """The tokens that push the moved ones along. The sets are the moved ones' IDs without them, and with them."""
    if ids_without.isdisjoint(tokens.values()):
        return {}
    end = max(ids_with)
    return {text: id for text, id in tokens.items() if id < end or id in ids_without}


def is_retrained(view: View) -> bool:
    """Whether so many tokens went and came that listing merges or scores as well would only repeat it."""
    diff, size = view.tokens, len(view.old.ids)
    ordinary = sum(not _is_slot(view.old, text) for text in diff.gone)
    return min(ordinary, len(diff.fresh)) >= max(10, size / 20) and len(diff.moved) + ordinary > size / 4


def _is_slot(contract: Contract, text: str) -> bool:
    return is_reserved(text) or (text in contract.added_by_text and contract.added_by_text[text].special)
