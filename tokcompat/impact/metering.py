"""Running texts through real tokenizers in batches, and counting what comes out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, compress
from typing import NamedTuple

from tokcompat.core.contract import Bundle, Contract
from tokcompat.core.json_types import JsonObject
from tokcompat.core.measures import Usage
from tokcompat.core.source import File
from tokcompat.formats.corpus import Conversation, Record
from tokcompat.formats.corpus import records as read_records
from tokcompat.formats.side_files import model_max_length
from tokcompat.impact.samples import CONVERSATIONS, SAMPLES
from tokcompat.runtimes.interface import Encoded, Engine, Text
from tokcompat.runtimes.pool import Pool

_BATCH_RECORDS, _BATCH_CHARACTERS = 1024, 1 << 18
# transformers writes about 1e30 for "no limit".
_LONGEST_REAL_LIMIT = 10**9


class Reading(NamedTuple):
    """Some texts under one tokenizer, with an item in each list for each text."""

    records: list[Record]
    # What was encoded: a conversation's prompt, or else the plain text.
    texts: list[str]
    # None where the library refuses the text.
    ids: list[list[int] | None]
    # Why the template did not render the conversation, or else why the library refused the text.
    failures: list[str | None]
    # Whether a conversation was read as its plain text.
    unrendered: list[bool]
    # Whether decoding gave another text.
    lost: list[bool]
    too_long: list[bool]

    def only(self, kept: Sequence[bool]) -> Reading:
        return Reading._make(list(compress(column, kept)) for column in self)


class Portion(NamedTuple):
    """Some or all of a set of texts."""

    name: str
    built_in: bool
    # One for each meter.
    readings: list[Reading]


@dataclass(frozen=True)
class Meter:
    """A tokenizer, with what it takes to count its output."""

    bundle: Bundle
    engine: Engine
    unknown_ids: frozenset[int]
    fallback_ids: frozenset[int]
    max_length: int | None
    # How many tokens the post-processor puts around a text.
    frame: int


def meter(bundle: Bundle, contract: Contract, pool: Pool) -> Meter:
    engine, limit = pool.engine(contract), max_length(bundle)
    framed = engine.encode([""], framed=True)[0] if limit else []
    # The model's own unknown token, not the role: GPT-2 gives that to its end-of-text token.
    unknown_token = contract.options.get("unk_token") or ""
    unknown = frozenset([contract.ids[unknown_token]] if unknown_token in contract.ids else [])
    spellings = (f"<0x{byte:02X}>" for byte in range(256))
    fallback = frozenset(contract.vocab[token] for token in spellings if token in contract.vocab)
    return Meter(bundle, engine, unknown, fallback, limit, len(framed) if isinstance(framed, list) else 0)


def max_length(bundle: Bundle) -> int | None:
    stated = [model_max_length(bundle)]
    if isinstance(truncation := bundle.own.stages.get("truncation"), Mapping):
        stated.append(truncation.get("max_length"))
    return next(
        (int(each) for each in stated if isinstance(each, int | float) and 0 < each < _LONGEST_REAL_LIMIT), None
    )


def read_all(meters: Sequence[Meter], corpus: Sequence[File], pool: Pool, field: str | None) -> Iterator[Portion]:
    """The readings of the built-in samples, and then of each file of the corpus, a batch at a time."""
    samples: dict[str, Sequence[str | Conversation]] = dict(SAMPLES)
    if all("default" in (each.bundle.templates or {}) for each in meters):
        samples["Conversations"] = CONVERSATIONS
    # In one batch, since each call to an engine costs more than these few texts do.
    sides = _read(meters, [Record(each) for each in chain(*samples.values())], pool)
    set_of = [name for name, some in samples.items() for _ in some]
    for name in samples:
        yield Portion(name, True, [side.only([each == name for each in set_of]) for side in sides])
    for file in corpus:
        for readings in pool.in_order(lambda batch: _read(meters, batch, pool), in_batches(read_records(file, field))):
            yield Portion(file.path, False, readings)


def total(start: Usage, meter: Meter, reading: Reading) -> Usage:
    """`start`, with the reading's counts added."""
    ids = list(filter(None, reading.ids))
    return Usage(
        texts=start.texts + len(reading.texts),
        bytes=start.bytes + sum(map(len, map(str.encode, reading.texts))),
        words=start.words + sum(map(len, map(str.split, reading.texts))),
        tokens=start.tokens + sum(map(len, ids)),
        unknown_tokens=start.unknown_tokens + _occurrences(meter.unknown_ids, ids),
        fallback_tokens=start.fallback_tokens + _occurrences(meter.fallback_ids, ids),
        round_trip_failures=start.round_trip_failures + sum(reading.lost),
        too_long=start.too_long + sum(reading.too_long),
    )


def _occurrences(wanted: frozenset[int], sequences: list[list[int]]) -> int:
    return sum(map(wanted.__contains__, chain.from_iterable(sequences))) if wanted else 0


def in_batches(records: Iterable[Record]) -> Iterator[list[Record]]:
    batch: list[Record] = []
    size = 0
    for record in records:
        batch.append(record)
        size += len(str(record.content))
        if len(batch) >= _BATCH_RECORDS or size >= _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _read(meters: Sequence[Meter], records: list[Record], pool: Pool) -> list[Reading]:
    """A reading of the records for each meter."""
    prompts = [_prompts(each.bundle, records, pool) for each in meters]
    # Unless every side renders a conversation, all read its plain text, so that like is compared with like.
    laid_out = {at for at in prompts[0] if all(isinstance(side.get(at), str) for side in prompts)}
    records = records + [
        Record(rest, record.line, main=False)
        for at, record in enumerate(records)
        if isinstance(record.content, Conversation) and at not in laid_out and (rest := record.content.beyond_text())
    ]
    plain = [record.as_text() for record in records]
    texts = [[str(side[at]) if at in laid_out else text for at, text in enumerate(plain)] for side in prompts]
    unrendered = [isinstance(each.content, Conversation) and at not in laid_out for at, each in enumerate(records)]

    # Where the two sides have one engine, as after a template edit, only a text that differs runs twice.
    wanted: dict[Engine, list[str]] = {}
    for each, side in zip(meters, texts, strict=True):
        wanted.setdefault(each.engine, []).extend(side)
    trips = dict(zip(wanted, pool.at_once(lambda item: _round_trips(*item), list(wanted.items())), strict=True))

    def reading(side: int) -> Reading:
        outputs, lost_texts = trips[meters[side].engine]
        encoded = [outputs[text] for text in texts[side]]
        ids = [each if isinstance(each, list) else None for each in encoded]
        failures = list(map(_error, encoded))
        for at, prompt in prompts[side].items():
            failures[at] = _error(prompt) or failures[at]
        lost = [text in lost_texts for text in texts[side]]
        return Reading(records, texts[side], ids, failures, unrendered, lost, _too_long(meters[side], ids, laid_out))

    return [reading(side) for side in range(len(meters))]


def _round_trips(engine: Engine, texts: list[str]) -> tuple[dict[str, Encoded], set[str]]:
    """Each text's IDs, and the texts that do not decode to themselves."""
    distinct = list(dict.fromkeys(texts))
    encoded = engine.encode(distinct)
    decoded = engine.decode([ids if isinstance(ids, list) else [] for ids in encoded])
    # A tokenizer that puts a space before every text has lost nothing of it.
    lost = {text for text, back in zip(distinct, decoded, strict=True) if back not in (text, f" {text}")}
    return dict(zip(distinct, encoded, strict=True)), lost


def _error(output: object) -> str | None:
    return output["error"] if isinstance(output, dict) else None


def _too_long(meter: Meter, sequences: list[list[int] | None], laid_out: set[int]) -> list[bool]:
    if meter.max_length is None:
        return [False] * len(sequences)
    # A template writes a conversation's frame itself.
    return [len(ids or ()) + meter.frame * (at not in laid_out) > meter.max_length for at, ids in enumerate(sequences)]


def _prompts(bundle: Bundle, records: Sequence[Record], pool: Pool) -> dict[int, Text]:
    """By position, each conversation's prompt or {"error": message}. Nothing where there is no template for it."""
    asked = {
        at: each.content.as_arguments() for at, each in enumerate(records) if isinstance(each.content, Conversation)
    }
    asked = {at: each for at, each in asked.items() if _template_name(bundle, each) in (bundle.templates or {})}
    return dict(zip(asked, rendered(bundle, list(asked.values()), pool), strict=True))


def rendered(bundle: Bundle, conversations: Sequence[JsonObject], pool: Pool) -> list[Text]:
    """Each by the template that transformers would choose for it."""
    prompts: dict[int, Text] = {}
    for name, template in (bundle.templates or {}).items():
        places = [at for at, each in enumerate(conversations) if _template_name(bundle, each) == name]
        outputs = pool.render(bundle, template, [conversations[at] for at in places]) if places else []
        for at, output in zip(places, outputs, strict=True):
            prompts[at] = output.encode(errors="replace").decode() if isinstance(output, str) else output
    return [prompts[at] for at in range(len(conversations))]


def _template_name(bundle: Bundle, conversation: JsonObject) -> str:
    return "tool_use" if "tools" in conversation and "tool_use" in (bundle.templates or {}) else "default"
