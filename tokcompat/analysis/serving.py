"""Where a running server is a side: the disagreements between what each side gives its model for the same requests."""

from __future__ import annotations

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from itertools import chain, islice, product
from typing import Literal

from tokcompat.analysis.finishing import finding_of
from tokcompat.analysis.opening import blaming, open_alone
from tokcompat.analysis.running import explaining_failures
from tokcompat.core import limits
from tokcompat.core.batching import batches
from tokcompat.core.contract import Bundle, Contract, Spot
from tokcompat.core.errors import TokcompatError, Unavailable
from tokcompat.core.findings import Comparison, Location, Witness
from tokcompat.core.fingerprints import Changed
from tokcompat.core.json_types import Json
from tokcompat.core.options import Options
from tokcompat.core.phrasing import counted, in_words, quoted
from tokcompat.core.source import Source
from tokcompat.formats import corpus
from tokcompat.formats.canonical.spelling import display
from tokcompat.formats.lone_template import is_lone_template
from tokcompat.rules.agreement import SERVER_DISAGREES
from tokcompat.rules.rule import Draft
from tokcompat.runtimes.pool import Pool
from tokcompat.runtimes.rewrites import as_rewritten
from tokcompat.runtimes.servers import Served, Server, connect
from tokcompat.sources.endpoint import KEY_VARIABLE, Declined, Endpoint
from tokcompat.templates import portability
from tokcompat.templates.conversations import REQUESTS, USER, Conversation, chat, kinds_of
from tokcompat.templates.outcomes import common_length
from tokcompat.templates.prompts import Sample, is_claimed
from tokcompat.templates.rendering import read_template
from tokcompat.witness import search, texts

_FROM_THE_CORPUS, _CORPUS_TEXT_LENGTH, _PROMPT_TEXT_LENGTH = 24, 4000, 500
_VOCABULARY_TEXTS, _TOKENS_A_TEXT, _PROBES_A_TEXT = 100, 500, 4
_RUN_A_GGUF = ("llama.cpp", "Ollama")
_LISTED = "the listed vocabulary"
_UNASKED = "it was not asked"
_OTHER_IDS = "The same tokens have other IDs, so the vocabularies differ."
_OTHER_SPLIT = "The same text is split in another way."
_OTHER_TEMPLATE = "The text differs, so the server has another template or system message."
_TWO_READINGS = (
    "text on which the folder's class and its tokenizer.json disagree, since the server may follow either. To check "
    "that too, add the release that the model was trained with, as in --runtime transformers==4.57.6"
)
_LACKS_TOOLS = re.compile(r"(?i)tool.?(choice|pars|call.pars)|support tools|--jinja")
# Whatever one side would accept as its own answer, the usual one first, or else why it gives none.
Answers = list[Served] | str
Kind = Literal["encode", "decode", "chat"]


@dataclass(frozen=True)
class _Files:
    """A side that is files. It accepts a server's documented rewrites, and either reading of the files."""

    side: Bundle
    pool: Pool
    server: str

    @property
    def contracts(self) -> list[Contract]:
        side = self.side
        is_open = not side.has_one_reader and side.own.format.startswith("tokenizer.json")
        return list(dict.fromkeys([side.effective, *[side.own] * is_open]))

    def encode(self, batch: Sequence[str]) -> list[Answers]:
        outputs = zip(*(self.pool.engine(each).encode(batch) for each in self.contracts), strict=True)
        return [[Served(ids) for ids in each if isinstance(ids, list)] or "it refuses the text" for each in outputs]

    def chat(self, batch: Sequence[Conversation]) -> list[Answers]:
        return [self._prompts(each) for each in batch]

    def _prompts(self, conversation: Conversation) -> Answers:
        templates = self.side.templates or {}
        template = templates.get("tool_use" if conversation.get("tools") else "default") or templates.get("default")
        if template is None:
            return "there is no chat template"
        forms = as_rewritten(conversation, self.server)
        days = portability.days_around(datetime.now(), template.text)
        rendered = chain.from_iterable(self.pool.render(self.side, template, forms, day) for day in days)
        prompts = list(dict.fromkeys(each for each in rendered if isinstance(each, str)))
        prompts = portability.with_all_the_text(conversation, prompts)
        encoded = zip(prompts, self.encode(prompts), strict=True)
        found = [
            each._replace(prompt=prompt) for prompt, answers in encoded for each in answers if isinstance(each, Served)
        ]
        if self.server == "Ollama" and (bos := self.side.effective.roles.get("bos")):
            # Its prompt lacks the BOS that it adds, and its count does not.
            found += [each._replace(prompt=str(each.prompt).removeprefix(bos)) for each in found]
        return found or "the template refuses it"


@dataclass(frozen=True)
class _Running:
    """A side that is a server."""

    server: Server
    progress: Callable[[str], None] | None
    asked: Counter[str] = field(default_factory=Counter)

    def encode(self, batch: Sequence[str]) -> list[Answers]:
        return self._each(lambda text: Served(self.server.encode(text)), batch, "text")

    def chat(self, batch: Sequence[Conversation]) -> list[Answers]:
        return self._each(self.server.chat, batch, "chat request")

    def _each(self, ask: Callable[[Json], Served], batch: Sequence[Json], noun: str) -> list[Answers]:
        def answer(input: Json) -> Answers:
            try:
                return [ask(input)]
            except Declined as error:
                return str(error)

        # Only the shortening of a witness gets as far as the limit.
        sent = batch[: max(limits.SERVER_REQUESTS - self.asked.total(), 0)]
        self.asked[noun] += len(sent)
        if self.progress:
            self.progress(f"Asking {self.server.program}: {counted(self.asked.total(), 'request')} so far")
        threads = ThreadPoolExecutor(limits.SERVER_REQUESTS_AT_ONCE)
        try:
            return [*threads.map(answer, sent), *[_UNASKED] * (len(batch) - len(sent))]
        finally:
            threads.shutdown(wait=False, cancel_futures=True)


Side = _Files | _Running


def against_a_server(old: Source, new: Source, options: Options, pool: Pool) -> Comparison:
    """Either side, or both, may be a server."""
    servers = {source.path: _connected(source, options) for source in (old, new) if source.is_server}
    server = servers.get(new.path) or servers[old.path]

    def opened(name: str, source: Source) -> Side:
        if source.is_server:
            return _Running(servers[source.path], options.progress)
        if is_lone_template(source):
            raise TokcompatError(
                "A template alone has no IDs to compare with a server's.", "Name its folder.", source.path
            )
        with blaming(name, source):
            spec = options.old_runtime if name == "old" else options.new_runtime
            return _Files(open_alone(source, spec, pool), pool, server.program.name)

    sides = opened("old", old), opened("new", new)
    files = next((each for each in sides if isinstance(each, _Files)), None)
    with explaining_failures(pool, {None: files.side} if files else {}):
        asking = _Asking(sides, files, options, tuple(servers.values()))
        drafts = list(asking.drafts())
    place = Location(server.endpoint.address)
    findings = tuple(finding_of(draft, place, options) for draft in drafts)
    return Comparison(findings, not_compared=tuple(dict.fromkeys(asking.gaps)), swept=asking.summary())


def _connected(source: Source, options: Options) -> Server:
    key = os.environ.get(KEY_VARIABLE, "").strip().removeprefix("Bearer ")
    if not (key.isascii() and key.isprintable()):
        raise TokcompatError(f"{KEY_VARIABLE} holds a character that no bearer token has.", "Copy the key again.")
    server = connect(Endpoint(source.path, key), options.served_model)
    if not (server.chat_route or server.text_route):
        fix = "Check that it serves a language model, and that --served-model names one."
        raise Unavailable(
            f"It tells nothing of its prompts. To a chat request it says: {server.complaint}.", fix, source.path
        )
    return server


@dataclass(frozen=True)
class _Asking:
    sides: tuple[Side, Side]
    files: _Files | None
    options: Options
    servers: tuple[Server, ...]
    # What could not be compared, and the kinds of answer that could.
    gaps: list[str] = field(default_factory=list)
    seen: set[str] = field(default_factory=set)

    @property
    def cuts_text(self) -> bool:
        return all(each.text_route for each in self.servers)

    def drafts(self) -> Iterator[Draft]:
        asks_for_ids = self._question(lambda side, batch: side.encode(batch), "encode")
        of_text = search.find(asks_for_ids, self._texts()) if self.cuts_text else self._listed_apart()
        if of_text:
            yield self._draft("gives a text other IDs", of_text)
        asks_for_prompts = replace(self._question(lambda side, batch: side.chat(batch), "chat"), shrinks=False)
        if of_text:
            # Other IDs or another split would show in every prompt too.
            asks_for_prompts = replace(asks_for_prompts, differ=self._differ_in_text)
        if found := list(search.disagreements(asks_for_prompts, self._conversations())):
            kinds = in_words(
                dict.fromkeys(kinds_of({**each.input, "add_generation_prompt": False})[-1] for each in found)
            )
            yield self._draft(f"gives the model a different prompt in {kinds} conversations", found[0])
        if self.seen.isdisjoint(("IDs", _LISTED)):
            self.gaps.append("token IDs: the server does not show them, so swapped IDs would pass")
        if not (self.seen or of_text):
            cause = f"Nothing could be compared: {'; '.join(self.gaps)}."
            raise Unavailable(cause, "Name a model that has a chat template.", self.servers[-1].endpoint.address)

    def summary(self) -> str:
        sentences = []
        for side in (each for each in self.sides if isinstance(each, _Running)):
            asked = in_words(counted(count, noun) for noun, count in side.asked.items() if count)
            sentences.append(f"{side.server.program}, serving {quoted(side.server.model)}, was sent {asked}.")
        best = next((each for each in ("IDs", "prompts") if each in self.seen), "counts of prompt tokens")
        return f"{' '.join(sentences)} The comparison is of {best}{f' and {_LISTED}' * (_LISTED in self.seen)}."

    def _draft(self, effect: str, witness: Witness) -> Draft:
        message = f"{self.servers[-1].program} {effect}."
        message = message[0].upper() + message[1:] if message.startswith("an ") else message
        return Draft(SERVER_DISAGREES, message, Changed(witness.old, witness.new), Spot(""), witness)

    def _question(self, ask: Callable[[Side, list[Json]], list[Answers]], kind: Kind) -> search.Question:
        def both(batch: list[Json]) -> list[tuple[Answers, Answers]]:
            return list(zip(*(ask(side, batch) for side in self.sides), strict=True))

        return search.Question(both, partial(self._witness, kind), self._differ, first_batch=2)

    def _differ(self, input: Json, old: Answers, new: Answers) -> bool:
        if isinstance(old, str) or isinstance(new, str):
            return self._is_refusal_of_what_works(input, old, new)
        compared = [_comparable(*pair) for pair in product(old, new)]
        self.seen.update(kind for kinds in compared[:1] for kind in kinds)
        if all(any(ours != theirs for ours, theirs in each.values()) for each in compared):
            return True
        if self.files and len(self.files.contracts) > 1 and isinstance(input, str) and len(old) + len(new) > 2:
            answers = old if len(old) > 1 else new
            self.gaps.extend([_TWO_READINGS] * (answers[0] != answers[1]))
        return False

    def _differ_in_text(self, input: Json, old: Answers, new: Answers) -> bool:
        pairs = () if isinstance(old, str) or isinstance(new, str) else product(old, new)
        is_explained = any(self._cause(*pair, "chat") in (_OTHER_IDS, _OTHER_SPLIT) for pair in pairs)
        return self._differ(input, old, new) and not is_explained

    def _pieces(self, served: Served) -> tuple[str, ...]:
        """The tokens that the files' vocabulary has for its IDs."""
        contract = self.files.side.effective if self.files else None
        return tuple(_piece(contract, id) for id in served.ids or ()) if contract else ()

    def _cause(self, old: Served, new: Served, kind: Kind) -> str | None:
        bos = self.files.side.effective.role_ids.get("bos") if self.files else None
        if old.ids is None or new.ids is None:
            return _cause_without_ids(old, new, bos)
        shorter, longer = sorted((old.ids, new.ids), key=len)
        if longer[1:] == shorter:
            return (
                "One starts with a second BOS."
                if longer[:1] == shorter[:1]
                else "One starts with a BOS that the other lacks."
            )
        if longer[:-1] == shorter:
            return "One has a token more at the end, such as EOS."
        if self.files and "".join(self._pieces(old)) == "".join(self._pieces(new)):
            return _OTHER_SPLIT
        if kind == "chat" and (old.prompt != new.prompt if old.prompt and new.prompt else len(shorter) < len(longer)):
            return _OTHER_TEMPLATE if self.files else None
        return _OTHER_IDS if len(shorter) == len(longer) else _OTHER_SPLIT

    def _is_refusal_of_what_works(self, input: Json, old: Answers, new: Answers) -> bool:
        """A server may turn odd or long text away, and be set up without tools. It must take an ordinary request."""
        side, refusal = next(each for each in zip(self.sides, (old, new), strict=True) if isinstance(each[1], str))
        if isinstance(side, _Files) or refusal == _UNASKED or (isinstance(old, str) and isinstance(new, str)):
            return False
        if input in REQUESTS and not (input.get("tools") and _LACKS_TOOLS.search(str(refusal))):
            return True
        what = "texts" if isinstance(input, str) else "tools" if input.get("tools") else "requests"
        if not any(gap.startswith(what) for gap in self.gaps):
            self.gaps.append(f"{what} that the server turns away: {refusal}")
        return False

    def _texts(self) -> Iterator[str]:
        """Many to a request. The vocabulary comes last, since a disagreement seldom needs it to show."""
        is_fair = _is_plain if any(each.program.name in _RUN_A_GGUF for each in self.servers) else bool
        yield from map(" x,".join, batches(filter(is_fair, texts.PROBES), _PROBES_A_TEXT))
        yield from (each.as_text()[:_CORPUS_TEXT_LENGTH] for each in self._corpus() if isinstance(each.content, str))
        if self.files and self.cuts_text:
            contract = self.files.side.effective
            tokens = [*contract.added_by_text, *filter(is_fair, texts.vocabulary(contract))]
            yield from map("\n".join, batches(tokens, max(_TOKENS_A_TEXT, len(tokens) // _VOCABULARY_TEXTS + 1)))

    def _conversations(self) -> Iterator[Conversation]:
        if not all(each.chat_route for each in self.servers):
            self.gaps.append("prompts: the server takes no chat requests")
            # That is a disagreement if the other side has a template.
            yield REQUESTS[0]
            return
        templates = (self.files.side.templates or {}).values() if self.files else ()
        if self.files and not templates:
            self.gaps.append("prompts: the files have no chat template to hold the server's to")
        parsed = [
            read_template(self.files.pool, self.files.side, each, {}, strict=False) for each in templates if self.files
        ]
        for request in REQUESTS:
            if not (self.files and all(each.text for each in templates)) or any(
                each and is_claimed(Sample("", request), each) for each in parsed
            ):
                yield request
        if any(each and "enable_thinking" in each.variables for each in parsed) and self.cuts_text:
            yield from ({**REQUESTS[0], "enable_thinking": each} for each in (True, False))
        real = (each.content.as_arguments() for each in self._corpus() if isinstance(each.content, corpus.Conversation))
        further = [*filter(None, map(portability.up_to_the_last_answer, real))]
        if not self.cuts_text:
            further += (
                chat({**USER, "content": text[:_PROMPT_TEXT_LENGTH]}, add_generation_prompt=True)
                for text in self._texts()
            )
        # A server that runs the model pays for each token, and may cut a prompt to fit its context.
        yield from (each for each in further if self.cuts_text or len(str(each)) <= _CORPUS_TEXT_LENGTH)

    def _corpus(self) -> Iterator[corpus.Record]:
        files = (corpus.records(file, self.options.corpus_field) for file in self.options.corpus)
        rows = chain.from_iterable(files)
        yield from islice(rows, _FROM_THE_CORPUS)
        self.gaps.extend(f"the corpus after its first {_FROM_THE_CORPUS} rows" for _ in islice(rows, 1))

    def _listed_apart(self) -> Witness | None:
        """An ordinary token's ID for which Ollama lists another text."""

        def listed(side: Side) -> Mapping[int, str]:
            if isinstance(side, _Running):
                return dict(enumerate(side.server.tokens()))
            contract = side.side.effective
            return {
                id: text
                for text, id in contract.ids.items()
                if text not in contract.added_by_text or (text.isprintable() and " " not in text and "▁" not in text)
            }

        old, new = map(listed, self.sides)
        self.seen.update([_LISTED] if old and new else [])
        id = next((id for id in sorted(old.keys() & new.keys()) if old[id] != new[id]), None)
        return None if id is None else replace(self._named("decode", [id], old[id], new[id]), cause=_OTHER_IDS)

    def _witness(self, kind: Kind, input: Json, old: Answers, new: Answers) -> Witness:
        if isinstance(old, str) or isinstance(new, str):
            return self._named(
                kind,
                input,
                *({"error": each} if isinstance(each, str) else each[0].prompt or each[0].ids for each in (old, new)),
            )
        ours, theirs = max(product(old, new), key=_likeness)
        pieces, cause = [self._pieces(each) for each in (ours, theirs)], self._cause(ours, theirs, kind)
        prompts = [each.prompt or "".join(spelt) for each, spelt in zip((ours, theirs), pieces, strict=True)]
        if cause == _OTHER_TEMPLATE and all(prompts):
            return replace(self._named(kind, input, *prompts), cause=cause)
        if ours.ids is None or theirs.ids is None:
            counts = (counted(_length(each) or 0, "token") for each in (ours, theirs))
            return replace(self._named(kind, input, *counts), cause=cause)
        witness = self._named(kind, input, ours.ids, theirs.ids)
        return replace(witness, old_pieces=pieces[0], new_pieces=pieces[1], cause=cause)

    def _named(self, kind: Kind, input: Json, old: Json, new: Json) -> Witness:
        def reader(side: Side) -> tuple[str, str | None, bool]:
            if isinstance(side, _Running):
                return side.server.program.name, side.server.program.version, False
            return side.side.effective.reader_name, side.side.effective.reader_release, side.side.effective.is_modelled

        names, versions, modelled = zip(*map(reader, self.sides), strict=True)
        labels = (
            ("old", "new")
            if not self.files
            else ("files", "server")
            if self.sides[0] is self.files
            else ("server", "files")
        )
        return Witness(
            kind, names[1], input, old, new, old_reader=names[0], labels=labels, versions=versions, modelled=modelled
        )


def _comparable(old: Served, new: Served) -> dict[str, tuple[Json, Json]]:
    """The two answers in each form that both have. IDs settle the matter."""
    if old.ids is not None and new.ids is not None:
        return {"IDs": (old.ids, new.ids)}
    forms = {"prompts": (old.prompt, new.prompt), "counts": (_length(old), _length(new))}
    return {name: pair for name, pair in forms.items() if None not in pair}


def _likeness(answers: tuple[Served, Served]) -> tuple[bool, int]:
    old, new = next(iter(_comparable(*answers).values()))
    if isinstance(old, int):
        return False, -abs(old - new)
    return old == new, common_length(old, new) + common_length(old[::-1], new[::-1]) - abs(len(old) - len(new))


def _length(served: Served) -> int | None:
    return served.length if served.ids is None else len(served.ids)


def _piece(contract: Contract, id: int) -> str:
    return display(contract, contract.tokens[id]) if id in contract.tokens else f"<ID {id}>"


def _is_plain(text: str) -> bool:
    """A GGUF has no place for a normalizer, and llama.cpp has its own ways with control characters."""
    return unicodedata.is_normalized("NFKC", text) and re.sub(r"[\t\n\r]", "", text).isprintable()


def _cause_without_ids(old: Served, new: Served, bos: int | None) -> str | None:
    if old.prompt and new.prompt and old.prompt != new.prompt:
        return _OTHER_TEMPLATE
    shorter, longer = sorted((old, new), key=lambda each: _length(each) or 0)
    if (_length(longer) or 0) - (_length(shorter) or 0) != 1:
        return _OTHER_SPLIT if old.prompt and new.prompt else None
    which = "a second" if (shorter.ids or [])[:1] == [bos] else "an added"
    return f"One has a token more, as it would with {which} BOS."
