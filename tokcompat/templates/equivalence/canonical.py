"""A form that two templates share only if each conversation gets the same prompt from both, or an error from both."""

from __future__ import annotations

import math
from collections.abc import Mapping
from itertools import takewhile

from jinja2 import Undefined, nodes

from tokcompat.templates.equivalence import variables
from tokcompat.templates.equivalence.expressions import (
    branching,
    condition,
    factored,
    is_special_case,
    order_cases,
    printed_literal,
    printing_literal,
    simplified,
)
from tokcompat.templates.equivalence.form import serial_forms, unset_names
from tokcompat.templates.equivalence.inference import Inference, Type, passes_loop_on, passes_macro_on
from tokcompat.templates.equivalence.variables import can_be_copied, substitute
from tokcompat.templates.syntax import (
    Block,
    blocks_of,
    copied,
    is_generation_mark,
    is_literal_text,
    names_bound,
    names_read,
    same,
    walk,
)

_UNDERSTOOD = nodes.Output | nodes.If | nodes.For | nodes.Assign | nodes.AssignBlock | nodes.Macro
_SPECIAL_NAMES = {"caller", "varargs", "kwargs", "self", "super"}
# Each round is sound alone, so stopping early can only leave a rewrite unproven.
_ROUNDS = 6
# Several times the largest published template. Some steps are quadratic.
_MOST_NODES = 12_000


def canonical_form(tree: nodes.Template, constants: Mapping[str, str], keep_marks: bool) -> str | None:
    """The form as text, or None for a tree that is huge or holds the likes of {% autoescape %}. Rewrites the tree."""
    if not is_understood(tree) or (keep_marks and any(map(_marks_in_a_macro, walk(tree.body)))):
        return None
    hidden = variables.hidden_names(tree)
    # Whether an inner scope hides a name depends on each mention of it further out, even one that nothing needs.
    fragile = {name for statement in tree.body for name in variables.hidden_names(statement)}
    bound = names_bound([tree])
    variables.substitute(tree, {name: nodes.Const(text) for name, text in constants.items() if name not in bound})
    if not keep_marks:
        variables.drop_marks(tree)
    normalize(tree)
    unset = unset_names(tree)
    return None if fragile & unset else f"{serial_forms(tree, {})[0]} {[name for name in hidden if name in unset]}"


def normalize(tree: nodes.Template) -> None:
    before = None
    for _ in range(_ROUNDS):
        known = Inference(tree, unset_names(tree))
        tree.body = _statements(tree.body, known)
        bind_arguments(tree, known)
        variables.inline_values(tree.body, known)
        variables.drop_unread(tree.body, names_read([tree]), known)
        if (after := repr(tree)) == before:
            break
        before = after
    # Last, since these take apart the branches that the other steps look for.
    known = Inference(tree, unset_names(tree))
    order_cases(tree.body, known)
    tree.body = _statements(factored(tree.body), known)


def is_understood(tree: nodes.Template) -> bool:
    everything = list(walk(tree.body))
    if len(everything) > _MOST_NODES or passes_loop_on(everything) or passes_macro_on(everything):
        return False
    # Unlike `set x.field = …`, a `set` block does not ask for a namespace, and writes into a message as well.
    targets = walk(node.target for node in everything if isinstance(node, nodes.AssignBlock))
    if owners := [nodes.Name(node.name, "load") for node in targets if isinstance(node, nodes.NSRef)]:
        known = Inference(tree, unset_names(tree))
        if any(known.type_of(owner) is not Type.NAMESPACE for owner in owners):
            return False
    return all(map(_is_plain, everything)) and not any(map(is_folded_wrongly, everything))


def _is_plain(node: nodes.Node) -> bool:
    if isinstance(node, nodes.Stmt):
        return isinstance(node, _UNDERSTOOD | nodes.Break | nodes.Continue) or is_generation_mark(node)
    if isinstance(node, nodes.Test | nodes.Filter) and (node.name == "sameas" or nodes.Const("sameas") in node.args):
        # Copying a value changes its identity, unless it is one of these.
        return any(same(node.args[-1:], [nodes.Const(value)]) for value in (True, False, None))
    return not (isinstance(node, nodes.Name) and node.name in _SPECIAL_NAMES)


def is_folded_wrongly(node: nodes.Node) -> bool:
    """Whether Jinja, which computes constants while it compiles, gives this another meaning than with variables."""
    match node:
        case nodes.Pow():
            # It writes `(-1) ** n` without the brackets.
            return repr(_folded(node.left)).startswith("-")
        case nodes.Getitem(arg=nodes.Slice()):
            # `none[1:]` is undefined, where a variable would raise.
            return isinstance(_folded(node), Undefined)
        case nodes.Const() | nodes.BinExpr() | nodes.Filter():
            # It writes `inf` and `nan`, which Python takes for names.
            return isinstance(value := _folded(node), float) and not math.isfinite(value)
    return False


def _folded(node: nodes.Expr) -> object:
    try:
        return node.as_const()
    except nodes.Impossible:
        return None


def _marks_in_a_macro(node: nodes.Node) -> bool:
    """Whether it is a macro or a recursive loop with a mark in it.

    transformers puts a mark where the output ends so far: elsewhere for `{{ 'a' ~ f() }}` than for `a{{ f() }}`.
    """
    is_called = isinstance(node, nodes.Macro) or (isinstance(node, nodes.For) and node.recursive)
    return is_called and any(map(is_generation_mark, walk([node])))


def _statements(block: Block, known: Inference) -> Block:
    """The block simplified, with a statement for each piece of output and one for neighbouring literals."""
    joined: Block = []
    for statement in block:
        for each in _statement(statement, known):
            earlier, text = printed_literal(joined[-1:]), printed_literal([each])
            if earlier and text:
                joined[-1:] = printing_literal(earlier + text)
            elif text != "":
                joined.append(each)
    return joined


def _statement(node: nodes.Node, known: Inference) -> Block:
    if isinstance(node, nodes.Output):
        return [each for value in node.nodes for each in _printing(simplified(value, known), known)]
    if isinstance(node, nodes.If):
        otherwise = _statements(node.else_, known)
        for case in reversed([node, *node.elif_]):
            test = condition(simplified(case.test, known), known)
            otherwise = _case(test, _statements(case.body, known), otherwise, known)
        return otherwise
    if isinstance(node, nodes.Assign):
        return [nodes.Assign(node.target, simplified(node.node, known))]
    for block in blocks_of(node):
        block[:] = _statements(block, known)
    if isinstance(node, nodes.For):
        node.iter = simplified(node.iter, known)
        node.test = node.test and condition(simplified(node.test, known), known)
    if isinstance(node, nodes.Macro):
        node.defaults = [simplified(default, known) for default in node.defaults]  # type: ignore[misc]
    if isinstance(node, nodes.AssignBlock) and not node.filter and (text := printed_literal(node.body)):
        return [nodes.Assign(node.target, nodes.Const(text))]
    return [node]


def _printing(value: nodes.Node | None, known: Inference) -> Block:
    if isinstance(value, nodes.Concat):
        return _statements([nodes.Output(value.nodes)], known)
    if isinstance(value, nodes.CondExpr):
        return _case(value.test, _printing(value.expr1, known), _printing(value.expr2, known), known)
    if value is None or (is_literal_text(value) and not value.value):
        return []
    return [nodes.Output([value])]


def _case(test: nodes.Node, body: Block, otherwise: Block, known: Inference) -> Block:
    if isinstance(test, nodes.Not):
        test, body, otherwise = test.node, otherwise, body
    if is_special_case(test, body, otherwise, known, lambda block: _statements(block, known)):
        return otherwise
    return branching(test, body, otherwise, known)


def bind_arguments(tree: nodes.Template, known: Inference) -> None:
    """Pass arguments by position, with the defaults spelled out. A macro loses its defaults once no call needs them."""
    needs_defaults = set()
    for call in [node for node in walk([tree]) if isinstance(node, nodes.Call)]:
        if isinstance(call.node, nodes.Name) and (macro := known.sole_macros.get(call.node.name)):
            _bind(call, macro, known)
            if len(call.args) < len(macro.args):
                needs_defaults.add(macro.name)
    for name in known.sole_macros.keys() - needs_defaults:
        known.sole_macros[name].defaults = []


def _bind(call: nodes.Call, macro: nodes.Macro, known: Inference) -> None:
    parameters = [each.name for each in macro.args]
    given: dict[str, nodes.Node] = dict(zip(parameters, call.args, strict=False))
    given |= {each.key: each.value for each in call.kwargs}
    is_valid = len(given) == len(call.args) + len(call.kwargs) and given.keys() <= set(parameters)
    # Jinja keeps keywords such as _loop_vars for itself, and Python normalizes those that are not ASCII.
    is_plain = all(each.key.isascii() and not each.key.startswith("_") for each in call.kwargs)
    if call.dyn_args or call.dyn_kwargs or not (is_valid and is_plain):
        return
    # Arguments are evaluated as they are written.
    sensitive = {name: value for name, value in given.items() if not known.is_stable(value)}
    keeps_order = list(sensitive) == sorted(sensitive, key=parameters.index)
    if not (keeps_order or all(map(known.changes_nothing, sensitive.values()))):
        return
    _add_defaults(given, macro, known)
    positional = list(takewhile(given.__contains__, parameters))
    call.args = [given[name] for name in positional]  # type: ignore[misc]
    call.kwargs = [nodes.Keyword(name, given[name]) for name in parameters[len(positional) :] if name in given]


def _add_defaults(given: dict[str, nodes.Node], macro: nodes.Macro, known: Inference) -> None:
    """Adds the defaults that the caller could have written. The macro evaluates them after the given arguments."""
    parameters = [each.name for each in macro.args]
    defaults = dict(zip(parameters[len(parameters) - len(macro.defaults) :], macro.defaults, strict=True))
    # In `f(a=b, b=1)`, `a` is undefined unless the caller gives `b`.
    if any(names_read([value]) & {*parameters[parameters.index(name) :]} for name, value in defaults.items()):
        return
    for name, default in defaults.items():
        inputs = names_read([default])
        if name not in given and all(x in given if x in parameters else known.has_one_meaning(x) for x in inputs):
            value = substitute(copied(default), given)
            if can_be_copied(value, known):
                given[name] = value
