"""Where two prompts differ, by whole markers and words."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Sequence
from difflib import SequenceMatcher
from itertools import accumulate, takewhile

from tokcompat.core.findings import Hunk

_PIECE = re.compile(r"<[^<>\s]{1,40}>|\[/?[A-Z_]{2,40}\]|\w+|.", re.DOTALL)
# Matching is quadratic. Past this many pairs of pieces, what lies between the common ends counts as one change.
_MOST_PAIRS = 250_000


def prompt_hunks(old: str, new: str) -> list[Hunk]:
    """In characters."""
    sides = _PIECE.findall(old), _PIECE.findall(new)
    before, after = ([0, *accumulate(map(len, pieces))] for pieces in sides)
    found = (
        Hunk(before[each.old_start], before[each.old_end], after[each.new_start], after[each.new_end])
        for each in hunks(*sides)
    )
    # A space or a comma that two rewordings share by chance does not make them two.
    return joined(found, 3)


def edit_of(old: str, new: str, hunk: Hunk) -> tuple[str, ...]:
    """What was taken out and put in. Space and punctuation alone say too little, so what they follow counts too."""
    edit = old[hunk.old_start : hunk.old_end], new[hunk.new_start : hunk.new_end]
    if any(character.isalnum() for character in "".join(edit)):
        return edit
    return (*edit, *_PIECE.findall(old[max(hunk.old_start - 50, 0) : hunk.old_start])[-1:])


def joined(separate: Iterable[Hunk], gap: int) -> list[Hunk]:
    found: list[Hunk] = []
    for hunk in separate:
        if found and hunk.old_start - found[-1].old_end < gap:
            found[-1] = found[-1]._replace(old_end=hunk.old_end, new_end=hunk.new_end)
        else:
            found.append(hunk)
    return found


def hunks(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[Hunk]:
    start = common_length(old, new)
    end = common_length(old[start:][::-1], new[start:][::-1])
    before, after = old[start : len(old) - end], new[start : len(new) - end]
    if len(before) * len(after) > _MOST_PAIRS:
        return [Hunk(start, len(old) - end, start, len(new) - end)]
    changes = SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
    return [Hunk(*(start + index for index in bounds)) for tag, *bounds in changes if tag != "equal"]


def common_length(one: Sequence[Hashable], other: Sequence[Hashable]) -> int:
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False)))
