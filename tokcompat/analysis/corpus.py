"""The user's own texts and conversations, from plain text or JSON Lines."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

from tokcompat.analysis.lines import numbered_lines
from tokcompat.errors import BrokenFile
from tokcompat.sources import File

# The libraries are slow on very long inputs, or fail, so a longer text counts as several.
_TEXT_CHARACTERS = 1 << 18
_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant"}
_TEXT_KEYS = ("text", "content")
_SHAPES = 'Write a line as {"text": "…"} or {"messages": [{"role": "user", "content": "…"}]}.'
_SURROGATE = re.compile("[\ud800-\udfff]")


class Conversation(NamedTuple):
    messages: list[dict[str, Any]]
    tools: list[Any] | None = None

    def as_text(self) -> str:
        """What was said, for a tokenizer that has no chat template to lay it out."""
        return "\n".join(text for message in self.messages for text in _strings(message.get("content")))


def records(file: File) -> Iterator[str | Conversation]:
    """One for each line that is not blank."""
    found = _records(file)
    first = next(found, None)
    if first is None:
        # Any limit on growth would hold for it.
        raise BrokenFile("The corpus has no text.", "Put a text or a JSON record on each line.", file.path)
    yield first
    yield from found


def _records(file: File) -> Iterator[str | Conversation]:
    lines = ((number, line) for number, line in numbered_lines(file) if line.strip())
    first = next(lines, None)
    if first is None:
        return
    if first[1].startswith("version https://git-lfs.github.com/spec/"):
        raise BrokenFile("This is a Git LFS pointer, not the corpus.", "Run `git lfs pull`.", file.path)
    is_json = _is_json_lines(file.path, first[1])
    for number, line in chain([first], lines):
        for record in _parse(line, file.path, number) if is_json else [line]:
            if isinstance(record, Conversation):
                yield record
            else:
                yield from (record[at : at + _TEXT_CHARACTERS] for at in range(0, len(record), _TEXT_CHARACTERS))


def _is_json_lines(path: str, first_line: str) -> bool:
    name = path.lower().removesuffix(".gz")
    if name.endswith((".jsonl", ".ndjson", ".json", ".txt")):
        return not name.endswith(".txt")
    try:
        return isinstance(json.loads(first_line), dict)
    except (ValueError, RecursionError):
        return False


def _parse(line: str, path: str, number: int) -> list[str | Conversation]:
    if line.startswith("<<<<<<< "):
        raise BrokenFile("This line is a conflict marker.", "Finish the merge.", path, number)
    if line.strip() in ("[", "{"):
        cause = "This is a JSON document over many lines, not JSON Lines."
        raise BrokenFile(cause, "Write one record a line, as `jq -c '.[]'` does.", path, number)
    try:
        value = json.loads(line)
        if "\\ud" in line.lower():
            # Half of a surrogate pair is valid JSON, but no tokenizer takes it.
            value = json.loads(_SURROGATE.sub("\ufffd", json.dumps(value, ensure_ascii=False)))
        several = isinstance(value, list) and _messages(value) is None
        found = [_record(each) for each in (value if several else [value])]
    except json.JSONDecodeError as error:
        cause = f"This line is not JSON: {error.msg}."
        raise BrokenFile(cause, "Keep each record whole, on a line of its own.", path, number, error.colno) from None
    except (ValueError, RecursionError):
        raise BrokenFile("This line is nested too deeply, or has a huge number.", _SHAPES, path, number) from None
    usable = [record for record in found if record is not None]
    if len(usable) < len(found):
        raise BrokenFile("This line holds neither a text nor a conversation.", _SHAPES, path, number)
    return usable


def _record(value: Any) -> str | Conversation | None:
    if isinstance(value, str):
        return value
    fields = value if isinstance(value, dict) else {"messages": value}
    for key in ("messages", "conversations", "conversation"):
        if isinstance(fields.get(key), list):
            messages, tools = _messages(fields[key]), fields.get("tools")
            return Conversation(messages, tools if isinstance(tools, list) else None) if messages else None
    if messages := [*(_messages(fields.get("prompt")) or ()), *(_messages(fields.get("completion")) or ())]:
        return Conversation(messages)
    named = [fields[key] or "" for key in _TEXT_KEYS if isinstance(fields.get(key, 0), str | None)]
    # Otherwise the record is such as {"prompt": …, "completion": …} or {"question": …, "answer": …}.
    texts = named[:1] or [each for each in fields.values() if isinstance(each, str)]
    return "\n".join(texts) if texts else None


def _messages(value: Any) -> list[dict[str, Any]] | None:
    if not isinstance(value, list) or not value or not all(isinstance(each, dict) for each in value):
        return None
    if all(isinstance(each.get("role"), str) for each in value):
        return value
    if all(isinstance(each.get("from"), str) and "value" in each for each in value):
        return [{"role": _SHAREGPT_ROLES.get(each["from"], each["from"]), "content": each["value"]} for each in value]
    return None


def _strings(content: Any) -> list[str]:
    parts = content if isinstance(content, list) else [content]
    texts = (part.get("text") if isinstance(part, dict) else part for part in parts)
    return [text for text in texts if isinstance(text, str)]
