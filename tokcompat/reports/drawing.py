"""A witness laid out for reading: old over new, cut down to where they differ. All text is already visible."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher, unified_diff
from itertools import cycle, islice
from typing import NamedTuple

from tokcompat.core.findings import Witness
from tokcompat.core.json_types import Json
from tokcompat.core.phrasing import counted, quoted, shorten, unquoted, visible

_TOKENS_BEFORE, _TOKENS_SHOWN = 4, 16
_CHARACTERS_AROUND, _CHARACTERS_CHANGED = 40, 160
_INPUT_CHARACTERS = 240
_CONVERSATION_CHARACTERS = 400
# A long line is broken before a marker or after a sentence, so that an edit does not shift the breaks that follow it.
_PROMPT_LINE = re.compile(
    r"[^\n]{0,110}\n|[^\n]{1,110}\Z|[^\n]{1,110}?(?:[.!?] |(?=<[|｜]|\[INST]))|[^\n]{1,110} |[^\n]{1,110}"
)
_UNFRAMED = ("add_special_tokens", False)


class Token(NamedTuple):
    # Empty where the library gave no text for it.
    text: str
    id: str
    changed: bool


class Tokens(NamedTuple):
    tokens: tuple[Token, ...]
    more_before: bool
    more_after: bool


class Excerpt(NamedTuple):
    before: str
    changed: str
    after: str


class Remark(NamedTuple):
    text: str


Side = Tokens | Excerpt | Remark


class Drawing(NamedTuple):
    # Such as "tokenizers encodes".
    caption: str
    input: str
    # An old and a new side in turn.
    sides: tuple[tuple[str, Side], ...]


def draw(witness: Witness) -> Drawing:
    names = (witness.old_reader or witness.reader, witness.reader)
    readers = list(dict.fromkeys(map(_reader, names, witness.versions, witness.modelled)))
    verb = {"encode": "encode", "pair": "encode", "decode": "decode", "chat": "render"}[witness.kind]
    caption = f"{' and '.join(readers)} {verb}{'s' if len(readers) == 1 else ''}"
    # That the text is shown without its frame goes without saying.
    options = "".join(f", {name}={value}" for name, value in witness.options if (name, value) != _UNFRAMED)
    labels = cycle(visible(label) for label in witness.labels)
    # A flaw of one side has no old output, and no label for it.
    sides = tuple(each for each in zip(labels, _sides(witness), strict=False) if each[0])
    return Drawing(caption, _input(witness) + visible(options), sides)


def prompt_diff(witness: Witness, most_lines: int) -> list[str]:
    """Both whole prompts as one diff. Past `most_lines`, the lines that are far from any change are left out."""
    if (
        witness.kind != "chat"
        or "earlier" in witness.labels
        or not (isinstance(witness.old, str) and isinstance(witness.new, str))
    ):
        return []
    old, new = (_PROMPT_LINE.findall(each) for each in (witness.old, witness.new))
    context = len(old) + len(new) if max(len(old), len(new)) <= most_lines else 2
    lines = (
        "  …" if line.startswith("@@") else f"{line[0]} {_shown_line(line[1:])}"
        for line in islice(unified_diff(old, new, n=context), 2 + (context > 2), None)
    )
    shown = list(islice(lines, 2 * most_lines + 1))
    return shown if len(shown) <= 2 * most_lines else [*shown[:-1], "  …"]


def diff_title(witness: Witness) -> str:
    return "The whole prompt, {} (-) and {} (+)".format(*map(visible, witness.labels))


def _shown_line(line: str) -> str:
    """A space at the end of a line, and the line break itself, can be the whole change."""
    text = line.removesuffix("\n")
    bare = text.rstrip(" ")
    return visible(bare) + "·" * (len(text) - len(bare)) + "↵" * (text != line)


def _sides(witness: Witness) -> Iterator[Side]:
    old, new, old_pieces, new_pieces = witness.old, witness.new, witness.old_pieces, witness.new_pieces
    if not witness.passages:
        yield from (_side(old, old_pieces, new), _side(new, new_pieces, old))
    for number, (old_start, old_end, new_start, new_end) in enumerate(witness.passages):
        yield from (_passage(old or "", old_start, old_end), _passage(new, new_start, new_end))
        if number == 0 and old_pieces and new_pieces:
            yield from (_cut(old_pieces, new_pieces), _cut(new_pieces, old_pieces))


def _cut(pieces: Sequence[str], other: Sequence[str]) -> Tokens:
    """A stretch of a prompt's tokens, without their IDs."""
    tokens = _tokens(list(pieces), pieces, list(other)).tokens
    return Tokens(tuple(token._replace(id="") for token in tokens), more_before=False, more_after=False)


def _reader(name: str, version: str | None, modelled: bool) -> str:
    return f"{name} (modelled)" if modelled else f"{name} {version}" if version else name


def _input(witness: Witness) -> str:
    given = witness.input
    if witness.kind == "chat" and isinstance(given, dict):
        extras = [
            _setting(name, value)
            for name, value in given.items()
            if name != "messages" and (value is not False or name != "add_generation_prompt")
        ]
        turns = shorten(", ".join(map(_turn, given.get("messages") or ())), _CONVERSATION_CHARACTERS) or "no messages"
        return turns + shorten(visible(f" with {', '.join(extras)}" if extras else ""), _INPUT_CHARACTERS)
    shown = shorten(_compact(given), _INPUT_CHARACTERS)
    return f"{shown} ({len(given):,} characters)" if isinstance(given, str) and shown.endswith("…") else shown


def _turn(message: object) -> str:
    if not isinstance(message, dict):
        return _compact(message)
    content = shorten(_compact(message["content"]), 90) if "content" in message else "(no content)"
    fields = (_field(key, value) for key, value in message.items() if key not in ("role", "content", "tool_call_id"))
    return visible(" ".join((str(message.get("role")), content, *fields)))


def _field(key: str, value: Json) -> str:
    try:
        calls = [f"{call['function']['name']}({_compact(call['function']['arguments'])})" for call in value]
    except (TypeError, KeyError):
        calls = []
    return f"calls {shorten(' and '.join(calls), 120)}" if calls else f"{key}={shorten(_compact(value), 60)}"


def _setting(name: str, value: Json) -> str:
    if name in ("tools", "documents") and isinstance(value, list) and value:
        return counted(len(value), name[:-1])
    return name if name == "add_generation_prompt" else f"{name}={_compact(value)}"


def _compact(value: object) -> str:
    return quoted(value) if isinstance(value, str) else visible(json.dumps(value, ensure_ascii=False))


def _side(output: object, pieces: Sequence[str], other: object) -> Side:
    if isinstance(output, str):
        whole = Excerpt(unquoted(_both_ends(output, _CHARACTERS_AROUND)), "", "")
        return _excerpt(output, other) if isinstance(other, str) else whole
    if isinstance(output, dict) and "error" in output:
        return Remark(f"fails: {shorten(visible(str(output['error'])), _INPUT_CHARACTERS)}")
    ids = _ids(output)
    if ids is None:
        return Remark("nothing" if output is None else shorten(_compact(output), _INPUT_CHARACTERS))
    return _tokens(ids, pieces, _ids(other) or []) if ids else Remark("no tokens")


def _ids(output: object) -> list[str] | None:
    if isinstance(output, dict) and "ids" in output:
        types = output.get("type_ids") or [0] * len(output["ids"])
        return [
            f"{id_} (type {type_})" if type_ else str(id_) for id_, type_ in zip(output["ids"], types, strict=False)
        ]
    return [str(id_) for id_ in output] if isinstance(output, list | tuple) else None


def _tokens(ids: list[str], pieces: Sequence[str], other: list[str]) -> Tokens:
    start = max(0, min(_shared_prefix(ids, other) - _TOKENS_BEFORE, max(len(ids), len(other)) - _TOKENS_SHOWN))
    end = start + _TOKENS_SHOWN
    matcher = SequenceMatcher(None, ids[start:end], other[start : end + _TOKENS_SHOWN], autojunk=False)
    kept = {start + at + step for at, _, size in matcher.get_matching_blocks() for step in range(size)}
    tokens = tuple(
        Token(_piece(pieces[at]) if len(pieces) == len(ids) else "", ids[at], at not in kept)
        for at in range(start, min(end, len(ids)))
    )
    return Tokens(tokens, start > 0, end < len(ids))


def _piece(text: str) -> str:
    # The signs that stand for a space and a boundary must not be mistaken for a token's own.
    shown = visible(text.replace("\\", "\\\\")).replace("·", "\\u00b7").replace("│", "\\u2502")
    return shorten(shown.replace(" ", "·"), 40)


def _excerpt(text: str, other: str) -> Excerpt:
    start = _shared_prefix(text, other)
    end = len(text) - _shared_prefix(text[start:][::-1], other[start:][::-1])
    return _passage(text, start, end)


def _passage(text: str, start: int, end: int) -> Excerpt:
    before = text[:start] if start <= _CHARACTERS_AROUND + 10 else f"…{text[start - _CHARACTERS_AROUND : start]}"
    changed = _both_ends(text[start:end], _CHARACTERS_CHANGED - _CHARACTERS_AROUND)
    return Excerpt(unquoted(before), unquoted(changed), unquoted(shorten(text[end:], _CHARACTERS_AROUND)))


def _both_ends(text: str, head: int) -> str:
    return text if len(text) <= _CHARACTERS_CHANGED else f"{text[:head]}…{text[head - _CHARACTERS_CHANGED :]}"


def _shared_prefix(one: Sequence[str], other: Sequence[str]) -> int:
    differing = (at for at, (mine, theirs) in enumerate(zip(one, other, strict=False)) if mine != theirs)
    return next(differing, min(len(one), len(other)))
