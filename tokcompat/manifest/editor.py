"""Sets and removes values in a manifest's text, at PyYAML's marks. Every other byte stays as it is."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import reduce
from operator import getitem
from typing import NamedTuple

from yaml import CollectionNode, Mark, Node, ScalarNode

from tokcompat.core.errors import BrokenFile, TokcompatError
from tokcompat.core.json_types import Json
from tokcompat.manifest.document import ALIAS, children, decode, is_null, pairs, parse, plain
from tokcompat.manifest.writing import Value, block, inline

# The keys that lead to a value, and its new value or None to remove it. The mapping that holds it must exist.
Edits = Mapping[tuple[str, ...], Value | None]

_LINE_END = re.compile(r"\r\n|[\r\n\x85\u2028\u2029]|\Z")


class _Splice(NamedTuple):
    start: int
    end: int
    text: str


def edit(content: bytes, path: str, edits: Edits) -> bytes:
    text = decode(content, path)
    expected = plain(parse(text, path))
    needed = _apply(edits, expected)
    with suppress(BrokenFile, KeyError):
        edited = _rewrite(text, path, needed)
        # An anchor or a merge key can carry an edit to other entries, or hide it. Reading the result back shows that.
        if plain(parse(edited, path)) == expected:
            codec = json.detect_encoding(content)
            # Python reads a byte-order mark of either order, but writes only the little-endian one.
            return edited.encode(codec) if text.encode(codec) == content else f"\ufeff{edited}".encode(f"{codec}-be")
    wanted = "; ".join(
        f"remove {'.'.join(keys)}" if value is None else f"set {'.'.join(keys)} to {inline(value)}"
        for keys, value in needed.items()
    )
    cause = "It cannot be edited in place without changing something else, as when a YAML anchor shares the value."
    raise TokcompatError(cause, f"Edit it by hand: {wanted}.", path)


def _apply(edits: Edits, data: Json) -> Edits:
    """Make the edits to plain data. Returns those that change it, with a version's `v` kept."""
    needed = {}
    for keys, value in edits.items():
        holder = reduce(getitem, keys[:-1], data)
        before = holder.pop(keys[-1], ...)
        if keys[-1] == "version" and isinstance(value, str) and str(before).startswith("v"):
            value = f"v{value.removeprefix('v')}"
        if value is not None:
            holder[keys[-1]] = plain(parse(inline(value), ""))
        if before != holder.get(keys[-1], ...):
            needed[keys] = value
    return needed


def _rewrite(text: str, path: str, edits: Edits) -> str:
    # Removals go last, so that no mapping is ever empty.
    pending = dict(sorted(edits.items(), key=lambda each: each[1] is None))
    while pending:
        # Two splices in one mapping could overlap, so each round makes one in every mapping that still needs any.
        this_round = {keys[:-1]: keys for keys in reversed(pending)}
        layout = _Layout(text, path)
        splices = [layout.splice(keys, pending.pop(keys)) for keys in this_round.values()]
        for start, end, replacement in sorted(splices, reverse=True):
            text = text[:start] + replacement + text[end:]
    return text


class _Layout:
    """A manifest's text with its nodes."""

    def __init__(self, text: str, path: str) -> None:
        self.text, self.root = text, parse(text, path)
        self.line_ends = list(_LINE_END.finditer(text))

    def splice(self, keys: tuple[str, ...], value: Value | None) -> _Splice:
        mapping = self.root
        for name in keys[:-1]:
            mapping = pairs(mapping)[name][1]
        written = {key.value: (key, current) for key, current in mapping.value}
        if value is None:
            return self._remove(mapping, *written[keys[-1]])
        if keys[-1] in written:
            return self._replace(*written[keys[-1]], value)
        return self._append(mapping, keys[-1], value)

    def _replace(self, key: Node, current: Node, value: Value) -> _Splice:
        start, end = self._offset(current.start_mark), self._end(current)
        if is_null(current) or _is_block(current):
            return _Splice(self._end(key), end, f": {inline(value)}")
        quote = self.text[start] if self.text[start] in "'\"" else ""
        return _Splice(start, end, inline(value, quote))

    def _append(self, mapping: Node, name: str, value: Value) -> _Splice:
        if not _is_block(mapping):
            place = self._end(children(mapping)[-1]) if mapping.value else self._end(mapping) - 1
            return _Splice(place, place, f"{', ' if mapping.value else ''}{inline(name)}: {inline(value)}")
        indent = children(mapping)[0].start_mark.column
        # An entry's keys are two levels in, which tells the file's own step.
        lines = block({name: value}, indent, step=4 if indent % 8 == 0 and indent else 2)
        place, newline = self._line_end(self._end(mapping)).start(), self.line_ends[0][0] or "\n"
        return _Splice(place, place, "".join(newline + line for line in lines))

    def _remove(self, mapping: Node, key: Node, value: Node) -> _Splice:
        start, end = self._offset(key.start_mark), self._end(value)
        if not _is_block(mapping):
            if comma := re.compile(r"\s*, *").match(self.text, end):
                return _Splice(start, comma.end(), "")
            before = self.text[:start].rstrip()
            return _Splice(len(before) - 1 if before.endswith(",") else start, end, "")
        line_end = self._line_end(end)
        if comment := self.text[end : line_end.start()].strip():
            return _Splice(start, line_end.start(), comment)
        return _Splice(start - key.start_mark.column, line_end.end(), "")

    def _end(self, node: Node) -> int:
        """The end mark of a block takes in the blank lines and comments after it."""
        if _is_block(node) and children(node):
            return self._end(children(node)[-1])
        start, end = self._offset(node.start_mark), self._offset(node.end_mark)
        return start + len(self.text[start:end].rstrip())

    def _offset(self, mark: Mark) -> int:
        """From the line and column, because libyaml's releases differ in whether `index` counts bytes."""
        return mark.column + (self.line_ends[mark.line - 1].end() if mark.line else 0)

    def _line_end(self, start: int) -> re.Match[str]:
        return next(_LINE_END.finditer(self.text, start))


def _is_block(node: Node) -> bool:
    if node.tag == ALIAS:
        return False
    if isinstance(node, CollectionNode):
        return not node.flow_style
    return isinstance(node, ScalarNode) and node.style in ("|", ">")
