"""Writes values as YAML, and sets or removes them in a manifest's text. Every other byte stays as it is."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from operator import getitem
from typing import NamedTuple

import yaml
from yaml import CollectionNode, Mark, Node, ScalarNode

from tokcompat.core.errors import BrokenFile, TokcompatError
from tokcompat.core.json_types import Json
from tokcompat.core.phrasing import visible
from tokcompat.manifest.document import ALIAS, children, decode, is_null, pairs, parse, plain

Value = str | int | Mapping[str, "Value"] | list["Value"]

# YAML 1.2 also takes 1e5 and 0o7 for numbers, and a commit id or a fingerprint can look like the first.
_NUMBER_IN_1_2 = re.compile(r"[0-9.]+[eE][-+]?[0-9]+|[0-9]+|0o[0-7]+")


# The keys that lead to a value, and its new value or None to remove it. The mapping that holds it must exist.
Edits = Mapping[tuple[str, ...], Value | None]

_LINE_END = re.compile(r"\r\n|[\r\n\x85\u2028\u2029]|\Z")


def inline(value: Value, quote: str = "") -> str:
    """On one line, and fit for a flow collection too. `quote` is the kind of quote to use, where that will do."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{inline(key)}: {inline(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(inline, value)) + "]"
    if isinstance(value, int):
        return str(value)
    if not quote and _needs_no_quotes(value):
        return value
    if value.isprintable() and (quote == "'" or "\\" in value):
        return "'" + value.replace("'", "''") + "'"
    return yaml.safe_dump(value, default_style='"', allow_unicode=True, width=1 << 30).rstrip("\n")


def block(mapping: Mapping[str, Value], indent: int = 0, step: int = 2) -> Iterator[str]:
    """One line for each key."""
    for key, value in mapping.items():
        if isinstance(value, Mapping) and value:
            yield f"{' ' * indent}{inline(key)}:"
            yield from block(value, indent + step, step)
        else:
            yield f"{' ' * indent}{inline(key)}: {inline(value)}"


def _needs_no_quotes(text: str) -> bool:
    if not re.fullmatch(r"[\w./][\w./+-]*", text) or _NUMBER_IN_1_2.fullmatch(text) or text.startswith("..."):
        return False
    other_types = yaml.SafeLoader.yaml_implicit_resolvers.get(text[0], ())
    return not any(pattern.match(text) for _, pattern in other_types)


class _Splice(NamedTuple):
    start: int
    end: int
    text: str


class Commented(NamedTuple):
    """An item of a list, with a comment for its first line."""

    fields: Mapping[str, Value]
    comment: str


def edit(content: bytes, path: str, edits: Edits) -> bytes:
    text = decode(content, path)
    expected = plain(parse(text, path))
    needed = _apply(edits, expected)
    with suppress(BrokenFile, KeyError):
        edited = _rewrite(text, path, needed)
        # An anchor or a merge key can carry an edit to other entries, or hide it. Reading the result back shows that.
        if plain(parse(edited, path)) == expected:
            return _encoded_like(content, text, edited)
    wanted = "; ".join(
        f"remove {'.'.join(keys)}" if value is None else f"set {'.'.join(keys)} to {inline(value)}"
        for keys, value in needed.items()
    )
    cause = "It cannot be edited in place without changing something else, as when a YAML anchor shares the value."
    raise TokcompatError(cause, f"Edit it by hand: {wanted}.", path)


def append(content: bytes, path: str, key: str, items: Sequence[Commented]) -> bytes:
    """Adds to a top-level list, which need not exist."""
    data = plain(parse(decode(content, path), path))
    if not data.get(key):
        content = edit(content, path, {(key,): []})
    text = decode(content, path)
    expected = {**data, key: [*(data.get(key) or ()), *(dict(item.fields) for item in items)]}
    with suppress(BrokenFile):
        start, end, replacement = _Layout(text, path).extend(key, items)
        edited = text[:start] + replacement + text[end:]
        if plain(parse(edited, path)) == expected:
            return _encoded_like(content, text, edited)
    wanted = ", ".join(inline(item.fields) for item in items)
    raise TokcompatError(f"`{key}` cannot be edited in place.", f"Add to it by hand: {wanted}.", path)


def _encoded_like(content: bytes, text: str, edited: str) -> bytes:
    codec = json.detect_encoding(content)
    # Python reads a byte-order mark of either order, but writes only the little-endian one.
    return edited.encode(codec) if text.encode(codec) == content else f"\ufeff{edited}".encode(f"{codec}-be")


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

    def extend(self, name: str, items: Sequence[Commented]) -> _Splice:
        key, sequence = pairs(self.root)[name]
        newline, end = self.line_ends[0][0] or "\n", self._end(sequence)
        indent = " " * (key.start_mark.column + 2)
        if not _is_block(sequence) and (children(sequence) or not _is_block(self.root)):
            place = self._end(children(sequence)[-1]) if children(sequence) else end - 1
            commas = [","] * (len(items) - 1) + [""]
            lines = [
                f"{inline(item.fields)}{comma}  # {visible(item.comment)}"
                for item, comma in zip(items, commas, strict=True)
            ]
            opening = "," if children(sequence) else ""
            return _Splice(place, place, opening + "".join(newline + indent + line for line in (*lines, "")))
        start = place = self._line_end(end).start()
        kept = ""
        if _is_block(sequence):
            indent = " " * sequence.start_mark.column
        else:
            # `[]` gives way to a block.
            start, kept = self._end(key), f":{self.text[end:place]}"
        lines = []
        for item in items:
            first, *rest = block(item.fields)
            lines += [f"- {first}  # {visible(item.comment)}", *(f"  {line}" for line in rest)]
        return _Splice(start, place, kept + "".join(newline + indent + line for line in lines))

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
