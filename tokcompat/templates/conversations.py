"""The kinds of conversation, each as clients really send it. A kind differs from `plain` in one feature alone."""

from __future__ import annotations

from enum import Enum, auto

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
    chat({**USER, "content": ' Two\n\nlines, café <b> & "more" '}, add_generation_prompt=True),
    chat(USER, tools=[WEATHER_TOOL], add_generation_prompt=True),
    chat(USER, calling(WEATHER_CALL), WEATHER_RESULT, tools=[WEATHER_TOOL], add_generation_prompt=True),
)


class Audience(Enum):
    """Where there is a template named tool_use, transformers picks it whenever tools are passed, and only then."""

    EVERYONE = auto()
    WITH_TOOLS = auto()
    WITHOUT_TOOLS = auto()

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
