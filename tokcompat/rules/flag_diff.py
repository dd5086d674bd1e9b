"""Which flags of which tokens differ, leaving out those that cannot matter."""

from __future__ import annotations

import re

from tokcompat.canonical import pipeline
from tokcompat.canonical.added import FLAGS
from tokcompat.core.contract import Added, Contract
from tokcompat.rules.aspects import Difference
from tokcompat.rules.vocabulary_causes import is_retrained
from tokcompat.views.case import Case, View

Flags = dict[str, bool]

_NAMES = ("matched", *FLAGS)
# The argument takes quadratic time, and is not attempted past these.
_LONGEST_ARGUED, _MOST_ARGUED = 256, 4000


def flag_changes(case: Case) -> list[Difference]:
    """For each view, the flags by token that no earlier view has shown to differ."""
    found, seen = [], set()
    for view in case.views if not is_retrained(case.own) else ():
        old: dict[str, Flags] = {}
        new: dict[str, Flags] = {}
        for text in {**view.old.added_by_text, **view.new.added_by_text}:
            before, after = view.old.added_by_text.get(text), view.new.added_by_text.get(text)
            names = _differing(view, text, before, after) if text in view.old.ids and text in view.new.ids else []
            key = text, tuple((name, _flag(after, name)) for name in names)
            if names and key not in seen:
                seen.add(key)
                old[text], new[text] = ({name: _flag(side, name) for name in names} for side in (before, after))
        found += [Difference(view, old, new)] if old else []
    return found


def differing_flags(contract: Contract, one: Added | None, other: Added | None) -> list[str]:
    """The flags in which two entries for one token differ. None is an ordinary token, with every flag off."""
    names = [name for name in _NAMES if _flag(one, name) != _flag(other, name)]
    entry = one or other
    if entry and "normalized" in names and not pipeline.normalizer(contract) and not _order_shows(contract, entry.text):
        names.remove("normalized")
    return names


def is_promoted_word(text: str, other: Contract) -> bool:
    """Whether an added token is a word that `other` holds as an ordinary one. Only markers differ so by convention."""
    return text in other.vocab and text not in other.added_by_text and text.strip(" ▁").isalnum()


def _flag(entry: Added | None, name: str) -> bool:
    return bool(entry and getattr(entry, name))


def _differing(view: View, text: str, before: Added | None, after: Added | None) -> list[str]:
    if view.across and is_promoted_word(text, view.new if before else view.old):
        return ["matched"]
    if not view.states("added"):
        return []
    if not view.across and (view.old.format == "tekken.json") == (view.new.format == "tekken.json"):
        # Asked of the new pipeline alone, since a changed normalizer has a finding of its own.
        return differing_flags(view.new, before, after)
    # Formats differ in what they can say of a token, so only the loss of what both can say counts.
    if before and not after:
        return ["special"] if before.special else ["matched"]
    # A rank file calls every added token special, and llama.cpp's converter any that looks like a marker.
    meant = view.new.library.has_stages and view.old.format not in ("rank file", "GGUF")
    return ["special"] if meant and _flag(before, "special") and not _flag(after, "special") else []


def _order_shows(contract: Contract, text: str) -> bool:
    """Tokens that are not normalized are cut out first. That shows only where two can claim the same text, or where
    one token's flags look at the edge of another."""
    if len(text) > _LONGEST_ARGUED or len(contract.added) > _MOST_ARGUED:
        return True
    edges = "".join(each.text[0] + each.text[-1] for each in contract.added if each.text)
    if any(each.single_word for each in contract.added) and re.search(r"\w|[^ -~]", edges):
        return True
    if any(each.lstrip or each.rstrip for each in contract.added) and re.search(r"\s", edges):
        return True
    cuts = range(1, len(text))
    endings, beginnings = tuple(text[cut:] for cut in cuts), tuple(text[:cut] for cut in cuts)
    others = (other for other in contract.added_by_text if other != text)
    return any(
        text in other or other in text or other.startswith(endings) or other.endswith(beginnings) for other in others
    )
