"""Which points of a template have been passed, and conversations aimed at one that has not.

To aim at a point, the input that the template read just before it is given other values.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count, islice, zip_longest
from typing import NamedTuple

from jinja2 import nodes

from tokcompat.core.json_types import Json
from tokcompat.templates.conversations import Conversation
from tokcompat.templates.outcomes import Raised, Trace
from tokcompat.templates.search.seeds import (
    ABSENT,
    Path,
    lengthened,
    named_values,
    neighbours,
    other_values,
    value_at,
    with_value,
)
from tokcompat.templates.search.tracing import START, Statement, TracedTemplate, is_probe_detail
from tokcompat.templates.syntax import field_of, names_bound, walk

_MOST_PLACES = 4
# In place of a key, where a template went through all of an object's.
_EVERY_KEY = "*"
_STEPS_BACK = 3
_MOST_LITERALS = 12
_LONGEST_LITERAL = 80
_NOT_SETTINGS = {"messages", "add_generation_prompt", "strftime_now", "raise_exception", "loop", "namespace", "range"}
_PER_BASE = 8


@dataclass(frozen=True)
class Clues:
    """What a piece of template looks at, the nearest first."""

    fields: tuple[str, ...]
    variables: tuple[str, ...]
    literals: tuple[Json, ...]


class Sources:
    """The expressions from which each variable and each field of a namespace may get its value."""

    def __init__(self, tree: nodes.Template) -> None:
        self._of: dict[str, list[nodes.Node]] = defaultdict(list)
        macros = {macro.name: macro for macro in tree.find_all(nodes.Macro)}
        for node in walk([tree]):
            match node:
                case nodes.Assign(target=nodes.NSRef(attr=field)):
                    self._of[f".{field}"].append(node.node)
                case nodes.Assign(node=nodes.Call(node=nodes.Name(name="namespace")) as call):
                    for keyword in call.kwargs:
                        self._of[f".{keyword.key}"].append(keyword.value)
                case nodes.Assign() | nodes.For():
                    for name in names_bound([node.target]):
                        self._of[name].append(node.iter if isinstance(node, nodes.For) else node.node)
                case nodes.AssignBlock(target=nodes.Name(name=name)):
                    self._of[name] += node.body
                case nodes.Compare(expr=nodes.Name(name=name)):
                    # To get past one test of a variable, it may need a value that another test names.
                    self._of[name] += node.ops
                case nodes.Macro():
                    self._of[node.name] += (test.test for test in node.find_all(nodes.If))
                case nodes.Call(node=nodes.Name(name=name)) if name in macros:
                    for parameter, argument in zip(macros[name].args, node.args, strict=False):
                        self._of[parameter.name].append(argument)
                    for keyword in node.kwargs:
                        self._of[keyword.key].append(keyword.value)

    def clues(self, expressions: Iterable[nodes.Node]) -> Clues:
        fields: dict[str, None] = {}
        names: dict[str, None] = {}
        literals: dict[str, Json] = {}
        followed: set[str] = set()
        for _ in range(_STEPS_BACK + 1):
            leads, keys = [], set()
            for node in walk(expressions):
                if field := field_of(node):
                    fields[field] = None
                    leads.append(f".{field}")
                    keys.add(field)
                elif isinstance(node, nodes.Filter) and node.name in ("items", "dictsort"):
                    fields["items"] = None
                elif isinstance(node, nodes.Name):
                    names[node.name] = None
                    leads.append(node.name)
                elif isinstance(node, nodes.Const) and node.value not in keys and not is_probe_detail(node):
                    literals.setdefault(repr(node.value), node.value)
            expressions = [each for lead in dict.fromkeys(leads) if lead not in followed for each in self._of[lead]]
            followed.update(leads)
        # `'name' in message` and `selectattr('name')` spell a field as a literal.
        spelled = [value for value in literals.values() if isinstance(value, str) and value.isidentifier()]
        short = [value for value in literals.values() if len(str(value)) <= _LONGEST_LITERAL]
        return Clues((*fields, *spelled), tuple(names), tuple(short[:_MOST_LITERALS]))


class Read(NamedTuple):
    """One look at a key of an object in the conversation."""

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
        if path and path[0] not in conversation:
            # A variable that the server always passes is no part of a request.
            return value
        if isinstance(value, list):
            return [watched(item, trace, (*path, index)) for index, item in enumerate(value)]
        if isinstance(value, dict):
            items = {key: watched(item, trace, (*path, key)) for key, item in value.items()}
            return _Watched(items, lambda key: reads.append(Read(len(trace.points), path, str(key)))) if path else items
        return value

    return Accesses(conversation, template.trace(conversation, watched).points, reads)


class _Watched(dict[str, Json]):
    """An object that reports each key that is looked up."""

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
    """Variations that may pass the point, first with values that the template names. A caller may pass `settings`."""
    conversation = accesses.conversation
    places = [*_places(accesses, point, clues), *((name,) for name in clues.variables if name in settings)]
    present = {path: value_at(conversation, path) for path in places}
    for path, value in present.items():
        yield from (with_value(conversation, path, each) for each in named_values(path, value, clues.literals))
    yield from lengthened(conversation, clues.literals)
    others = ([(path, each) for each in other_values(path, value, clues.fields)] for path, value in present.items())
    # Any of the places may be the right one, so they take turns.
    for change in filter(None, chain.from_iterable(zip_longest(*others))):
        yield with_value(conversation, *change)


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


class Coverage:
    """The points of one template that conversations have passed so far."""

    def __init__(self, template: TracedTemplate, unset: Sequence[str]) -> None:
        """`unset` are the names that the template may read before it sets them."""
        self.template = template
        self.probes = self.template.probes
        self.settings = [name for name in unset if name not in _NOT_SETTINGS and not name.endswith("_token")]
        # For each point that was passed, conversations that did so, each of which also found something new.
        self.passed: dict[int, list[Conversation]] = defaultdict(list)
        # Those of them that then failed.
        self.failing: list[Conversation] = []
        self._sources = Sources(self.template.tree)
        self._accesses: dict[int, Accesses] = {}
        self._steps: set[tuple[int, int]] = set()

    def run(self, conversation: Conversation) -> Trace:
        trace = self.template.trace(conversation)
        steps = set(zip(trace.points, [*trace.points[1:], START], strict=True))
        if not steps <= self._steps:
            self._steps |= steps
            for point in dict.fromkeys(trace.points):
                self.passed[point].append(conversation)
            if isinstance(trace.rendered, Raised) and not trace.rendered.refused:
                self.failing.append(conversation)
        return trace

    def has_passed(self, point: int) -> bool:
        return point in self.passed

    def obstacles(self, statement: Statement) -> list[int]:
        """The points to pass next, so that the statement runs and each of its tests goes both ways."""
        while not self.has_passed(statement.guard):
            statement = self.probes.tests[statement.guard & ~1].statement
        return [point for test in statement.tests for point in (test, test + 1) if self.is_within_reach(point)]

    def is_within_reach(self, point: int) -> bool:
        """Whether a point was never passed, though a conversation came as far as its test."""
        is_impossible = self.probes.tests[point & ~1].is_entry and point % 2 == 0
        return not (self.has_passed(point) or is_impossible) and self.has_passed(self._nearest(point))

    def toward(self, point: int, flags: Sequence[tuple[str, Json]]) -> Iterator[Conversation | None]:
        """Conversations that may pass the point. None while there is nothing to start from."""
        return self._around(
            self._nearest(point), self._sources.clues([self.probes.tests[point & ~1].expression]), flags
        )

    def through(self, statement: Statement, flags: Sequence[tuple[str, Json]]) -> Iterator[Conversation | None]:
        """Conversations that give a statement other values to work on."""
        return self._around(statement.guard, self._sources.clues(statement.expressions), flags)

    def past(self, failing: Conversation) -> Iterator[Conversation]:
        """The conversation with a value in one of the last fields that the template looked for in vain.

        A field that the search made up may lack another that must go with it.
        """
        paths = dict.fromkeys((*read.owner, read.key) for read in accesses_of(self.template, failing).reads[::-1])
        missing = [path for path in paths if path[-1] != _EVERY_KEY and value_at(failing, path) is ABSENT]
        return (with_value(failing, path, next(other_values(path, ABSENT, ()))) for path in missing[:2])

    def _nearest(self, point: int) -> int:
        """The point that a conversation passes if it comes as far as this one's test, and misses."""
        test = self.probes.tests[point & ~1]
        return test.statement.guard if test.is_entry else point ^ 1

    def _around(self, point: int, clues: Clues, flags: Sequence[tuple[str, Json]]) -> Iterator[Conversation | None]:
        """Takes a few variations of each base in turn, and one more base in each round."""
        tried: set[int] = set()
        started: list[Iterator[Conversation]] = []
        for turn in count():
            if untried := [each for each in self.passed.get(point, ()) if id(each) not in tried]:
                base = _next_base(untried, clues, turn)
                tried.add(id(base))
                started.insert(0, self._variations(base, point, clues, flags))
            batch = [each for variations in started for each in islice(variations, _PER_BASE)]
            yield from batch
            if not batch:
                yield None

    def _variations(
        self, base: Conversation, point: int, clues: Clues, flags: Sequence[tuple[str, Json]]
    ) -> Iterator[Conversation]:
        if id(base) not in self._accesses:
            self._accesses[id(base)] = accesses_of(self.template, base)
        aimed = steered(self._accesses[id(base)], point, clues, self.settings)
        nearby = neighbours(base, flags)
        while batch := [*islice(aimed, _PER_BASE - 2), *islice(nearby, 2)]:
            yield from batch


def _next_base(untried: list[Conversation], clues: Clues, turn: int) -> Conversation:
    """The conversation to vary next: in turn the smallest, the one with the fields in question, and the latest."""
    if turn % 3 == 2:
        return untried[-1]

    def rank(conversation: Conversation) -> tuple[list[bool], int]:
        text = str(conversation)
        return [f"{field!r}:" not in text for field in clues.fields[:6] if turn % 3], len(text)

    return min(untried, key=rank)
