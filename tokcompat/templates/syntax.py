"""Small questions about Jinja's syntax tree."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from typing import TypeGuard

from jinja2 import nodes

Block = list[nodes.Node]


def walk(roots: Iterable[nodes.Node]) -> Iterator[nodes.Node]:
    """The nodes and all that they hold, in the order of the source."""
    waiting = list(roots)[::-1]
    while waiting:
        node = waiting.pop()
        yield node
        # As iter_child_nodes does, in a third of its time.
        for field in reversed(node.fields):
            value = getattr(node, field)
            if isinstance(value, nodes.Node):
                waiting.append(value)
            elif isinstance(value, list):
                waiting += [item for item in reversed(value) if isinstance(item, nodes.Node)]


def copied(node: nodes.Node) -> nodes.Node:
    twin = copy(node)
    replace_children(twin, copied)
    return twin


def blocks_of(node: nodes.Node) -> list[Block]:
    """The lists of statements that a statement holds itself."""
    return [getattr(node, field) for field in ("body", "elif_", "else_") if field in node.fields]


def expressions_of(statement: nodes.Node) -> list[nodes.Node]:
    return list(statement.iter_child_nodes(exclude=("body", "elif_", "else_")))


def replace_children(node: nodes.Node, replace: Callable[[nodes.Node], nodes.Node]) -> None:
    for field, value in node.iter_fields():
        if isinstance(value, nodes.Node):
            setattr(node, field, replace(value))
        elif isinstance(value, list) and not isinstance(node, nodes.Const):
            setattr(node, field, [replace(item) if isinstance(item, nodes.Node) else item for item in value])


def names_read(roots: Iterable[nodes.Node]) -> set[str]:
    return {
        node.name
        for node in walk(roots)
        if isinstance(node, nodes.NSRef) or (isinstance(node, nodes.Name) and node.ctx == "load")
    }


def names_bound(roots: Iterable[nodes.Node]) -> list[str]:
    """A name for each `set`, loop variable, parameter and macro."""
    return [
        "loop" if isinstance(node, nodes.For) else node.name
        for node in walk(roots)
        if isinstance(node, nodes.Macro | nodes.For) or (isinstance(node, nodes.Name) and node.ctx != "load")
    ]


def field_of(node: nodes.Node) -> str | None:
    """`role`, for `x.role`, `x['role']` and `x.get('role')`."""
    if isinstance(node, nodes.Getattr):
        return node.attr
    if isinstance(node, nodes.Getitem) and is_literal_text(node.arg):
        return str(node.arg.value)
    if isinstance(node, nodes.Call) and field_of(node.node) == "get" and node.args and is_literal_text(node.args[0]):
        return str(node.args[0].value)
    return None


def loops_over_content(everything: Block) -> bool:
    """Whether a loop runs over a message's content, or over a variable or a parameter that was given it."""
    macros = {node.name: [each.name for each in node.args] for node in everything if isinstance(node, nodes.Macro)}
    given = [(getattr(node.target, "name", ""), node.node) for node in everything if isinstance(node, nodes.Assign)]
    for call in (node for node in everything if isinstance(node, nodes.Call)):
        given += zip(macros.get(getattr(call.node, "name", ""), ()), call.args, strict=False)
        given += [(keyword.key, keyword.value) for keyword in call.kwargs]
    holders: set[str] = set()

    def is_content(node: nodes.Node | None) -> bool:
        if isinstance(node, nodes.Filter) or isinstance(getattr(node, "arg", None), nodes.Slice):
            return is_content(getattr(node, "node", None))
        if isinstance(node, nodes.Or | nodes.CondExpr):
            return any(map(is_content, node.iter_child_nodes(exclude=("test",))))
        return node.name in holders if isinstance(node, nodes.Name) else bool(node and field_of(node) == "content")

    while more := {name for name, value in given if name not in holders and is_content(value)}:
        holders |= more
    return any(isinstance(node, nodes.For) and is_content(node.iter) for node in everything)


def is_literal_text(node: nodes.Node) -> TypeGuard[nodes.Const]:
    return isinstance(node, nodes.Const) and isinstance(node.value, str)


def is_generation_mark(node: nodes.Node) -> TypeGuard[nodes.CallBlock]:
    return isinstance(node, nodes.CallBlock) and isinstance(node.call.node, nodes.ExtensionAttribute)


def same(one: object, other: object) -> bool:
    """Nodes' own `==` takes 1, 1.0 and true for one value, though they print differently."""
    return one == other and repr(one) == repr(other)
