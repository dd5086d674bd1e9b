"""A diff of two vocabularies, sorted by what brought each part of it about."""

from __future__ import annotations

from typing import NamedTuple

from tokcompat.canonical.spelling import is_reserved
from tokcompat.core.contract import Contract
from tokcompat.views.case import View
from tokcompat.views.token_diff import TokenDiff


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
    """So much went and came that listing merges or scores as well would only repeat it."""
    diff, size = view.tokens, len(view.old.ids)
    ordinary = sum(not _is_slot(view.old, text) for text in diff.gone)
    return min(ordinary, len(diff.fresh)) >= max(10, size / 20) and len(diff.moved) + ordinary > size / 4


def _is_slot(contract: Contract, text: str) -> bool:
    return is_reserved(text) or (text in contract.added_by_text and contract.added_by_text[text].special)
