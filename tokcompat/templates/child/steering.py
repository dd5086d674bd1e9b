"""Conversations aimed at one point of a template: the input that was read just before it, given other values."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, zip_longest
from typing import NamedTuple

from tokcompat.core.json_types import Json
from tokcompat.templates.child.clues import Clues
from tokcompat.templates.child.tracing import TracedTemplate
from tokcompat.templates.conversations import Conversation
from tokcompat.templates.trace import Trace
from tokcompat.templates.variations import (
    ABSENT,
    Path,
    lengthened,
    named_values,
    other_values,
    value_at,
    with_value,
)

_MOST_PLACES = 4
# In place of a key, where a template went through all of an object's.
_EVERY_KEY = "*"


class Read(NamedTuple):
    points_passed: int
    owner: Path
    key: str


class Accesses(NamedTuple):
    """What a template read of one conversation."""

    conversation: Conversation
    points: list[int]
    reads: list[Read]


def accesses_of(template: TracedTemplate, conversation: Conversation) -> Accesses:
    reads: list[Read] = []

    def watched(value: Json, trace: Trace, path: Path = ()) -> Json:
        if isinstance(value, list):
            return [watched(item, trace, (*path, index)) for index, item in enumerate(value)]
        if isinstance(value, dict):
            items = {key: watched(item, trace, (*path, key)) for key, item in value.items()}
            return _Watched(items, lambda key: reads.append(Read(len(trace.points), path, str(key)))) if path else items
        return value

    return Accesses(conversation, template.trace(conversation, watched).points, reads)


class _Watched(dict[str, Json]):
    def __init__(self, items: dict[str, Json], report: Callable[[object], None]) -> None:
        super().__init__(items)
        self._report = report

    def __getitem__(self, key: str) -> Json:
        self._report(key)
        return super().__getitem__(key)

    def __contains__(self, key: object) -> bool:
        self._report(key)
        return super().__contains__(key)

    def get(self, key: str, default: Json = None) -> Json:
        self._report(key)
        return super().get(key, default)

    def items(self) -> Json:
        self._report(_EVERY_KEY)
        return super().items()


def steered(accesses: Accesses, point: int, clues: Clues, settings: Sequence[str]) -> Iterator[Conversation]:
    """`settings` are the variables that a caller may pass. The values that the template names come first."""
    conversation = accesses.conversation
    places = [*_places(accesses, point, clues), *((name,) for name in clues.variables if name in settings)]
    present = {path: value_at(conversation, path) for path in places}
    for path, value in present.items():
        yield from (with_value(conversation, path, each) for each in named_values(path, value, clues.literals))
    yield from lengthened(conversation, clues.literals)
    others = ([(path, each) for each in other_values(path, value, clues.fields)] for path, value in present.items())
    # Json of the places may be the right one, so they take turns.
    for change in filter(None, chain.from_iterable(zip_longest(*others))):
        yield with_value(conversation, *change)


def completed(accesses: Accesses) -> Iterator[Conversation]:
    """With a value in the last fields that were looked for in vain."""
    paths = dict.fromkeys((*read.owner, read.key) for read in accesses.reads[::-1])
    missing = [path for path in paths if path[-1] != _EVERY_KEY and value_at(accesses.conversation, path) is ABSENT]
    return (with_value(accesses.conversation, path, next(other_values(path, ABSENT, ()))) for path in missing[:2])


def _places(accesses: Accesses, point: int, clues: Clues) -> list[Path]:
    """The fields among the clues that were read last, before the first and the last time that the point was passed."""
    moments = [moment for moment, passed in enumerate(accesses.points) if passed == point] or [len(accesses.points)]
    places: dict[Path, None] = {}
    for moment in dict.fromkeys((moments[-1], moments[0])):
        latest = {read.key: read for read in accesses.reads if read.points_passed <= moment}
        for field in clues.fields:
            if field in latest:
                places[(*latest[field].owner, field)] = None
            elif field == "items" and _EVERY_KEY in latest:
                names = [literal for literal in clues.literals if isinstance(literal, str)][:2]
                places |= {(*latest[_EVERY_KEY].owner, name): None for name in names or ["other"]}
            if len(places) >= _MOST_PLACES:
                break
        if len(places) >= _MOST_PLACES:
            break
    return list(places)
