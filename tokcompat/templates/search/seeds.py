"""The conversations that a search starts from, and the variations by which it moves on or shrinks a witness."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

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

# The keys and indexes that lead to a value in a conversation.
Path = tuple[str | int, ...]
# In place of the value at a path that leads nowhere.
ABSENT = object()

_SOME_TEXT = "Some text"
_REAL_ROLES = ("system", "developer", "user", "assistant", "tool", "function", "ipython", "observation", "model")
_BARE_MARKER = re.compile(r"\s*[<\[][^\s<>]*[>\]]\s*")
# Shows whether a template trims, escapes or folds what it is given.
_UNTIDY_TEXT = '\n Two\n\nLines, Café <b> & "more" \n'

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
    [USER, {"role": "function", "name": "read_sky", "content": WEATHER_RESULT["content"]}],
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
    {"note": _UNTIDY_TEXT, "exact": False, "ratio": 1.5},
    {"tags": ["café", "b"], "near": {"y": "café", "x": 1}, "none": [], "stops": [{"x": True}]},
)
_CONTENTS: tuple[Json, ...] = (
    _UNTIDY_TEXT,
    "",
    [text_part(_UNTIDY_TEXT), text_part("More.")],
    [text_part("Look."), {"type": "image"}, {"type": "image"}],
    [{"type": "video"}, {"type": "audio"}, text_part("Look.")],
    None,
    {"answer": "café", "sure": True},
)
_THOUGHTS: tuple[Message, ...] = (
    {"reasoning_content": THOUGHT},
    {"reasoning_content": _UNTIDY_TEXT},
    {"content": f"<think>\n{THOUGHT}\n</think>\n\nNot today."},
)
_OBJECT = {"type": "object", "name": "read_sky", "description": _SOME_TEXT}
_ANY_VALUES: tuple[Json, ...] = (
    *(_SOME_TEXT, _OBJECT, True, False, ABSENT, [_OBJECT, _OBJECT]),
    *("", None, [], {}, ["a"], 2),
)
_USUAL_VALUES: dict[str | int, tuple[Json, ...]] = {
    "role": ("user", "assistant", "system", "tool"),
    "content": ([text_part(_SOME_TEXT)], _UNTIDY_TEXT),
    "tools": ([WEATHER_TOOL], [WEATHER_TOOL, CLOCK_TOOL]),
    "documents": (DOCUMENTS,),
    "tool_calls": ([WEATHER_CALL],),
    "response_format": ({"type": "json_schema", "json_schema": {"name": "answer", "schema": _OBJECT}},),
    "function": (WEATHER_CALL["function"],),
}
_USUAL_FIELDS = ("role", "content", "type", "name", "description", "parameters", "properties", "required")
_LONGEST_CONVERSATION = 300
_LONGEST_TEXT = 100_000


def seeds() -> Iterator[Conversation]:
    """The conversations that every search tries first, the most ordinary at the front."""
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


def is_contrived(conversation: Conversation) -> bool:
    """Whether it has a role that nobody uses, or a marker for a whole message. Such a witness is a last resort."""
    messages = (each for each in conversation["messages"] if isinstance(each, dict))
    return any(
        each.get("role") not in _REAL_ROLES or _BARE_MARKER.fullmatch(str(each.get("content"))) for each in messages
    )


def value_at(conversation: Json, path: Path) -> Json:
    for step in path:
        conversation = conversation.get(step, ABSENT) if isinstance(conversation, dict) else conversation[step]
    return conversation


def with_value(holder: Json, path: Path, value: Json) -> Json:
    """A copy that has the value at the path, or nothing there if the value is ABSENT."""
    step, rest = path[0], path[1:]
    copy = holder.copy()
    copy[step] = with_value(holder[step], rest, value) if rest else value
    if copy[step] is ABSENT:
        del copy[step]
    return copy


def named_values(path: Path, present: Json, literals: Sequence[Json]) -> Iterator[Json]:
    """Values made from the literals that a condition holds."""
    for literal in (each for each in literals if isinstance(each, str) or path[-1] != "role"):
        if isinstance(present, str) and path[-1] == "content" and str(literal).startswith("</"):
            # The author means a block that this tag closes.
            block = f"{literal.replace('</', '<', 1)}{THOUGHT}{literal}"
            yield from (block + present, present + block)
        # A value of another type would mostly end in an error.
        if not (isinstance(present, list | dict) or (isinstance(present, str) and type(literal) is int)):
            yield literal.lower() if isinstance(literal, str) and path[-1] == "type" else literal
        if isinstance(literal, str) and path[-1] not in ("role", "type"):
            if isinstance(present, str):
                yield f"{literal} {present} {literal.replace('<', '</', 1)}"
                yield f"{present} {literal} {_SOME_TEXT}"
            if len(path) == 1 or isinstance(present, list):
                yield [literal]
        elif type(literal) is int and literal > 0:
            yield from [] if isinstance(present, str | list | dict) else [literal + 1]
            if isinstance(present, str | list) and present and literal < _LONGEST_CONVERSATION:
                yield from ((present * (literal + 1))[:length] for length in (literal, literal + 1))
            elif isinstance(present, str) and literal < _LONGEST_TEXT:
                yield from ("x" * length for length in (literal, literal + 1))


def other_values(path: Path, present: Json, fields: Sequence[str]) -> Iterator[Json]:
    """Values to try at the path, the likeliest first. `fields` are those that the condition reads, of any value."""
    yield from _USUAL_VALUES.get(path[-1], ())
    if isinstance(present, list) and present:
        yield from (present * 2, present[::-1], [*present, _SOME_TEXT])
    if path[-1] == "role":
        return
    lists = [[{**_OBJECT, field: _SOME_TEXT}] for field in (*fields[:3], "text") if field != path[-1]]
    is_plural = str(path[-1]).endswith("s") or path[-1] == "content"
    yield from (*lists, *_ANY_VALUES) if is_plural else (*_ANY_VALUES, *lists)


def lengthened(conversation: Conversation, literals: Sequence[Json]) -> Iterator[Conversation]:
    """The conversation with as many messages as a condition counts, and with one and two more."""
    for literal in literals:
        if type(literal) is int and 2 < literal < _LONGEST_CONVERSATION:
            messages = conversation["messages"] + [ASSISTANT, FOLLOW_UP] * literal
            yield from ({**conversation, "messages": messages[: literal + more]} for more in (0, 1, 2))


def neighbours(conversation: Conversation, settings: Sequence[tuple[str, Json]]) -> Iterator[Conversation]:
    """The conversation with one feature more, or one message more or less."""
    messages = conversation["messages"]
    yield {**conversation, "add_generation_prompt": not conversation.get("add_generation_prompt")}
    yield from ({**conversation, name: value} for name, value in (("tools", [WEATHER_TOOL]), *settings))
    yield {**conversation, "messages": [SYSTEM, *messages]}
    endings = ([ASSISTANT], [FOLLOW_UP], [ASSISTANT, FOLLOW_UP], [WEATHER_RESULT], [CLOCK_RESULT])
    for ending in (*endings, [calling(WEATHER_CALL), WEATHER_RESULT]):
        yield {**conversation, "messages": [*messages, *ending]}
    yield {**conversation, "messages": [USER, ASSISTANT, *messages]}
    for index, message in list(enumerate(messages))[-4:]:
        yield {**conversation, "messages": [*messages[: index + 1], *messages[index:]]}
        if len(messages) > 1:
            yield with_value(conversation, ("messages", index), ABSENT)
        if message.get("role") == "assistant":
            yield with_value(conversation, ("messages", index, "reasoning_content"), THOUGHT)
            yield with_value(conversation, ("messages", index, "tool_calls"), [WEATHER_CALL])
    yield _untidy(conversation)


def _untidy(value: Json, key: str | None = None) -> Json:
    if isinstance(value, dict):
        return {name: _untidy(each, name) for name, each in value.items()}
    if isinstance(value, list):
        return [_untidy(each, key) for each in value]
    free_text = isinstance(value, str) and key not in ("role", "type", "id", "tool_call_id", "name", "arguments")
    return f"\n {value} Café \n" if free_text else value


def smaller(conversation: Conversation) -> Iterator[Conversation]:
    """The conversation with one thing left out, the largest things first."""
    messages = conversation["messages"]
    for name in conversation:
        if name not in ("messages", "add_generation_prompt"):
            yield with_value(conversation, (name,), ABSENT)
    for size in (len(messages) // 4 * 2, 3, 2, 1):
        for start in range(len(messages) - size + 1) if 0 < size < len(messages) else ():
            yield {**conversation, "messages": messages[:start] + messages[start + size :]}
    if conversation.get("add_generation_prompt"):
        yield {**conversation, "add_generation_prompt": False}
    for path in _optional_paths(conversation, ()):
        yield with_value(conversation, path, ABSENT)
    for index, message in enumerate(messages):
        usual = {"system": SYSTEM, "user": USER, "assistant": ASSISTANT, "tool": WEATHER_RESULT}
        if (plain := usual.get(str(message.get("role")))) and len(str(plain)) < len(str(message)):
            yield with_value(conversation, ("messages", index), plain)


def _optional_paths(value: Json, path: Path) -> Iterator[Path]:
    """The paths to items of lists, and to all but the usual fields. An empty one would be another input."""
    steps = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for step in steps:
        if step not in _USUAL_FIELDS and len(value) > 1 and path not in ((), ("messages",)) and path[-1] != "required":
            yield (*path, step)
        yield from _optional_paths(value[step], (*path, step))
