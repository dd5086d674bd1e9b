"""Running texts through real tokenizers in batches, and counting what comes out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

from tokcompat.core.contract import Bundle, Contract
from tokcompat.core.json_types import JsonObject
from tokcompat.core.measures import Usage
from tokcompat.core.source import File
from tokcompat.formats.corpus import Conversation, Record
from tokcompat.formats.corpus import records as read_records
from tokcompat.impact.samples import CONVERSATIONS, SAMPLES
from tokcompat.runtimes.builtin import classes
from tokcompat.runtimes.interface import Encoded, Engine, Text
from tokcompat.runtimes.pool import Pool
from tokcompat.templates import rendering

_BATCH_RECORDS, _BATCH_CHARACTERS = 1024, 1 << 18
# transformers writes about 1e30 for "no limit".
_LONGEST_REAL_LIMIT = 10**9


class Reading(NamedTuple):
    """One text under one tokenizer."""

    # None where the library refuses the text.
    ids: list[int] | None
    # In the order of Usage's fields.
    counts: tuple[int, ...]
    # Why the template did not render the conversation, or else why the library refused the text.
    failure: str | None
    # Whether a conversation was read as its plain text.
    unrendered: bool
    record: Record

    @property
    def too_long(self) -> bool:
        return bool(self.counts[-1])


class Portion(NamedTuple):
    """Some or all of a set of texts."""

    name: str
    built_in: bool
    # For each meter, a reading of each text.
    readings: list[list[Reading]]


@dataclass(frozen=True)
class Meter:
    """A tokenizer, with what it takes to count its output."""

    bundle: Bundle
    engine: Engine
    unknown_id: int | None
    fallback_ids: frozenset[int]
    max_length: int | None
    # How many tokens the post-processor puts around a text.
    frame: int


def meter(bundle: Bundle, contract: Contract, pool: Pool) -> Meter:
    engine, limit = pool.engine(contract), max_length(bundle)
    framed = engine.encode([""], framed=True)[0] if limit else []
    # The model's own unknown token, not the role: GPT-2 gives that to its end-of-text token.
    unknown = contract.ids.get(contract.options.get("unk_token") or "")
    spellings = (f"<0x{byte:02X}>" for byte in range(256))
    fallback = frozenset(contract.vocab[token] for token in spellings if token in contract.vocab)
    return Meter(bundle, engine, unknown, fallback, limit, len(framed) if isinstance(framed, list) else 0)


def max_length(bundle: Bundle) -> int | None:
    stated = [classes.max_length(bundle)]
    if isinstance(truncation := bundle.own.stages.get("truncation"), Mapping):
        stated.append(truncation.get("max_length"))
    return next(
        (int(each) for each in stated if isinstance(each, int | float) and 0 < each < _LONGEST_REAL_LIMIT), None
    )


def read_all(meters: Sequence[Meter], corpus: Sequence[File], pool: Pool, field: str | None) -> Iterator[Portion]:
    """The built-in samples, then each file of the corpus a batch at a time."""
    samples: dict[str, Sequence[str | Conversation]] = dict(SAMPLES)
    if all("default" in (each.bundle.templates or {}) for each in meters):
        samples["Conversations"] = CONVERSATIONS
    # In one batch, since each call to an engine costs more than these few texts do.
    sides = [iter(side) for side in _read(meters, [Record(each) for each in chain(*samples.values())], pool)]
    for name, some in samples.items():
        yield Portion(name, True, [list(islice(side, len(some))) for side in sides])
    for file in corpus:
        for readings in pool.in_order(lambda batch: _read(meters, batch, pool), _batches(read_records(file, field))):
            yield Portion(file.path, False, readings)


def total(readings: Iterable[Reading], start: Usage) -> Usage:
    rows = (tuple(vars(start).values()), *(reading.counts for reading in readings))
    return Usage(*map(sum, zip(*rows, strict=True)))


def _batches(records: Iterable[Record]) -> Iterator[list[Record]]:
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


def _read(meters: Sequence[Meter], records: list[Record], pool: Pool) -> list[list[Reading]]:
    prompts = [_prompts(each.bundle, records, pool) for each in meters]
    # Unless every side renders a conversation, all read its plain text, so that like is compared with like.
    rendered = {at for at in prompts[0] if all(isinstance(side.get(at), str) for side in prompts)}
    records = records + [
        Record(rest, record.line, main=False)
        for at, record in enumerate(records)
        if isinstance(record.content, Conversation) and at not in rendered and (rest := record.content.beyond_text())
    ]
    plain = [record.as_text() for record in records]
    texts = [[str(side[at]) if at in rendered else text for at, text in enumerate(plain)] for side in prompts]

    def round_trip(side: int) -> tuple[list[Encoded], list[list[int]], list[Text]]:
        outputs = meters[side].engine.encode(texts[side])
        ids = [output if isinstance(output, list) else [] for output in outputs]
        return outputs, ids, meters[side].engine.decode(ids)

    are_alike = all(each.engine == meters[0].engine for each in meters) and all(each == texts[0] for each in texts)
    trips = [round_trip(0)] * len(meters) if are_alike else pool.at_once(round_trip, range(len(meters)))
    encoded, ids, decoded = zip(*trips, strict=True)

    def reading(side: int, at: int) -> Reading:
        output, record = encoded[side][at], records[at]
        counts = _counts(meters[side], at not in rendered, texts[side][at], ids[side][at], decoded[side][at])
        failure = _error(prompts[side].get(at)) or _error(output)
        unrendered = isinstance(record.content, Conversation) and at not in rendered
        return Reading(output if isinstance(output, list) else None, counts, failure, unrendered, record)

    return [[reading(side, at) for at in range(len(records))] for side in range(len(meters))]


def _error(output: object) -> str | None:
    return output["error"] if isinstance(output, dict) else None


def _counts(meter: Meter, framed: bool, text: str, ids: list[int], decoded: object) -> tuple[int, ...]:
    unknown = 0 if meter.unknown_id is None else ids.count(meter.unknown_id)
    fallback = sum(map(meter.fallback_ids.__contains__, ids)) if meter.fallback_ids else 0
    # A tokenizer that puts a space before every text has lost nothing of it.
    lost = decoded not in (text, f" {text}")
    too_long = meter.max_length is not None and len(ids) + meter.frame * framed > meter.max_length
    return 1, len(text.encode()), len(text.split()), len(ids), unknown, fallback, lost, too_long


def _prompts(bundle: Bundle, records: Sequence[Record], pool: Pool) -> dict[int, Text]:
    """By position, each conversation's prompt or {"error": message}. Nothing where there is no template for it."""
    templates = bundle.templates or {}
    chosen: dict[str, dict[int, JsonObject]] = {}
    for at, (content, _, _) in enumerate(records):
        if isinstance(content, Conversation):
            name = "tool_use" if content.tools is not None and "tool_use" in templates else "default"
            chosen.setdefault(name, {})[at] = content.as_arguments()
    prompts: dict[int, Text] = {}
    for name in chosen.keys() & templates.keys():
        outputs = rendering.render(pool, bundle, templates[name], list(chosen[name].values()))
        for at, output in zip(chosen[name], outputs, strict=True):
            prompts[at] = output.encode(errors="replace").decode() if isinstance(output, str) else output
    return prompts
