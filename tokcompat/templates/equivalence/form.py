"""A parsed template as text that ignores comments, quoting and local variables' names.

Fingerprints hash this text, so it must never change, whatever Jinja's own classes come to look like.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from jinja2 import nodes

from tokcompat.core.fingerprints import GENERATION_TAG
from tokcompat.templates.syntax import is_generation_mark

_GENERATION = "generation"
# `x.name` and `x["name"]` differ only where a value has an attribute of that name.
ATTRIBUTES = {name for kind in (dict, list, str, int, float, bool) for name in dir(kind)}
# Jinja gives these a meaning by name.
_RESERVED = {"loop", "caller", "varargs", "kwargs", "self", "super", "_"}

_CALL = "args kwargs dyn_args dyn_kwargs"
_FIELDS = {
    "Output": "nodes",
    "For": "target iter body else_ test recursive",
    "If": "test body elif_ else_",
    "Macro": "name args defaults body",
    "CallBlock": "call args defaults body",
    "FilterBlock": "body filter",
    "With": "targets values body",
    "Block": "name body scoped required",
    "Extends": "template",
    "Include": "template with_context ignore_missing",
    "Import": "template target with_context",
    "FromImport": "template names with_context",
    "Assign": "target node",
    "AssignBlock": "target filter body",
    "Scope": "body",
    "ScopedEvalContextModifier": "options body",
    "Name": "name ctx",
    "NSRef": "name attr",
    "Const": "value",
    "TemplateData": "data",
    "Tuple": "items ctx",
    "CondExpr": "test expr1 expr2",
    "Call": f"node {_CALL}",
    "Getitem": "node arg ctx",
    "Getattr": "node attr ctx",
    "Slice": "start stop step",
    "Concat": "nodes",
    "Compare": "expr ops",
    "Operand": "op expr",
    **dict.fromkeys(("Filter", "Test"), f"node name {_CALL}"),
    **dict.fromkeys(("List", "Dict"), "items"),
    **dict.fromkeys(("Pair", "Keyword"), "key value"),
    **dict.fromkeys(("Add", "Sub", "Mul", "Div", "FloorDiv", "Mod", "Pow", "And", "Or"), "left right"),
    **dict.fromkeys(("Not", "Neg", "Pos"), "node"),
}

Scope = dict[str, str]


def serial_forms(tree: nodes.Template, constants: Mapping[str, str]) -> tuple[str, str]:
    """The text with the {% generation %} marks, and without. `constants` give the texts of variables like eos_token."""
    assigned = {name.name for name in tree.find_all(nodes.Name) if name.ctx != "load"}
    # A name that can be read before it is set can come from the caller, so it is not free to be renamed.
    writer = _Writer(tree, unset_names(tree), {name: text for name, text in constants.items() if name not in assigned})
    marked = writer.block(tree.body, {})
    # What repr() escapes depends on the version of Python.
    return ascii(marked), ascii(_without_marks(marked))


def unset_names(tree: nodes.Template) -> set[str]:
    """The names that the template may read before it sets them."""
    survey = _Writer(tree, set(), {})
    survey.block(tree.body, {})
    return survey.free


class _Writer:
    """Walks the tree in order. A scope maps each name that is surely set by then to its canonical name."""

    def __init__(self, tree: nodes.Template, kept: set[str], constants: dict[str, str]) -> None:
        self.kept = kept | _RESERVED
        self.keywords = {node.key for node in tree.find_all(nodes.Keyword)}
        self.unpacks_keywords = any(call.dyn_kwargs for call in tree.find_all(nodes.Call))
        self.constants = constants
        self.free: set[str] = set()
        self.names: dict[str, str] = {}
        self.count = 0
        # Macros may call those that are defined after them.
        self.macros = [node.name for node in tree.body if isinstance(node, nodes.Macro)]

    def block(self, body: list[nodes.Node], scope: Scope) -> list[Any]:
        return _joined([part for node in body for part in self.statement(node, scope)])

    def statement(self, node: Any, scope: Scope) -> list[Any]:
        if isinstance(node, nodes.Output):
            return [_as_output(self.write(child, scope)) for child in node.nodes]
        if isinstance(node, nodes.Assign):
            return [("set", self.write(node.node, scope), self.write(node.target, scope))]
        if isinstance(node, nodes.AssignBlock):
            body = self.block(node.body, dict(scope))
            return [("set block", body, self.write(node.filter, scope), self.write(node.target, scope))]
        if isinstance(node, nodes.If):
            return [self.branches(node, scope)]
        if isinstance(node, nodes.For):
            source, inner = self.write(node.iter, scope), dict(scope)
            target = self.bind(node.target, inner)
            test, body = self.write(node.test, inner), self.block(node.body, inner)
            return [("for", source, target, test, node.recursive, body, self.block(node.else_, dict(scope)))]
        if isinstance(node, nodes.Macro):
            name = self.assign(node.name, scope)
            inner = dict(scope)
            for later in self.macros:
                self.assign(later, inner)
            arguments = [self.bind(argument, inner) for argument in node.args]
            return [("macro", name, arguments, self.write(node.defaults, inner), self.block(node.body, inner))]
        if is_generation_mark(node):
            # The mark opens a scope, which shows only if something is set inside it.
            sets = any(
                name.ctx == "store"
                for assignment in node.find_all((nodes.Assign, nodes.AssignBlock))
                for name in assignment.find_all(nodes.Name)
            )
            return [("scoped " * sets + _GENERATION, self.block(node.body, dict(scope)))]
        # Any other statement keeps every name in it as it is.
        names = [name.name for name in node.find_all(nodes.Name)]
        self.free.update(names)
        return [("statement", _spelled(node), sorted((name, scope.get(name, "")) for name in names))]

    def branches(self, node: nodes.If, scope: Scope) -> Any:
        cases = [(case.test, case.body) for case in (node, *node.elif_)] + [(None, node.else_)]
        scopes = [dict(scope) for _ in cases]
        written = [
            (self.write(test, scope), self.block(body, inner))
            for (test, body), inner in zip(cases, scopes, strict=True)
        ]
        scope |= {name: label for name, label in scopes[0].items() if all(name in inner for inner in scopes)}
        return "if", written

    def write(self, node: Any, scope: Scope) -> Any:
        if isinstance(node, list):
            return [self.write(item, scope) for item in node]
        if isinstance(node, nodes.TemplateData):
            return "Const", node.data
        if isinstance(node, nodes.Name | nodes.NSRef):
            stores = isinstance(node, nodes.Name) and node.ctx != "load"
            name = self.assign(node.name, scope) if stores else self.read(node.name, scope)
            return (name, node.attr) if isinstance(node, nodes.NSRef) else name
        if isinstance(node, nodes.Getattr) and node.attr not in ATTRIBUTES:
            return "Getitem", self.write(node.node, scope), ("Const", node.attr), "load"
        if not isinstance(node, nodes.Node):
            return node
        fields = [self.write(getattr(node, field), scope) for field in _fields(node)]
        if isinstance(node, nodes.Add) and all(map(_is_text, fields)):
            return "Const", fields[0][1] + fields[1][1]
        return (type(node).__name__, *fields)

    def read(self, name: str, scope: Scope) -> Any:
        if name in scope:
            return "Name", scope[name]
        self.free.add(name)
        return ("Const", self.constants[name]) if name in self.constants else ("Name", name)

    def assign(self, name: str, scope: Scope) -> Any:
        if name not in scope:
            scope[name] = name if name in self.kept else self.names.setdefault(name, f"#{len(self.names)}")
        return "Name", scope[name]

    def bind(self, target: Any, scope: Scope) -> Any:
        """A loop's variable or a macro's parameter hides any other of that name."""
        if isinstance(target, nodes.Tuple):
            return [self.bind(item, scope) for item in target.items]
        self.count += 1
        by_name = target.name in _RESERVED or (
            target.ctx == "param" and (target.name in self.keywords or self.unpacks_keywords)
        )
        scope[target.name] = target.name if by_name else f"@{self.count}"
        return scope[target.name]


def _is_text(part: Any) -> bool:
    return isinstance(part, tuple) and part[0] == "Const" and isinstance(part[1], str)


def _as_output(part: Any) -> Any:
    return part if _is_text(part) else ("print", part)


def _joined(parts: list[Any]) -> list[Any]:
    joined: list[Any] = []
    for part in parts:
        if joined and _is_text(part) and _is_text(joined[-1]):
            joined[-1] = ("Const", joined[-1][1] + part[1])
        elif part != ("Const", ""):
            joined.append(part)
    return joined


def _without_marks(form: Any) -> Any:
    if isinstance(form, tuple):
        return tuple(map(_without_marks, form))
    if not isinstance(form, list):
        return form
    if not any(isinstance(part, tuple) and part[0] == _GENERATION for part in form):
        return [_without_marks(part) for part in form]
    unwrapped = (_without_marks(part[1] if part[0] == _GENERATION else [part]) for part in form)
    return _joined([inner for parts in unwrapped for inner in parts])


def _fields(node: nodes.Node) -> list[str]:
    return _FIELDS[type(node).__name__].split() if type(node).__name__ in _FIELDS else list(node.fields)


def _spelled(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_spelled, value))}]"
    if isinstance(value, nodes.ExtensionAttribute):
        return GENERATION_TAG
    if not isinstance(value, nodes.Node):
        return ascii(value)
    fields = (f"{field}={_spelled(getattr(value, field))}" for field in _fields(value))
    return f"{type(value).__name__}({', '.join(fields)})"
