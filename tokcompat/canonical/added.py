"""Added tokens: reading their entries, and numbering them as the library does."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from tokcompat.core.contract import Added, Spot
from tokcompat.core.json_types import JsonObject

FLAGS = ("special", "lstrip", "rstrip", "single_word", "normalized", "control")


def from_entry(entry: JsonObject, spot: Spot, declared_id: int | None = None) -> Added:
    """A token that has no ID yet. As in the library, only a token that is not special is normalized by default."""
    flags = {flag: bool(entry.get(flag)) for flag in FLAGS}
    if entry.get("normalized") is None:
        flags["normalized"] = not flags["special"]
    return Added(entry["content"], -1, spot, declared_id=declared_id, **flags)


def numbered(tokens: Iterable[Added], vocab: Mapping[str, int], size: int) -> tuple[Added, ...]:
    """Assign IDs. The library ignores declared ones: a token of the vocabulary keeps its ID, and the rest are
    numbered in order from the vocabulary's size. A repeated token keeps its first ID and takes its last flags."""
    assigned: dict[str, Added] = {}
    for token in tokens:
        if not token.text:
            continue
        id = assigned[token.text].id if token.text in assigned else vocab.get(token.text)
        if id is None:
            id, size = size, size + 1
        assigned[token.text] = replace(token, id=id)
    return tuple(assigned.values())
