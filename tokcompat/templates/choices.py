"""What vLLM and SGLang conclude from a template's source. tests/templates/test_choices.py holds this to their code."""

from __future__ import annotations

from collections.abc import Container

from jinja2 import nodes

from tokcompat.templates.syntax import Block, walk


def servers_choices(source: str, everything: Block) -> dict[tuple[str, str], bool]:
    loops = [node for node in everything if isinstance(node, nodes.For)]
    has_word = any(word in source for word in ("image", "audio", "video", "vision"))
    return {
        ("vLLM", "loop"): _vllm_sees_a_loop(everything, loops),
        ("vLLM", "developer"): '"developer"' in source or "'developer'" in source,
        ("SGLang", "word or loop"): has_word or any(_is_content(loop.iter, ("message", "msg", "m")) for loop in loops),
    }


def _vllm_sees_a_loop(everything: Block, loops: list[nodes.For]) -> bool:
    lists = _names_for_the_messages(everything)
    messages = {_dotted(loop.target) for loop in loops if _dotted(_unwrapped(loop.iter)) in lists}
    # In a macro, the parameters that some call gives a message's content. Outside one, any variable of that name.
    holders: dict[int, frozenset[str]] = {}
    for macro in (node for node in everything if isinstance(node, nodes.Macro)):
        calls = [node for node in everything if isinstance(node, nodes.Call) and _dotted(node.node) == macro.name]
        given = [pair for call in calls for pair in zip((each.name for each in macro.args), call.args, strict=False)]
        given += [(keyword.key, keyword.value) for call in calls for keyword in call.kwargs]
        parameters = frozenset(name for name, value in given if _is_content(value, messages))
        holders |= dict.fromkeys(map(id, walk([macro])), parameters)
    return any(
        _is_content(loop.iter, messages)
        or (isinstance(loop.iter, nodes.Name) and loop.iter.name in holders.get(id(loop), {"content"}))
        for loop in loops
    )


def _names_for_the_messages(everything: Block) -> set[str | None]:
    assigned = [(_dotted(node.target), node.node) for node in everything if isinstance(node, nodes.Assign)]
    namespaces = [
        (name, call) for name, call in assigned if isinstance(call, nodes.Call) and _dotted(call.node) == "namespace"
    ]
    assigned += [(f"{name}.{keyword.key}", keyword.value) for name, call in namespaces for keyword in call.kwargs]
    names: set[str | None] = {"messages"}
    while more := {name for name, value in assigned if name and _dotted(_unwrapped(value)) in names} - names:
        names |= more
    return names


def _is_content(node: nodes.Node, owners: Container[str | None]) -> bool:
    match _unwrapped(node):
        case nodes.Getattr(node=owner, attr="content") | nodes.Getitem(node=owner, arg=nodes.Const(value="content")):
            return bool(_dotted(owner)) and _dotted(owner) in owners
    return False


def _unwrapped(node: nodes.Node | None) -> nodes.Node | None:
    """Without its filters, tests and slices."""
    is_wrapper = isinstance(node, nodes.Filter | nodes.Test) or isinstance(getattr(node, "arg", None), nodes.Slice)
    return _unwrapped(getattr(node, "node", None)) if is_wrapper else node


def _dotted(node: nodes.Node | None) -> str | None:
    if isinstance(node, nodes.NSRef):
        return f"{node.name}.{node.attr}"
    if isinstance(node, nodes.Getattr) and (owner := _dotted(node.node)):
        return f"{owner}.{node.attr}"
    return node.name if isinstance(node, nodes.Name) else None
