"""How added tokens are matched and decoded."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from tokcompat.analysis.case import Case, View
from tokcompat.analysis.draft import VOCABULARY_RULES, Draft, by_count, counted, data, table, token
from tokcompat.analysis.rules.aspects import Change, shown
from tokcompat.analysis.rules.vocabulary import is_retrained
from tokcompat.analysis.witness import probes, search, texts
from tokcompat.contract import Added, Contract
from tokcompat.findings import Witness
from tokcompat.formats import pipeline
from tokcompat.formats.added import FLAGS
from tokcompat.formats.vocab_files import WHITESPACE

Flags = dict[str, bool]

_MARKER = re.compile(r"\s*▁?(<.+>|\[.+\]|__.+__)\s*", re.S)
_TRIED_TOKENS = 30
# None of these turns whitespace into anything but whitespace.
_KEEP_WHITESPACE = {
    "CleanText",
    "SpaceChinese",
    "StripMarks",
    "StripAccents",
    "Lowercase",
    "NFC",
    "NFD",
    "NFKC",
    "NFKD",
    "Strip",
    "Nmt",
    "Precompiled",
}


def check(case: Case) -> Iterator[Draft]:
    found: list[Change] = []
    for view in case.views:
        if view.states("added") and not is_retrained(case.own):
            old, new = _differences(view)
            seen = {
                text
                for change in found
                for text in change.old
                if (change.old[text], change.new[text]) == (old.get(text), new.get(text))
            }
            if old := {text: flags for text, flags in old.items() if text not in seen}:
                found.append(Change(view, old, {text: new[text] for text in old}))
    roles = {text for view in case.views for side in (view.old, view.new) for text in side.roles.values()}
    words: list[Change] = []
    markers: list[Change] = []
    offsets: list[Change] = []
    for change in found:
        cleared = [text for text in change.old if _moves_only_offsets(case, change, text)]
        ordinary = [
            text
            for text in change.old
            if "matched" in change.old[text] and _is_word(change.view, text) and text not in roles
        ]
        for group, chosen in (
            (offsets, cleared),
            (words, ordinary),
            (markers, [text for text in change.old if text not in cleared and text not in ordinary]),
        ):
            group += (
                [Change(change.view, *({text: side[text] for text in chosen} for side in change[1:]))] if chosen else []
            )
    if words:
        yield _draft(case, "word-matching-changed", words, "so ordinary text is cut differently")
    if markers:
        yield _draft(case, "token-flags-changed", markers, "so text with {} is encoded or decoded differently", roles)
    if offsets:
        message = "Added tokens take in other whitespace, which this pipeline drops anyway, so only offsets move."
        yield Draft(
            "offsets-changed",
            message,
            [change[1:] for change in offsets],
            _added(offsets[0]).spot,
            samples=_rows(offsets[0]),
        )
    yield from _split_special(case)


def effective_flags(contract: Contract, added: Added | None) -> Flags:
    """The flags that can matter. An ordinary token is not matched whole and not special."""
    flags = {flag: bool(added and getattr(added, flag)) for flag in ("matched", *FLAGS)}
    if added and not pipeline.normalizer(contract) and not _overlaps_another(contract, added):
        flags["normalized"] = False
    return flags


def _overlaps_another(contract: Contract, added: Added) -> bool:
    """Tokens that are not normalized are cut out first, which shows only where two can claim the same text."""
    text = added.text
    return any(
        text in other
        or other in text
        or any(other.startswith(text[cut:]) or other.endswith(text[:cut]) for cut in range(1, len(text)))
        for other in contract.added_by_text
        if other != text
    )


def _differences(view: View) -> tuple[dict[str, Flags], dict[str, Flags]]:
    old: dict[str, Flags] = {}
    new: dict[str, Flags] = {}
    for text in dict.fromkeys([*view.old.added_by_text, *view.new.added_by_text]):
        before, after = view.old.added_by_text.get(text), view.new.added_by_text.get(text)
        if text not in view.old.ids or text not in view.new.ids:
            continue
        names = [
            flag
            for flag in ("matched", *FLAGS)
            if bool(before and getattr(before, flag)) != bool(after and getattr(after, flag))
        ]
        # Both sides are asked in the new pipeline, since a changed normalizer has a finding of its own.
        if "normalized" in names and not any(effective_flags(view.new, side)["normalized"] for side in (before, after)):
            names.remove("normalized")
        if (
            view.across
            or view.old.format != view.new.format == "tekken.json"
            or view.new.format != view.old.format == "tekken.json"
        ):
            names = _lost_in_conversion(view, before, after)
        if names:
            old[text], new[text] = (
                {flag: bool(side and getattr(side, flag)) for flag in names} for side in (before, after)
            )
    return old, new


def _lost_in_conversion(view: View, before: Added | None, after: Added | None) -> list[str]:
    """Formats differ in what they can say of a token, so only the loss of what both can say counts."""
    if before and not after:
        return ["special"] if before.special else ["matched"]
    can_say_special = view.new.library == "tokenizers" and view.old.format != "rank file"
    # llama.cpp's converter makes a control token of anything that looks like one.
    return (
        ["special"]
        if before and after and before.special and not after.special and can_say_special and view.old.format != "GGUF"
        else []
    )


def _is_word(view: View, text: str) -> bool:
    special = any(text in side.added_by_text and side.added_by_text[text].special for side in (view.old, view.new))
    return not _MARKER.fullmatch(text) and (text.isalnum() or not special)


def _moves_only_offsets(case: Case, change: Change, text: str) -> bool:
    """lstrip and rstrip take in whitespace, which cannot matter where the first thing done with it is to drop it."""
    view = change.view
    for side in (view.old, view.new):
        drops = pipeline.pre_tokenizer(side)[:1] in ([{"type": "WhitespaceSplit"}], [{"type": "Whitespace"}])
        keeps = all(step["type"] in _KEEP_WHITESPACE for step in pipeline.normalizer(side))
        if not (change.old[text].keys() <= {"lstrip", "rstrip"} and drops and keeps) or any(
            each != each.strip() for each in side.added_by_text
        ):
            return False
    # A character map is data, so the argument is checked against every whitespace character.
    return search.find_cut(case, view, (f"a{space}{text}{space}b" for space in WHITESPACE)) is None


def _draft(case: Case, rule: str, found: list[Change], consequence: str, roles: set[str | None] | None = None) -> Draft:
    change, witness = shown(found, lambda each: _witness(case, each))
    tokens = {text for each in found for text in each.old}
    subject = f"{counted(len(tokens), 'token')} {by_count(len(tokens), 'has', 'have')} other flags"
    ending = (
        f", {consequence.format(by_count(len(tokens), 'it', 'them'))}."
        if witness
        else ", and no text was found that shows it."
    )
    # Giving a token a role makes it special, and a class brings its own roles.
    by_role = tokens <= (roles or set()) and all(each.view.new.transformers for each in found)
    echoes = {"role-changed", "class-changed"} if by_role else VOCABULARY_RULES if witness is None else ()
    return Draft(
        rule,
        subject + ending,
        [each[1:] for each in found],
        _added(change).spot
        if any(text in change.view.new.added_by_text for text in change.old)
        else change.view.new.spot(next(iter(change.old))),
        witness,
        _rows(change),
        len(tokens),
        witness is None,
        echoes,
    )


def _added(change: Change) -> Added:
    return next(change.view.new.added_by_text[text] for text in change.old if text in change.view.new.added_by_text)


def _rows(change: Change) -> tuple[str, ...]:
    def what(old: Flags, new: Flags) -> str:
        names = {"matched": "matched whole"}
        return ", ".join(f"{names.get(flag, flag)} {data(old[flag])} → {data(new[flag])}" for flag in old)

    return table((token(change.view.new, text), what(flags, change.new[text])) for text, flags in change.old.items())


def _witness(case: Case, change: Change) -> Witness | None:
    view, tried = change.view, list(islice(change.old, _TRIED_TOKENS))
    if not search.runs(case, view):
        return None
    ids = {side.ids[text] for side in (view.old, view.new) for text in tried}
    cuts = search.cuts_differently(case, view)

    def uses_token(candidates: list[str]) -> list[bool]:
        return [
            any(isinstance(side, list) and not ids.isdisjoint(side) for side in pair)
            for pair in search.outputs(case, view, "encode", candidates, False)
        ]

    matched = [text for text in tried if change.old[text].keys() - {"special", "control"}]
    longer = (
        word
        for text in matched
        if "matched" in change.old[text]
        for word in islice((each for each in texts.vocabulary(view.old) if text in each), 50)
    )
    others = (
        text + other[cut:] for text in matched for other in islice(view.new.added_by_text, 200) for cut in (0, 1, 2)
    )
    candidates = chain((each for text in matched for each in probes.around(text)), longer, others)
    found = search.find_text(case, view, candidates, search.both(cuts, uses_token))
    steady = [[view.new.ids[text]] for text in tried if view.old.ids[text] == view.new.ids[text]]
    return found or search.find_decoding(case, view, steady, skip_special=True)


def _split_special(case: Case) -> Iterator[Draft]:
    view = case.resolved
    if view and view.old.split_special != view.new.split_special:
        witness = search.find_cut(case, view, [each.text for each in view.new.added if each.special])
        message = f"split_special_tokens is now {data(view.new.split_special)}, so the text of special tokens is {'no longer' if view.new.split_special else 'now'} matched whole."
        evidence: Any = ["split_special_tokens", view.new.split_special]
        yield Draft(
            "token-flags-changed",
            message,
            evidence,
            case.setting_spot("split_special_tokens"),
            witness,
            unproven=witness is None,
        )
