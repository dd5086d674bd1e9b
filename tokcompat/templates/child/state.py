"""The values that can change while a template runs: namespaces, loops, and iterators, which a use exhausts."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from jinja2 import nodes

from tokcompat.templates.child.form import unset_names
from tokcompat.templates.child.syntax import field_of, is_literal_text, walk

# These give an iterator, which does its work, and may raise, only when it is asked for an item.
_LAZY_FILTERS = {"map", "select", "reject", "selectattr", "rejectattr", "unique", "reverse", "items", "batch", "slice"}
# Jinja's sandbox refuses these, but other engines run them.
_MUTATING_METHODS = {"append", "extend", "insert", "pop", "remove", "update", "clear", "setdefault", "sort", "reverse"}
# Each call of these, or of what they return, may give something else.
_UNREPEATABLE = {"joiner", "lipsum", "random", "changed"}


@dataclass(frozen=True)
class State:
    written_fields: set[str]
    # Whether any value at all may change, as a list does under `append`.
    changes_values: bool
    # Whether a namespace may be in any variable or list. Printing that shows the fields as they are just then.
    shares_namespace: bool
    # Whether `loop.last` and the like, which fetch the next item early, may thereby raise or change something.
    looks_ahead: bool
    # Whether evaluating some expression may change the value of another.
    has_effects: bool


def state_of(tree: nodes.Template, unset: set[str]) -> State:
    everything = list(walk([tree]))
    written = {node.attr for node in everything if isinstance(node, nodes.NSRef)}
    called = {field_of(node.node) for node in everything if isinstance(node, nodes.Call)}
    filters = [node for node in everything if isinstance(node, nodes.Filter)]
    loops = [node for node in everything if isinstance(node, nodes.For)]
    changes_values = not called.isdisjoint(_MUTATING_METHODS) or "cycler" in unset
    shares_namespace = bool(written) and _shares_namespace(everything)
    used_up = {id(each.node) for each in filters if each.name not in ("default", "d")} | {id(x.iter) for x in loops}
    keeps_iterator = any((_is_lazy(each) and id(each) not in used_up) or _maps_lazily(each) for each in filters)
    # Past its first item, `items` cannot fail.
    looks_ahead = keeps_iterator or any(each.test or _is_lazy(each.iter, but="items") for each in loops)
    unrepeatable = not _UNREPEATABLE.isdisjoint({*unset, *called, *(each.name for each in filters)})
    writers = (node for node in everything if isinstance(node, nodes.Macro) or getattr(node, "recursive", False))
    has_effects = changes_values or shares_namespace or keeps_iterator or unrepeatable or any(map(_writes, writers))
    return State(written, changes_values, shares_namespace, looks_ahead, has_effects)


def loop_names(everything: list[nodes.Node]) -> set[str]:
    """`loop`, and `outer` after {% set outer = loop %}."""
    return {"loop", *(target for target, value in _assignments(everything) if _is_named(value, "loop"))}


def passes_loop_on(everything: list[nodes.Node]) -> bool:
    """Whether a loop is used as a value. It is an iterator, so `loop | first` moves it on."""
    aliased = {id(value) for _, value in _assignments(everything) if _is_named(value, "loop")}
    names = loop_names(everything)
    uses = _uses_outside(everything, nodes.Getattr, nodes.Getitem, nodes.Call)
    return any(use.name in names and id(use) not in aliased for use in uses)


def passes_macro_on(everything: list[nodes.Node]) -> bool:
    """Whether a macro is used as a value. It shows its name and parameters then, and any call may be a call of it."""
    names = {node.name for node in everything if isinstance(node, nodes.Macro)}
    return any(use.name in names for use in _uses_outside(everything, nodes.Call))


def _shares_namespace(everything: list[nodes.Node]) -> bool:
    made = [(target, value.node) for target, value in _assignments(everything) if isinstance(value, nodes.Call)]
    makers = {id(callee) for _, callee in made}
    names = {"namespace", *(target for target, callee in made if _is_named(callee, "namespace"))}
    uses = _uses_outside(everything, nodes.Getattr, nodes.Getitem)
    return any(use.name in names and id(use) not in makers for use in uses)


def _uses_outside(everything: list[nodes.Node], *kinds: type[nodes.Node]) -> Iterator[nodes.Name]:
    """Each name that is read, other than by `is defined` or as the first operand of one of these kinds of node."""
    tests = [node for node in everything if isinstance(node, nodes.Test) and node.name in ("defined", "undefined")]
    operands = {id(next(node.iter_child_nodes())) for node in [*tests, *(x for x in everything if type(x) in kinds)]}
    return (
        node for node in everything if isinstance(node, nodes.Name) and node.ctx == "load" and id(node) not in operands
    )


def _assignments(everything: list[nodes.Node]) -> Iterator[tuple[str, nodes.Node]]:
    for node in everything:
        if isinstance(node, nodes.Assign) and isinstance(node.target, nodes.Name):
            yield node.target.name, node.node


def _is_named(node: nodes.Node, name: str) -> bool:
    return isinstance(node, nodes.Name) and node.name == name


def _is_lazy(node: nodes.Node, but: str = "") -> bool:
    return isinstance(node, nodes.Filter) and node.name in _LAZY_FILTERS and node.name != but


def _maps_lazily(node: nodes.Filter) -> bool:
    """`map` takes the name of a filter."""
    return node.name == "map" and any(not is_literal_text(x) or x.value in _LAZY_FILTERS for x in node.args[:1])


def _writes(callable_block: nodes.Node) -> bool:
    """Whether a macro or a recursive loop sets a field of a namespace that is not its own."""
    written = {node.name for node in callable_block.find_all(nodes.NSRef)}
    return bool(written) and not written.isdisjoint(unset_names(nodes.Template([callable_block])))
