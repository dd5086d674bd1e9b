"""The same inputs through two real programs, for whatever their descriptions leave out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from itertools import chain, islice

from tokcompat.core.contract import Bundle
from tokcompat.core.findings import Witness
from tokcompat.core.json_types import Json
from tokcompat.core.phrasing import counted
from tokcompat.formats.canonical import pipeline
from tokcompat.runtimes.case import CUTTING_PARTS, Case, View
from tokcompat.templates.conversations import KINDS, WELL_FORMED
from tokcompat.templates.rendering import render
from tokcompat.witness import search, texts
from tokcompat.witness.unigram import tied_runs

_MARKERS_TRIED, _MARKERS_IN_CONTEXT = 2000, 24
# Some programs take one text a request, so short ones are joined.
_JOINED = 48
_DECODED_TOGETHER = 256
_LONGEST_WORD = 2000
_PAIR = ("a", "b")


class Sweep:
    """Each method gives the first input of one kind that the two sides treat differently."""

    def __init__(self, case: Case, view: View) -> None:
        self.case, self.view = case, view
        self._texts = self._conversations = 0

    @property
    def summary(self) -> str | None:
        swept = [counted(self._texts, "text")] if self._texts else []
        swept += [counted(self._conversations, "conversation")] if self._conversations else []
        programs = dict.fromkeys(side.runtime_name for side in self._sides)
        where = " and ".join(programs)
        return f"{' and '.join(swept)} gave the same output on both sides, in {where}." if swept else None

    @property
    def _sides(self) -> tuple[Bundle, Bundle]:
        return self.case.old, self.case.new

    def cutting(
        self, chosen: Callable[[Iterable[str]], Iterable[str]], counts: search.Test[str] | None = None
    ) -> Witness | None:
        """`chosen` picks the texts to try. `counts` says of those that differ whether that is news."""
        view = self.view
        tried = self._counting(chosen(self._candidates()))
        if counts is None:
            return search.find_cut(self.case, view, tried)
        return search.find_text(self.case, view, tried, search.both(search.cuts_differently(self.case, view), counts))

    def framing(self) -> Witness | None:
        case, view = self.case, self.view
        if self._differ(*case.encode(view, [_PAIR[0]], framed=True)[0]):
            return search.encoding(case, view, _PAIR[0], framed=True)
        if not view.same_reader or not view.new.library.has_stages or view.new.format == "GGUF":
            return None
        ((old, new),) = case.outputs(view, lambda engine: engine.encode_pairs([_PAIR]))
        # Where the framing is stated, its own rule knows whether the model reads type IDs.
        retyped = view.same_program and not view.states("framing") and old.get("type_ids") != new.get("type_ids")
        if "ids" in old and "ids" in new and (retyped or self._differ(old["ids"], new["ids"])):
            return search.witness(view, "pair", list(_PAIR), old, new)
        ((before, after),) = case.outputs(view, lambda engine: engine.encode_targets([_PAIR[0]]))
        if self._differ(before, after):
            return search.witness(view, "encode", _PAIR[0], before, after, text_target=True)
        return None

    def decoding(self, counts: Callable[[bool], search.Test[list[int]]] | None = None) -> Witness | None:
        """`counts`, given whether special tokens are skipped, says of the IDs that differ whether that is news."""
        case, view = self.case, self.view
        if view.across or not view.same_reader:
            return self._vanishing_token(counts(False) if counts else None)
        changed = {*view.tokens.gone.values(), *view.tokens.new_id_of}
        from_the_files = islice(texts.for_steps(*(pipeline.decoder(side.own) for side in self._sides)), 3000)
        tried = [*texts.PROBES, *islice(self._markers(), 300), *from_the_files]
        encoded = case.pool.engine(view.old).encode(tried, framed=True)
        steady = ([id for id in ids if id not in changed] for ids in encoded if isinstance(ids, list))
        sequences = list(filter(None, steady))
        every_token = () if view.states("decoder") else (id for id in view.old.tokens if id not in changed)
        for skip_special, more in ((False, _groups(every_token, _DECODED_TOGETHER)), (True, ())):
            is_news = counts(skip_special) if counts else None
            if witness := search.find_decoding(case, view, chain(sequences, more), skip_special, is_news):
                return witness
        return None

    def prompts(self) -> Witness | None:
        old, new = (side.templates or {} for side in self._sides)
        programs = {side.rendered_by.name if side.rendered_by else "transformers" for side in self._sides}
        # Two programs differ by design on some kinds, such as images. Two releases of one should not.
        conversations = list(chain(*KINDS.values())) if len(programs) == 1 else WELL_FORMED
        for name in sorted(old.keys() & new.keys()):
            # Today's date, since llama.cpp takes no other.
            now = datetime.now()
            self._conversations += len(conversations)
            before = render(self.case.pool, self.case.old, old[name], conversations, now)
            after = render(self.case.pool, self.case.new, new[name], conversations, now)
            outputs = zip(conversations, before, after, strict=True)
            # A failure comes before another prompt.
            for conversation, one, other in sorted(outputs, key=lambda each: isinstance(each[2], str)):
                if one != other and isinstance(one, str):
                    return search.chat_witness(self.case, name, conversation, one, other)
        return None

    def _vanishing_token(self, counts: search.Test[list[int]] | None) -> Witness | None:
        """Programs differ by design in the spaces that they put back, so between two only lost text counts."""
        view = self.view
        words = [[each.id] for each in view.old.added if view.new.ids.get(each.text) == each.id and not each.special]
        words = words[:_MARKERS_TRIED]
        for ids, (old, new) in zip(words, self.case.decode(view, words, False), strict=True):
            vanishes = isinstance(old, str) and isinstance(new, str) and old.strip() and not new.strip()
            if vanishes and (counts is None or counts([ids])[0]):
                return search.witness(view, "decode", ids, old, new, skip_special_tokens=False)
        return None

    def _differ(self, old: Json, new: Json) -> bool:
        return self.view.tokens.cut_differently(old, new)

    def _candidates(self) -> Iterator[str]:
        view = self.view
        yield from chain(texts.common(self.case, view), self._markers(), self._from_the_files())
        if view.old.algorithm == "Unigram" and view.old.scores != view.new.scores:
            yield from tied_runs(view.old.vocab)
        is_described = all(map(view.states, CUTTING_PARTS))
        if is_described and view.same_format and view.same_program:
            return
        # One character that both sides refuse would hide all the rest of a probe.
        yield from dict.fromkeys(word for text in texts.PROBES for word in text.split())
        yield from chain(_short_strings(1, 2), _joined(_short_strings(3)))
        steps = [pipeline.normalizer(side) + pipeline.pre_tokenizer(side) for side in (view.old, view.new)]
        # Two releases that describe one pipeline over the same merges draw no boundary inside a token apart.
        is_one_pipeline = is_described and steps[0] == steps[1] and view.old.merges and view.same_merges
        if not (is_one_pipeline and view.old.reader_name == view.new.reader_name == "transformers"):
            yield from _joined(texts.vocabulary(view.old))
        programs = {view.old.reader_name, view.new.reader_name}
        # transformers shows its patterns and character maps, or has none. Other programs keep theirs in code.
        if programs != {"transformers"}:
            yield from _joined(_short_strings(4))
            # Two different programs each know the Unicode of their own year, so rare characters always differ.
            if len(programs) == 1 and not is_described:
                yield from map("".join, _groups(texts.varied_characters(), 8))

    def _markers(self) -> Iterator[str]:
        markers = list(dict.fromkeys(each.text for side in (self.view.old, self.view.new) for each in side.added))
        yield from (f"a {text} b{text}c" for text in markers[:_MARKERS_TRIED])
        yield from (text for marker in markers[:_MARKERS_IN_CONTEXT] for text in texts.around(marker)[:11])

    def _from_the_files(self) -> Iterator[str]:
        files = [side.own for side in self._sides]
        steps = (pipeline.normalizer(each) + pipeline.pre_tokenizer(each) for each in files)
        yield from islice(texts.for_steps(*steps), 3000)
        limits = {limit for each in files if (limit := each.options.get("max_input_chars_per_word"))}
        if len(limits) > 1:
            yield "a" * (min(*limits, _LONGEST_WORD) + 1)

    def _counting(self, candidates: Iterable[str]) -> Iterator[str]:
        for text in candidates:
            self._texts += 1
            yield text


def _short_strings(*lengths: int) -> Iterator[str]:
    return (text for text in texts.short_strings() if len(text) in lengths)


def _joined(candidates: Iterable[str]) -> Iterator[str]:
    return map(" x,".join, _groups(candidates, _JOINED))


def _groups(items: Iterable[search.Item], size: int) -> Iterator[list[search.Item]]:
    remaining = iter(items)
    while group := list(islice(remaining, size)):
        yield group
