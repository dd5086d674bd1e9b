"""Conversations that reach a chat template's branches: common shapes, then ones built from its own words."""

from __future__ import annotations

import random
from collections.abc import Iterator, Mapping
from itertools import chain, islice, product
from typing import Any

Message = dict[str, Any]
Conversation = dict[str, Any]

_LIMIT = 9000
_GIVEN = {
    "messages",
    "tools",
    "documents",
    "add_generation_prompt",
    "raise_exception",
    "strftime_now",
    "namespace",
    "range",
    "dict",
    "loop",
}

SYSTEM: Message = {"role": "system", "content": "Be brief."}
USER: Message = {"role": "user", "content": "Hi"}
ASSISTANT: Message = {"role": "assistant", "content": "Hello"}
_FOLLOW_UP: Message = {"role": "user", "content": "And then?"}
_FUNCTION = {
    "name": "find",
    "arguments": {"query": "café <b>", "limit": 2, "exact": True, "tags": ["a", 1], "near": {"x": 1.5}, "none": None},
}
_CALL = {"id": "call00001", "type": "function", "function": _FUNCTION}
_CALLING: Message = {"role": "assistant", "content": "", "tool_calls": [_CALL]}
_RESULT: Message = {"role": "tool", "name": "find", "tool_call_id": "call00001", "content": "Found"}
_PLAIN_TOOL = {
    "type": "function",
    "function": {"name": "now", "description": "The time.", "parameters": {"type": "object", "properties": {}}},
}
_INNER = {
    "type": "object",
    "description": "A place.",
    "properties": {"x": {"type": "number", "description": "East."}, "y": {"type": "string"}},
    "required": ["x", "y"],
}
_PROPERTIES = {
    "query": {"type": "string", "description": "What to find, as in café <b>."},
    "limit": {"type": "integer", "description": "How many.", "default": 2},
    "exact": {"type": "boolean", "description": "Whole words.", "nullable": True},
    "order": {"type": "string", "description": "Order.", "enum": ["up", "down"], "default": "up"},
    "tags": {"type": "array", "description": "Tags.", "items": {"type": "string"}},
    "places": {"type": "array", "description": "Places.", "items": _INNER, "nullable": True},
    "near": _INNER,
}
_UNUSUAL_PROPERTIES = {
    **{f"{kind}s": {"type": "array", "items": {"type": kind}} for kind in ("number", "integer", "boolean")},
    "list": {"type": "array"},
    "object": {"type": "object", "additionalProperties": {"type": "string"}},
    "text": {"type": "string", "nullable": True},
    "either": {"type": ["string", "null"]},
    "one": {"oneOf": [{"type": "string", "description": "A name.", "default": "a"}, _INNER], "default": "a"},
    "any": {"anyOf": [{"type": "string"}, {"type": "null"}]},
}
_DOCUMENTS = [
    {"title": "One", "text": "First text.", "doc_id": 1},
    {"title": "Two", "text": "Second text.", "doc_id": 2},
]


def _tool(properties: Mapping[str, Any]) -> dict[str, Any]:
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:2]}
    result = {"type": "object", "description": "The hits."}
    return {
        "type": "function",
        "function": {
            "name": "find",
            "description": "Finds things.",
            "parameters": parameters,
            "return": result,
            "response": result,
        },
    }


_TOOL = _tool(_PROPERTIES)
_TOOL_LISTS: tuple[Any, ...] = (
    None,
    [_PLAIN_TOOL],
    [_TOOL, _PLAIN_TOOL],
    [],
    [_tool(_UNUSUAL_PROPERTIES)],
    [_TOOL["function"]],
)
_SHAPES = (
    [USER],
    [SYSTEM, USER],
    [USER, ASSISTANT],
    [SYSTEM, USER, ASSISTANT, _FOLLOW_UP],
    [USER, _CALLING, _RESULT, ASSISTANT],
    [USER, ASSISTANT, _FOLLOW_UP, ASSISTANT],
    [USER, _CALLING],
    [SYSTEM, USER, _CALLING, _RESULT],
    [USER, {**_CALLING, "content": "Looking.", "tool_calls": [_CALL, _CALL]}, _RESULT, _RESULT, ASSISTANT, _FOLLOW_UP],
    [USER, _CALLING, _RESULT, _FOLLOW_UP, _CALLING, _RESULT, _CALLING],
    [USER, {**_CALLING, "tool_calls": [_CALL, _CALL]}],
    [SYSTEM],
    [ASSISTANT],
    [_RESULT],
    [USER, _FOLLOW_UP],
    [USER, ASSISTANT, ASSISTANT],
    [SYSTEM, SYSTEM, USER],
    [USER, ASSISTANT, SYSTEM, _FOLLOW_UP],
    [SYSTEM, *[USER, ASSISTANT] * 6, _FOLLOW_UP],
)
# What any engine should render alike, with nothing that one may refuse by design.
WELL_FORMED: tuple[Conversation, ...] = (
    {"messages": [USER], "add_generation_prompt": True},
    *({"messages": messages} for messages in ([USER], [USER, ASSISTANT], [SYSTEM, USER, ASSISTANT, _FOLLOW_UP])),
    {"messages": [{**USER, "content": ' Two\n\nlines, café <b> & "more" '}], "add_generation_prompt": True},
    {"messages": [USER], "tools": [_PLAIN_TOOL], "add_generation_prompt": True},
    {"messages": [USER, _CALLING, _RESULT], "tools": [_PLAIN_TOOL], "add_generation_prompt": True},
)
_TEXT_PART = {"type": "text", "text": " Look "}
_EDITS: tuple[Message, ...] = (
    {"content": ' \n Two\n\nLines, Café <b> & "more" \n'},
    {"content": ""},
    {"reasoning_content": "\nLet me think.\n"},
    {"content": "<think>\nLet me think.\n</think>\n\nDone"},
    {"content": [_TEXT_PART]},
    {"content": [{"type": "image"}, _TEXT_PART, {"type": "image"}, _TEXT_PART]},
    {"content": [{"type": "video"}, {"type": "audio"}, _TEXT_PART]},
    {"content": None},
    {"content": {"answer": "café"}},
    {"content": "Many words. " * 500},
    {"name": "Robin"},
    {"tool_calls": []},
    {"tool_calls": [{**_CALL, "function": {"name": "find", "arguments": '{"query": "x"}'}}]},
    {"tool_calls": [{**_CALL, "function": {"name": "now", "arguments": {}}}]},
    {"tool_calls": [{"id": "call00001", **_FUNCTION}]},
    {"role": "narrator"},
)


def conversations(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[Conversation]:
    """`old` and `new` say what each template mentions. What only one of them does is tried first."""

    def mentioned(kind: str) -> list[Any]:
        one, other = old.get(kind, []), new.get(kind, [])
        return sorted(dict.fromkeys([*one, *other]), key=lambda each: each in one and each in other)

    tested, strings = mentioned("tested"), [text for text in mentioned("strings") if 0 < len(text) < 80][:40]
    variables = [name for name in mentioned("variables") if name not in _GIVEN and not name.endswith("_token")]
    settings: list[dict[str, Any]] = [
        {name: value}
        for name in variables
        for value in (True, False, "Some text", *(value for key, value in tested if key == name))
    ]
    settings += [
        {"documents": _DOCUMENTS},
        *({name: value} for name in variables for value in ([_TOOL], ["python", "browser"], 0, 512, None)),
    ]
    edits = [*_EDITS, *_edits_from(tested, strings, mentioned("fields")[:40], mentioned("numbers")[:6])]
    longer = [[USER, ASSISTANT] * (count // 2 + 1) for count in mentioned("numbers")[:6] if 12 < count < 300]
    plain = (
        _conversation(shape, prompt, tools)
        for tools, shape, prompt in product(_TOOL_LISTS, [*_SHAPES, *longer], (False, True))
    )
    configured = (
        _conversation(shape, True, tools) | setting
        for setting, shape, tools in product(settings[:80], _SHAPES[:6], _TOOL_LISTS[:3:2])
    )
    edited = (
        _conversation(_edited(shape, index, edit), index % 2 == 0, None)
        for edit in edits
        for shape, indexes in ((_SHAPES[0], [0]), (_SHAPES[2], [1]), (_SHAPES[3], [0, 2, 3]), (_SHAPES[4], [1, 2]))
        for index in indexes
    )
    return islice(chain(plain, configured, edited, _mixed(settings, edits)), _LIMIT)


def smaller(conversation: Conversation) -> Iterator[Conversation]:
    """The conversation with one thing left out."""
    for key in sorted(conversation.keys() - {"messages", "add_generation_prompt"}):
        yield {name: value for name, value in conversation.items() if name != key}
    messages = conversation["messages"]
    for size, index in product((2, 1), range(len(messages))):
        if rest := messages[:index] + messages[index + size :]:
            yield {**conversation, "messages": rest}
    if conversation.get("tools") not in (None, [], [_PLAIN_TOOL]):
        yield {**conversation, "tools": [_PLAIN_TOOL]}


def _conversation(messages: list[Message], prompt: bool, tools: Any) -> Conversation:
    return {"messages": messages, "add_generation_prompt": prompt} | ({} if tools is None else {"tools": tools})


def _edited(messages: list[Message], index: int, edit: Message) -> list[Message]:
    return [{**message, **edit} if place == index else message for place, message in enumerate(messages)]


def _edits_from(
    tested: list[tuple[str, Any]], strings: list[str], fields: list[str], numbers: list[int]
) -> Iterator[Message]:
    for name, value in tested[:60]:
        yield {name: value}
        yield {
            "content": [
                {"type": "text", "text": "Look", **({value: "Part"} if isinstance(value, str) else {}), name: value}
            ]
        }
        yield {"tool_calls": [{**_CALL, "function": {**_FUNCTION, name: value}}]}
    for text in strings:
        yield from (
            {"content": content}
            for content in (text, f"Before {text} after", f"{text} inside {text.replace('<', '</', 1)}")
        )
    for field in fields:
        if field not in ("role", "content", "tool_calls"):
            yield from ({field: value} for value in ("Some text", [_CALL]))
    yield from ({"content": "x" * (number + 1)} for number in numbers if 2 < number < 100_000)


def _mixed(settings: list[dict[str, Any]], edits: list[Message]) -> Iterator[Conversation]:
    """Some branches need several things at once."""
    chance = random.Random(0)

    def pick(choices: Any) -> Any:
        # Unlike choice(), random() gives the same numbers in every version of Python.
        return choices[int(chance.random() * len(choices))]

    while True:
        messages = pick(_SHAPES[:10])
        for pool in (_EDITS, pick((_EDITS, edits))):
            messages = _edited(messages, pick(range(len(messages))), pick(pool))
        yield (
            _conversation(messages, pick((True, False)), pick(_TOOL_LISTS))
            | pick([{}, *settings])
            | pick([{}, *settings])
        )
