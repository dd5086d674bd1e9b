"""Which parts of a conversation an expression depends on, and the values that it holds them against."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from jinja2 import nodes

from tokcompat.core.json_types import Json
from tokcompat.templates.child.probes import is_probe_detail
from tokcompat.templates.child.syntax import field_of, names_bound, walk

_STEPS_BACK = 3
_MOST_LITERALS = 12
_LONGEST_LITERAL = 80


@dataclass(frozen=True)
class Clues:
    """What a piece of template looks at, the nearest first."""

    fields: tuple[str, ...]
    variables: tuple[str, ...]
    literals: tuple[Json, ...]


class Sources:
    """The expressions from which each variable and each field of a namespace may get its value."""

    def __init__(self, tree: nodes.Template) -> None:
        self._of: dict[str, list[nodes.Node]] = defaultdict(list)
        macros = {macro.name: macro for macro in tree.find_all(nodes.Macro)}
        for node in walk([tree]):
            match node:
                case nodes.Assign(target=nodes.NSRef(attr=field)):
                    self._of[f".{field}"].append(node.node)
                case nodes.Assign(node=nodes.Call(node=nodes.Name(name="namespace")) as call):
                    for keyword in call.kwargs:
                        self._of[f".{keyword.key}"].append(keyword.value)
                case nodes.Assign() | nodes.For():
                    for name in names_bound([node.target]):
                        self._of[name].append(node.iter if isinstance(node, nodes.For) else node.node)
                case nodes.AssignBlock(target=nodes.Name(name=name)):
                    self._of[name] += node.body
                case nodes.Compare(expr=nodes.Name(name=name)):
                    # To get past one test of a variable, it may need a value that another test names.
                    self._of[name] += node.ops
                case nodes.Macro():
                    self._of[node.name] += (test.test for test in node.find_all(nodes.If))
                case nodes.Call(node=nodes.Name(name=name)) if name in macros:
                    for parameter, argument in zip(macros[name].args, node.args, strict=False):
                        self._of[parameter.name].append(argument)
                    for keyword in node.kwargs:
                        self._of[keyword.key].append(keyword.value)

    def clues(self, expressions: Iterable[nodes.Node]) -> Clues:
        fields: dict[str, None] = {}
        names: dict[str, None] = {}
        literals: dict[str, Json] = {}
        followed: set[str] = set()
        for _ in range(_STEPS_BACK + 1):
            leads, keys = [], set()
            for node in walk(expressions):
                if field := field_of(node):
                    fields[field] = None
                    leads.append(f".{field}")
                    keys.add(field)
                elif isinstance(node, nodes.Filter) and node.name in ("items", "dictsort"):
                    fields["items"] = None
                elif isinstance(node, nodes.Name):
                    names[node.name] = None
                    leads.append(node.name)
                elif isinstance(node, nodes.Const) and node.value not in keys and not is_probe_detail(node):
                    literals.setdefault(repr(node.value), node.value)
            expressions = [each for lead in dict.fromkeys(leads) if lead not in followed for each in self._of[lead]]
            followed.update(leads)
        # `'name' in message` and `selectattr('name')` spell a field as a literal.
        spelled = [value for value in literals.values() if isinstance(value, str) and value.isidentifier()]
        short = [value for value in literals.values() if len(str(value)) <= _LONGEST_LITERAL]
        return Clues((*fields, *spelled), tuple(names), tuple(short[:_MOST_LITERALS]))
