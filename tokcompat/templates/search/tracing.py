"""A template with probes, whose renderings tell the branches that they took and the line that wrote each text."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import TracebackType
from typing import Any, NamedTuple

import jinja2
from jinja2 import nodes
from jinja2.runtime import LoopContext
from jinja2.sandbox import SandboxedEnvironment
from jinja2.utils import Namespace

from tokcompat.runtimes.runners.run_jinja import RaisedOnPurpose, context_of, new_environment, within_limit
from tokcompat.runtimes.worker import PastLimit, describe
from tokcompat.templates.conversations import Conversation
from tokcompat.templates.equivalence.canonical import is_folded_wrongly
from tokcompat.templates.outcomes import Raised, Trace, Written
from tokcompat.templates.syntax import Block, copied, expressions_of, is_generation_mark, replace_children, walk

_DICT_ATTRIBUTES = frozenset(dir(dict))
_PLAIN_TYPES = (dict, list, str, Namespace, LoopContext)
_TEST_PROBE, _TEXT_PROBE = "probe_test", "probe_text"
# A point is something that a rendering can pass. Every one passes START. The others are numbered in pairs: the even
# one for a test that is false, and the odd one for the same test when it is true.
START = 1


class TracedTemplate:
    def __init__(self, source: str, variables: Mapping[str, str]) -> None:
        self._variables = variables
        self._trace = Trace()
        self._length = 0
        environment = new_environment(self._mark)
        environment.filters |= {_TEST_PROBE: self._filter(self._tested), _TEXT_PROBE: self._filter(self._wrote)}
        _hasten_lookups(environment)
        self.tree = environment.parse(source)
        # The optimizer is slow, so it runs only where it changes the meaning. It rewrites the tree, so it gets a copy.
        environment.optimized = any(map(is_folded_wrongly, walk([self.tree])))
        self.probes = Probes(self.tree)
        compiled = copied(self.tree) if environment.optimized else self.tree
        self._template = environment.from_string(compiled.set_environment(environment))  # type: ignore[arg-type]
        self._lines: dict[int, int] = {}

    def trace(self, conversation: Conversation, prepare: Callable[[Any, Trace], Any] | None = None) -> Trace:
        """Renders the conversation. `prepare` may replace the template's variables first."""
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
        """Records a {% generation %} span. As in transformers, it starts at the end of the output so far."""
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


@dataclass
class Statement:
    # What it says, without the statements that it holds.
    heading: str
    line: int
    # The point that leads to it.
    guard: int
    expressions: list[nodes.Node]
    # The even point of each of its tests.
    tests: list[int] = field(default_factory=list)


class Condition(NamedTuple):
    statement: Statement
    expression: nodes.Node
    # A loop or a macro has no test, so its body starts with one that is always true.
    is_entry: bool


class Probes:
    """Adds the probes to a tree, and lists what they watch."""

    def __init__(self, tree: nodes.Template) -> None:
        self.statements: list[Statement] = []
        self.tests: dict[int, Condition] = {}
        # The first line of each block that runs only sometimes, by the point that leads into it.
        self.branches: dict[int, int] = {}
        self._block(tree.body, START, direct=True)

    def _block(self, block: Block, guard: int, direct: bool) -> None:
        for node in block:
            if isinstance(node, nodes.Output):
                node.nodes = [self._output(piece, guard, direct) for piece in node.nodes]
            elif isinstance(node, nodes.If):
                self._cases(node, guard, direct)
            else:
                self._other(node, guard, direct)

    def _output(self, piece: nodes.Node, guard: int, direct: bool) -> nodes.Expr:
        statement = self._statement("print", piece.lineno, guard, [piece])
        number, verbatim = len(self.statements), isinstance(piece, nodes.TemplateData)
        return _probe(_TEXT_PROBE, self._expression(piece, statement), number, piece.lineno, direct, verbatim)

    def _cases(self, node: nodes.If, guard: int, direct: bool) -> None:
        for case in (node, *node.elif_):
            statement = self._statement("if", case.lineno, guard, [case.test])
            case.test = self._expression(case.test, statement, is_test=True)
            guard = statement.tests[-1]
            self._branch(case.body, guard + 1, direct)
        self._branch(node.else_, guard, direct)

    def _branch(self, block: Block, point: int, direct: bool) -> None:
        self._block(block, point, direct)
        if block:
            self.branches[point] = block[0].lineno
            # Without this, moving a statement out of the end of a block would change no heading.
            self._statement("end", block[-1].lineno, point, [])

    def _other(self, node: Any, guard: int, direct: bool) -> None:
        name = f"{type(node).__name__} {getattr(node, 'name', '')}"
        statement = self._statement(name, node.lineno, guard, expressions_of(node))
        if isinstance(node, nodes.Assign):
            node.node = self._expression(node.node, statement)
        if isinstance(node, nodes.For):
            node.iter = self._expression(node.iter, statement)
            node.test = node.test and self._expression(node.test, statement, is_test=True)
        direct = direct and (isinstance(node, nodes.For | nodes.With) or is_generation_mark(node))
        for block in filter(None, (getattr(node, "body", None), getattr(node, "else_", None))):
            if isinstance(node, nodes.For | nodes.Macro):
                self._entered_branch(block, statement, getattr(node, "iter", nodes.Const(None)), direct)
            else:
                self._block(block, guard, direct)
                self._statement("end", block[-1].lineno, guard, [])

    def _entered_branch(self, block: Block, statement: Statement, cause: nodes.Node, direct: bool) -> None:
        point = self._new_test(statement, cause, is_entry=True)
        self._branch(block, point + 1, direct)
        entry = _probe(_TEST_PROBE, nodes.Const(True, lineno=statement.line), point)
        block.insert(0, nodes.ExprStmt(entry, lineno=statement.line))

    def _expression(self, node: Any, statement: Statement, is_test: bool = False) -> Any:
        """The expression with a probe on each test in it, the sides of `and` and `or` included."""

        def probed(child: nodes.Node) -> Any:
            decides = isinstance(node, nodes.And | nodes.Or) or (
                isinstance(node, nodes.CondExpr) and child is node.test
            )
            return self._expression(child, statement, decides)

        replace_children(node, probed)
        if is_test or isinstance(node, nodes.Compare | nodes.Test):
            return _probe(_TEST_PROBE, node, self._new_test(statement, node))
        return node

    def _statement(self, name: str, line: int, guard: int, expressions: list[nodes.Node]) -> Statement:
        self.statements.append(Statement(f"{name} {expressions!r}", line, guard, expressions))
        return self.statements[-1]

    def _new_test(self, statement: Statement, expression: nodes.Node, is_entry: bool = False) -> int:
        point = 2 * len(self.tests) + 2
        self.tests[point] = Condition(statement, expression, is_entry)
        statement.tests.append(point)
        return point


def _probe(name: str, value: nodes.Node, *details: Any) -> nodes.Expr:
    return nodes.Filter(value, name, [nodes.Const(details, lineno=value.lineno)], [], None, None, lineno=value.lineno)


def is_probe_detail(literal: nodes.Const) -> bool:
    """Whether the literal is a probe's argument. Jinja's parser makes no literal that is a tuple."""
    return isinstance(literal.value, tuple)
