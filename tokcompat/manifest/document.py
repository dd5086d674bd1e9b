"""A manifest's bytes as PyYAML's nodes, which know where they are written, and as plain data.

Scalars stay text. YAML's own typing would read the version 1.10 as 1.1, and the commit id 0123456 as an octal number.
"""

from __future__ import annotations

import copy
import json
import re

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from tokcompat.core import limits
from tokcompat.core.errors import BrokenFile
from tokcompat.core.json_types import Json

Keys = tuple[str | int, ...]

# The tag of a node that stands for an alias.
ALIAS = "alias"
_NULLS = ("", "~", "null", "Null", "NULL")
_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_START = yaml.Mark("", 0, 0, 0, None, 0)


def decode(content: bytes, path: str) -> str:
    import json

    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BrokenFile(f"This is not valid {error.encoding.upper()} text.", "Save it as UTF-8.", path, line) from None


def parse(text: str, path: str) -> Node:
    try:
        documents = [node for node in yaml.compose_all(text, _Loader) if not is_null(node)]
        if len(documents) > 1:
            raise _refusal(documents[1], "A second YAML document starts here.", "Remove the `---` before it.")
    except BrokenFile as error:
        raise error.but(path=path) from None
    # Without libyaml, an escape that is no character raises one of the last two.
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise syntax_error(error, text, path) from None
    return documents[0] if documents else ScalarNode("", "", _START, _START)


def plain(node: Node) -> Json:
    if isinstance(node, MappingNode):
        return {name: plain(value) for name, (_, value) in pairs(node).items()}
    if isinstance(node, SequenceNode):
        return [plain(each) for each in node.value]
    return None if is_null(node) else str(node.value)


def typed(node: Node | None, keys: Keys = ()) -> Json:
    """The value under the keys, with JSON's types. Anything else, such as `no` or a date, stays text."""
    assert node
    if keys:
        return typed(pairs(node)[str(keys[0])][1], keys[1:])
    if isinstance(node, MappingNode):
        return {name: typed(value) for name, (_, value) in pairs(node).items()}
    if isinstance(node, SequenceNode):
        return [typed(each) for each in node.value]
    is_json = not getattr(node, "style", None) and re.fullmatch(
        r"(?i:true|false)|-?(0|[1-9]\d{0,17})(\.\d+)?", node.value
    )
    return json.loads(node.value.lower()) if is_json else plain(node)


def pairs(mapping: Node) -> dict[str, tuple[Node, Node]]:
    """By name, each key and value of a mapping. Its own win over those that `<<` merges in."""
    found: dict[str, tuple[Node, Node]] = {}
    pending, seen = [mapping], set()
    # Each mapping is visited once, however aliases repeat it.
    while pending:
        if (node := pending.pop()) in seen:
            continue
        seen.add(node)
        if not isinstance(node, MappingNode):
            raise _refusal(node, "`<<` can merge only mappings.", "Give it the alias of a mapping.")
        own = {key.value: (key, value) for key, value in node.value if isinstance(key, ScalarNode)}
        if "<<" in own and not own["<<"][0].style:
            _, sources = own.pop("<<")
            pending += reversed(sources.value) if isinstance(sources, SequenceNode) else [sources]
        found = own | found
    return found


def position(root: Node, keys: Keys) -> tuple[int, int]:
    """The line and column of a key, or else of the nearest key above it that is written."""
    node = place = root
    for key in keys:
        if isinstance(node, MappingNode) and (pair := pairs(node).get(str(key))):
            place, node = pair
        elif isinstance(node, SequenceNode) and isinstance(key, int) and key < len(node.value):
            place = node = node.value[key]
        else:
            break
    return place.start_mark.line + 1, place.start_mark.column + 1


def children(node: Node) -> list[Node]:
    if isinstance(node, MappingNode):
        return [each for pair in node.value for each in pair]
    return node.value if isinstance(node, SequenceNode) else []


def is_null(node: Node) -> bool:
    return isinstance(node, ScalarNode) and not node.style and node.value in _NULLS


class Composer(_Parser, yaml.composer.Composer):  # type: ignore[misc, valid-type]
    """libyaml's parser where there is one, under PyYAML's composer: libyaml's own overflows the stack on deep input."""

    check_node, get_node = yaml.composer.Composer.check_node, yaml.composer.Composer.get_node

    def __init__(self, text: str) -> None:
        _Parser.__init__(self, text)
        self.anchors = {}


class _Loader(Composer):
    """Refuses what no manifest needs."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._anchored: dict[str, Node] = {}
        self._depth = self._values = 0

    def compose_node(self, parent: Node | None, index: Node | int | None) -> Node:
        event = self.peek_event()
        if isinstance(event, yaml.AliasEvent):
            return self._alias(self.get_event())
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise _refusal(event, f"The YAML tag {event.tag} is not allowed.", "Remove it, or quote the value.")
        self._count(event, self._depth + isinstance(event, yaml.CollectionStartEvent))
        # PyYAML would refuse an anchor that is defined again, and accept an alias inside its own anchor.
        self.anchors = {}
        self._depth += 1
        node: Node = super().compose_node(parent, index)
        self._depth -= 1
        if isinstance(node, MappingNode):
            _check_keys(node)
        if event.anchor:
            self._anchored[event.anchor] = node
        return node

    def _alias(self, alias: yaml.AliasEvent) -> Node:
        """The anchored value, marked as written where the alias is."""
        if alias.anchor not in self._anchored:
            cause = f"The alias *{alias.anchor} has no anchor before it."
            raise _refusal(alias, cause, "If it is a glob, put it in quotes.")
        node = copy.copy(self._anchored[alias.anchor])
        node.tag, node.start_mark, node.end_mark = ALIAS, alias.start_mark, alias.end_mark
        pending = [(node, self._depth)]
        while pending:
            each, depth = pending.pop()
            self._count(alias, depth + (not isinstance(each, ScalarNode)))
            pending += [(child, depth + 1) for child in children(each)]
        return node

    def _count(self, event: yaml.Event, depth: int) -> None:
        self._values += 1
        if depth > limits.MANIFEST_DEPTH:
            cause = f"It is nested more than {limits.MANIFEST_DEPTH} levels deep."
            raise _refusal(event, cause, "No manifest needs that.")
        if self._values > limits.MANIFEST_VALUES:
            cause = f"With its aliases written out it has more than {limits.MANIFEST_VALUES:,} values."
            raise _refusal(event, cause, "Remove the aliases that repeat other aliases.")


def _check_keys(mapping: MappingNode) -> None:
    lines: dict[str, int] = {}
    for key, _ in mapping.value:
        if not isinstance(key, ScalarNode) or is_null(key):
            raise _refusal(key, "This key is empty or is not text.", "Give it a name, in quotes if need be.")
        if key.value in lines:
            cause = f"The key `{key.value}` is repeated; it is also on line {lines[key.value]}."
            raise _refusal(key, cause, "Keep one of the two.")
        lines[key.value] = key.start_mark.line + 1
    # For what it refuses.
    pairs(mapping)


def _refusal(place: Node | yaml.Event, cause: str, fix: str) -> BrokenFile:
    assert place.start_mark
    return BrokenFile(cause, fix, None, place.start_mark.line + 1, place.start_mark.column + 1)


def pasting_fix(text: str, line: int) -> str | None:
    """For a syntax error on that line, if it comes from what pasting out of a web page leaves behind."""
    lines = text.split("\n")
    if "".join(lines[line - 1 : line]).startswith("```"):
        return "Remove the Markdown fence around it."
    if "\xa0" in "".join(lines[max(line - 2, 0) : line]):
        return "Replace the no-break spaces (U+00A0) with ordinary ones."
    return None


def syntax_error(error: Exception, text: str, path: str) -> BrokenFile:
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
    elif pasted := pasting_fix(text, mark.line + 1):
        fix = pasted
    elif "escape" in problem or "hexadecimal" in problem or "hexdecimal" in problem:
        fix = "Within double quotes a backslash starts an escape, so use single quotes."
    elif "nesting" in problem:
        fix = f"A manifest may be nested {limits.MANIFEST_DEPTH} levels deep."
    elif "*" in written:
        fix = "Put a glob that starts with * in quotes."
    return BrokenFile(f"It is not valid YAML: {problem}.", fix, path, mark.line + 1, mark.column + 1)
