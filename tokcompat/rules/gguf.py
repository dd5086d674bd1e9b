"""What llama.cpp makes of a GGUF that no other format can say: its token types, its names and its space prefix."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from tokcompat.core.contract import Bundle, Contract, Spot
from tokcompat.core.json_types import Json
from tokcompat.core.phrasing import counted
from tokcompat.formats import gguf
from tokcompat.rules.conversion import CONVERSION_DIFFERS
from tokcompat.rules.evidence import KeyChanged, Named
from tokcompat.rules.flags import TOKEN_FLAGS_CHANGED, is_promoted_word
from tokcompat.rules.roles import ROLE_CHANGED
from tokcompat.rules.rule import Draft, changes, table, token
from tokcompat.runtimes.case import Case, View
from tokcompat.witness import search

# llama.cpp's converter types these CONTROL whatever the folder says.
_LOOKS_SPECIAL = re.compile(r"<\|.*\|>|<｜.*｜>|<unused.*>|<pad>|<mask>|<2mass>|\[@BOS@\]", re.S)
_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")
_AS_TEXT, _AS_BYTE, _AS_NOTHING = "its text", "a byte", "nothing"
_PRINTED = {gguf.NORMAL: _AS_TEXT, gguf.USER_DEFINED: _AS_TEXT, gguf.BYTE: _AS_BYTE}


def check(case: Case) -> Iterator[Draft]:
    old, new = case.old.own, case.new.own
    if old.format == new.format == "GGUF":
        yield from _retyped(old, new)
        yield from () if case.is_judged_alone else _stripping(case)
        yield from _decoder_start(old, new)
    elif new.format == "GGUF":
        yield from conversion_flaws(case, case.old, new)


def conversion_flaws(case: Case, original: Bundle, converted: Contract) -> Iterator[Draft]:
    """What a sweep cannot find, since there the GGUF borrows the original's pipeline."""
    yield from _mistyped(original, converted)
    if not case.is_judged_alone:
        yield from _space_prefix(case, View(original.own, converted))


def _printed(contract: Contract) -> dict[str, str]:
    """What llama.cpp writes when the model emits each token."""
    types = gguf.token_types(contract)
    return {text: _PRINTED.get(types.get(text, gguf.NORMAL), _AS_NOTHING) for text in contract.vocab}


def _retyped(old: Contract, new: Contract) -> Iterator[Draft]:
    before, after = _printed(old), _printed(new)
    # Other rules report added and UNUSED tokens.
    reported = {text for side in (old, new) for text in (*side.added_by_text, *side.piece_types)}
    rows = [(text, before[text], now) for text, now in after.items() if before.get(text, now) != now]
    yield from _prints_differently(new, [row for row in rows if row[0] not in reported])


def _mistyped(original: Bundle, converted: Contract) -> Iterator[Draft]:
    source = original.effective
    if "added" in source.unknown | converted.unknown:
        return
    special = {each.text for side in (original.own, source) for each in side.added if each.special}
    exempt = {*special, *source.roles.values(), *source.piece_types, source.options.get("unk_token")}
    rows = []
    for text, printed in _printed(converted).items():
        if text in exempt or text not in source.ids or _LOOKS_SPECIAL.fullmatch(text):
            continue
        is_byte = source.options.get("byte_fallback") and _BYTE_TOKEN.fullmatch(text)
        meant = _AS_BYTE if is_byte else _AS_TEXT
        # A word that only the GGUF matches whole has a finding of its own.
        if printed != meant and not (text in converted.added_by_text and is_promoted_word(text, source)):
            rows.append((text, meant, printed))
    yield from _prints_differently(converted, rows)


def _prints_differently(contract: Contract, rows: list[tuple[str, str, str]]) -> Iterator[Draft]:
    if rows:
        yield Draft(
            TOKEN_FLAGS_CHANGED,
            f"The GGUF's token types change what llama.cpp prints for {counted(len(rows), 'token')}.",
            Named("token_type", sorted(rows)),
            Spot(contract.file),
            samples=table((token(contract, text), f"{old} → {new}") for text, old, new in rows),
            count=len(rows),
            apart=True,
        )


def _stripping(case: Case) -> Iterator[Draft]:
    old, new = case.own.old, case.own.new
    before, after = gguf.stripping(old), gguf.stripping(new)
    shared = (text for text in new.added_by_text if text in old.added_by_text)
    rows = [(text, before.get(text), after.get(text)) for text in shared if before.get(text) != after.get(text)]
    if not rows:
        return
    view = View(_with_flags(old, before), _with_flags(new, after))
    names = [(key, old.metadata.get(key), new.metadata.get(key)) for key in gguf.STRIPPING_KEYS]
    # A word does not stand beside the token, where it could be cut differently for another reason.
    candidates = [f"{text} \n" if "rstrip" in flags else f"\n {text}" for text, *flags in rows[:20]]
    yield Draft(
        TOKEN_FLAGS_CHANGED,
        f"llama.cpp goes by the model's name or architecture to drop whitespace beside special tokens, and now does "
        f"otherwise for {counted(len(rows), 'token')}.",
        Named("stripping", sorted(rows)),
        Spot(new.file),
        search.find_cut(case, view, candidates),
        changes(row for row in names if row[1] != row[2]),
        len(rows),
        apart=True,
    )


def _with_flags(contract: Contract, flags: dict[str, str]) -> Contract:
    added = (
        replace(each, lstrip=flags.get(each.text) == "lstrip", rstrip=flags.get(each.text) == "rstrip")
        for each in contract.added
    )
    return contract.edited(added=tuple(added))


def _decoder_start(old: Contract, new: Contract) -> Iterator[Draft]:
    def start(side: Contract) -> Json:
        return side.metadata.get(f"{side.metadata.get('general.architecture')}.decoder_start_token_id")

    if start(old) != start(new):
        rows = [KeyChanged("decoder_start_token_id", start(old), start(new))]
        message = "llama.cpp starts the decoder with another token, which the weights do not expect."
        yield Draft(ROLE_CHANGED, message, rows, Spot(new.file), samples=changes(rows), apart=True)


def _space_prefix(case: Case, view: View) -> Iterator[Draft]:
    """SentencePiece models put ▁ before a text's first word, or do not."""
    if view.new.algorithm not in ("ScoredBPE", "Unigram") or "pre_tokenizer" in view.old.unknown:
        return
    words = (text[1:] for text in view.old.vocab if re.fullmatch("▁[a-z]+", text) and text in view.new.vocab)
    for word in islice(words, 1) if search.runs(case, view) else ():
        witness = search.encoding(case, view, word)
        old, new = _starts_with_mark(view.old, witness.old), _starts_with_mark(view.new, witness.new)
        if old != new:
            yield Draft(
                CONVERSION_DIFFERS,
                f"llama.cpp puts {'a' if new else 'no'} space before the text, unlike the {view.old.format}. "
                f"Set tokenizer.ggml.add_space_prefix to {str(old).lower()}.",
                KeyChanged("add_space_prefix", old, new),
                Spot(view.new.file),
                witness,
                apart=True,
            )


def _starts_with_mark(contract: Contract, ids: object) -> bool:
    return isinstance(ids, list) and any(contract.tokens.get(id, "").startswith("▁") for id in ids[:1])
