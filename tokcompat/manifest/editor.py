"""Sets and removes values in a manifest's text. Every other byte stays as it is."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from tokcompat.core.errors import BrokenFile, TokcompatError
from tokcompat.manifest import tree
from tokcompat.manifest.encoding import decode
from tokcompat.manifest.tree import Node
from tokcompat.manifest.writing import Value, block, inline

# The keys that lead to a value, and its new value or None to remove it. The mapping that holds it must exist.
Edits = Mapping[tuple[str, ...], Value | None]

_LINE_END = re.compile(r"\r\n|[\r\n\x85\u2028\u2029]|\Z")


class _Splice(NamedTuple):
    start: int
    end: int
    text: str


def edit(content: bytes, path: str, edits: Edits) -> bytes:
    decoded = decode(content, path)
    expected = tree.plain(tree.parse(decoded.text, path))
    edits = {keys: _apply(expected, keys, value) for keys, value in edits.items()}
    with suppress(BrokenFile):
        text = _rewrite(decoded.text, path, edits)
        # An anchor or a merge key can carry an edit to other entries, or hide it. Reading the result back shows that.
        if tree.plain(tree.parse(text, path)) == expected:
            return decoded.encode(text)
    wanted = "; ".join(
        f"remove {'.'.join(keys)}" if value is None else f"set {'.'.join(keys)} to {inline(value)}"
        for keys, value in edits.items()
    )
    cause = "It cannot be edited in place without changing something else, as when a YAML anchor shares the value."
    raise TokcompatError(cause, f"Edit it by hand: {wanted}.", path)


def _rewrite(text: str, path: str, edits: Edits) -> str:
    # Removals go last, so that no mapping is ever empty.
    pending = dict(sorted(edits.items(), key=lambda each: each[1] is None))
    while pending:
        # Two splices in one mapping could overlap, so each round makes one in every mapping that still needs any.
        this_round = {keys[:-1]: keys for keys in reversed(pending)}
        root = tree.parse(text, path, exact=True)
        splices = [_splice(text, root, keys, pending.pop(keys)) for keys in this_round.values()]
        for start, end, replacement in sorted(filter(None, splices), reverse=True):
            text = text[:start] + replacement + text[end:]
    return text


def _splice(text: str, root: Node, keys: tuple[str, ...], value: Value | None) -> _Splice | None:
    mapping = root
    for key in keys[:-1]:
        assert isinstance(mapping.value, dict)
        if mapping.keys is None or key not in mapping.keys:
            return None
        mapping = mapping.value[key]
    assert isinstance(mapping.value, dict)
    key, current = keys[-1], mapping.value.get(keys[-1])
    if mapping.keys is None or (tree.plain(current) if current else None) == _as_read(value):
        return None
    if current is None or key not in mapping.keys:
        return None if value is None else _insert(text, mapping, key, value)
    if value is None:
        return _remove(text, mapping, mapping.keys[key], current)
    if current.style in ("", "'", '"', "alias", "flow") and current.value is not None:
        return _Splice(current.start, current.end, inline(value, current.style if current.style in ("'", '"') else ""))
    return _Splice(mapping.keys[key].end, _end(text, current), f": {inline(value)}")


def _insert(text: str, mapping: Node, key: str, value: Value) -> _Splice:
    first = next(iter((mapping.keys or {}).values()), None)
    if mapping.style == "flow" or first is None:
        pair = f"{inline(key)}: {inline(value)}"
        inside = text[: mapping.end - 1].rstrip()
        if first and (inside.endswith(",") or "#" in text[mapping.start : mapping.end]):
            return _Splice(first.start, first.start, f"{pair}, ")
        return _Splice(len(inside), len(inside), f", {pair}" if first else pair)
    newline = _line_end(text, 0)[0] or "\n"
    place = _line_end(text, _end(text, mapping)).start()
    indent = first.column - 1
    # An entry's keys are two levels in, which tells the file's own step.
    lines = block({key: value}, indent, step=4 if indent % 8 == 0 and indent else 2)
    return _Splice(place, place, "".join(newline + line for line in lines))


def _remove(text: str, mapping: Node, key: Node, value: Node) -> _Splice:
    end = _end(text, value)
    if mapping.style == "flow":
        if comma := re.compile(r"\s*, *").match(text, end):
            return _Splice(key.start, comma.end(), "")
        before = text[: key.start].rstrip()
        return _Splice(len(before) - 1 if before.endswith(",") else key.start, end, "")
    line_end = _line_end(text, end)
    if comment := text[end : line_end.start()].strip():
        return _Splice(key.start, line_end.start(), comment)
    return _Splice(key.start - (key.column - 1), line_end.end(), "")


def _end(text: str, node: Node) -> int:
    """A block scalar takes in the blank lines after it."""
    end = node.end
    while end > node.start and text[end - 1].isspace():
        end -= 1
    return end


def _line_end(text: str, start: int) -> re.Match[str]:
    match = _LINE_END.search(text, start)
    assert match
    return match


def _apply(data: Any, keys: tuple[str, ...], value: Value | None) -> Value | None:
    """Make the edit to plain data, and return the value as it should be spelled."""
    for key in keys[:-1]:
        data = data[key]
    if keys[-1] == "version" and isinstance(value, str) and str(data.get("version")).startswith("v"):
        value = f"v{value.removeprefix('v')}"
    if value is None:
        data.pop(keys[-1], None)
    else:
        data[keys[-1]] = _as_read(value)
    return value


def _as_read(value: Value | None) -> Any:
    if isinstance(value, Mapping):
        return {key: _as_read(each) for key, each in value.items()}
    return None if value is None else str(value)
