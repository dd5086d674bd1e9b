"""Where a copy's engine and template give other prompts than its entry's."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from tokcompat.core.json_types import Json, JsonObject
from tokcompat.core.phrasing import quoted
from tokcompat.runtimes.case import Case
from tokcompat.runtimes.interface import Text
from tokcompat.templates.conversations import KINDS, Conversation, kinds_of
from tokcompat.templates.rendering import render

# llama-server reads a request into its own types, which hold these and no more.
_ROLES = ("system", "user", "assistant", "tool")
_MESSAGE_KEYS = {"role", "content", "name", "reasoning_content", "tool_calls", "tool_call_id"}


class Mismatch(NamedTuple):
    template: str
    kind: str
    conversation: Conversation
    in_entry: str
    in_copy: Text


def mismatches(case: Case, further: Sequence[Conversation], now: datetime) -> Iterator[Mismatch]:
    """Among the conversations that the entry's template was written for. llama.cpp takes no `now` but the real one."""
    entry, copy = case.old, case.new
    if copy.templates is None or not (copy.templates or copy.side_files or copy.own.format == "GGUF"):
        return
    tried = [(kind, each) for kind in KINDS for each in KINDS[kind]]
    tried += [(kinds_of(each)[-1], each) for each in further]
    if any(side.rendered_by and side.rendered_by.traits.rewrites_requests for side in (entry, copy)):
        tried = [(kind, sent) for kind, each in tried if (sent := _as_llama_server_sends(each, now))]
    conversations = [each for _, each in tried]
    for name, template in (entry.templates or {}).items():
        expected = render(case.pool, entry, template, conversations, now)
        given: list[Text] = [{"error": f"there is no chat template named {quoted(name)}"}] * len(tried)
        if name in copy.templates:
            given = render(case.pool, copy, copy.templates[name], conversations, now)
        for (kind, conversation), in_entry, in_copy in zip(tried, expected, given, strict=True):
            if isinstance(in_entry, str) and in_entry != in_copy and _is_understood(conversation, in_entry):
                yield Mismatch(name, kind, conversation, in_entry, in_copy)


def is_alike(one: Mismatch, other: Mismatch) -> bool:
    """Whether the copy fails on one conversation in the same way. One that stood still as the entry moved does not."""
    if (one.template, one.conversation, type(one.in_copy)) != (other.template, other.conversation, type(other.in_copy)):
        return False
    is_left_behind = isinstance(one.in_copy, str) and one.in_copy == other.in_copy and one.in_entry != other.in_entry
    has_moved_alone = one.in_entry == other.in_entry and isinstance(one.in_copy, str) and one.in_copy != other.in_copy
    return not is_left_behind and not has_moved_alone


def _as_llama_server_sends(conversation: Conversation, now: datetime) -> Conversation | None:
    """What reaches the template. None where the server rewrites or refuses the request, whatever the template is."""
    for message in conversation["messages"]:
        parts = message["content"] if isinstance(message.get("content"), list) else ()
        is_plain = message.get("role") in _ROLES and message.keys() <= _MESSAGE_KEYS
        if not is_plain or len(parts) > 1 or len(_texts(parts)) < len(parts):
            return None
        if any(not isinstance(call.get("arguments"), dict) for call in _calls(message)):
            return None
    return {**conversation, "date_string": now.strftime("%d %b %Y")}


def _is_understood(conversation: Conversation, prompt: str) -> bool:
    """A template that was written for text alone still makes something of a list or a null, and each engine another."""
    for message in conversation["messages"]:
        content = message.get("content")
        if isinstance(content, list):
            if any(str(part) in prompt for part in content) or not all(text in prompt for text in _texts(content)):
                return False
        elif content is None and not all(str(call.get("name")) in prompt for call in _calls(message)):
            return False
    return True


def _calls(message: JsonObject) -> list[JsonObject]:
    return [call.get("function", call) for call in message.get("tool_calls") or ()]


def _texts(parts: Sequence[Json]) -> list[str]:
    return [str(part["text"]) for part in parts if isinstance(part, dict) and "text" in part]
