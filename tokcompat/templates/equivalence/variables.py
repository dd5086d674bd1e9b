"""Variables that a template could do without: those that only name a value, and those that nothing reads."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from jinja2 import nodes

from tokcompat.templates.equivalence.inference import Inference, Type
from tokcompat.templates.syntax import (
    Block,
    blocks_of,
    copied,
    expressions_of,
    is_generation_mark,
    names_bound,
    names_read,
    replace_children,
    same,
    walk,
)

# A value is copied to each of its uses, so a chain of variables could otherwise double it at every step.
_LARGEST_COPIED_NODES = 60
_LARGEST_COPIED_CHARACTERS = 100_000


def substitute(node: nodes.Node, values: Mapping[str, nodes.Node]) -> nodes.Node:
    if isinstance(node, nodes.Name) and node.ctx == "load" and node.name in values:
        return copied(values[node.name])
    replace_children(node, lambda child: substitute(child, values))
    return node


def inline_values(block: Block, known: Inference) -> None:
    """After `set name = value`, write the value for the name for as long as neither can change."""
    values: dict[str, nodes.Node] = {}
    # A macro reads a variable when it is called, which may be after any other binding. These never change.
    fixed: dict[str, nodes.Node] = {}
    uncalled: list[nodes.Macro] = []
    for statement in block:
        if values:
            bound = set(names_bound([statement]))
            # Setting a name to a value reads the value first.
            changing = set() if isinstance(statement, nodes.Assign) else bound
            values = _untouched(values, changing)
            substitute(statement, {} if any(isinstance(node, nodes.Macro) for node in walk([statement])) else values)
            values = _untouched(values, bound)
        substitute(statement, fixed)
        match statement:
            case nodes.Assign(target=nodes.Name(name=name), node=value) if can_be_copied(value, known):
                inputs = names_read([value])
                if known.bindings[name] == 1 and not any(known.bindings[each] for each in inputs):
                    fixed[name] = value
                    for macro in uncalled:
                        substitute(macro, {name: value})
                elif name not in inputs:
                    values[name] = value
            case nodes.Macro():
                uncalled.append(statement)
        # One macro may call any other.
        if not isinstance(statement, nodes.Macro) and not names_read([statement]).isdisjoint(known.macros):
            uncalled = []
        for inner in blocks_of(statement):
            inline_values(inner, known)


def _untouched(values: dict[str, nodes.Node], bound: set[str]) -> dict[str, nodes.Node]:
    if not bound:
        return values
    return {name: value for name, value in values.items() if bound.isdisjoint({name, *names_read([value])})}


def can_be_copied(value: nodes.Node, known: Inference) -> bool:
    parts = list(walk([value]))
    small = len(parts) <= _LARGEST_COPIED_NODES and len(repr(value)) <= _LARGEST_COPIED_CHARACTERS
    return small and known.is_stable(value)


def drop_unread(block: Block, read: set[str], known: Inference) -> None:
    """Removes the macros and assignments that nothing reads. `read` are the names that the template reads anywhere."""
    kept = []
    for index, statement in enumerate(block):
        later = block[index + 1 :]
        for inner in blocks_of(statement):
            drop_unread(inner, read, known)
        match statement:
            case nodes.Macro() if statement.name not in read:
                continue
            case nodes.Assign(target=nodes.Name(name=name)) if _cannot_raise(statement.node, known):
                if name not in read or _overwrites(next(iter(later), None), name):
                    continue
            case nodes.Assign(target=nodes.Name(name=name)) if name not in read:
                if can_be_copied(statement.node, known) and _is_evaluated_again(statement.node, later):
                    continue
        kept.append(statement)
    block[:] = kept


def _cannot_raise(value: nodes.Node, known: Inference) -> bool:
    match value:
        case nodes.Call(args=[], dyn_args=None, dyn_kwargs=None) if known.type_of(value) is Type.NAMESPACE:
            # transformers refuses a field that starts with an underscore.
            return all(known.is_inert(field.value) and not field.key.startswith("_") for field in value.kwargs)
    return known.is_inert(value)


def _is_evaluated_again(value: nodes.Node, later: Block) -> bool:
    """Whether the statements are sure to evaluate it with the same inputs, and so to raise if it does."""
    for statement in later:
        if any(same(part, value) for part in _surely_evaluated(statement)):
            return True
        leaves = any(isinstance(node, nodes.Break | nodes.Continue) for node in walk([statement]))
        if leaves or not names_read([value]).isdisjoint(names_bound([statement])):
            return False
    return False


def _surely_evaluated(node: nodes.Node) -> Iterator[nodes.Node]:
    yield node
    match node:
        case nodes.If(test=first) | nodes.CondExpr(test=first) | nodes.For(iter=first) | nodes.Assign(node=first):
            parts = [first]
        case nodes.And(left=first) | nodes.Or(left=first):
            parts = [first]
        case nodes.Compare():
            parts = [node.expr, node.ops[0].expr]
        case _:
            parts = list(node.iter_child_nodes()) if isinstance(node, nodes.Output | nodes.Expr) else []
    for part in parts:
        yield from _surely_evaluated(part)


def _overwrites(statement: nodes.Node | None, name: str) -> bool:
    match statement:
        case nodes.Assign(target=nodes.Name(name=target), node=value):
            calls = any(isinstance(node, nodes.Call) for node in walk([value]))
            # A macro may read the name.
            return target == name and name not in names_read([value]) and not calls
    return False


def _drop_marks(block: Block, read_later: set[str]) -> None:
    """Take away each {% generation %} mark, unless a variable that is set inside it would then be seen outside."""
    kept: Block = []
    for statement in reversed(block):
        for inner in blocks_of(statement):
            _drop_marks(inner, read_later if isinstance(statement, nodes.If) else _read_by_macros(inner))
        if is_generation_mark(statement) and read_later.isdisjoint(_set_in_scope(statement.body)):
            kept += reversed(statement.body)
        else:
            kept.append(statement)
        read_later = read_later | names_read([statement])
    block[:] = reversed(kept)


def drop_marks(tree: nodes.Template) -> None:
    _drop_marks(tree.body, _read_by_macros(tree.body))


def _read_by_macros(block: Block) -> set[str]:
    return names_read(node for node in walk(block) if isinstance(node, nodes.Macro))


def _set_in_scope(block: Block) -> Iterator[str]:
    for statement in block:
        if isinstance(statement, nodes.If):
            for inner in blocks_of(statement):
                yield from _set_in_scope(inner)
        elif isinstance(statement, nodes.Assign | nodes.AssignBlock):
            yield from names_bound([statement.target])
        elif isinstance(statement, nodes.Macro):
            yield statement.name


def hidden_names(tree: nodes.Node) -> list[str]:
    """The names that an inner scope reads before its outer one first sets them. Jinja hides the caller's value."""
    hidden: list[str] = []
    for scope in walk([tree]):
        for block in [] if isinstance(scope, nodes.If) else blocks_of(scope):
            mentioned: set[str] = set()
            read: set[str] = set()
            for statement in block:
                mentioned |= names_read(_in_scope([statement]))
                read |= names_read([statement]) - _own_names(statement)
                if not isinstance(statement, nodes.If):
                    hidden += (read - mentioned).intersection(_set_in_scope([statement]))
                mentioned.update(_set_in_scope([statement]))
    return sorted(hidden)


def _own_names(statement: nodes.Node) -> set[str]:
    if isinstance(statement, nodes.Macro):
        return {statement.name, *names_bound(statement.args)}
    return set(names_bound([statement.target])) if isinstance(statement, nodes.For) and not statement.else_ else set()


def _in_scope(block: Block) -> Iterator[nodes.Node]:
    """The expressions that are evaluated in the block's own scope."""
    for statement in block:
        if isinstance(statement, nodes.For):
            yield statement.iter
        elif isinstance(statement, nodes.If | nodes.Output | nodes.Assign):
            yield from expressions_of(statement)
            for inner in blocks_of(statement):
                yield from _in_scope(inner)
