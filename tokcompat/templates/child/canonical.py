"""A form that two templates share only if each conversation gets the same prompt from both, or an error from both."""

from __future__ import annotations

from collections.abc import Mapping

from jinja2 import nodes

from tokcompat.templates.child import variables
from tokcompat.templates.child.branches import (
    branching,
    factored,
    is_special_case,
    order_cases,
    printed_literal,
    printing_literal,
)
from tokcompat.templates.child.expressions import condition, simplified
from tokcompat.templates.child.form import serial_forms, unset_names
from tokcompat.templates.child.inference import Inference
from tokcompat.templates.child.syntax import (
    Block,
    blocks_of,
    is_generation_mark,
    is_literal_text,
    names_bound,
    names_read,
    walk,
)

_UNDERSTOOD = nodes.Output | nodes.If | nodes.For | nodes.Assign | nodes.AssignBlock | nodes.Macro
_SPECIAL_NAMES = {"caller", "varargs", "kwargs", "self", "super"}
# Each round is sound alone, so stopping early can only leave a rewrite unproven.
_ROUNDS = 6
# Several times the largest published template. Some steps are quadratic.
_MOST_NODES = 12_000


def canonical_form(tree: nodes.Template, constants: Mapping[str, str], keep_marks: bool) -> str | None:
    """Uses up the tree. None if it is huge, or holds what the steps were not made for, such as {% autoescape %}."""
    everything = list(walk(tree.body))
    if len(everything) > _MOST_NODES or not all(map(_is_understood, everything)):
        return None
    hidden = variables.hidden_names(tree)
    bound = names_bound([tree])
    variables.substitute(tree, {name: nodes.Const(text) for name, text in constants.items() if name not in bound})
    if not keep_marks:
        variables.drop_marks(tree)
    normalize(tree)
    unset = unset_names(tree)
    return f"{serial_forms(tree, {})[0]} {[name for name in hidden if name in unset]}"


def normalize(tree: nodes.Template) -> None:
    before = None
    for _ in range(_ROUNDS):
        known = Inference(tree, unset_names(tree))
        tree.body = _statements(tree.body, known)
        variables.inline_values(tree.body, known)
        variables.drop_unread(tree.body, names_read([tree]), known)
        if (after := repr(tree)) == before:
            break
        before = after
    # Last, since these take apart the branches that the other steps look for.
    known = Inference(tree, unset_names(tree))
    order_cases(tree.body, known)
    tree.body = _statements(factored(tree.body), known)


def _is_understood(node: nodes.Node) -> bool:
    if isinstance(node, nodes.Stmt):
        return isinstance(node, _UNDERSTOOD | nodes.Break | nodes.Continue) or is_generation_mark(node)
    if isinstance(node, nodes.Test) and node.name == "sameas":
        # Copying a value changes its identity, unless it is one of these.
        return any(repr(node.args) == repr([nodes.Const(value)]) for value in (True, False, None))
    return not (isinstance(node, nodes.Name) and node.name in _SPECIAL_NAMES)


def _statements(block: Block, known: Inference) -> Block:
    """Each piece of output is a statement of its own, and neighbouring literals are one."""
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
