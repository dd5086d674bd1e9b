"""What people do to a template: rewrites that change no prompt, and edits that may. Each picks one place at random."""

from contextlib import suppress
from copy import copy

from jinja2 import nodes

from tests.templates.spelling import source_of
from tokcompat.runtimes.runners.run_jinja import new_environment


class NoPlace(Exception):
    """The template has nothing that this applies to."""


def rewritten(source, rewrite, chance):
    tree = new_environment().parse(source)

    def pick(places):
        if not (places := list(places)):
            raise NoPlace
        return chance.choice(places)

    rewrite(tree, pick)
    return source_of(tree.body)


def variants(source, kinds, chance):
    """The name and the result of each kind of rewrite that has a place in the template, in random order."""
    for rewrite in chance.sample(kinds, len(kinds)):
        with suppress(NoPlace):
            yield rewrite.__name__, rewritten(source, rewrite, chance)


def _become(node, other):
    node.__class__, node.__dict__ = type(other), other.__dict__


def _texts(tree, shortest=1):
    return [node for node in tree.find_all(nodes.Const) if isinstance(node.value, str) and len(node.value) >= shortest]


def _printed_text(node):
    text = getattr(node, "data", None) or getattr(node, "value", None)
    return text if isinstance(text, str) else None


def blocks(tree):
    holders = [tree, *tree.find_all(nodes.Stmt)]
    return [block for node in holders for part in ("body", "else_") if (block := getattr(node, part, None))]


def split_literal(tree, pick):
    node = pick(_texts(tree, 2))
    cut = pick(range(1, len(node.value)))
    halves = nodes.Const(node.value[:cut]), nodes.Const(node.value[cut:])
    _become(node, pick([nodes.Add(*halves), nodes.Concat(list(halves))]))


def split_output(tree, pick):
    """{{ 'a' + x + 'b' }} becomes {{ 'a' + x }}{{ 'b' }}."""

    def operands(node):
        return [*operands(node.left), node.right] if isinstance(node, nodes.Add) else [node]

    output, index = pick(
        (output, index)
        for output in tree.find_all(nodes.Output)
        for index, node in enumerate(output.nodes)
        if isinstance(node, nodes.Add) and _printed_text(node.right) and any(map(_printed_text, operands(node.left)))
        if not any(each.name == "safe" for each in node.find_all(nodes.Filter))
    )
    output.nodes[index : index + 1] = output.nodes[index].left, output.nodes[index].right


def join_literals(tree, pick):
    block, index = pick(
        (block, index)
        for block in blocks(tree)
        for index, node in enumerate(block)
        if isinstance(node, nodes.Output) and sum(bool(_printed_text(each)) for each in node.nodes) > 1
    )
    block[index] = nodes.Output([nodes.Concat(block[index].nodes)])


def hoist_literal(tree, pick):
    text = pick(_texts(tree)).value
    for node in _texts(tree):
        if node.value == text:
            _become(node, nodes.Name("hoisted", "load"))
    tree.body.insert(0, nodes.Assign(nodes.Name("hoisted", "store"), nodes.Const(text)))


def swap_operands(tree, pick):
    node = pick(each for each in tree.find_all(nodes.Compare) if [op.op for op in each.ops] in (["eq"], ["ne"]))
    node.expr, node.ops[0].expr = node.ops[0].expr, node.expr


def negate_and_swap_branches(tree, pick):
    node = pick(each for each in tree.find_all(nodes.If) if each.else_ and not each.elif_)
    node.test, node.body, node.else_ = nodes.Not(node.test), node.else_, node.body


def add_dead_assignment(tree, pick):
    block = pick(blocks(tree))
    value = pick([nodes.Const(0), nodes.Const("note"), nodes.Name("messages", "load"), nodes.List([])])
    block.insert(pick(range(len(block) + 1)), nodes.Assign(nodes.Name("unused", "store"), value))


def nest_elif(tree, pick):
    node = pick(each for each in tree.find_all(nodes.If) if each.elif_)
    first, *rest = node.elif_
    node.elif_, node.else_ = [], [nodes.If(first.test, first.body, rest, node.else_)]


def nest_and(tree, pick):
    cases = {id(case) for node in tree.find_all(nodes.If) for case in node.elif_}
    alone = (each for each in tree.find_all(nodes.If) if not (each.elif_ or each.else_ or id(each) in cases))
    node = pick(each for each in alone if isinstance(each.test, nodes.And))
    node.test, node.body = node.test.left, [nodes.If(node.test.right, node.body, [], [])]


def _macro_calls(tree):
    """Each call by a macro's name, with that macro's parameters and its defaults by name."""
    for macro in tree.find_all(nodes.Macro):
        names = [each.name for each in macro.args]
        defaults = dict(zip(names[::-1], macro.defaults[::-1], strict=False))
        for call in tree.find_all(nodes.Call):
            if call.node == nodes.Name(macro.name, "load"):
                yield call, names, defaults


def name_arguments(tree, pick):
    call, names, _ = pick(each for each in _macro_calls(tree) if 0 < len(each[0].args) <= len(each[1]))
    kept = pick(range(len(call.args)))
    named = [nodes.Keyword(*each) for each in zip(names[kept:], call.args[kept:], strict=False)]
    call.args, call.kwargs = call.args[:kept], named + call.kwargs


def reverse_arguments(tree, pick):
    call, names, _ = pick(each for each in _macro_calls(tree) if len(each[0].args + each[0].kwargs) > 1)
    named = [nodes.Keyword(*each) for each in zip(names, call.args, strict=False)]
    call.args, call.kwargs = [], (named + call.kwargs)[::-1]


def spell_out_default(tree, pick):
    call, name, value = pick(
        (call, name, defaults[name])
        for call, names, defaults in _macro_calls(tree)
        for name in names[len(call.args) :]
        if name in defaults and all(each.key != name for each in call.kwargs)
    )
    call.kwargs.append(nodes.Keyword(name, value))


OF_CALLS = (name_arguments, reverse_arguments, spell_out_default)
HARMLESS = (
    split_literal,
    split_output,
    join_literals,
    hoist_literal,
    swap_operands,
    negate_and_swap_branches,
    add_dead_assignment,
    nest_elif,
    nest_and,
)


def change_literal(tree, pick):
    pick(_texts(tree)).value += pick([" ", "x", "\n"])


def negate_test(tree, pick):
    node = pick(tree.find_all(nodes.If))
    node.test = nodes.Not(node.test)


def confuse_and_with_or(tree, pick):
    node = pick(tree.find_all((nodes.And, nodes.Or)))
    node.__class__ = nodes.Or if isinstance(node, nodes.And) else nodes.And


def drop_filter(tree, pick):
    node = pick(tree.find_all(nodes.Filter))
    _become(node, node.node)


def drop_statement(tree, pick):
    block = pick(blocks(tree))
    del block[pick(range(len(block)))]


def swap_statements(tree, pick):
    block = pick(each for each in blocks(tree) if len(each) > 1)
    index = pick(range(1, len(block)))
    block[index - 1], block[index] = block[index], block[index - 1]


def print_for_add(tree, pick):
    """`~` prints what `+` refuses."""
    node = pick(tree.find_all(nodes.Add))
    _become(node, nodes.Concat([node.left, node.right]))


def inline_variable(tree, pick):
    """With no regard for what happens between the assignment and the uses."""
    block, index = pick(
        (block, index)
        for block in blocks(tree)
        for index, node in enumerate(block)
        if isinstance(node, nodes.Assign) and node.target == nodes.Name("z", "store")
    )
    value = block.pop(index).node
    for use in [
        each for node in block[index:] for each in node.find_all(nodes.Name) if each == nodes.Name("z", "load")
    ]:
        _become(use, copy(value))


def split_concatenation(tree, pick):
    output = pick(each for each in tree.find_all(nodes.Output) if isinstance(each.nodes[0], nodes.Concat))
    output.nodes[:1] = output.nodes[0].nodes


EDITS = (change_literal, negate_test, confuse_and_with_or, drop_filter, drop_statement, swap_statements, print_for_add)
