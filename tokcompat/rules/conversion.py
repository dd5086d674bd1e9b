"""A sweep of both sides, for what no comparison of their parts can settle."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from tokcompat.core.contract import Spot
from tokcompat.core.fingerprints import Changed
from tokcompat.core.json_types import JsonObject
from tokcompat.core.phrasing import counted
from tokcompat.core.verdict import Verdict
from tokcompat.formats import ranks
from tokcompat.formats.canonical import pipeline
from tokcompat.formats.canonical.options import effective_options
from tokcompat.formats.canonical.pipeline import Step
from tokcompat.rules import model
from tokcompat.rules.flags import is_promoted_word
from tokcompat.rules.model import MODEL_CHANGED
from tokcompat.rules.rule import Cause, Draft, Rule, Swept, changes, data, reporting
from tokcompat.rules.stages import DECODER_CHANGED, step_changes
from tokcompat.rules.vocabulary import is_retrained
from tokcompat.runtimes.case import CUTTING_PARTS, Case, View, can_lend, lone_pattern
from tokcompat.witness import search, texts

CONVERSION_DIFFERS = Rule(
    "conversion-differs",
    Verdict.INCOMPATIBLE,
    summary="A conversion to another format cuts text differently.",
    why="Converters fill in defaults and drop what the new format cannot say, and nothing reports it.",
    before='tokenizer.model cuts "2024" into 202, 4',
    after='the tokenizer.json made from it cuts "2024" into 20, 24',
    action="Fix the conversion until the input shown gives the same IDs, or declare it (tokcompat bump).",
    reports=Cause.CONVERSION,
)


# Beside marks, these join the character before them in one grapheme: vowels of Thai and Lao, jamo, voicing, skin tones.
_JOINS = re.compile("[\u0e33\u0eb3\u1100-\u11ff\uff9e\uff9f\U0001f3fb-\U0001f3ff]")


class _Pipeline(NamedTuple):
    format: str
    normalizer: list[Step]
    pre_tokenizer: list[Step]
    options: JsonObject


def follow_up(case: Case, found: Sequence[Draft]) -> Iterator[Draft | Swept]:
    view = case.own
    if (
        is_retrained(view)
        or view.shows_unstated
        or not can_sweep(view)
        or any(draft.witness or not view.across for draft in reporting(found, Cause.CUTTING | Cause.FLAGS))
    ):
        return
    if view.same_format:
        # The canonical forms are equal, so this should find nothing. If it does, the library is right.
        witness = search.find_cut(case, view, texts.PROBES)
        message = "The library cuts text differently, though no single part of the file accounts for it."
        yield from [Draft(MODEL_CHANGED, message, _evidence(view), Spot(view.new.file), witness)] if witness else ()
        return
    case.progress("Sweeping both formats with the same texts")
    swept = 0

    def counting(candidates: Iterable[str]) -> Iterator[str]:
        nonlocal swept
        for swept, text in enumerate(candidates, 1):  # noqa: B007
            yield text

    what = "the built-in probes and the vocabulary's tokens"
    candidates = chain(texts.common(case, view), texts.vocabulary(view.old))
    if view.across:
        what = "the built-in probes, the vocabulary's tokens, short mixed strings and every character"
        stages = [pipeline.normalizer(side) + pipeline.pre_tokenizer(side) for side in (view.old, view.new)]
        characters = (part for chunk in texts.every_character() for part in _comparable_parts(view, chunk))
        candidates = chain(candidates, texts.for_steps(*stages), texts.short_strings(), characters)
    witness = search.find_cut(case, view, counting(comparable(view, candidates)))
    if witness is None:
        if drafts := _merged_otherwise_by_the_class(case):
            yield from drafts
            return
        yield from _patterns_apart(case, view) or _decoding(case, view)
        yield Swept(f"{counted(swept, 'text')} got the same IDs from both formats: {what}.")
    else:
        message = f"The {view.new.format} cuts text differently from the {view.old.format}."
        yield Draft(CONVERSION_DIFFERS, message, _evidence(view), Spot(view.new.file), witness, _likely_causes(view))


def can_sweep(view: View) -> bool:
    """A stand-in that could not be borrowed from the other side would differ from it for no real reason."""
    pairs = ((view.old, view.new), (view.new, view.old))
    lent = all(not side.unknown & CUTTING_PARTS or can_lend(side, other) for side, other in pairs)
    return lent and view.states("merges") and view.states("vocabulary")


def comparable(view: View, candidates: Iterable[str]) -> Iterator[str]:
    """Without texts on which the two libraries differ by design, however faithful the conversion."""
    pairs = ((view.old, view.new), (view.new, view.old))
    # An ordinary word that only one side matches whole is a real difference.
    added = {text for side, other in pairs for text in side.added_by_text if not is_promoted_word(text, other)}
    starts = {text[0] for text in added}
    with_pieces = view.old.library.has_typed_pieces != view.new.library.has_typed_pieces
    mapped = any(step["type"] == "Precompiled" for step in pipeline.normalizer(view.old))
    for text in candidates:
        folded = unicodedata.normalize("NFKC", text) if with_pieces else text
        if not starts.isdisjoint(text + folded) and any(each in text or each in folded for each in added):
            continue
        if not (with_pieces and _libraries_differ(text, mapped)):
            yield text


def _libraries_differ(text: str, mapped: bool) -> bool:
    if "\x85" in text or "▁" in text or "<0x" in text:
        return True
    # tokenizers applies a character map to whole graphemes, and sentencepiece to the longest match.
    return mapped and any(
        unicodedata.category(each) in ("Mn", "Mc", "Me", "Cf") or _JOINS.match(each) for each in text[1:]
    )


def _comparable_parts(view: View, chunk: str) -> list[str]:
    """One character that cannot be compared should not take its neighbours with it."""
    return [chunk] if any(comparable(view, [chunk])) else [chunk[index] for index in range(0, len(chunk), 2)]


def _merged_otherwise_by_the_class(case: Case) -> list[Draft]:
    """transformers 5 orders a SentencePiece model's merges by ID, where sentencepiece and release 4 go by score."""
    view = case.resolved
    if view is None or "ScoredBPE" not in (case.own.old.algorithm, case.own.new.algorithm) or view.across:
        return []
    diff = model.merge_diff(view)
    witness = search.find_cut(case, view, model.merge_suspects(view, diff)) if diff else None
    if witness is None:
        return []
    message = (
        "The two files agree, but not as transformers 5 reads them: it orders a SentencePiece model's merges by ID, "
        "not by score."
    )
    action = "Save the tokenizer with the transformers that the model was trained with, or declare it (tokcompat bump)."
    return [Draft(CONVERSION_DIFFERS, message, _evidence(view), Spot(view.new.file), witness, action=action)]


def _patterns_apart(case: Case, view: View) -> list[Draft]:
    """tokenizers 1.0 takes some patterns for well-known ones that they only resemble, so tiktoken tries both too."""
    ranked = next((side for side in (view.old, view.new) if side.library.has_one_pattern), None)
    old, new = lone_pattern(view.old), lone_pattern(view.new)
    if ranked is None or old is None or new is None or old == new:
        return []
    apart = View(*(ranked.edited(stages=ranks.stages(pattern)) for pattern in (old, new)))
    witness = search.find_cut(case, apart, comparable(view, chain(texts.PROBES, texts.short_strings())))
    if witness is None:
        return []
    message = f"The two patterns cut {data(witness.input)} differently in tiktoken, though not in this tokenizers."
    spot = Spot(view.new.file, ("pre_tokenizer",))
    return [Draft(CONVERSION_DIFFERS, message, _evidence(view), spot, samples=_likely_causes(view), unproven=True)]


def _decoding(case: Case, view: View) -> list[Draft]:
    """Text that both formats encode alike should come back alike, unless one of them has no decoder to speak of."""
    if not (view.across and view.states("decoder")) or view.tokens:
        return []
    unknown = {side.ids.get(side.options.get("unk_token") or "") for side in (view.old, view.new)}
    encoded = case.pool.engine(view.old).encode(
        [text for text in islice(comparable(view, texts.PROBES), 100) if text == text.strip()]
    )
    sequences = [ids for ids in encoded if isinstance(ids, list) and ids and unknown.isdisjoint(ids)]
    for ids, (old, new) in zip(sequences, case.decode(view, sequences, False), strict=True):
        if old != new:
            witness = search.witness(view, "decode", ids, old, new, skip_special_tokens=False)
            evidence = Changed(pipeline.decoder(view.old), pipeline.decoder(view.new))
            return [
                Draft(
                    DECODER_CHANGED,
                    f"The {view.new.format} decodes the same IDs to other text.",
                    evidence,
                    Spot(view.new.file, ("decoder",)),
                    witness,
                )
            ]
    return []


def _likely_causes(view: View) -> tuple[str, ...]:
    fallback = [bool(side.options.get("byte_fallback")) for side in (view.old, view.new)]
    if fallback[0] != fallback[1]:
        return changes([("byte_fallback", fallback[0], fallback[1])])
    old, new = (pipeline.normalizer(side) + pipeline.pre_tokenizer(side) for side in (view.old, view.new))
    return step_changes(old, new) if old != new else ()


def _evidence(view: View) -> list[_Pipeline]:
    return [
        _Pipeline(side.format, pipeline.normalizer(side), pipeline.pre_tokenizer(side), effective_options(side))
        for side in (view.old, view.new)
    ]
