"""Tries edits to a side's files in memory, so that only those which were seen to work are advised or written."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from typing import NamedTuple

from tokcompat.core.errors import BrokenFile
from tokcompat.core.source import Source
from tokcompat.formats.fixes import Edit, Fix, edited, is_made


class Remedy(NamedTuple):
    """Edits, and what is still found once they are made."""

    edits: tuple[Edit, ...]
    remaining: frozenset[Hashable]


def best_remedy(
    source: Source, fixes: Iterable[Fix], found: Iterable[Hashable], find: Callable[[Source], Iterable[Hashable]]
) -> Remedy:
    """Keeps each fix after which `find` gives less than before, and nothing new."""
    best = Remedy((), frozenset(found))
    for fix in fixes:
        edits = (*best.edits, *(edit for edit in fix if edit not in best.edits and not is_made(edit, source)))
        if edits != best.edits and best.remaining:
            with suppress(BrokenFile):
                if (remaining := frozenset(find(edited(source, edits)))) < best.remaining:
                    best = Remedy(edits, remaining)
    return best
