"""What is certain about a template's values. It assumes only that there are messages, each with a text as its role."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from jinja2 import nodes
from jinja2.defaults import DEFAULT_NAMESPACE

from tokcompat.templates.equivalence.form import unset_names
from tokcompat.templates.syntax import field_of, is_literal_text, names_bound, walk

# These give an iterator, which does its work, and may raise, only when it is asked for an item.
_LAZY_FILTERS = {"map", "select", "reject", "selectattr", "rejectattr", "unique", "reverse", "items", "batch", "slice"}
# Jinja's sandbox refuses these, but other engines run them.
_MUTATING_METHODS = {"append", "extend", "insert", "pop", "remove", "update", "clear", "setdefault", "sort", "reverse"}
# Each call of these, or of what they return, may give something else.
_UNREPEATABLE = {"joiner", "lipsum", "random", "changed"}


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


@dataclass(frozen=True)
class State:
    """The ways in which a template may change values as it runs."""

    written_fields: set[str]
    # Whether any value at all may change, as a list does under `append`.
    changes_values: bool
    # Whether a namespace may be in any variable or list. Printing that shows the fields as they are just then.
    shares_namespace: bool
    # Whether `loop.last` and the like, which fetch the next item early, may thereby raise or change something.
    looks_ahead: bool
    # Whether evaluating some expression may change the value of another.
    has_effects: bool


class Inference:
    """Answers what is certain of a template's expressions. `unset` are the names it may read before it sets them."""

    def __init__(self, tree: nodes.Template, unset: set[str]) -> None:
        everything = list(walk([tree]))
        self.bindings = Counter(names_bound([tree]))
        self.state, self._unset, self._loops = _state_of(everything, unset), unset, _loop_names(everything)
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
    """Whether the node may put markup in a variable. Printing cannot, since it turns markup into plain text."""
    if isinstance(node, nodes.Call):
        return _makes_markup(node)
    binds = isinstance(node, nodes.Assign | nodes.AssignBlock | nodes.For | nodes.Macro)
    return binds and any(map(_makes_markup, node.iter_child_nodes(exclude=("body", "else_"))))


def _state_of(everything: list[nodes.Node], unset: set[str]) -> State:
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


def _loop_names(everything: list[nodes.Node]) -> set[str]:
    """`loop`, and `outer` after {% set outer = loop %}."""
    return {"loop", *(target for target, value in _assignments(everything) if _is_named(value, "loop"))}


def passes_loop_on(everything: list[nodes.Node]) -> bool:
    """Whether a loop is used as a value. It is an iterator, so `loop | first` moves it on."""
    aliased = {id(value) for _, value in _assignments(everything) if _is_named(value, "loop")}
    names = _loop_names(everything)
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
    """Whether it is a `map` that may name a lazy filter."""
    return node.name == "map" and any(not is_literal_text(x) or x.value in _LAZY_FILTERS for x in node.args[:1])


def _writes(callable_block: nodes.Node) -> bool:
    """Whether a macro or a recursive loop sets a field of a namespace that is not its own."""
    written = {node.name for node in callable_block.find_all(nodes.NSRef)}
    return bool(written) and not written.isdisjoint(unset_names(nodes.Template([callable_block])))
