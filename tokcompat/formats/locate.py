"""From the keys that lead to a JSON value to its line and column."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tokcompat.core.errors import BrokenFile

_DECODER = json.JSONDecoder()
_BETWEEN = re.compile(r"[\s,:]*")
_TOKEN_KEYS = ("content", "token_bytes")
_TEXT = r'"[^"\\]*(?:\\.[^"\\]*)*"'
_STRING = re.compile(_TEXT)
# A merge or a scored piece: "a b", ["a", "b"] or ["a", -1.5].
_ROW = rf'(?:{_TEXT}|\[\s*{_TEXT}\s*,(?:\s*{_TEXT}\s*|[^][{{}}",]*)\])'
# Matching many rows at once takes a quarter of the time that parsing each does.
_STRIDE = 256
_ROWS = re.compile(rf"(?:{_ROW}\s*,\s*){{{_STRIDE}}}")


class Span(NamedTuple):
    line: int
    column: int
    end_column: int | None


def locate(data: bytes, keys: Sequence[str | int]) -> Span:
    """The key of an object's member, or the start of an array's item. If the keys lead nowhere: as far as they go."""
    # One character a byte. Decoding a large file as UTF-8 takes up to four times its size, and most of the time here.
    text = data.decode("latin-1")
    start = value = _skip(text, 0)
    for depth, key in enumerate(keys):
        try:
            found = _only_match(text, value, key) if keys[:depth] == ("model", "vocab") else None
            found = found or _member(text, value, key, last=depth == len(keys) - 1)
        except (ValueError, RecursionError):
            found = None
        if found is None:
            break
        start, value = found
    # Point at the token itself in {"content": "token"} and ["token", score].
    if keys and keys[-1] in _TOKEN_KEYS and text.startswith('"', value):
        start = value
    if text.startswith("[", start) and text.startswith('"', inner := _skip(text, start + 1)):
        start = inner
    line_start = text.rfind("\n", 0, start) + 1
    before = len(data[line_start:start].decode(errors="replace"))
    string = _STRING.match(text, start)
    end = before + len(_decoded(string[0])) if string and "\n" not in string[0] else None
    return Span(text.count("\n", 0, start) + 1, before + 1, end)


def value_span(data: bytes, keys: Sequence[str | int]) -> tuple[int, int] | None:
    """The offsets at which a value starts and ends, if the keys lead to one."""
    text = data.decode("latin-1")
    value = _skip(text, 0)
    for key in keys:
        if not (found := _member(text, value, key, last=True)):
            return None
        value = found[1]
    return value, _DECODER.raw_decode(text, value)[1]


def broken_at(cause: str, fix: str, path: str, data: bytes, keys: Sequence[str | int]) -> BrokenFile:
    span = locate(data, keys)
    return BrokenFile(cause, fix, path, span.line, span.column)


def _decoded(part: str) -> str:
    return part.encode("latin-1").decode(errors="replace")


def _as_key(key: str) -> set[str]:
    """A pattern for each usual spelling of the key, with its colon."""
    spellings = (json.dumps(key, ensure_ascii=escaped).encode(errors="replace") for escaped in (True, False))
    return {re.escape(spelling.decode("latin-1")) + r"\s*:\s*" for spelling in spellings}


def _skip(text: str, offset: int) -> int:
    match = _BETWEEN.match(text, offset)
    return match.end() if match else offset


def _only_match(text: str, container: int, key: str | int) -> tuple[int, int] | None:
    """A short cut through a vocabulary, where walking past each entry would take longer than the comparison."""
    if not isinstance(key, str):
        return None
    found = [
        (match.start(), match.end())
        for pattern in _as_key(key)
        for match in re.compile(pattern + r"(?=\d)").finditer(text, container)
        if text[max(container, match.start() - 256) : match.start()].rstrip().endswith(("{", ","))
    ]
    return found[0] if len(found) == 1 else None


def _member(text: str, container: int, key: str | int, last: bool) -> tuple[int, int] | None:
    found = None
    for name, start, value in _members(text, container, key if isinstance(key, int) else 0):
        if name == key:
            found = start, value
            # Of repeated keys the last counts, but looking on past a whole section is not worth its cost.
            if isinstance(key, int) or not last or not _may_repeat(text, key, value):
                break
    return found


def _may_repeat(text: str, key: str, value: int) -> bool:
    # Unless the value is a number, a later key that has one is a token of the vocabulary.
    alike = "" if text[value : value + 1].isdigit() else r"[^\s\d]"
    return any(re.compile(pattern + alike).search(text, value) for pattern in _as_key(key))


def _members(text: str, container: int, first_wanted: int) -> Iterator[tuple[str | int, int, int]]:
    """Each member's key or index, where it starts, and where its value starts."""
    opening = text[container : container + 1]
    if opening not in ("{", "["):
        return
    offset, index = _skip(text, container + 1), 0
    while opening == "[" and index + _STRIDE <= first_wanted and (rows := _ROWS.match(text, offset)):
        offset, index = rows.end(), index + _STRIDE
    while text[offset : offset + 1] not in ("}", "]", ""):
        start, name = offset, index
        if opening == "{":
            name, offset = _DECODER.raw_decode(text, offset)
            name = name if text[start:offset].isascii() else json.loads(_decoded(text[start:offset]))
            offset = _skip(text, offset)
        yield name, start, offset
        offset, index = _skip(text, _DECODER.raw_decode(text, offset)[1]), index + 1
