"""One spelling for the calls of a macro that give its parameters the same values."""

from __future__ import annotations

from itertools import takewhile

from jinja2 import nodes

from tokcompat.templates.child.inference import Inference
from tokcompat.templates.child.syntax import copied, names_read, walk
from tokcompat.templates.child.variables import can_be_copied, substitute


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
    """Those that the caller could have written. A default is evaluated in the macro, after all that were given."""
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
