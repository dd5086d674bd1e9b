"""Running texts through real tokenizers in batches, and counting what comes out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, NamedTuple

from tokcompat.analysis import chat
from tokcompat.analysis.corpus import Conversation
from tokcompat.analysis.corpus import records as read_records
from tokcompat.analysis.rules import length
from tokcompat.analysis.samples import CONVERSATIONS, SAMPLES
from tokcompat.contract import Bundle, Contract
from tokcompat.engines.engine import Engine, Engines
from tokcompat.measures import Usage
from tokcompat.sources import File

Record = str | Conversation

_BATCH_RECORDS, _BATCH_CHARACTERS = 1024, 1 << 18
# transformers writes about 1e30 for "no limit".
_LONGEST_REAL_LIMIT = 10**9


class Reading(NamedTuple):
    """One text under one tokenizer."""

    # None where the library refuses the text.
    ids: list[int] | None
    # In the order of Usage's fields.
    counts: tuple[int, ...]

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


def meter(bundle: Bundle, contract: Contract, engines: Engines) -> Meter:
    engine, limit = engines.of(contract), max_length(bundle)
    framed = engine.encode([""], framed=True)[0] if limit else []
    # The model's own unknown token, not the role: GPT-2 gives that to its end-of-text token.
    unknown = contract.ids.get(contract.options.get("unk_token") or "")
    spellings = (f"<0x{byte:02X}>" for byte in range(256))
    fallback = frozenset(contract.vocab[token] for token in spellings if token in contract.vocab)
    return Meter(bundle, engine, unknown, fallback, limit, len(framed) if isinstance(framed, list) else 0)


def max_length(bundle: Bundle) -> int | None:
    stated = [length.max_length(bundle)]
    if isinstance(truncation := bundle.own.stages.get("truncation"), Mapping):
        stated.append(truncation.get("max_length"))
    return next(
        (int(each) for each in stated if isinstance(each, int | float) and 0 < each < _LONGEST_REAL_LIMIT), None
    )


def read_all(meters: Sequence[Meter], corpus: Sequence[File], engines: Engines) -> Iterator[Portion]:
    """The built-in samples, then each file of the corpus a batch at a time."""
    samples: dict[str, Sequence[Record]] = dict(SAMPLES)
    if all("default" in (each.bundle.templates or {}) for each in meters):
        samples["Conversations"] = CONVERSATIONS
    # In one batch, since each call to an engine costs more than these few texts do.
    sides = [iter(side) for side in _read(meters, list(chain(*samples.values())), engines)]
    for name, some in samples.items():
        yield Portion(name, True, [list(islice(side, len(some))) for side in sides])
    for file in corpus:
        yield from (Portion(file.path, False, _read(meters, batch, engines)) for batch in _batches(read_records(file)))


def total(readings: Iterable[Reading], start: Usage) -> Usage:
    rows = (tuple(vars(start).values()), *(reading.counts for reading in readings))
    return Usage(*map(sum, zip(*rows, strict=True)))


def _batches(records: Iterable[Record]) -> Iterator[list[Record]]:
    batch: list[Record] = []
    size = 0
    for record in records:
        batch.append(record)
        size += len(record) if isinstance(record, str) else len(str(record))
        if len(batch) >= _BATCH_RECORDS or size >= _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _read(meters: Sequence[Meter], records: Sequence[Record], engines: Engines) -> list[list[Reading]]:
    prompts = [_prompts(each.bundle, records, engines) for each in meters]
    # A conversation that one side cannot lay out is plain text on both, so that like is compared with like.
    rendered = set.intersection(*map(set, prompts))
    plain = [record if isinstance(record, str) else record.as_text() for record in records]
    texts = [[own[at] if at in rendered else text for at, text in enumerate(plain)] for own in prompts]
    outputs = _together(meters, "encode", texts, False)
    ids = [[output if isinstance(output, list) else None for output in side] for side in outputs]
    decoded = _together(meters, "decode", [[each or [] for each in side] for side in ids], False)
    return [
        [_reading(each, at not in rendered, *one) for at, one in enumerate(zip(*side, strict=True))]
        for each, *side in zip(meters, texts, ids, decoded, strict=True)
    ]


def _reading(meter: Meter, framed: bool, text: str, ids: list[int] | None, decoded: Any) -> Reading:
    tokens = ids or []
    unknown = 0 if meter.unknown_id is None else tokens.count(meter.unknown_id)
    fallback = sum(map(meter.fallback_ids.__contains__, tokens)) if meter.fallback_ids else 0
    # A tokenizer that puts a space before every text has lost nothing of it.
    lost = decoded not in (text, f" {text}")
    too_long = meter.max_length is not None and len(tokens) + meter.frame * framed > meter.max_length
    return Reading(ids, (1, len(text.encode()), len(text.split()), len(tokens), unknown, fallback, lost, too_long))


def _prompts(bundle: Bundle, records: Sequence[Record], engines: Engines) -> dict[int, str]:
    """By position, the conversations that the tokenizer's templates render."""
    templates = bundle.templates or {}
    chosen: dict[str, dict[int, dict[str, Any]]] = {}
    for at, record in enumerate(records):
        if isinstance(record, Conversation):
            name = "tool_use" if record.tools is not None and "tool_use" in templates else "default"
            awaits_answer = record.messages[-1]["role"] != "assistant"
            chosen.setdefault(name, {})[at] = {**record._asdict(), "add_generation_prompt": awaits_answer}
    prompts: dict[int, str] = {}
    for name in chosen.keys() & templates.keys():
        conversations = list(chosen[name].values())
        outputs = chat.render(engines, bundle, templates[name], conversations)
        usable = (each for each in zip(chosen[name], outputs, strict=True) if isinstance(each[1], str))
        prompts |= {at: prompt.encode(errors="replace").decode() for at, prompt in usable}
    return prompts


def _together(meters: Sequence[Meter], method: str, inputs: Sequence[list[Any]], flag: bool) -> list[list[Any]]:
    """Each meter's engine on its own inputs, all at once unless they share an engine."""
    calls = [(each.engine, some) for each, some in zip(meters, inputs, strict=True)]
    if len({engine for engine, _ in calls}) < len(calls):
        return [engine.call(method, some, flag) for engine, some in calls]
    for engine, some in calls:
        engine.send(method, some, flag)
    return [engine.receive() for engine, _ in calls]
