"""YAML as a tree that remembers where each value is written.

Scalars stay text. YAML's own typing would read the version 1.10 as 1.1, and the commit id 0123456 as an octal number.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from tokcompat.core import limits
from tokcompat.core.errors import BrokenFile

_NULLS = ("", "~", "null", "Null", "NULL")
_FAST_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


class Node(NamedTuple):
    value: str | list[Node] | dict[str, Node] | None
    # "" for a plain scalar, or a scalar's quote or block sign; "flow" or "block" for a collection; or "alias".
    style: str
    line: int
    column: int
    # Offsets in the text; reliable only under `exact`. A block collection ends with its last value.
    start: int
    end: int
    # How many values it holds, with aliases written out.
    weight: int = 1
    # A mapping's keys as written in it, so without those that `<<` merges in.
    keys: dict[str, Node] | None = None


def parse(text: str, path: str, *, exact: bool = False, repeats_allowed: bool = False) -> Node:
    """`exact` takes the slow parser, because libyaml's releases differ in whether they count bytes or characters."""
    try:
        events = yaml.parse(text, Loader=yaml.BaseLoader if exact else _FAST_LOADER)
        return _Composer(events, path, repeats_allowed).document()
    # The slow parser raises ValueError for an escape that is no character.
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise _syntax_error(error, text, path) from None


def plain(node: Node) -> Any:
    if isinstance(node.value, dict):
        return {key: plain(each) for key, each in node.value.items()}
    return [plain(each) for each in node.value] if isinstance(node.value, list) else node.value


class _Composer:
    def __init__(self, events: Iterator[Any], path: str, repeats_allowed: bool) -> None:
        self.events = events
        self.path = path
        self.repeats_allowed = repeats_allowed
        self.anchors: dict[str, tuple[Node, int]] = {}

    def document(self) -> Node:
        root = None
        for event in self.events:
            if isinstance(event, yaml.NodeEvent):
                node = self.node(event, 0)
                if root and root.value is not None and node.value is not None:
                    raise self.error(node, "A second YAML document starts here.", "Remove the `---` before it.")
                root = root if root and node.value is None else node
        return root or Node(None, "", 1, 1, 0, 0)

    def node(self, event: Any, depth: int) -> Node:
        mark = event.start_mark
        node = Node(None, "", mark.line + 1, mark.column + 1, mark.index, event.end_mark.index)
        if isinstance(event, yaml.AliasEvent):
            return self.alias(str(event.anchor), node, depth)
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise self.error(node, f"The YAML tag {event.tag} is not allowed.", "Remove it, or quote the value.")
        if isinstance(event, yaml.ScalarEvent):
            value = event.value if event.style or event.value not in _NULLS else None
            node = Node(value, event.style or "", *node[2:])
        elif depth >= limits.MANIFEST_DEPTH:
            raise self.too_deep(node)
        else:
            node = self.collection(event, node, depth)
        if event.anchor:
            self.anchors[event.anchor] = node, _height(node)
        return node

    def alias(self, name: str, site: Node, depth: int) -> Node:
        if name not in self.anchors:
            raise self.error(site, f"The alias *{name} has no anchor before it.", "If it is a glob, put it in quotes.")
        node, height = self.anchors[name]
        if depth + height > limits.MANIFEST_DEPTH:
            raise self.too_deep(site)
        return site._replace(value=node.value, style="alias", weight=node.weight)

    def collection(self, opening: Any, node: Node, depth: int) -> Node:
        children, weight = [], 1
        for event in self.events:
            if type(event) in (yaml.MappingEndEvent, yaml.SequenceEndEvent):
                break
            children.append(self.node(event, depth + 1))
            weight += children[-1].weight
            if weight > limits.MANIFEST_VALUES:
                cause = f"With its aliases written out it has more than {limits.MANIFEST_VALUES:,} values."
                raise self.error(children[-1], cause, "Remove the aliases that repeat other aliases.")
        end = event.end_mark.index if opening.flow_style else children[-1].end
        node = node._replace(style="flow" if opening.flow_style else "block", end=end, weight=weight)
        if isinstance(opening, yaml.MappingStartEvent):
            return self.mapping(node, children)
        return node._replace(value=children)

    def mapping(self, node: Node, children: list[Node]) -> Node:
        keys: dict[str, Node] = {}
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        for key, value in zip(children[::2], children[1::2], strict=True):
            if not isinstance(key.value, str):
                raise self.error(key, "This key is empty or is not text.", "Give it a name, in quotes if need be.")
            if key.value in keys and not self.repeats_allowed:
                cause = f"The key `{key.value}` is repeated; it is also on line {keys[key.value].line}."
                raise self.error(key, cause, "Keep one of the two.")
            keys[key.value] = key
            if key.value != "<<" or key.style:
                own[key.value] = value
                continue
            for source in value.value if isinstance(value.value, list) else [value]:
                if not isinstance(source.value, dict):
                    raise self.error(source, "`<<` can merge only mappings.", "Give it the alias of a mapping.")
                merged = source.value | merged
        return node._replace(value=merged | own, keys=keys)

    def too_deep(self, node: Node) -> BrokenFile:
        return self.error(
            node, f"It is nested more than {limits.MANIFEST_DEPTH} levels deep.", "No manifest needs that."
        )

    def error(self, node: Node, cause: str, fix: str) -> BrokenFile:
        return BrokenFile(cause, fix, self.path, node.line, node.column)


def _height(node: Node) -> int:
    if not isinstance(node.value, (dict, list)):
        return 0
    return 1 + max(map(_height, node.value.values() if isinstance(node.value, dict) else node.value), default=0)


def _syntax_error(error: Exception, text: str, path: str) -> BrokenFile:
    if conflict := re.search(r"^(<{7}|={7}|>{7})(\s|$)", text, re.M):
        line = text.count("\n", 0, conflict.start()) + 1
        return BrokenFile("It holds conflict markers from a merge.", "Resolve the conflict.", path, line)
    if control := re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f]", text):
        line = text.count("\n", 0, control.start()) + 1
        return BrokenFile(f"It holds the control character U+{ord(control[0]):04X}.", "Remove it.", path, line)
    mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None) or "unreadable character"
    if mark is None:
        return BrokenFile(f"It is not valid YAML: {problem}.", "Correct the syntax.", path)
    lines = text.split("\n")
    written = "".join(lines[mark.line : mark.line + 1])
    fix = "Check the indentation, and quote values that hold `: ` or start with a sign."
    if "\t" in written[: len(written) - len(written.lstrip())]:
        fix = "Indent with spaces, not tabs."
    elif written.startswith("```"):
        fix = "Remove the Markdown fence around it."
    elif "\xa0" in "".join(lines[max(mark.line - 1, 0) : mark.line + 1]):
        fix = "Replace the no-break spaces (U+00A0) with ordinary ones."
    elif "escape" in problem or "hexadecimal" in problem or "hexdecimal" in problem:
        fix = "Within double quotes a backslash starts an escape, so use single quotes."
    elif "nesting" in problem:
        fix = f"A manifest may be nested {limits.MANIFEST_DEPTH} levels deep."
    elif "*" in written:
        fix = "Put a glob that starts with * in quotes."
    return BrokenFile(f"It is not valid YAML: {problem}.", fix, path, mark.line + 1, mark.column + 1)
