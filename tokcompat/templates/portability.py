"""The conversations on which two engines can be compared, and the prompts that each side makes of them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import chain

from tokcompat.core.json_types import Json, JsonObject
from tokcompat.core.phrasing import quoted
from tokcompat.runtimes.case import Case
from tokcompat.runtimes.interface import Text
from tokcompat.runtimes.rewrites import DATE_STRING
from tokcompat.templates.conversations import KINDS, REQUESTS, WELL_FORMED, Conversation, kinds_of
from tokcompat.templates.prompts import dropped
from tokcompat.templates.rendering import ChatTemplate, has_other_engine

# llama-server reads a request into its own types, which hold these and no more.
_ROLES = ("system", "user", "assistant", "tool")
_MESSAGE_KEYS = {"role", "content", "name", "reasoning_content", "tool_calls", "tool_call_id"}
# Comments, text outside the tags, and literals.
_NO_CODE = re.compile(r"""\{#.*?#}|(^|(?<=[%}#]}))((?!\{[{%#]).)+|'(\\.|[^'\\])*'|"(\\.|[^"\\])*\"""", re.S)
# An engine's error seldom names these, so each has a template that shows whether the engine has it.
_CONSTRUCTS = {
    "an index after a dot": (r"\b[A-Za-z_]\w*]?\.\d+\b|]\.\d+\b", "{{ messages.0.role }}"),
    "generation marks": (r"\bendgeneration\b", "{% generation %}user{% endgeneration %}"),
    "a slice with a step": (r"\[[^][]*:[^][]*:[^][]*]", "{{ messages[::-1][0].role }}"),
    "a with block": (r"\bendwith\b", "{% with a = 'user' %}{{ a }}{% endwith %}"),
    "a raw block": (r"\bendraw\b", "{% raw %}user{% endraw %}"),
    "the operator **": (r"\w ?\*\* ?\w", "{{ 'user' if 2 ** 3 == 8 else '' }}"),
    "the operator //": (r"\w ?// ?\w", "{{ 'user' if 7 // 2 == 3 else '' }}"),
}
_NAMED = {"filter": r"\|\s*(\w+)", "method": r"\.(\w+)\(", "test": r"\bis\s+(?:not\s+)?(\w+)", "function": r"\b(\w+)\("}


def for_programs(case: Case) -> Sequence[Conversation]:
    """Two programs differ by design on some kinds of conversation, such as images. Two releases of one should not."""
    old, new = (side.rendered_by.name if side.rendered_by else "transformers" for side in (case.old, case.new))
    if only_prompts(case):
        return [each for each in REQUESTS if _is_for(case, each)]
    return list(chain(*KINDS.values())) if old == new else WELL_FORMED


def for_copies(case: Case, further: Sequence[Conversation], now: datetime) -> list[tuple[str, Conversation]]:
    """The conversations to try on an entry and its copy, each with its kind, if the copy can hold a template."""
    copy = case.new
    if copy.templates is None or not (copy.templates or copy.side_files or copy.own.format == "GGUF"):
        return []
    tried = [(kind, each) for kind in KINDS for each in KINDS[kind]]
    tried += [(kinds_of(each)[-1], each) for each in further]
    if only_prompts(case):
        asked = [*REQUESTS, *filter(None, map(up_to_the_last_answer, further))]
        return [(kinds_of({**each, "add_generation_prompt": False})[-1], each) for each in asked if _is_for(case, each)]
    if any(side.rendered_by and side.rendered_by.traits.rewrites_requests for side in (case.old, copy)):
        return [
            (kind, {**each, "date_string": now.strftime(DATE_STRING)}) for kind, each in tried if is_passed_on(each)
        ]
    return tried


def only_prompts(case: Case) -> bool:
    return any(side.rendered_by and side.rendered_by.traits.only_prompts for side in (case.old, case.new))


def _is_for(case: Case, request: Conversation) -> bool:
    """A server turns tools away if the template has no place for them, where transformers leaves them out."""
    texts = (each.text for each in (case.old.templates or {}).values())
    return not request.get("tools") or any("tools" in text or not text for text in texts)


def up_to_the_last_answer(conversation: Conversation) -> Conversation | None:
    """The request that got the conversation's last answer, unless servers rewrite it each in their own way."""
    messages = conversation["messages"]
    asked = messages[:-1] if messages[-1].get("role") == "assistant" else messages
    request = {**conversation, "messages": asked, "add_generation_prompt": True}
    has_text = all(isinstance(each.get("content"), str) for each in asked)
    return request if asked and has_text and is_passed_on(request) else None


def with_all_the_text(request: Conversation, prompts: list[str]) -> list[str]:
    """Less those that show a list or lose a text, as when a server hands parts to a template that takes none."""
    sound = [each for each in prompts if "'type': 'text'" not in each]
    faults = [len(list(dropped(request, each))) for each in sound]
    return [each for each, count in zip(sound, faults, strict=True) if count == min(faults)]


def days_around(now: datetime, template: str) -> list[datetime]:
    """The server may be in another time zone."""
    return [now + timedelta(days) for days in ((0, -1, 1) if "strftime_now" in template else (0,))]


def prompts(case: Case, name: str, now: datetime, conversations: Sequence[Conversation]) -> list[tuple[Text, Text]]:
    """What the two sides' templates of this name make of each conversation."""
    missing: list[Text] = [{"error": f"there is no chat template named {quoted(name)}"}] * len(conversations)
    old, new = (
        case.pool.render(side, side.templates[name], conversations, now)
        if side.templates and name in side.templates
        else missing
        for side in (case.old, case.new)
    )
    return list(zip(old, new, strict=True))


def is_mismatch(conversation: Conversation, in_entry: Text, in_copy: Text) -> bool:
    """Whether the copy differs on a conversation that the entry's template was written for."""
    return isinstance(in_entry, str) and in_entry != in_copy and _is_understood(conversation, in_entry)


def fails_alike(now: tuple[Text, Text], earlier: tuple[Text, Text]) -> bool:
    """Whether two pairs disagree on a conversation in the same way. They do not if only one side's prompt has moved."""
    if isinstance(now[1], str) and isinstance(earlier[1], str):
        return (now[0] == earlier[0]) == (now[1] == earlier[1])
    return type(now[1]) is type(earlier[1])


def lacking_construct(template: ChatTemplate, error: str) -> tuple[str, int] | None:
    """A construct of the template that its engine cannot run, with its line. `error` is what the engine said."""
    text, engine = template.template.text, template.bundle
    if not has_other_engine(engine):
        return None
    # Only code counts, and each character keeps its place.
    code = _NO_CODE.sub(lambda match: re.sub(r"[^\n]", " ", match[0]), text)
    for name, (pattern, probe) in _CONSTRUCTS.items():
        if match := re.search(pattern, code):
            (output,) = template.pool.render(engine, template.template._replace(text=probe), KINDS["generation-prompt"])
            if not (isinstance(output, str) and "user" in output):
                return f"{name} ({text[match.start() : match.end()]})", text.count("\n", 0, match.start()) + 1
    for kind, pattern in _NAMED.items():
        for match in re.finditer(pattern, code):
            if re.search(
                rf"(?i)(unknown|unsupported|no method named|undefined \(hint:)[\w :'()-]*\b{match[1]}\b", error
            ):
                return f"the {kind} `{match[1]}`", text.count("\n", 0, match.start()) + 1
    return None


def is_passed_on(conversation: Conversation) -> bool:
    """False where a server rewrites or refuses the request, whatever the template is."""
    for message in conversation["messages"]:
        parts = message["content"] if isinstance(message.get("content"), list) else ()
        is_plain = message.get("role") in _ROLES and message.keys() <= _MESSAGE_KEYS
        if not is_plain or len(parts) > 1 or len(_texts(parts)) < len(parts):
            return False
        has_ids = all("id" in call for call in message.get("tool_calls") or ())
        if not (has_ids and all(isinstance(call.get("arguments"), dict) for call in _calls(message))):
            return False
    return True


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
