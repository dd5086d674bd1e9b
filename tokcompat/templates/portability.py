"""The conversations on which two template engines can be expected to agree."""

from __future__ import annotations

from datetime import datetime

from tokcompat.core.json_types import JsonObject


def as_llama_server_sends(conversation: JsonObject, now: datetime) -> JsonObject | None:
    """What reaches the template. None where the server rewrites or refuses the request, whatever the template is."""
    for message in conversation["messages"]:
        has_several_parts = isinstance(message.get("content"), list) and len(message["content"]) > 1
        if has_several_parts or any(isinstance(call["arguments"], str) for call in _calls(message)):
            return None
    return {**conversation, "date_string": now.strftime("%d %b %Y")}


def is_understood(conversation: JsonObject, prompt: str) -> bool:
    """A template that was written for text alone still makes something of a list or a null, and each engine another."""
    for message in conversation["messages"]:
        content = message.get("content")
        if isinstance(content, list):
            texts = [part["text"] for part in content if "text" in part]
            if str(content[0]) in prompt or not all(text in prompt for text in texts):
                return False
        elif content is None and not all(call["name"] in prompt for call in _calls(message)):
            return False
    return True


def _calls(message: JsonObject) -> list[JsonObject]:
    return [call["function"] for call in message.get("tool_calls", ())]
