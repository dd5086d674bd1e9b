"""One spelling for expressions that always have the same value, and for `if` statements that choose alike."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from itertools import groupby, takewhile

from jinja2 import nodes

from tokcompat.templates.equivalence.form import ATTRIBUTES
from tokcompat.templates.equivalence.inference import ONLY_TEXT, Inference, Type
from tokcompat.templates.outcomes import common_length
from tokcompat.templates.syntax import (
    Block,
    blocks_of,
    copied,
    field_of,
    is_literal_text,
    names_bound,
    names_read,
    replace_children,
    same,
    walk,
)

_NEGATED = {"ne": "eq", "notin": "in"}
_NEGATED_FOR_INTEGERS = {"lteq": "gt", "gteq": "lt"}
_FILTER_ALIASES = {"d": "default", "count": "length"}
_MIRRORED = {"lt": "gt", "lteq": "gteq"}
# Trying a special case simplifies a copy of the general one, whose own special cases are then tried again.
_LARGEST_GENERAL_CASE = 80


def simplified(node: nodes.Node, known: Inference) -> nodes.Node:
    replace_children(node, lambda child: simplified(child, known))
    match node:
        case nodes.TemplateData():
            return nodes.Const(node.data)
        case nodes.Neg(node=nodes.Const(value=int(number))):
            return nodes.Const(-number)
        case nodes.Getattr() | nodes.Getitem() if field_of(node) == "first" and known.type_of(node.node) is Type.LOOP:
            return _comparison(nodes.Getitem(node.node, nodes.Const("index0"), "load"), "eq", nodes.Const(0), known)
        case nodes.Getattr() if node.attr not in ATTRIBUTES and not node.attr.startswith("_"):
            return nodes.Getitem(node.node, nodes.Const(node.attr), "load")
        case nodes.Add() if not _may_change_what_it_prints(node, known):
            return _sum(node, known)
        case nodes.Concat() if _may_change_what_it_prints(node, known):
            return nodes.Filter(nodes.List(node.nodes), "join", [], [], None, None)
        case nodes.Concat():
            return _concatenation(node.nodes, known)
        case nodes.Filter(node=nodes.Add() as operand) if node.name == ONLY_TEXT:
            return _concatenation(_text_operands(operand, known), known)
        case nodes.Call(node=nodes.Name(name="raise_exception")) if not known.bindings["raise_exception"]:
            # Its words reach no prompt.
            node.args = []
        case nodes.Filter(node=nodes.Expr() as operand) if node.name == ONLY_TEXT:
            return operand if known.type_of(operand) is Type.TEXT else node
        case nodes.Filter() if node.name in _FILTER_ALIASES:
            node.name = _FILTER_ALIASES[node.name]
        case nodes.Test(name="none", args=[], kwargs=[], dyn_args=None, dyn_kwargs=None):
            return _comparison(node.node, "eq", nodes.Const(None), known)
        case nodes.Compare(ops=[operand]):
            return _comparison(node.expr, operand.op, operand.expr, known)
        case nodes.Test(name="undefined"):
            node.name = "defined"
            return nodes.Not(node)
        case nodes.Not():
            return nodes.Not(condition(node.node, known))
        case nodes.CondExpr():
            return _choice(node, known)
    return node


def condition(node: nodes.Node, known: Inference) -> nodes.Node:
    """An expression of which only the truth matters, written with `and` and `not` alone."""
    match node:
        case nodes.Not():
            return negation(condition(node.node, known))
        case nodes.And():
            return conjunction([condition(node.left, known), condition(node.right, known)], known)
        case nodes.Or():
            sides = [negation(condition(side, known)) for side in (node.left, node.right)]
            return negation(conjunction(sides, known))
    return node


def negation(test: nodes.Node) -> nodes.Node:
    if isinstance(test, nodes.Const):
        return nodes.Const(not test.value)
    return test.node if isinstance(test, nodes.Not) else nodes.Not(test)


def conjunction(tests: list[nodes.Node], known: Inference) -> nodes.Node:
    ordered: list[nodes.Node] = []
    given = [term for test in tests for term in _terms(test)]
    # What is undefined is false, so `x is defined and x` is `x`.
    needed = [term for index, term in enumerate(given) if not _is_implied(term, given, index, known)]
    # A test that may raise must stay behind those that guard it.
    for inert, run in groupby(needed, known.is_inert):
        terms = list(run)
        ordered += sorted(terms, key=_order) if inert else terms
    return reduce(nodes.And, ordered)


def _is_implied(term: nodes.Node, terms: list[nodes.Node], index: int, known: Inference) -> bool:
    match term:
        case nodes.Test(name="defined", args=[], kwargs=[], dyn_args=None, dyn_kwargs=None):
            # Up to the value's own test, nothing may rely on the guard.
            run = takewhile(known.is_inert, terms[index + 1 :])
            before = takewhile(known.is_inert, reversed(terms[:index]))
            near = [*terms[index + 1 : index + 2], *([*run, *before] if known.is_inert(term) else ())]
            return known.only_reads(term.node) and any(same(term.node, each) for each in near)
    return False


def _terms(test: nodes.Node) -> list[nodes.Node]:
    return [*_terms(test.left), *_terms(test.right)] if isinstance(test, nodes.And) else [test]


def _choice(node: nodes.CondExpr, known: Inference) -> nodes.Node:
    test = condition(node.test, known)
    if isinstance(test, nodes.Not) and node.expr2:
        return nodes.CondExpr(test.node, node.expr2, node.expr1)
    return nodes.CondExpr(test, node.expr1, node.expr2)


def _comparison(left: nodes.Node, operator: str, right: nodes.Node, known: Inference) -> nodes.Node:
    if operator in _NEGATED:
        return nodes.Not(_comparison(left, _NEGATED[operator], right, known))
    if operator == "eq" and is_literal_text(left) and is_literal_text(right):
        return nodes.Const(left.value == right.value)
    if operator in _NEGATED_FOR_INTEGERS and known.type_of(left) is known.type_of(right) is Type.INTEGER:
        return nodes.Not(_comparison(left, _NEGATED_FOR_INTEGERS[operator], right, known))
    if first_turn := _of_the_first_turn(left, operator, right, known):
        return first_turn
    if operator == "in" and isinstance(right, nodes.List | nodes.Tuple) and known.changes_nothing(left):
        literals = sorted(filter(is_literal_text, right.items), key=_order)
        if literals and len(literals) == len(right.items):
            return reduce(nodes.Or, [_comparison(left, "eq", literal, known) for literal in literals])
    constant = isinstance(left, nodes.Const) or isinstance(right, nodes.Const)
    if constant or (known.changes_nothing(left) and known.changes_nothing(right)):
        if operator in _MIRRORED:
            left, operator, right = right, _MIRRORED[operator], left
        elif operator == "eq":
            left, right = sorted((left, right), key=_order)
    return nodes.Compare(left, [nodes.Operand(operator, right)])


def _of_the_first_turn(left: nodes.Node, operator: str, right: nodes.Node, known: Inference) -> nodes.Node | None:
    """`loop.index0 == 0` or its negation, if the comparison asks whether a loop has just begun."""
    if isinstance(left, nodes.Const) and not isinstance(right, nodes.Const):
        left, operator, right = right, {"lt": "gt", "gt": "lt"}.get(operator, operator), left
    if not (isinstance(left, nodes.Getattr | nodes.Getitem) and isinstance(right, nodes.Const)):
        return None
    if known.type_of(left.node) is not Type.LOOP:
        return None
    start = {"index0": 0, "index": 1}.get(field_of(left) or "")
    if start is None or (operator, right.value) not in (("eq", start), ("gt", start), ("lt", start + 1)):
        return None
    counter = nodes.Getitem(left.node, nodes.Const("index0"), "load")
    is_first = nodes.Compare(nodes.Const(0), [nodes.Operand("eq", counter)])
    return nodes.Not(is_first) if operator == "gt" else is_first


def _may_change_what_it_prints(node: nodes.Node, known: Inference) -> bool:
    """Whether the expression is like `ns ~ f()`, which prints `ns` only after the call, and so cannot be split."""
    return known.state.shares_namespace and not known.changes_nothing(node)


def _order(root: nodes.Node) -> tuple[list[str], str]:
    """A sort key in which variables' names only break ties, so that renaming one rarely changes an order."""
    shape = [repr(node) if isinstance(node, nodes.Const) else type(node).__name__ for node in walk([root])]
    return shape, repr(root)


def _sum(node: nodes.Add, known: Inference) -> nodes.Node:
    sides = [node.left, node.right]
    texts = [known.type_of(side) is Type.TEXT for side in sides]
    if all(texts) or (any(texts) and not known.may_be_markup(node)):
        return _concatenation([part for side in sides for part in _text_operands(side, known)], known)
    if isinstance(node.left, nodes.Add) and all(
        known.type_of(side) is Type.TEXT for side in (node.left.right, node.right)
    ):
        return nodes.Add(node.left.left, _concatenation([node.left.right, node.right], known))
    return node


def _text_operands(node: nodes.Node, known: Inference) -> list[nodes.Node]:
    """The terms of a sum, each made to raise unless it is text, since a sum is text only if both its sides are."""
    if isinstance(node, nodes.Add):
        return [*_text_operands(node.left, known), *_text_operands(node.right, known)]
    return [node if known.type_of(node) is Type.TEXT else nodes.Filter(node, ONLY_TEXT, [], [], None, None)]


def _concatenation(operands: list[nodes.Expr] | list[nodes.Node], known: Inference) -> nodes.Node:
    parts: list[nodes.Node] = []
    flat = (part for each in operands for part in (each.nodes if isinstance(each, nodes.Concat) else [each]))
    for literal, run in groupby(flat, is_literal_text):
        if not literal:
            parts += run
        elif text := "".join(part.value for part in run if isinstance(part, nodes.Const)):
            parts.append(nodes.Const(text))
    if len(parts) == 1 and known.type_of(parts[0]) is Type.TEXT:
        return parts[0]
    return nodes.Concat(parts) if parts else nodes.Const("")


def branching(test: nodes.Node, body: Block, otherwise: Block, known: Inference) -> Block:
    """An `if` with no `elif`, whose test is not negated, and that takes in an inner `if` with a branch in common."""
    if isinstance(test, nodes.Not):
        return branching(test.node, otherwise, body, known)
    if isinstance(test, nodes.Const):
        return body if test.value else otherwise
    if same(body, otherwise) and known.is_inert(test):
        return body
    for outer, inner, shared in ((test, body, otherwise), (negation(test), otherwise, body)):
        match inner:
            case [nodes.If() as nested] if same(nested.else_, shared):
                return branching(conjunction([outer, nested.test], known), nested.body, shared, known)
            case [nodes.If() as nested] if same(nested.body, shared):
                return branching(conjunction([outer, negation(nested.test)], known), nested.else_, shared, known)
    match body, otherwise:
        case [nodes.Assign() as one], [nodes.Assign() as other] if one.target == other.target:
            return [nodes.Assign(one.target, nodes.CondExpr(test, one.node, other.node))]
    return [nodes.If(test, body, [], otherwise)]


def is_special_case(
    test: nodes.Node, special: Block, general: Block, known: Inference, simplify: Callable[[Block], Block]
) -> bool:
    """Whether `if m.role == 'assistant'` only spells out what its `else` would do for that role."""
    if not (special and general and (tested := _literal_and_subject(test))):
        return False
    literal, subject = tested
    inner = list(walk(general))
    if len(inner) > _LARGEST_GENERAL_CASE or any(isinstance(node, nodes.Macro) for node in inner):
        return False
    is_fixed = names_read([subject]).isdisjoint(names_bound(general)) and known.is_stable(subject)
    if not (known.type_of(subject) is Type.TEXT and known.is_inert(subject) and is_fixed):
        return False

    def spelled_out(node: nodes.Node) -> nodes.Node:
        if same(node, subject):
            return copied(literal)
        replace_children(node, spelled_out)
        return node

    return same(simplify([spelled_out(copied(statement)) for statement in general]), special)


def order_cases(block: Block, known: Inference) -> None:
    """Sort each `if role == 'b' … elif role == 'a'` by its texts, since only one of them can hold."""
    for statement in block:
        chain = _cases_of_one_subject(statement, known)
        cases = [(chain[text].test, chain[text].body) for text in sorted(chain)]
        for place, (test, body) in zip(chain.values(), cases, strict=True):
            place.test, place.body = test, body
        for inner in blocks_of(statement):
            order_cases(inner, known)


def _cases_of_one_subject(first: nodes.Node, known: Inference) -> dict[str, nodes.If]:
    chain: dict[str, nodes.If] = {}
    subject, rest = None, [first]
    while len(rest) == 1 and isinstance(case := rest[0], nodes.If) and (tested := _literal_and_subject(case.test)):
        subject = subject or tested[1]
        if tested[0].value in chain or not (same(subject, tested[1]) and known.only_reads(subject)):
            break
        chain[tested[0].value], rest = case, case.else_
    return chain


def _literal_and_subject(test: nodes.Node) -> tuple[nodes.Const, nodes.Node] | None:
    match test:
        case nodes.Compare(expr=one, ops=[nodes.Operand(op="eq", expr=other)]):
            literal, subject = (one, other) if is_literal_text(one) else (other, one)
            return (literal, subject) if is_literal_text(literal) else None
    return None


def factored(block: Block) -> Block:
    """The block with the text that both branches of an `if` start with before it, and all that they end with after."""
    result: Block = []
    for statement in block:
        for inner in blocks_of(statement):
            inner[:] = factored(inner)
        if isinstance(statement, nodes.If):
            start, end = _take_shared_text(statement, 0), _take_shared_end(statement)
            result += [*start, statement, *end]
        else:
            result.append(statement)
    return result


def _take_shared_end(statement: nodes.If) -> Block:
    shared: Block = []
    while statement.body and same(statement.body[-1:], statement.else_[-1:]):
        shared.insert(0, statement.body[-1])
        statement.body, statement.else_ = statement.body[:-1], statement.else_[:-1]
    return [*_take_shared_text(statement, -1), *shared]


def _take_shared_text(statement: nodes.If, side: int) -> Block:
    """Removes and returns the text that both branches start with if `side` is 0, or end with if it is -1."""
    step = -1 if side else 1
    branches = [statement.body[::step], statement.else_[::step]]
    texts = [(printed_literal(branch[:1]) or "")[::step] for branch in branches]
    if not (shared := texts[0][: common_length(*texts)]):
        return []
    statement.body, statement.else_ = (
        [*printing_literal(text[len(shared) :][::step]), *branch[1:]][::step]
        for text, branch in zip(texts, branches, strict=True)
    )
    return printing_literal(shared[::step])


def printed_literal(block: Block) -> str | None:
    match block:
        case [nodes.Output(nodes=[nodes.Const(value=str(text))])]:
            return text
    return None


def printing_literal(text: str) -> Block:
    return [nodes.Output([nodes.Const(text)])] if text else []
