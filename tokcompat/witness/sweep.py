"""Sweeps: broad sets of inputs for two sides whose parts cannot be compared, and which inputs are fair to try."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice

from tokcompat.core.batching import batches
from tokcompat.core.contract import Contract
from tokcompat.core.findings import Witness
from tokcompat.core.json_types import Json
from tokcompat.formats.canonical import pipeline
from tokcompat.runtimes.case import CUTTING_PARTS, Case, View, can_lend
from tokcompat.witness import search, texts
from tokcompat.witness.unigram import tied_runs

_MARKERS_TRIED, _MARKERS_IN_CONTEXT = 2000, 24
# Some programs take one text a request, so short ones are joined.
_JOINED = 48
_DECODED_TOGETHER = 256
_LONGEST_WORD = 2000
# Beside marks, these join the character before them in one grapheme: vowels of Thai and Lao, jamo, voicing, skin tones.
_JOINS = re.compile("[\u0e33\u0eb3\u1100-\u11ff\uff9e\uff9f\U0001f3fb-\U0001f3ff]")


def can_sweep(view: View) -> bool:
    """Whether both sides run as they are meant to. A stand-in that could not be borrowed from the other side would
    differ from it for no real reason."""
    pairs = ((view.old, view.new), (view.new, view.old))
    lent = all(not side.unknown & CUTTING_PARTS or can_lend(side, other) for side, other in pairs)
    return lent and view.states("merges") and view.states("vocabulary")


def comparable(view: View) -> Callable[[str], bool]:
    """A test that fails the texts on which the two libraries differ by design, however faithful the conversion."""
    pairs = ((view.old, view.new), (view.new, view.old))
    # An ordinary word that only one side matches whole is a real difference.
    added = {text for side, other in pairs for text in side.added_by_text if not is_promoted_word(text, other)}
    starts = {text[0] for text in added}
    with_pieces = view.old.library.has_typed_pieces != view.new.library.has_typed_pieces
    mapped = any(step["type"] == "Precompiled" for step in pipeline.normalizer(view.old))

    def test(text: str) -> bool:
        folded = unicodedata.normalize("NFKC", text) if with_pieces else text
        if not starts.isdisjoint(text + folded) and any(each in text or each in folded for each in added):
            return False
        return not (with_pieces and _libraries_differ(text, mapped))

    return test


def is_promoted_word(text: str, other: Contract) -> bool:
    """Whether an added token is a word that `other` holds as an ordinary one. Only markers differ so by convention."""
    return text in other.vocab and text not in other.added_by_text and text.strip(" ▁").isalnum()


def for_formats(case: Case, view: View) -> Iterator[str]:
    """The comparable texts to try on a file and its conversion."""
    is_comparable = comparable(view)
    candidates = chain(texts.common(case, view), texts.vocabulary(view.old))
    if view.across:
        # One character that cannot be compared should not take its neighbours with it.
        chunks = ([chunk] if is_comparable(chunk) else chunk[::2] for chunk in texts.every_character())
        from_steps = texts.for_steps(*map(pipeline.cutting, (view.old, view.new)))
        candidates = chain(candidates, from_steps, texts.short_strings(), chain.from_iterable(chunks))
    return filter(is_comparable, candidates)


def for_programs(case: Case, view: View) -> Iterator[str]:
    """The texts to try on two real programs. The less they describe of themselves, the more there are."""
    yield from chain(texts.common(case, view), _markers(view))
    files = case.old.own, case.new.own
    yield from islice(texts.for_steps(*map(pipeline.cutting, files)), 3000)
    limits = {limit for each in files if (limit := each.options.get("max_input_chars_per_word"))}
    if len(limits) > 1:
        yield "a" * (min(*limits, _LONGEST_WORD) + 1)
    if view.old.algorithm == "Unigram" and view.old.scores != view.new.scores:
        yield from tied_runs(view.old.vocab)
    is_described = all(map(view.states, CUTTING_PARTS))
    if is_described and view.same_format and view.same_program:
        return
    # One character that both sides refuse would hide all the rest of a probe.
    yield from dict.fromkeys(word for text in texts.PROBES for word in text.split())
    yield from chain(texts.short_strings([1, 2]), _joined(texts.short_strings([3])))
    same_steps = pipeline.cutting(view.old) == pipeline.cutting(view.new)
    only_transformers = view.old.reader_name == view.new.reader_name == "transformers"
    # Two releases that describe one pipeline over the same merges draw no boundary inside a token apart.
    if not (is_described and same_steps and view.old.merges and view.same_merges and only_transformers):
        yield from _joined(texts.vocabulary(view.old))
    # transformers shows its patterns and character maps, or has none. Other programs keep theirs in code.
    if not only_transformers:
        yield from _joined(texts.short_strings([4]))
        # Two different programs each know the Unicode of their own year, so rare characters always differ.
        if view.same_reader and not is_described:
            yield from map("".join, batches(texts.varied_characters(), 8))


def framing(case: Case, view: View) -> Witness | None:
    """A text, a pair of texts or a translation's target around which the two sides put other tokens."""
    text, differ = texts.PAIR[0], view.tokens.cut_differently
    if differ(*(framed := case.encode(view, [text], framed=True)[0])):
        return search.witness(view, "encode", text, *framed, add_special_tokens=True)
    if not view.same_reader or not view.new.library.has_stages or view.new.format == "GGUF":
        return None
    ((old, new),) = case.outputs(view, lambda engine: engine.encode_pairs([texts.PAIR]))
    # Where the framing is stated, its own rule knows whether the model reads type IDs.
    retyped = view.same_program and not view.states("framing") and old.get("type_ids") != new.get("type_ids")
    if "ids" in old and "ids" in new and (retyped or differ(old["ids"], new["ids"])):
        return search.witness(view, "pair", list(texts.PAIR), old, new)
    (targets,) = case.outputs(view, lambda engine: engine.encode_targets([text]))
    return search.witness(view, "encode", text, *targets, text_target=True) if differ(*targets) else None


def decoding(case: Case, view: View, earlier: tuple[Case, View] | None = None) -> Witness | None:
    """IDs that the two sides decode to other text, though the `earlier` two decode them alike."""
    if view.across or not view.same_reader:
        # Programs differ by design in the spaces that they put back, so between two only lost text counts.
        words = [[each.id] for each in view.old.added if view.new.ids.get(each.text) == each.id and not each.special]
        question = replace(search.decoding(case, view), differ=_vanishes)
        return search.find(question, words[:_MARKERS_TRIED], earlier=earlier and search.decoding(*earlier))
    if not search.runs(case, view):
        return None
    from_the_files = islice(texts.for_steps(pipeline.decoder(case.old.own), pipeline.decoder(case.new.own)), 3000)
    sequences = steady_encodings(case, view, [*texts.PROBES, *islice(_markers(view), 300), *from_the_files], True)
    every_token = () if view.states("decoder") else steady_ids(view, view.old.tokens)
    for skip_special, more in ((False, batches(every_token, _DECODED_TOGETHER)), (True, ())):
        question, before = (
            search.decoding(case, view, skip_special),
            earlier and search.decoding(*earlier, skip_special),
        )
        if witness := search.find(question, chain(sequences, more), earlier=before):
            return witness
    return None


def steady_ids(view: View, ids: Iterable[int]) -> list[int]:
    """The old IDs whose tokens have neither gone nor moved, so that both sides should decode them alike."""
    return [id for id in ids if id not in view.tokens.new_id_of and id not in view.tokens.gone_ids]


def steady_encodings(case: Case, view: View, tried: list[str], framed: bool = False) -> list[list[int]]:
    """The `steady_ids` of each text, as the old side encodes it."""
    encoded = case.pool.engine(view.old).encode(tried, framed)
    return [steady for ids in encoded if isinstance(ids, list) and (steady := steady_ids(view, ids))]


def _vanishes(ids: Json, old: Json, new: Json) -> bool:
    return isinstance(old, str) and isinstance(new, str) and bool(old.strip()) and not new.strip()


def _libraries_differ(text: str, mapped: bool) -> bool:
    if "\x85" in text or "▁" in text or "<0x" in text:
        return True
    # tokenizers applies a character map to whole graphemes, and sentencepiece to the longest match.
    return mapped and any(
        unicodedata.category(each) in ("Mn", "Mc", "Me", "Cf") or _JOINS.match(each) for each in text[1:]
    )


def _markers(view: View) -> Iterator[str]:
    markers = list(dict.fromkeys(each.text for side in (view.old, view.new) for each in side.added))
    yield from (f"a {text} b{text}c" for text in markers[:_MARKERS_TRIED])
    yield from (text for marker in markers[:_MARKERS_IN_CONTEXT] for text in texts.around(marker)[:11])


def _joined(candidates: Iterable[str]) -> Iterator[str]:
    return map(" x,".join, batches(candidates, _JOINED))
