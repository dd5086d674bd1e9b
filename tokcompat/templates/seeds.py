"""Where a search starts: the kinds of conversation, then their mixtures, then what clients send less often."""

from __future__ import annotations

from collections.abc import Iterator

from tokcompat.core.json_types import Json
from tokcompat.templates.conversations import (
    ASSISTANT,
    CLOCK_CALL,
    CLOCK_RESULT,
    CLOCK_TOOL,
    DOCUMENTS,
    FOLLOW_UP,
    KINDS,
    SECOND_ANSWER,
    SYSTEM,
    THOUGHT,
    USER,
    WEATHER_CALL,
    WEATHER_RESULT,
    WEATHER_TOOL,
    Conversation,
    Message,
    call,
    calling,
    chat,
    text_part,
    tool,
)

# Shows whether a template trims, escapes or folds what it is given.
UNTIDY_TEXT = '\n Two\n\nLines, Café <b> & "more" \n'

_CALLING = calling(WEATHER_CALL)
_SHAPES: tuple[list[Message], ...] = (
    [USER],
    [SYSTEM, USER],
    [SYSTEM, USER, ASSISTANT, FOLLOW_UP],
    [USER, _CALLING, WEATHER_RESULT],
    [USER, _CALLING, WEATHER_RESULT, calling(CLOCK_CALL), CLOCK_RESULT, ASSISTANT, FOLLOW_UP],
    [{**SYSTEM, "role": "developer"}, USER],
    [SYSTEM, USER, *[ASSISTANT, FOLLOW_UP] * 6],
)
_OUT_OF_TURN: tuple[list[Message], ...] = (
    [SYSTEM],
    [ASSISTANT],
    [WEATHER_RESULT],
    [USER, FOLLOW_UP],
    [USER, ASSISTANT, SECOND_ANSWER],
    [SYSTEM, SYSTEM, USER],
    [USER, ASSISTANT, SYSTEM, FOLLOW_UP],
    [USER, _CALLING, FOLLOW_UP],
    [USER, _CALLING, WEATHER_RESULT, FOLLOW_UP],
    [USER, {"role": "narrator", "content": "Meanwhile."}],
)
_TEXT = {"type": "string", "description": "A café <b>."}
_PLACE = {
    "type": "object",
    "description": "A place.",
    "properties": {"x": {"type": "number", "description": "East."}, "y": {"type": "string"}},
    "required": ["x", "y"],
}
_PROPERTIES: tuple[dict[str, Json], ...] = (
    {},
    {
        "city": _TEXT,
        "days": {"type": "integer", "description": "How many.", "default": 2},
        "hourly": {"type": "boolean"},
    },
    {
        "unit": {**_TEXT, "enum": ["C", "F"], "default": "C"},
        "note": {"type": "string", "enum": ["a"], "nullable": True},
    },
    {"tags": {"type": "array", "description": "Tags.", "items": {"type": "string"}}, "any": {"type": "array"}},
    {"places": {"type": "array", "items": _PLACE, "nullable": True}},
    {"hours": {"type": "array", "items": {"type": "integer"}}},
    {"notes": {"type": "array", "items": {"type": ["string", "null"]}}},
    {"near": _PLACE, "extra": {"type": "object", "additionalProperties": {"type": "string"}}},
    {"box": {"type": "object", "properties": {"side": {"type": "number"}}, "required": ["side"]}},
    {"either": {"type": ["string", "null"]}, "some": {"anyOf": [_TEXT, {"type": "null"}]}},
    {"one": {"oneOf": [{**_TEXT, "default": "a"}, {"type": "number"}], "default": "a"}},
)
_ARGUMENTS: tuple[dict[str, Json], ...] = (
    {},
    {"city": "Bergen", "day": "Monday"},
    {"note": UNTIDY_TEXT, "exact": False, "ratio": 1.5},
    {"tags": ["café", "b"], "near": {"y": "café", "x": 1}, "none": [], "stops": [{"x": True}]},
)
_CONTENTS: tuple[Json, ...] = (
    UNTIDY_TEXT,
    "",
    [text_part(UNTIDY_TEXT), text_part("More.")],
    [text_part("Look."), {"type": "image"}, {"type": "image"}],
    [{"type": "video"}, {"type": "audio"}, text_part("Look.")],
    None,
    {"answer": "café", "sure": True},
)
_THOUGHTS: tuple[Message, ...] = (
    {"reasoning_content": THOUGHT},
    {"reasoning_content": UNTIDY_TEXT},
    {"content": f"<think>\n{THOUGHT}\n</think>\n\nNot today."},
)


def seeds() -> Iterator[Conversation]:
    for conversations in KINDS.values():
        yield from conversations
    for messages in _SHAPES:
        yield chat(*messages, add_generation_prompt=True)
        yield chat(*messages, add_generation_prompt=True, tools=[WEATHER_TOOL])
    yield chat(SYSTEM, USER, documents=DOCUMENTS, tools=[WEATHER_TOOL, CLOCK_TOOL])
    yield chat(USER, tools=[])
    yield chat(USER, {**ASSISTANT, "tool_calls": []})
    yield chat({**USER, "name": "Robin"})
    for properties in _PROPERTIES:
        yield chat(USER, tools=[tool("read_sky", "Gives the weather.", properties)])
    for arguments in _ARGUMENTS:
        yield chat(USER, calling(call("read_sky", arguments)))
    for thought in _THOUGHTS:
        yield chat(USER, {**ASSISTANT, **thought})
        yield chat(USER, {**ASSISTANT, **thought}, FOLLOW_UP, add_generation_prompt=True)
        yield chat(USER, {**_CALLING, **thought}, WEATHER_RESULT, add_generation_prompt=True)
        yield chat(USER, {**_CALLING, **thought}, WEATHER_RESULT, ASSISTANT, FOLLOW_UP)
    for content in _CONTENTS:
        yield chat({**USER, "content": content})
        yield chat({**SYSTEM, "content": content}, USER)
        yield chat({**SYSTEM, "content": content}, USER, tools=[WEATHER_TOOL])
        yield chat(USER, {**ASSISTANT, "content": content})
        yield chat(USER, {**ASSISTANT, "content": content}, FOLLOW_UP)
        yield chat(USER, {**_CALLING, "content": content}, WEATHER_RESULT)
        yield chat(USER, _CALLING, {**WEATHER_RESULT, "content": content})
    yield chat({**USER, "content": "Many words. " * 500})
    # Some clients leave out the wrapper around a function.
    yield chat(USER, calling({"id": WEATHER_CALL["id"], **WEATHER_CALL["function"]}), tools=[WEATHER_TOOL["function"]])
    for messages in _OUT_OF_TURN:
        yield chat(*messages, add_generation_prompt=True)
