"""What is certain about a template's values. It assumes only that there are messages, each with a text as its role."""

from __future__ import annotations

from collections import Counter
from enum import Enum, auto

from jinja2 import nodes
from jinja2.defaults import DEFAULT_NAMESPACE

from tokcompat.templates.child.state import loop_names, state_of
from tokcompat.templates.child.syntax import field_of, is_literal_text, names_bound, walk


class Type(Enum):
    TEXT = auto()
    INTEGER = auto()
    MESSAGES = auto()
    MESSAGE = auto()
    MESSAGE_OR_UNDEFINED = auto()
    NAMESPACE = auto()
    LOOP = auto()


# A filter of our own, for an operand of `+`: its value if that is text, and an error if not.
ONLY_TEXT = "only text"
# `+` escapes any text that is added to what these give.
_MARKUP_FILTERS = {"safe", "e", "escape", "forceescape", "xmlattr", "urlize"}
_TEXT_FILTERS = {"string", "trim", "upper", "lower", "capitalize", "title", "replace", "join", "tojson", ONLY_TEXT}
# Without arguments, these take any value.
_TOTAL_FILTERS = {"string", "trim", "upper", "lower", "capitalize", "title"}
_TEXT_METHODS = {"strip", "lstrip", "rstrip", "upper", "lower", "replace"}
_TYPE_TESTS = {"defined", "undefined", "none", "string", "mapping", "iterable", "sequence", "number", "boolean"}
_TYPE_TESTS |= {"true", "false"}
_LOOP_COUNTERS = {"first", "index", "index0"}
# These read their operands and change nothing. Others may use up a generator, or make one.
_READING_FILTERS = _TOTAL_FILTERS | {"length", "default", "replace", "tojson", ONLY_TEXT}
_READING_METHODS = _TEXT_METHODS | {"get", "split", "rsplit", "startswith", "endswith"}
# A caller passes only data, so nothing else can be called that the template did not define.
_FUNCTIONS = {*DEFAULT_NAMESPACE, "raise_exception", "strftime_now"}
_OPERATORS = (
    nodes.BinExpr | nodes.UnaryExpr | nodes.Concat | nodes.Compare | nodes.CondExpr | nodes.Slice | nodes.Keyword
)


class Inference:
    """`unset` are the names that may be read before the template sets them."""

    def __init__(self, tree: nodes.Template, unset: set[str]) -> None:
        everything = list(walk([tree]))
        self.bindings = Counter(names_bound([tree]))
        self.state, self._unset, self._loops = state_of(tree, unset), unset, loop_names(everything)
        macros = {node.name: node for node in everything if isinstance(node, nodes.Macro)}
        self.macros = set(macros)
        # The macros that a call by their name is sure to reach, unless it raises.
        self.sole_macros = {name: macros[name] for name in self.macros - _FUNCTIONS if self.bindings[name] == 1}
        self._loop_fields = _LOOP_COUNTERS if self.state.looks_ahead else _LOOP_COUNTERS | {"last"}
        self._stores_markup = any(_passes_markup_on(node) for node in everything)
        self._types: dict[str, Type] = {}
        if self._is_always_a_loop(everything):
            self._types["loop"] = Type.LOOP
        self._infer_names(everything, unset)

    def type_of(self, node: nodes.Node | None) -> Type | None:
        """The type of the expression's value, unless it raises."""
        match node:
            case nodes.Const(value=str()) | nodes.Concat():
                return Type.TEXT
            case nodes.Const() if type(node.value) is int:
                return Type.INTEGER
            case nodes.Filter(name="length"):
                return Type.INTEGER
            case nodes.Add() | nodes.Sub() if self._are_integers(node.left, node.right):
                return Type.INTEGER
            case nodes.Name():
                return self._types.get(node.name)
            case nodes.Getitem(arg=nodes.Slice()):
                return Type.MESSAGES if self.type_of(node.node) is Type.MESSAGES else None
            case nodes.Getattr() | nodes.Getitem():
                return self._type_of_member(node)
            case nodes.CondExpr() if self.type_of(node.expr1) is self.type_of(node.expr2):
                return self.type_of(node.expr1)
            case nodes.Filter() if node.name in _TEXT_FILTERS and not self.may_be_markup(node):
                return Type.TEXT
            case nodes.Call(node=nodes.Name(name="namespace")) if not self.bindings["namespace"]:
                return Type.NAMESPACE
            case nodes.Call(node=nodes.Name(name=name)) if name in self.sole_macros:
                return Type.TEXT
            case nodes.Call(node=nodes.Getattr(node=owner, attr=method)) if method in _TEXT_METHODS:
                return Type.TEXT if self.type_of(owner) is Type.TEXT else None
        return None

    def has_one_meaning(self, name: str) -> bool:
        """Whether the name is the same variable wherever it is read."""
        return not self.bindings[name] or (self.bindings[name] == 1 and name not in self._unset)

    def may_be_markup(self, node: nodes.Node) -> bool:
        return self._stores_markup or _makes_markup(node)

    def is_inert(self, node: nodes.Node | None) -> bool:
        """Whether evaluating the expression can neither raise nor change anything."""
        match node:
            case None | nodes.Const() | nodes.Name():
                return True
            case nodes.Getitem(node=nodes.Name(name="messages"), arg=nodes.Const()):
                return self.type_of(node.node) is Type.MESSAGES
            case nodes.Getitem(arg=nodes.Slice(step=None) as part):
                bounds = [each for each in (part.start, part.stop) if each]
                is_a_part = self.type_of(node.node) is Type.MESSAGES and self._are_integers(*bounds)
                return is_a_part and all(map(self.is_inert, [node.node, *bounds]))
            case nodes.Getattr() | nodes.Getitem():
                return self._has_members(node.node, field_of(node)) and self.is_inert(node.node)
            case nodes.Call(node=nodes.Getattr(node=owner, attr="get"), args=[_] | [_, _], kwargs=[], dyn_args=None):
                plain = node.dyn_kwargs is None and field_of(node) and self.type_of(owner) is Type.MESSAGE
                return bool(plain) and all(map(self.is_inert, [owner, *node.args]))
            case nodes.Filter(name="length", args=[], kwargs=[], dyn_args=None, dyn_kwargs=None):
                return self.type_of(node.node) in (Type.MESSAGES, Type.TEXT) and self.is_inert(node.node)
            case nodes.Filter(node=nodes.Expr(), kwargs=[], dyn_args=None, dyn_kwargs=None):
                is_total = (
                    len(node.args) <= 2 if node.name == "default" else node.name in _TOTAL_FILTERS and not node.args
                )
                return is_total and all(map(self.is_inert, [node.node, *node.args]))
            case nodes.Add() | nodes.Sub():
                return self._are_integers(node.left, node.right) and all(map(self.is_inert, [node.left, node.right]))
            case nodes.Compare(ops=[nodes.Operand(op="gt" | "lt" | "gteq" | "lteq", expr=right)]):
                return self._are_integers(node.expr, right) and all(map(self.is_inert, [node.expr, right]))
            case nodes.Test(args=[], kwargs=[], dyn_args=None, dyn_kwargs=None):
                return node.name in _TYPE_TESTS and self.is_inert(node.node)
            case nodes.Operand():
                return node.op in ("eq", "ne") and self.is_inert(node.expr)
            case nodes.Pair():
                return isinstance(node.key, nodes.Const) and self.is_inert(node.value)
            case nodes.Compare() | nodes.Not() | nodes.And() | nodes.Or() | nodes.CondExpr() | nodes.Concat():
                return all(map(self.is_inert, node.iter_child_nodes()))
            case nodes.List() | nodes.Tuple() | nodes.Dict():
                return all(map(self.is_inert, node.items))
        return False

    def is_stable(self, node: nodes.Node) -> bool:
        """Whether it only reads, and keeps its value for as long as the names in it keep theirs."""
        if self.state.changes_values:
            return isinstance(node, nodes.Const) or (field_of(node) == "role" and self.type_of(node) is Type.TEXT)
        return self.only_reads(node) and not any(map(self._may_read_a_written_field, walk([node])))

    def changes_nothing(self, node: nodes.Node) -> bool:
        """Whether it may be evaluated twice, or change places with another such expression."""
        return not self.state.has_effects or self.only_reads(node)

    def only_reads(self, node: nodes.Node) -> bool:
        """Whether the expression changes nothing and gives the same each time, though it may raise."""
        if self.is_inert(node):
            return True
        match node:
            case nodes.Getattr() | nodes.Getitem():
                of_a_loop = isinstance(node.node, nodes.Name) and node.node.name in self._loops
                reads = not (of_a_loop and self.state.looks_ahead) or field_of(node) in _LOOP_COUNTERS
            case nodes.Filter():
                reads = node.name in _READING_FILTERS
            case nodes.Call(dyn_args=None, dyn_kwargs=None):
                reads = isinstance(node.node, nodes.Getattr) and node.node.attr in _READING_METHODS
            case nodes.Operand():
                reads = node.op not in ("in", "notin")
            case nodes.Test():
                reads = node.name in _TYPE_TESTS
            case _:
                reads = isinstance(node, _OPERATORS)
        return reads and all(map(self.only_reads, node.iter_child_nodes()))

    def _may_read_a_written_field(self, node: nodes.Node) -> bool:
        match node:
            case nodes.Getitem() if not isinstance(node.arg, nodes.Const | nodes.Slice):
                return self.type_of(node.node) is not Type.MESSAGES
            case nodes.Concat() | nodes.Mod() | nodes.Filter() if self.state.shares_namespace:
                # These may turn a namespace into text.
                return any(self.type_of(each) in (None, Type.NAMESPACE) for each in node.iter_child_nodes())
        return field_of(node) in self.state.written_fields

    def _are_integers(self, *operands: nodes.Node) -> bool:
        return all(self.type_of(each) is Type.INTEGER for each in operands)

    def _is_always_a_loop(self, everything: list[nodes.Node]) -> bool:
        """Whether `loop` is read only in the bodies of loops, and never set."""
        loops = [node for node in everything if isinstance(node, nodes.For)]
        inside = {id(node) for each in loops for node in walk(each.body)}
        outside = (node for node in everything if isinstance(node, nodes.Name) and id(node) not in inside)
        return self.bindings["loop"] == len(loops) and all(node.name != "loop" for node in outside)

    def _has_members(self, owner: nodes.Node, field: str | None) -> bool:
        owner_type = self.type_of(owner)
        if owner_type is Type.LOOP:
            return field in self._loop_fields
        return field is not None and owner_type in (Type.MESSAGE, Type.NAMESPACE)

    def _type_of_member(self, node: nodes.Getattr | nodes.Getitem) -> Type | None:
        owner = self.type_of(node.node)
        if owner is Type.LOOP:
            return Type.INTEGER if field_of(node) in ("index", "index0") else None
        if owner in (Type.MESSAGE, Type.MESSAGE_OR_UNDEFINED):
            return Type.TEXT if field_of(node) == "role" else None
        match node:
            case nodes.Getitem(arg=nodes.Const(value=int(index))) if owner is Type.MESSAGES:
                whole = isinstance(node.node, nodes.Name) and not self.bindings[node.node.name]
                return Type.MESSAGE if whole and index in (0, -1) else Type.MESSAGE_OR_UNDEFINED
        return None

    def _infer_names(self, everything: list[nodes.Node], unset: set[str]) -> None:
        """A name has a type if all its bindings have it. Each takes its first one's, and loses it if any disagrees."""
        bindings = [
            (node.target.name, node)
            for node in everything
            if isinstance(node, nodes.Assign | nodes.For) and isinstance(node.target, nodes.Name)
        ]
        counts = Counter(name for name, _ in bindings)
        candidates = {name for name in counts if counts[name] == self.bindings[name]}
        if "messages" in candidates or not self.bindings["messages"]:
            self._types["messages"] = Type.MESSAGES
        for name, binding in bindings:
            if name in candidates - unset and (bound := self._type_bound_by(binding)):
                self._types.setdefault(name, bound)
        while wrong := {
            name for name, node in bindings if name in self._types and self._type_bound_by(node) != self._types[name]
        }:
            self._types = {name: known for name, known in self._types.items() if name not in wrong}

    def _type_bound_by(self, binding: nodes.Assign | nodes.For) -> Type | None:
        if isinstance(binding, nodes.Assign):
            return self.type_of(binding.node)
        return Type.MESSAGE if self.type_of(binding.iter) is Type.MESSAGES and not binding.recursive else None


def _makes_markup(root: nodes.Node) -> bool:
    for node in walk([root]):
        if isinstance(node, nodes.Filter) and node.name == "map" and (node.args or node.dyn_args):
            # `map` takes the name of a filter.
            if not (node.args and is_literal_text(node.args[0])) or node.args[0].value in {"map", *_MARKUP_FILTERS}:
                return True
        elif isinstance(node, nodes.Filter) and node.name in _MARKUP_FILTERS:
            return True
    return False


def _passes_markup_on(node: nodes.Node) -> bool:
    """Printing turns markup into plain text. Any other use may put it in a variable."""
    if isinstance(node, nodes.Call):
        return _makes_markup(node)
    binds = isinstance(node, nodes.Assign | nodes.AssignBlock | nodes.For | nodes.Macro)
    return binds and any(map(_makes_markup, node.iter_child_nodes(exclude=("body", "else_"))))
