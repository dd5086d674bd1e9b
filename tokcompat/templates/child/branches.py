"""One spelling for `if` statements that choose between the same things."""

from __future__ import annotations

from collections.abc import Callable

from jinja2 import nodes

from tokcompat.templates.child.expressions import conjunction, negation
from tokcompat.templates.child.inference import Inference, Type
from tokcompat.templates.child.syntax import (
    Block,
    blocks_of,
    copied,
    is_literal_text,
    names_bound,
    names_read,
    replace_children,
    same,
    walk,
)
from tokcompat.templates.prompt_diff import common_length

# Trying a special case simplifies a copy of the general one, whose own special cases are then tried again.
_LARGEST_GENERAL_CASE = 80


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
    """With the text that both branches of an `if` start with put before it, and all that both end with after it."""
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
    """`side` is 0 for the start of the branches, and -1 for their end."""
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
