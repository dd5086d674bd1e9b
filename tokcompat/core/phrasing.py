"""Counts, shares and quotations as a sentence gives them. Nothing in a quoted text can hide or move the cursor."""

from __future__ import annotations

from collections.abc import Iterable

_SHORT = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}
# Printable by Python's account, yet blank on screen: fillers, the empty Braille cell, variation selectors.
_BLANK = frozenset(map(chr, (0x34F, 0x115F, 0x1160, 0x17B4, 0x17B5, 0x2800, 0x3164, 0xFFA0, *range(0xFE00, 0xFE10))))


def visible(text: str) -> str:
    """One line, with control and invisible characters spelled as JSON spells them."""
    if text.isprintable() and _BLANK.isdisjoint(text):
        return text
    return "".join(each if each.isprintable() and each not in _BLANK else _spelled(each) for each in text)


def unquoted(text: str) -> str:
    """The inside of `quoted(text)`."""
    return visible(text.replace("\\", "\\\\").replace('"', '\\"'))


def quoted(text: str) -> str:
    return f'"{unquoted(text)}"'


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def _spelled(character: str) -> str:
    units = character.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    return _SHORT.get(character) or "".join(f"\\u{unit}" for unit in units)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def in_words(words: Iterable[str]) -> str:
    """As in "a, b and c"."""
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last


def percent(share: float) -> str:
    """Rounded down, so that a share below a threshold never looks equal to it."""
    return f"{int(round(share * 10_000, 6)) / 100:g}%"
