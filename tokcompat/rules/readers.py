"""What particular readers make of the files: old releases of the libraries, llama.cpp and mistral-common."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from tokcompat.core.contract import Bundle, Contract, Spot
from tokcompat.core.errors import BrokenFile
from tokcompat.core.fingerprints import KeyChanged, Named
from tokcompat.core.json_types import Json
from tokcompat.core.names import TEMPLATE_FOLDER
from tokcompat.core.phrasing import counted
from tokcompat.core.verdict import Verdict
from tokcompat.formats import gguf, tekken
from tokcompat.formats.canonical.pipeline import flatten
from tokcompat.formats.documents import RESAVE
from tokcompat.formats.side_files import CONFIG, MODEL_CONFIG, TEMPLATE_FILE, count_sentinels
from tokcompat.rules.conversion import CONVERSION_DIFFERS
from tokcompat.rules.flags import TOKEN_FLAGS_CHANGED
from tokcompat.rules.roles import ROLE_CHANGED
from tokcompat.rules.rule import Draft, Rule, changes, data, table, token
from tokcompat.rules.stages import DECODER_CHANGED
from tokcompat.runtimes.case import Case, View
from tokcompat.witness import search
from tokcompat.witness.sweep import is_promoted_word

READER_TOO_OLD = Rule(
    "reader-too-old",
    Verdict.CONDITIONALLY_COMPATIBLE,
    summary="The files need a newer library than policy.readers allows, or than the repository pins.",
    why="Servers and users on the older release fail to load the tokenizer, or load it without its template.",
    before='merges are saved as "a b", and policy.readers names tokenizers 0.19',
    after='merges are saved as ["a", "b"], which takes tokenizers 0.20',
    action="Save the files with the older library, or upgrade the readers and declare it (tokcompat bump).",
)
READER_RAISED = Rule(
    "reader-raised",
    Verdict.COMPATIBLE,
    summary="The files need a newer library than before, within what policy.readers allows.",
    why="Nothing changes for the readers that the policy names, but older ones can no longer load everything.",
    before='merges are saved as "a b"',
    after='merges are saved as ["a", "b"], which takes tokenizers 0.20',
    action="If older readers matter, name them in policy.readers.",
)


# llama.cpp's converter types these CONTROL whatever the folder says.
_LOOKS_SPECIAL = re.compile(r"<\|.*\|>|<｜.*｜>|<unused.*>|<pad>|<mask>|<2mass>|\[@BOS@\]", re.S)
_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")
_AS_TEXT, _AS_BYTE, _AS_NOTHING = "its text", "a byte", "nothing"
_PRINTED = {gguf.NORMAL: _AS_TEXT, gguf.USER_DEFINED: _AS_TEXT, gguf.BYTE: _AS_BYTE}


class Requirement(NamedTuple):
    library: str
    version: str
    feature: str
    spot: Spot


def check(case: Case) -> Iterator[Draft]:
    if case.own.across:
        return
    old, new = list(needs(case.old)), list(needs(case.new))
    names_no_class = not (case.new.loader.declared or MODEL_CONFIG in case.new.side_files)
    if names_no_class and case.old.legacy and CONFIG in case.new.side_files and "tokenizer_class" in case.old.settings:
        new.append(Requirement("transformers", "5.0", "A folder that names no class", Spot(CONFIG)))
    for library, oldest in (
        ("tokenizers", case.options.oldest_tokenizers),
        ("transformers", case.options.oldest_transformers),
    ):
        if library == "transformers" and case.resolved is None:
            continue
        before = max((_parsed(need.version) for need in old if need.library == library), default=())
        raised = [need for need in new if need.library == library and _parsed(need.version) > before]
        if raised:
            need = max(raised, key=lambda each: _parsed(each.version))
            allowed = _parsed(need.version) <= _parsed(oldest)
            message = f"{need.feature} needs {library} {need.version} or later"
            message += "." if allowed else f", but {library} {oldest} has to read the files."
            evidence = Named(library, sorted(each.feature for each in raised))
            yield Draft(READER_RAISED if allowed else READER_TOO_OLD, message, evidence, need.spot)


def needs(bundle: Bundle) -> Iterator[Requirement]:
    """The features of a side's files that an older release either refuses or, worse, ignores."""
    if bundle.own.format.startswith("tokenizer.json"):
        yield from (
            Requirement("tokenizers", version, feature, Spot(bundle.own.file, keys))
            for version, feature, keys in _file_features(bundle.own)
        )
    config = bundle.side_files.get(CONFIG, {})
    if config.get("tokenizer_class") == "TokenizersBackend":
        yield Requirement("transformers", "5.0", "The class TokenizersBackend", Spot(CONFIG, ("tokenizer_class",)))
    if isinstance(config.get("extra_special_tokens"), list):
        yield Requirement(
            "transformers", "5.0", "A list in extra_special_tokens", Spot(CONFIG, ("extra_special_tokens",))
        )
    sentinels = count_sentinels(config.get("additional_special_tokens"))
    if sentinels and config.get("extra_ids") not in (None, 0, sentinels):
        yield Requirement(
            "transformers",
            "5.0",
            "An extra_ids other than the number of sentinels listed",
            Spot(CONFIG, ("extra_ids",)),
        )
    for template in (bundle.templates or {}).values():
        if template.spot.file == TEMPLATE_FILE and not config.get("chat_template"):
            yield Requirement("transformers", "4.47", "A chat template in a file of its own", template.spot)
        elif template.spot.file.startswith(f"{TEMPLATE_FOLDER}/"):
            yield Requirement("transformers", "4.52", "A named chat template in a file of its own", template.spot)


def _file_features(own: Contract) -> Iterator[tuple[str, str, tuple[str, ...]]]:
    if own.format == "tokenizer.json 2.0":
        yield "1.0", "Format 2.0 of tokenizer.json", ("version",)
    if own.merges and re.match(rb"\[\s*\[", own.merges.raw):
        yield "0.20", "Writing merges as pairs", ("model", "merges")
    if own.options.get("ignore_merges"):
        yield "0.19.1", "ignore_merges", ("model", "ignore_merges")
    if own.options.get("byte_fallback"):
        yield "0.14" if own.algorithm == "Unigram" else "0.13.3", "Byte fallback", ("model", "byte_fallback")
    for stage in ("normalizer", "pre_tokenizer", "decoder"):
        for step in flatten(own.stages.get(stage)):
            if step["type"] == "Metaspace" and "add_prefix_space" not in step:
                yield "0.19", "Metaspace without add_prefix_space", (stage,)
            elif (stage, step["type"]) == ("normalizer", "ByteLevel"):
                yield "0.20", "The ByteLevel normalizer", (stage,)
            elif step["type"] == "FixedLength":
                yield "0.21.2", "The FixedLength pre-tokenizer", (stage,)


def _parsed(version: str) -> tuple[int, ...]:
    return (*map(int, re.findall(r"\d+", version)), 0, 0, 0)[:3]


def check_gguf(case: Case) -> Iterator[Draft]:
    old, new = case.old.own, case.new.own
    if old.format == new.format == "GGUF":
        yield from _retyped(old, new)
        yield from () if case.has_one_reader else _stripping(case)
        yield from _decoder_start(old, new)
    elif new.format == "GGUF":
        yield from conversion_flaws(case, case.old, new)


def conversion_flaws(case: Case, original: Bundle, converted: Contract) -> Iterator[Draft]:
    """The flaws of a converted GGUF that no sweep finds, since in a sweep it borrows the original's pipeline."""
    yield from _mistyped(original, converted)
    if not case.has_one_reader:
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


def check_tekken(case: Case) -> Iterator[Draft]:
    old, new = case.old.own, case.new.own
    if old.format == new.format == "tekken.json" and old.data != new.data:
        causes = tekken.refusals(new)
        if causes and (causes := causes - tekken.refusals(old)):
            error = BrokenFile(f"mistral-common cannot load the file: {min(causes)}.", RESAVE, case.new.path_of(new))
            raise error.but(side="new", revision=case.new.source.revision)
    wrong = tekken.misdecoded(old), tekken.misdecoded(new)
    if not any(wrong):
        return
    before, after = {**old.tokens, **wrong[0]}, {**new.tokens, **wrong[1]}
    if ids := sorted(id for id in wrong[0].keys() | wrong[1].keys() if before.get(id) != after.get(id)):
        rows = [(id, before.get(id), after.get(id)) for id in ids]
        yield Draft(
            DECODER_CHANGED,
            f"mistral-common decodes special tokens by their place in the list, not by rank, which gives other text "
            f"for {counted(len(ids), 'ID')}.",
            Named("special_tokens", rows),
            Spot(new.file, ("special_tokens",)),
            samples=table((f"ID {id}", f"{data(was)} → {data(now)}") for id, was, now in rows),
            count=len(ids),
            apart=True,
        )
