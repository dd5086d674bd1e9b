"""A conversation on its way to a template: as clients send it, and as servers are documented to rewrite it."""

from __future__ import annotations

import json
from collections.abc import Callable
from datetime import datetime

from tokcompat.core.json_types import Json, JsonObject

Rewrite = Callable[[JsonObject], JsonObject]
# How llama-server spells the variable date_string.
DATE_STRING = "%d %b %Y"
_KNOWN = ("vllm", "sglang", "ollama")


def as_request(conversation: JsonObject) -> JsonObject:
    own = ("messages", "tools", "add_generation_prompt")
    settings = {key: value for key, value in conversation.items() if key not in own}
    request: dict[str, Json] = {"messages": _with_both_names(_with_arguments_as_text(conversation))["messages"]}
    request |= {"tools": conversation["tools"]} if conversation.get("tools") else {}
    request |= {} if conversation.get("add_generation_prompt", True) else {"add_generation_prompt": False}
    return {**request, "chat_template_kwargs": settings} if settings else request


def as_rewritten(conversation: JsonObject, server: str) -> list[JsonObject]:
    """The conversation, and each form in which a faithful server may hand it to the template."""
    rewrites = [in_parts, _with_results_as_text, _with_text_for_parts]
    if conversation.get("tools"):
        rewrites += [_with_tools_rebuilt, _without("name")]
        # These always parse a call's arguments, so a prompt that quotes them comes from another template.
        rewrites += [] if server.lower() in _KNOWN else [_with_arguments_as_text]
    if server == "llama.cpp":
        defaults = {"enable_thinking": True, "date_string": datetime.now().strftime(DATE_STRING)}
        rewrites.append(lambda each: {**defaults, **each})
    elif server.lower() not in _KNOWN:
        rewrites.append(_without("reasoning_content"))
    forms = {repr(conversation): conversation}
    for rewrite in rewrites:
        forms |= {repr(each): each for each in map(rewrite, list(forms.values()))}
    return list(forms.values())


def _of_each_message(rewrite: Rewrite) -> Rewrite:
    return lambda conversation: {**conversation, "messages": list(map(rewrite, conversation["messages"]))}


def _without(key: str) -> Rewrite:
    return _of_each_message(lambda message: {name: value for name, value in message.items() if name != key})


@_of_each_message
def in_parts(message: JsonObject) -> JsonObject:
    content = message.get("content")
    return {**message, "content": [{"type": "text", "text": content}]} if isinstance(content, str) else message


def _as_text(message: JsonObject) -> JsonObject:
    parts = message.get("content")
    return (
        {**message, "content": "\n".join(part.get("text", "") for part in parts)}
        if isinstance(parts, list)
        else message
    )


_with_text_for_parts = _of_each_message(_as_text)
_with_results_as_text = _of_each_message(lambda message: _as_text(message) if message["role"] == "tool" else message)


@_of_each_message
def _with_both_names(message: JsonObject) -> JsonObject:
    """Servers do not agree on the name of the field for reasoning."""
    return {**message, "reasoning": message["reasoning_content"]} if "reasoning_content" in message else message


@_of_each_message
def _with_arguments_as_text(message: JsonObject) -> JsonObject:
    def sent(function: JsonObject) -> JsonObject:
        arguments = function.get("arguments")
        return {**function, "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments)}

    calls = [{**call, "function": sent(call.get("function", {}))} for call in message.get("tool_calls") or ()]
    return {**message, "tool_calls": calls} if calls else message


def _with_tools_rebuilt(conversation: JsonObject) -> JsonObject:
    """With the keys that vLLM keeps, in its order."""
    functions = (each.get("function", {}) for each in conversation["tools"])
    rebuilt = [{key: each.get(key) for key in ("name", "description", "parameters")} for each in functions]
    return {**conversation, "tools": [{"type": "function", "function": each} for each in rebuilt]}
