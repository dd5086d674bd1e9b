"""Filters that are put into a template's tree, to report each test's result and each text that is printed."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jinja2 import nodes

from tokcompat.templates.child.syntax import Block, expressions_of, is_generation_mark, replace_children

TEST_PROBE, TEXT_PROBE = "probe_test", "probe_text"
# A point is something that a rendering can pass. Every one passes START. The others are numbered in pairs: the even
# one for a test that is false, and the odd one for the same test when it is true.
START = 1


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
        return _probe(TEXT_PROBE, self._expression(piece, statement), number, piece.lineno, direct, verbatim)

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
        entry = _probe(TEST_PROBE, nodes.Const(True, lineno=statement.line), point)
        block.insert(0, nodes.ExprStmt(entry, lineno=statement.line))

    def _expression(self, node: Any, statement: Statement, is_test: bool = False) -> Any:
        """With a probe on each test in it, the sides of `and` and `or` included."""

        def probed(child: nodes.Node) -> Any:
            decides = isinstance(node, nodes.And | nodes.Or) or (
                isinstance(node, nodes.CondExpr) and child is node.test
            )
            return self._expression(child, statement, decides)

        replace_children(node, probed)
        if is_test or isinstance(node, nodes.Compare | nodes.Test):
            return _probe(TEST_PROBE, node, self._new_test(statement, node))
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
    """Jinja's parser makes no literal that is a tuple."""
    return isinstance(literal.value, tuple)
