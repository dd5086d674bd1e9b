"""The kinds of conversation as clients really send them, and how likely a client is to send any other."""

from __future__ import annotations

import json
import re
from collections.abc import Container, Iterator
from enum import Enum, IntEnum, auto
from itertools import pairwise

from tokcompat.core.json_types import Json, JsonObject

Message = JsonObject
# The keyword arguments of apply_chat_template, with the conversation under "messages".
Conversation = JsonObject

SYSTEM: Message = {"role": "system", "content": "Keep it brief."}
USER: Message = {"role": "user", "content": "Is it raining?"}
ASSISTANT: Message = {"role": "assistant", "content": "Not today."}
FOLLOW_UP: Message = {"role": "user", "content": "And tomorrow?"}
SECOND_ANSWER: Message = {"role": "assistant", "content": "Take a coat."}
THOUGHT = "The sky looks clear."
PREAMBLE = "Let me look."
SECOND_PART = "I mean outside."
DOCUMENTS = [{"title": "Forecast", "text": "Dry all week."}, {"title": "Almanac", "text": "A wet March."}]


def tool(name: str, description: str, properties: dict[str, Json]) -> dict[str, Json]:
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:2]}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def call(name: str, arguments: dict[str, Json] | str, number: int = 1) -> dict[str, Json]:
    # Mistral's templates refuse an id that is not nine characters long.
    return {"id": f"call0000{number}", "type": "function", "function": {"name": name, "arguments": arguments}}


def calling(*calls: dict[str, Json], content: str | None = "") -> Message:
    return {"role": "assistant", "content": content, "tool_calls": list(calls)}


def result(of: dict[str, Json], content: str) -> Message:
    return {"role": "tool", "name": of["function"]["name"], "tool_call_id": of["id"], "content": content}


def text_part(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}


def chat(*messages: Message, **settings: Json) -> Conversation:
    return {"messages": list(messages), "add_generation_prompt": False, **settings}


WEATHER_TOOL = tool("read_sky", "Gives the weather.", {"city": {"type": "string", "description": "Where to look."}})
CLOCK_TOOL = tool("read_clock", "Gives the time.", {"zone": {"type": "string", "description": "A time zone."}})
WEATHER_CALL = call("read_sky", {"city": "Bergen"})
CLOCK_CALL = call("read_clock", {"zone": "Atlantic"}, 2)
WEATHER_RESULT = result(WEATHER_CALL, "Sunny and mild.")
CLOCK_RESULT = result(CLOCK_CALL, "Half past nine.")
_TYPED_CALL = call("read_sky", {"city": "Bergen", "days": 2, "hourly": True, "at": {"hours": [6, 18]}, "unit": None})
_UNTIDY: Message = {**USER, "content": ' Two\n\nlines, café <b> & "more" '}
THINKING: Message = {**ASSISTANT, "reasoning_content": THOUGHT}

KINDS: dict[str, tuple[Conversation, ...]] = {
    "plain": (chat(USER, ASSISTANT), chat(USER)),
    "system": (chat(SYSTEM, USER, ASSISTANT),),
    "multi-turn": (chat(USER, ASSISTANT, FOLLOW_UP, SECOND_ANSWER), chat(USER, ASSISTANT, FOLLOW_UP)),
    "generation-prompt": (chat(USER, add_generation_prompt=True),),
    "tools": (chat(USER, ASSISTANT, tools=[WEATHER_TOOL]), chat(USER, ASSISTANT, tools=[WEATHER_TOOL, CLOCK_TOOL])),
    "tool-call": (
        chat(USER, calling(WEATHER_CALL)),
        chat(USER, calling(WEATHER_CALL, content=None)),
        chat(USER, {"role": "assistant", "tool_calls": [WEATHER_CALL]}),
        chat(USER, calling(WEATHER_CALL, content=PREAMBLE)),
        chat(USER, calling(call("read_sky", '{"city": "Bergen"}'))),
        chat(USER, calling(WEATHER_CALL, CLOCK_CALL)),
        chat(USER, calling(_TYPED_CALL)),
    ),
    "tool-result": (
        chat(USER, calling(WEATHER_CALL), WEATHER_RESULT, ASSISTANT),
        chat(USER, calling(WEATHER_CALL), WEATHER_RESULT),
        chat(USER, calling(WEATHER_CALL, CLOCK_CALL), WEATHER_RESULT, CLOCK_RESULT, ASSISTANT),
    ),
    "reasoning": (chat(USER, THINKING),),
    "content-parts": (
        chat({**USER, "content": [text_part(USER["content"])]}, {**ASSISTANT, "content": [text_part("Not today.")]}),
        chat({**USER, "content": [text_part(USER["content"]), text_part(SECOND_PART)]}),
        chat({**USER, "content": [{"type": "image"}, text_part(USER["content"])]}),
    ),
    "documents": (chat(USER, ASSISTANT, documents=DOCUMENTS),),
}
# Each kind as a server sends it, which is always to ask for an answer.
SERVED: dict[str, Conversation] = {
    kind: {**each, "add_generation_prompt": True}
    for kind, each in {
        "plain": chat(USER),
        "system": chat(SYSTEM, USER),
        "multi-turn": chat(USER, ASSISTANT, FOLLOW_UP),
        "tools": chat(USER, tools=[WEATHER_TOOL]),
        "tool-call": chat(USER, calling(WEATHER_CALL), WEATHER_RESULT),
        "tool-result": chat(USER, calling(WEATHER_CALL), WEATHER_RESULT),
        "reasoning": chat(USER, THINKING, FOLLOW_UP),
        "content-parts": chat({**USER, "content": [text_part(USER["content"])]}),
        "documents": chat(USER, documents=DOCUMENTS),
    }.items()
}
# transformers refuses these unless the template's source names the field, so even a comment can matter to them.
CONTINUED: tuple[Conversation, ...] = (
    chat(USER, ASSISTANT, continue_final_message=True),
    chat(USER, THINKING, continue_final_message="reasoning_content"),
    chat(USER, {**ASSISTANT, "reasoning": THOUGHT}, continue_final_message="reasoning"),
)
# What any engine should render alike, with nothing that one may refuse by design.
WELL_FORMED: tuple[Conversation, ...] = (
    *KINDS["generation-prompt"],
    *KINDS["plain"],
    chat(SYSTEM, USER, ASSISTANT, FOLLOW_UP),
    chat(_UNTIDY, add_generation_prompt=True),
    chat(USER, tools=[WEATHER_TOOL], add_generation_prompt=True),
    chat(USER, calling(WEATHER_CALL), WEATHER_RESULT, tools=[WEATHER_TOOL], add_generation_prompt=True),
)
# What a client asks a server for: always an answer.
REQUESTS: tuple[Conversation, ...] = tuple(
    {**each, "add_generation_prompt": True}
    for each in (
        chat(USER),
        chat(SYSTEM, USER),
        chat(SYSTEM, USER, ASSISTANT, FOLLOW_UP),
        chat(_UNTIDY),
        chat(USER, THINKING, FOLLOW_UP),
        chat({**USER, "content": [text_part(USER["content"])]}),
        chat(SYSTEM, USER, tools=[WEATHER_TOOL, CLOCK_TOOL]),
        chat(USER, calling(WEATHER_CALL), WEATHER_RESULT, tools=[WEATHER_TOOL]),
        chat(USER, calling(WEATHER_CALL, CLOCK_CALL), WEATHER_RESULT, CLOCK_RESULT, tools=[WEATHER_TOOL, CLOCK_TOOL]),
    )
)


class Audience(Enum):
    """Which requests reach a template. transformers picks one named tool_use if tools are passed, and only then."""

    EVERYONE = auto()
    WITH_TOOLS = auto()
    WITHOUT_TOOLS = auto()

    @staticmethod
    def of(name: str, names: Container[str]) -> Audience:
        """The audience of the template called `name`, among templates of these names."""
        if name == "tool_use":
            return Audience.WITH_TOOLS
        return Audience.WITHOUT_TOOLS if name == "default" and "tool_use" in names else Audience.EVERYONE

    def sends(self, conversation: Conversation) -> Conversation | None:
        """The conversation as it would reach the template, if it would."""
        if conversation.get("tools") is None:
            return {**conversation, "tools": [WEATHER_TOOL]} if self is Audience.WITH_TOOLS else conversation
        return None if self is Audience.WITHOUT_TOOLS else conversation


def kinds_of(conversation: Conversation) -> list[str]:
    """The kinds whose feature a conversation has, the most ordinary first."""
    messages = conversation["messages"]
    roles = [message.get("role") for message in messages]
    names = [name for holder in (conversation, *messages) for name in holder]
    thinks = any("think" in name or "reason" in name for name in names) or "</think>" in str(messages)
    features = {
        "system": "system" in roles or "developer" in roles,
        "multi-turn": roles.count("user") > 1,
        "generation-prompt": conversation.get("add_generation_prompt"),
        "tools": conversation.get("tools") is not None,
        "tool-call": any("tool_calls" in message for message in messages),
        "tool-result": "tool" in roles,
        "reasoning": thinks,
        "content-parts": any(isinstance(message.get("content"), list) for message in messages),
        "documents": conversation.get("documents") is not None,
    }
    return [kind for kind, present in features.items() if present] or ["plain"]


class Realism(IntEnum):
    """How far a conversation is from what clients send."""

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
    if not (_is_named(function) and isinstance(call.get("id", ""), str) and call.get("type") == "function"):
        return Realism.MALFORMED
    arguments = call["function"].get("arguments")
    if not isinstance(arguments, dict):
        # Clients send a string, but servers parse it before the template sees it.
        return Realism.EXTENDED if _is_json_object(arguments) else Realism.MALFORMED
    return _unless(call.keys() <= {"id", "type", "function"} and len(call["function"]) == 2, Realism.EXTENDED)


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
