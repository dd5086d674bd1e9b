"""How added tokens are matched and decoded."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, islice

from tokcompat.core.contract import Added, Contract
from tokcompat.core.findings import Witness
from tokcompat.core.fingerprints import Named
from tokcompat.core.phrasing import counted
from tokcompat.core.verdict import Verdict
from tokcompat.formats.canonical import pipeline
from tokcompat.formats.canonical.tables import FLAGS
from tokcompat.formats.side_files import TOKEN_LISTS
from tokcompat.formats.vocab_files import WHITESPACE
from tokcompat.rules.framing import OFFSETS_CHANGED
from tokcompat.rules.rule import Cause, Draft, Rule, by_count, data, table, token
from tokcompat.rules.stages import Difference, shown
from tokcompat.rules.vocabulary import is_retrained
from tokcompat.runtimes.case import Case, View
from tokcompat.witness import search, texts
from tokcompat.witness.sweep import is_promoted_word

WORD_MATCHING_CHANGED = Rule(
    "word-matching-changed",
    Verdict.INCOMPATIBLE,
    summary="An ordinary word of the vocabulary became an added token, or stopped being one.",
    why="An added token is cut out before anything else, even from the middle of a longer word.",
    before='"the" is an ordinary token, and "other" is one token',
    after='"the" is an added token, and "other" is cut into o, the, r',
    action="Restore the list of added tokens, or fine-tune with the new one and declare it (tokcompat bump).",
    reports=Cause.WORD_MATCHING,
)
TOKEN_FLAGS_CHANGED = Rule(
    "token-flags-changed",
    Verdict.CONDITIONALLY_COMPATIBLE,
    summary="An added token's flags or its type in a GGUF changed, or it is no longer matched whole, or newly is.",
    why="Flags decide whether the token is recognised, what happens to spaces beside it, and whether decoding "
    "drops it.",
    before='"<tool_call>" is not special, and decoding keeps it',
    after='"<tool_call>" is special, and skip_special_tokens drops it',
    action="Restore the flags, or check prompts and output parsers that use the token and declare it (tokcompat bump).",
    reports=Cause.FLAGS,
)

_MARKER = re.compile(r"\s*▁?(<.+>|\[.+\]|__.+__)\s*", re.S)
_TRIED_TOKENS = 30
# None of these turns whitespace into anything but whitespace.
_KEEP_WHITESPACE = re.compile(r"CleanText|SpaceChinese|Strip(Marks|Accents)?|Lowercase|NFK?[CD]|Nmt|Precompiled")


Flags = dict[str, bool]

_NAMES = ("matched", *FLAGS)
# The argument takes quadratic time, and is not attempted past these.
_LONGEST_ARGUED, _MOST_ARGUED = 256, 4000


def check(case: Case) -> Iterator[Draft]:
    roles = {text for view in case.views for side in (view.old, view.new) for text in side.roles.values()}
    offsets, rest = _partition(flag_changes(case), lambda change, text: _moves_only_offsets(case, change, text))
    words, markers = _partition(
        rest, lambda change, text: text not in roles and _is_ordinary_on_one_side(change.view, text)
    )
    if words:
        draft = _draft(case, words)
        if not words[0].view.can_run or (draft.witness and draft.witness.kind == "encode"):
            tokens = counted(draft.count, "ordinary token")
            message = f"{tokens} joined or left the added tokens, so ordinary text is cut differently."
            draft = replace(draft, rule=WORD_MATCHING_CHANGED, message=message)
        yield draft
    if markers:
        draft = _draft(case, markers)
        # Giving a token a role makes it special, and a class brings its own roles.
        by_role = all(change.view.new.reader and change.old.keys() <= roles for change in markers)
        yield replace(draft, caused_by=Cause.ROLE | Cause.CLASS) if by_role else draft
    if offsets:
        message = "Added tokens take in other whitespace, which this pipeline drops anyway, so only offsets move."
        spot = offsets[0].view.new.added_spot(next(iter(offsets[0].new)))
        yield Draft(OFFSETS_CHANGED, message, [change.evidence for change in offsets], spot, samples=_rows(offsets[0]))
    yield from _split_special(case)
    yield from _no_longer_listed(case, reported={text for change in (*words, *markers) for text in change.old})


def _partition(
    found: list[Difference], test: Callable[[Difference, str], bool]
) -> tuple[list[Difference], list[Difference]]:
    """The changes to the tokens that pass the test, and to the rest."""
    groups: dict[bool, list[Difference]] = {True: [], False: []}
    for change in found:
        results = {text: test(change, text) for text in change.old}
        for result in set(results.values()):
            old, new = ({text: side[text] for text in side if results[text] == result} for side in change[1:])
            groups[result].append(Difference(change.view, old, new))
    return groups[True], groups[False]


def _is_ordinary_on_one_side(view: View, text: str) -> bool:
    return (text in view.old.added_by_text) != (text in view.new.added_by_text) and not _MARKER.fullmatch(text)


def _moves_only_offsets(case: Case, change: Difference, text: str) -> bool:
    """Whether only lstrip or rstrip changed, in a pipeline that drops the whitespace that they take in anyway."""
    view = change.view
    if not change.old[text].keys() <= {"lstrip", "rstrip"}:
        return False
    for side in (view.old, view.new):
        drops = pipeline.pre_tokenizer(side)[:1] in ([{"type": "WhitespaceSplit"}], [{"type": "Whitespace"}])
        keeps = all(_KEEP_WHITESPACE.fullmatch(step["type"]) for step in pipeline.normalizer(side))
        # A character map rewrites whitespace together with a mark that follows it.
        keeps &= "rstrip" not in change.old[text] or all(
            step["type"] != "Precompiled" for step in pipeline.normalizer(side)
        )
        if not (drops and keeps) or any(each != each.strip() for each in side.added_by_text):
            return False
    # A character map is data, so the argument is checked against every whitespace character.
    return search.find_cut(case, view, (f"a{space}{text}{space}b" for space in WHITESPACE)) is None


def _draft(case: Case, found: list[Difference]) -> Draft:
    change, witness = shown(found, lambda each: _witness(case, each))
    count = len({text for each in found for text in each.old})
    effect = f"so text with {by_count(count, 'it', 'them')} is encoded or decoded differently"
    is_proven = bool(witness or not change.view.can_run)
    effect += f" in {change.view.new.reader_name}" if not change.view.can_run else ""
    effect = effect if is_proven else "and no text was found that shows it"
    return Draft(
        TOKEN_FLAGS_CHANGED,
        f"{counted(count, 'token')} {by_count(count, 'has', 'have')} other flags, {effect}.",
        [each.evidence for each in found],
        change.view.new.added_spot(next(iter(change.new))),
        witness,
        _rows(change),
        count,
        unproven=not is_proven,
        caused_by=Cause.NONE if is_proven else Cause.VOCABULARY,
    )


def _rows(change: Difference) -> tuple[str, ...]:
    def what(old: Flags, new: Flags) -> str:
        names = {"matched": "matched whole"}
        return ", ".join(f"{names.get(flag, flag)} {data(old[flag])} → {data(new[flag])}" for flag in old)

    return table((token(change.view.new, text), what(flags, change.new[text])) for text, flags in change.old.items())


def _witness(case: Case, change: Difference) -> Witness | None:
    view, tried = change.view, list(islice(change.old, _TRIED_TOKENS))
    if not search.runs(case, view):
        return None
    ids = {side.ids[text] for side in (view.old, view.new) for text in tried}

    def uses_token(candidates: list[str]) -> list[bool]:
        pairs = case.encode(view, candidates)
        return [any(isinstance(side, list) and not ids.isdisjoint(side) for side in pair) for pair in pairs]

    promoted = [text for text in tried if _is_ordinary_on_one_side(view, text)]
    matched = [text for text in tried if text in promoted or change.old[text].keys() - {"special", "control"}]
    candidates = chain(
        (each for text in matched for each in texts.around(text)),
        texts.reaching(view.old, promoted),
        (each for text in promoted for each in texts.reaching(view.old, islice(_overlapping(view, text), 100))),
        # Where two added tokens overlap, flags decide which is cut out first.
        (
            each
            for text in matched
            for other in islice(view.new.added_by_text, 200)
            for each in (text + other, other + text, text + other[1:], text + other[2:])
        ),
    )
    found = search.find(search.cutting(case, view), candidates, uses_token)
    steady = [[view.new.ids[text]] for text in tried if view.old.ids[text] == view.new.ids[text]]
    return found or search.find(search.decoding(case, view, skip_special=True), steady)


def _overlapping(view: View, text: str) -> Iterator[str]:
    """Strings in which a token of the vocabulary holds this one, or lies across one of its ends."""
    yield from (word for word in view.old.vocab if text in word)
    for cut in range(1, len(text)):
        yield from (word + text[cut:] for word in view.old.vocab if word.endswith(text[:cut]))
        yield from (text[:cut] + word for word in view.old.vocab if word.startswith(text[cut:]))


def _no_longer_listed(case: Case, reported: set[str]) -> Iterator[Draft]:
    """transformers takes all_special_ids from the config's list and the roles, whatever a token's own flag says."""
    view = case.resolved
    if view is None:
        return
    dropped = (
        view.old.extra_special
        - view.new.extra_special
        - {*view.old.roles.values(), *view.new.roles.values()}
        - reported
    )
    if kept := sorted(dropped & view.new.ids.keys()):
        key = next((key for key in TOKEN_LISTS if key in case.new.settings), TOKEN_LISTS[0])
        yield Draft(
            TOKEN_FLAGS_CHANGED,
            f"{counted(len(kept), 'token')} left the list of special tokens, so masks and filters that go by "
            f"all_special_ids take {by_count(len(kept), 'it', 'them')} for ordinary text.",
            Named("all_special_ids", kept),
            case.setting_spot(key),
            samples=table((token(view.new, text), "no longer listed") for text in kept),
            count=len(kept),
            caused_by=Cause.CLASS | Cause.RETRAINING,
        )


def _split_special(case: Case) -> Iterator[Draft]:
    view, key = case.resolved, "split_special_tokens"
    if view and view.old.split_special != view.new.split_special:
        witness = search.find_cut(case, view, [each.text for each in view.new.added if each.special])
        effect = "no longer" if view.new.split_special else "now"
        message = f"{key} is now {data(view.new.split_special)}, so special tokens are {effect} matched whole in text."
        yield Draft(
            TOKEN_FLAGS_CHANGED,
            message,
            Named(key, view.new.split_special),
            case.setting_spot(key),
            witness,
            unproven=witness is None,
        )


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
    """Whether the token's `normalized` flag can matter with no normalizer. Tokens without it are cut out first, which
    shows only where two can claim the same text, or where one token's flags look at the edge of another."""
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
