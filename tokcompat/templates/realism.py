"""How likely a client is to send a conversation. Only a standard one can show that a template fails."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from enum import IntEnum
from itertools import pairwise

from tokcompat.core.json_types import Json
from tokcompat.templates.conversations import Conversation, Message


class Realism(IntEnum):
    STANDARD = 0
    # Well formed, with a setting, field or type of part that only some templates know.
    EXTENDED = 1
    MALFORMED = 2


_MAY_FOLLOW = {
    None: ("system", "developer", "user"),
    "system": ("user", "developer"),
    "developer": ("user",),
    "user": ("assistant",),
    "assistant": ("user",),
    "calling": ("tool",),
    "tool": ("tool", "assistant"),
}
_FLAG = re.compile(r"(enable|add|keep|preserve|clear|drop|truncate|use)_\w+|thinking")
_TEXT_FIELDS = {"name", "tool_call_id", "reasoning_content", "reasoning", "thinking"}
_ONLY_FROM = {"tool_calls": "assistant", "tool_call_id": "tool"}
_ONLY_FROM |= dict.fromkeys(("reasoning_content", "reasoning", "thinking"), "assistant")
_MEDIA = ("image", "audio", "video")
_JSON_TYPES = ("string", "number", "integer", "boolean", "array", "object", "null")
_SCHEMA_FIELDS: dict[str, type | tuple[type, ...]] = {
    "type": (str, list),
    "description": str,
    "properties": dict,
    "required": list,
    "items": dict,
    "enum": list,
    "nullable": bool,
    "oneOf": list,
    "anyOf": list,
    "additionalProperties": (bool, dict),
    "default": object,
}


def realism(conversation: Conversation) -> Realism:
    return max(_departures(conversation), default=Realism.STANDARD)


def _departures(conversation: Conversation) -> Iterator[Realism]:
    messages = conversation["messages"]
    yield _unless(all(isinstance(message, dict) for message in messages) and _takes_turns(conversation))
    for message in messages:
        yield from _of_message(message) if isinstance(message, dict) else ()
    for name, value in conversation.items():
        if name == "tools" and _is_objects(value):
            yield from (departure for tool in value for departure in _of_tool(tool))
        elif name == "documents" and _is_objects(value):
            yield _unless(all(isinstance(each.get(key), str) for each in value for key in ("title", "text")))
        elif name in ("tools", "documents"):
            yield Realism.MALFORMED
        elif _FLAG.fullmatch(name):
            yield _unless(isinstance(value, bool))
        elif name != "messages" and not (name == "reasoning_effort" and value in ("low", "medium", "high")):
            yield Realism.EXTENDED


def _takes_turns(conversation: Conversation) -> bool:
    messages = conversation["messages"]
    roles = [str(message.get("role")) for message in messages]
    states = ["calling" if each.get("tool_calls") else role for each, role in zip(messages, roles, strict=True)]
    in_order = all(role in _MAY_FOLLOW.get(state, ()) for state, role in zip([None, *states], roles, strict=False))
    if not in_order or "user" not in roles or (conversation.get("add_generation_prompt") and roles[-1] == "assistant"):
        return False
    open_calls: list[Json] = []
    for message, following in pairwise(messages):
        if _is_objects(message.get("tool_calls")):
            open_calls = [call.get("id") for call in message["tool_calls"]]
        if following["role"] == "tool":
            if following.get("tool_call_id") not in open_calls:
                return False
            open_calls.remove(following.get("tool_call_id"))
    return True


def _of_message(message: Message) -> Iterator[Realism]:
    content = message.get("content")
    if _is_objects(content) and content:
        yield from (_of_part(part, message.get("role")) for part in content)
    else:
        yield _unless(isinstance(content, str) or (content is None and bool(message.get("tool_calls"))))
    for field, value in message.items():
        yield _unless(_ONLY_FROM.get(field) in (None, message.get("role")))
        if field == "tool_calls":
            yield from map(_of_call, value) if _is_objects(value) else [Realism.MALFORMED]
        elif field in _TEXT_FIELDS:
            yield _unless(isinstance(value, str))
        elif field not in ("role", "content"):
            yield Realism.EXTENDED


def _of_part(part: dict[str, Json], role: Json) -> Realism:
    kind = part.get("type")
    if not isinstance(kind, str) or not kind or (kind == "text" and not isinstance(part.get("text"), str)):
        return Realism.MALFORMED
    standard = part.keys() == {"type", "text"} if kind == "text" else kind in _MEDIA and len(part) == 1
    return _unless(standard and (kind == "text" or role == "user"), Realism.EXTENDED)


def _of_call(call: dict[str, Json]) -> Realism:
    function = call.get("function")
    if not (_is_named(function) and isinstance(call.get("id"), str) and call.get("type") == "function"):
        return Realism.MALFORMED
    arguments = call["function"].get("arguments")
    if not (isinstance(arguments, dict) or _is_json_object(arguments)):
        return Realism.MALFORMED
    return _unless(len(call) == 3 and len(call["function"]) == 2, Realism.EXTENDED)


def _of_tool(tool: dict[str, Json]) -> Iterator[Realism]:
    if tool.get("type") != "function":
        yield _unless(_is_named(tool) and "function" not in tool) or Realism.EXTENDED
    elif not _is_named(tool.get("function")):
        yield Realism.MALFORMED
    else:
        function = tool["function"]
        yield _unless(isinstance(function.get("description", ""), str))
        yield from _of_schema(function.get("parameters", {}))
        # transformers writes all three for every function, and so do most clients.
        complete = function.keys() - {"return"} == {"name", "description", "parameters"} and len(tool) == 2
        described = isinstance(function.get("parameters"), dict) and "properties" in function["parameters"]
        yield _unless(complete and described, Realism.EXTENDED)
        yield from _of_schema(function["return"]) if "return" in function else ()


def _of_schema(schema: Json) -> Iterator[Realism]:
    if not isinstance(schema, dict) or any(
        not isinstance(value, _SCHEMA_FIELDS.get(field, object)) for field, value in schema.items()
    ):
        yield Realism.MALFORMED
        return
    types = schema.get("type", [])
    yield _unless(all(each in _JSON_TYPES for each in (types if isinstance(types, list) else [types])))
    yield _unless(all(isinstance(name, str) for name in schema.get("required", ())))
    yield _unless(schema.keys() <= _SCHEMA_FIELDS.keys() and isinstance(types, str), Realism.EXTENDED)
    inner = [*schema.get("properties", {}).values(), *schema.get("oneOf", ()), *schema.get("anyOf", ())]
    for each in inner + [schema[field] for field in ("items",) if field in schema]:
        yield from _of_schema(each)


def _unless(holds: bool, otherwise: Realism = Realism.MALFORMED) -> Realism:
    return Realism.STANDARD if holds else otherwise


def _is_objects(value: Json) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _is_named(value: Json) -> bool:
    return isinstance(value, dict) and isinstance(value.get("name"), str) and bool(value["name"])


def _is_json_object(text: Json) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (TypeError, ValueError):
        return False
