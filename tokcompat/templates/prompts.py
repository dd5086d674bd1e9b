"""What a prompt shows to be wrong with its template, whichever program rendered it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

from tokcompat.templates.conversations import (
    ASSISTANT,
    CLOCK_CALL,
    CLOCK_RESULT,
    CLOCK_TOOL,
    DOCUMENTS,
    FOLLOW_UP,
    KINDS,
    PREAMBLE,
    SECOND_ANSWER,
    SECOND_PART,
    SYSTEM,
    THINKING,
    THOUGHT,
    USER,
    WEATHER_CALL,
    WEATHER_RESULT,
    WEATHER_TOOL,
    Audience,
    Conversation,
    Realism,
    call,
    calling,
    chat,
    kinds_of,
    realism,
)
from tokcompat.templates.outcomes import Parsed

_MARKER = re.compile(r"</?[^<>\s/]{1,40}>|\[/?[A-Z_]{2,40}\]")
# These open a turn, which any of the following may end.
_OPENS_A_TURN = re.compile(r"<\|(im_start|start|start_header_id|header_start)\|>|<start_of_turn>|<\|turn>")
_ENDS_A_TURN = re.compile(
    r"<\|?(im_end|end|end_?of_?(turn|text|message)|eo[tms](_id)?|stop|return|call)\|?>|<turn\|>|</s>"
)
_NAMES_A_ROLE = re.compile(r"<\|(system|user|assistant)\|>")
_ALWAYS_PAIRED = ("</think>", "</tool_call>", "</tool_response>", "[/INST]")
_OPPOSITES = {"start": "end", "begin": "end", "START": "END", "BEGIN": "END"}
# BOS opens the whole text, and nothing closes it.
_OPENS_THE_TEXT = re.compile(r"of.?(text|sentence|sequence)", re.IGNORECASE)
_REASONING = re.compile(
    rf"(<[^<>\s]*(?i:think|thought|reason)[^<>\s]*>|\[/?THINK\]|<\|channel>thought|<channel\|>|{re.escape(THOUGHT)})\s*"
)
_JSON_KEY = re.compile(r'"(name|arguments|parameters|city|zone)"\s*:')
_JSON_START = re.compile(r"(\[\s*)?\{")


@dataclass(frozen=True)
class Sample:
    """A conversation on which a template is tried."""

    kind: str
    conversation: Conversation
    # The value of enable_thinking, if it is passed.
    thinks: bool | None = None
    # Whether a server has wrapped each text in a list of parts.
    is_wrapped: bool = False


_WITHOUT_ID = {key: value for key, value in WEATHER_CALL.items() if key != "id"}
_FURTHER = (
    ("reasoning", chat(USER, THINKING, FOLLOW_UP)),
    ("system", chat(SYSTEM, USER, ASSISTANT, FOLLOW_UP, SECOND_ANSWER)),
    ("tools", chat(SYSTEM, USER, ASSISTANT, tools=[WEATHER_TOOL])),
    ("tool-call", chat(USER, calling(_WITHOUT_ID))),
    ("tool-call", chat(USER, calling(call("read_sky", {"city": 'Bergen\n"West"'})))),
)
# The texts of the messages, calls and results, each of which a prompt must hold once.
MESSAGES = {
    SYSTEM["content"]: "the system message",
    USER["content"]: "the user's message",
    ASSISTANT["content"]: "the assistant's answer",
    FOLLOW_UP["content"]: "the user's second message",
    SECOND_ANSWER["content"]: "the assistant's second answer",
    SECOND_PART: "the second part of a message",
    WEATHER_CALL["function"]["arguments"]["city"]: "the arguments of a tool call",
    CLOCK_CALL["function"]["arguments"]["zone"]: "the second of two tool calls",
    WEATHER_RESULT["content"]: "a tool's result",
    CLOCK_RESULT["content"]: "the second tool's result",
}
CALLED = WEATHER_CALL["function"]["name"]
_CONTENTS = {
    **MESSAGES,
    CALLED: "the name of a tool",
    PREAMBLE: "the text beside a tool call",
    WEATHER_TOOL["function"]["description"]: "a tool's description",
    CLOCK_TOOL["function"]["description"]: "the second tool's description",
    DOCUMENTS[0]["text"]: "a document",
    DOCUMENTS[1]["text"]: "the second document",
}
_REPRS = {
    "None": re.compile(r"(?<![A-Za-z])None(?![a-z])|(?<=[a-z])None(?![A-Za-z])"),
    "True or False": re.compile(r"\b(True|False)\b"),
    "a dict or list": re.compile(r"\[?\{'\w+': |\['\w+'[,\]]|dict_(items|keys|values)\("),
    "an object": re.compile(r"<(generator object|built-in method|bound method|function|Namespace|Macro|LoopContext) "),
}


def samples(variables: Sequence[str], audience: Audience, more: Sequence[Conversation] = ()) -> list[Sample]:
    """The conversations of every kind, and those of `more` that use no unusual setting.

    `variables` are those that the templates read. Most are meant to change what reaches the prompt, but clients
    switch thinking on and off, and expect sound prompts either way.
    """
    listed = [(kind, each) for kind in KINDS for each in KINDS[kind] if realism(each) is Realism.STANDARD]
    listed += _FURTHER
    if "tools" in variables and audience is not Audience.WITHOUT_TOOLS:
        # A client that sends calls sends the tools too, and some templates write calls only then.
        tools = {"tools": [WEATHER_TOOL, CLOCK_TOOL]}
        listed = [(kind, {**each, **tools} if kind.startswith("tool-") else each) for kind, each in listed]
    found = [Sample(kind, each) for kind, each in listed]
    for thinks, (kind, each) in product((False, True) if "enable_thinking" in variables else (), listed):
        found.append(Sample(kind, {**each, "enable_thinking": thinks}, thinks))
    usual = {"messages", "add_generation_prompt", "tools", "documents", "enable_thinking"}
    found += [Sample(kinds_of(each)[-1], each, each.get("enable_thinking")) for each in more if each.keys() <= usual]
    return [replace(each, conversation=sent) for each in found if (sent := audience.sends(each.conversation))]


def is_claimed(sample: Sample, template: Parsed) -> bool:
    """Whether the template reads every feature of the sample. Nobody sends tools to one that does not."""
    conversation = sample.conversation
    words, messages = {*template.fields, *template.literals}, conversation["messages"]
    parts = [part for each in messages if isinstance(each.get("content"), list) for part in each["content"]]
    return (
        all(name in template.variables for name in ("tools", "documents") if conversation.get(name))
        and (
            "tool_calls" in words
            or "tool_call" in template.fields
            or not any("tool_calls" in each for each in messages)
        )
        and (template.loops_over_parts or sample.is_wrapped or not parts)
        and all(part.get("type") in ("text", *words) for part in parts if isinstance(part, dict))
    )


def contents_in(text: str) -> list[str]:
    """The samples' messages, calls and thoughts that the text holds."""
    return [content for content in (*_CONTENTS, THOUGHT) if content in text]


def dropped(conversation: Conversation, prompt: str) -> Iterator[tuple[str, str]]:
    """The name and the text of each part of the conversation that the prompt lacks."""
    # A result repeats its tool's name, which few templates print.
    given = str({**conversation, "messages": [each | {"name": ""} for each in conversation["messages"]]})
    # A template may escape or restyle a text, or drop its full stop, and still pass it on.
    letters = dict.fromkeys(_CONTENTS, _letters(prompt))
    if "tool_calls" in conversation["messages"][-1] and USER["content"] in prompt:
        # The list of tools names it too.
        letters[CALLED] = _letters(prompt.rpartition(USER["content"])[2])
    return ((name, text) for text, name in _CONTENTS.items() if text in given and _letters(text) not in letters[text])


def repeated(conversation: Conversation, prompt: str) -> Iterator[tuple[str, int]]:
    """The name and the last offset of each message, call or result that the prompt holds more often than was sent."""
    given = str(conversation)
    return ((name, prompt.rfind(text)) for text, name in MESSAGES.items() if prompt.count(text) > given.count(text) > 0)


def malformed_call(prompt: str) -> tuple[str, int] | None:
    """Why and where the calls that end the prompt do not parse, if they are written as JSON."""
    offset = prompt.rfind(USER["content"])
    has_only_calls = offset > prompt.rfind(WEATHER_TOOL["function"]["description"])
    if not (has_only_calls and _JSON_KEY.search(prompt, offset)):
        return None
    while True:
        start = _JSON_START.search(prompt, offset)
        between = offset, start.start() if start else len(prompt)
        if stray := _JSON_KEY.search(prompt, *between) or re.compile("}").search(prompt, *between):
            return "part of it stands outside the braces", stray.start()
        if not start:
            return None
        try:
            offset = json.JSONDecoder().raw_decode(prompt, start.start())[1]
        except json.JSONDecodeError as error:
            return error.msg.removesuffix(" at").lower(), min(error.pos, len(prompt) - 1)


def mask_faults(
    conversation: Conversation, prompt: str, marked: Sequence[tuple[int, int]], stops: Iterable[str]
) -> Iterator[tuple[str, int]]:
    """What the loss mask wrongly covers or misses, and its offset. `stops` are the tokens that end generation.

    Training on the last answer alone is a choice, so earlier ones may be unmarked.
    """

    def is_marked(offset: int) -> bool:
        return any(start <= offset < end for start, end in marked)

    messages = conversation["messages"]
    for message in messages:
        for text in (text for text in MESSAGES if text in str(message) and text in prompt):
            offset = prompt.find(text)
            if message["role"] != "assistant" and is_marked(offset):
                yield f"covers {MESSAGES[text]}", offset
            elif message["role"] == "assistant" and message is messages[-1]:
                ends = turn_end(stops).finditer(prompt, offset)
                ending = [match.start() for match in ends]
                if not is_marked(offset):
                    yield f"misses {MESSAGES[text]}", offset
                elif ending and not any(map(is_marked, ending)):
                    yield "misses the token that ends the answer", ending[0]


def turn_end(stops: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join([_ENDS_A_TURN.pattern, *map(re.escape, stops)]))


def without_reasoning(prompt: str) -> str:
    return _REASONING.sub("", prompt)


def _letters(text: str) -> str:
    return "".join(filter(str.isalpha, text.lower()))


def leaked(prompt: str, literals: Sequence[str]) -> Iterator[tuple[str, int]]:
    """The name and the offset of each kind of value that is spelled as in Python, other than by a literal."""
    for name, pattern in _REPRS.items():
        own = prompt
        for literal in sorted(filter(pattern.search, literals), key=len, reverse=True):
            own = own.replace(literal, " " * len(literal))
        if match := pattern.search(own):
            yield name, match.start()


def turns(conversation: Conversation) -> list[Conversation]:
    """What is rendered as the conversation grows: the prompt for each answer, and the history that ends in it."""
    messages = conversation["messages"]
    steps: list[Conversation] = []
    for length, message in enumerate(messages, 1):
        answer_is_next = length == len(messages) or messages[length]["role"] == "assistant"
        if message["role"] == "assistant" or (answer_is_next and message["role"] in ("user", "tool")):
            asks = message["role"] != "assistant"
            steps.append({**conversation, "messages": messages[:length], "add_generation_prompt": asks})
    return steps


def extensions(conversation: Conversation) -> Iterator[tuple[str, Conversation, Conversation]]:
    """Each earlier and later turn where the later prompt should start with the earlier, with what the later adds."""
    steps = turns(conversation)
    for index, earlier in enumerate(steps):
        asks = earlier["add_generation_prompt"]
        for later in steps[index + 1 : index + (3 if asks else 2)]:
            yield (
                "history" if not asks else "next prompt" if later["add_generation_prompt"] else "answer",
                earlier,
                later,
            )


def unclosed_markers(prompt: str, literals: Sequence[str], end: str | None) -> Iterator[tuple[str, int]]:
    """Each marker that is left open, and its offset. `literals` tell which closing markers exist, and `end` is EOS."""
    known = {*_ALWAYS_PAIRED, *(marker for literal in literals for marker in _MARKER.findall(literal))}
    used = [match for match in _MARKER.finditer(prompt) if not _is_mentioned(match)]
    for marker in dict.fromkeys(match[0] for match in used):
        starts = [match.start() for match in used if match[0] == marker]
        if _OPENS_A_TURN.fullmatch(marker) or (_NAMES_A_ROLE.fullmatch(marker) and "<|end|>" in known):
            closing = turn_end([end] if end else [])
        elif closers := known.intersection(_closers(marker)):
            closing = re.compile("|".join(map(re.escape, sorted(closers))))
        else:
            continue
        events = [(start, True) for start in starts] + [(match.start(), False) for match in closing.finditer(prompt)]
        still_open: list[int] = []
        for offset, opens in sorted(events):
            still_open = [*still_open, offset] if opens else still_open[:-1]
        if still_open:
            yield marker, still_open[0]


def _closers(marker: str) -> Iterator[str]:
    yield f"{marker[0]}/{marker[1:]}"
    if marker.startswith("<|"):
        yield f"<|/{marker[2:]}"
        if not marker.endswith("|>"):
            yield f"<{marker[2:-1]}|>"
    if not _OPENS_THE_TEXT.search(marker):
        yield from (marker.replace(word, opposite) for word, opposite in _OPPOSITES.items() if word in marker)


def _is_mentioned(match: re.Match[str]) -> bool:
    """Whether the prompt only talks about a marker, as in "begin with <think> and then answer"."""
    before, after = match.string[max(match.start() - 2, 0) : match.start()], match.string[match.end() : match.end() + 1]
    return bool(re.fullmatch(r"\w |.[`'\"]", before)) and after in (" ", ".", ",", "`", "'", '"')
