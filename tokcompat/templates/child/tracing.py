"""Rendering that also tells the branches that a conversation takes, and the line that wrote each text."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import TracebackType
from typing import Any

import jinja2
from jinja2.runtime import LoopContext
from jinja2.sandbox import SandboxedEnvironment
from jinja2.utils import Namespace

from tokcompat.runtimes.builtin.run_jinja import RaisedOnPurpose, context_of, new_environment, within_limit
from tokcompat.runtimes.worker import PastLimit, describe
from tokcompat.templates.child.canonical import is_folded_wrongly
from tokcompat.templates.child.probes import START, TEST_PROBE, TEXT_PROBE, Probes
from tokcompat.templates.child.syntax import copied, walk
from tokcompat.templates.conversations import Conversation
from tokcompat.templates.outcomes import Raised
from tokcompat.templates.trace import Trace, Written

_DICT_ATTRIBUTES = frozenset(dir(dict))
_PLAIN_TYPES = (dict, list, str, Namespace, LoopContext)


class TracedTemplate:
    def __init__(self, source: str, variables: Mapping[str, str]) -> None:
        self._variables = variables
        self._trace = Trace()
        self._length = 0
        environment = new_environment(self._mark)
        environment.filters |= {TEST_PROBE: self._filter(self._tested), TEXT_PROBE: self._filter(self._wrote)}
        _hasten_lookups(environment)
        self.tree = environment.parse(source)
        # The optimizer is slow, so it runs only where it changes the meaning. It rewrites the tree, so it gets a copy.
        environment.optimized = any(map(is_folded_wrongly, walk([self.tree])))
        self.probes = Probes(self.tree)
        compiled = copied(self.tree) if environment.optimized else self.tree
        self._template = environment.from_string(compiled.set_environment(environment))  # type: ignore[arg-type]
        self._lines: dict[int, int] = {}

    def trace(self, conversation: Conversation, prepare: Callable[[Any, Trace], Any] | None = None) -> Trace:
        trace = self._trace = Trace(points=[START])
        self._length = 0
        chunks = []
        try:
            context = context_of(conversation, self._variables)
            context = prepare(context, trace) if prepare else context
            for chunk in within_limit(self._template.root_render_func(self._template.new_context(context))):
                chunks.append(chunk)
                self._length += len(chunk)
            trace.rendered = "".join(chunks)
        except (MemoryError, PastLimit):
            raise
        except Exception as error:
            trace.rendered = Raised(
                describe(error), isinstance(error, RaisedOnPurpose), self._line_of(error.__traceback__)
            )
        return trace

    def _line_of(self, traceback: TracebackType | None) -> int | None:
        compiled_line = None
        while traceback:
            if "__jinja_template__" in traceback.tb_frame.f_globals:
                compiled_line = traceback.tb_lineno
            traceback = traceback.tb_next
        if compiled_line and compiled_line not in self._lines:
            self._lines[compiled_line] = self._template.get_corresponding_lineno(compiled_line)
        return self._lines[compiled_line] if compiled_line else None

    @staticmethod
    def _filter(probe: Callable[..., Any]) -> Callable[..., Any]:
        # Jinja runs a filter on a literal while it compiles, unless the filter asks for the context.
        return jinja2.pass_context(lambda _, value, details: probe(value, *details))

    def _tested(self, value: Any, point: int) -> Any:
        self._trace.points.append(point + bool(value))
        return value

    def _wrote(self, value: Any, statement: int, line: int, direct: bool, verbatim: bool) -> Any:
        self._trace.written.append(Written(statement, line, direct, verbatim, str(value)))
        return value

    def _mark(self, text: str) -> str:
        """As transformers does, counts from the end of what the template has put out so far."""
        self._trace.marked.append((self._length, self._length + len(text)))
        return text


def _hasten_lookups(environment: SandboxedEnvironment) -> None:
    """`x.name` is most of a rendering's time. This gives the sandbox's own answers, with less work."""
    look_up, is_safe = environment.getattr, environment.is_safe_attribute
    answers: dict[tuple[type, str], bool] = {}

    def item_first(owner: object, name: str) -> object:
        is_item = type(owner) is dict and name in owner and name not in _DICT_ATTRIBUTES
        return owner[name] if is_item else look_up(owner, name)  # type: ignore[index]

    def remembered(owner: object, name: str, value: object) -> bool:
        if type(owner) not in _PLAIN_TYPES:
            return is_safe(owner, name, value)
        if (type(owner), name) not in answers:
            answers[type(owner), name] = is_safe(owner, name, value)
        return answers[type(owner), name]

    vars(environment).update(getattr=item_first, is_safe_attribute=remembered)
