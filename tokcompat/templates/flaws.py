"""What can be wrong with the prompts of one template, judged from the prompts alone, whichever program made them."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import product

from tokcompat.core.findings import Hunk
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
    chat,
    kinds_of,
)
from tokcompat.templates.outcomes import Rendered, common_length

Render = Callable[[Sequence[Conversation]], list[Rendered]]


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


class FlawType(Enum):
    PREFIX_BROKEN = auto()
    DROPS_CONTENT = auto()
    LEAKS_REPR = auto()
    MARKERS_UNBALANCED = auto()


@dataclass(frozen=True)
class Sample:
    kind: str
    conversation: Conversation
    # The value of enable_thinking, if it is passed.
    thinks: bool | None = None


@dataclass(frozen=True)
class PromptFlaw:
    type: FlawType
    sample: Sample
    # What is dropped, leaked or left open, or which prompt is no prefix.
    subject: str
    # The conversation whose prompt shows it, and where in that prompt.
    conversation: Conversation
    offset: int | None
    # For a broken prefix, the conversation one turn earlier.
    earlier: Conversation | None = None

    @property
    def identity(self) -> Hashable:
        # A renamed marker that is still left open is the flaw that it was.
        subject = "" if self.type is FlawType.MARKERS_UNBALANCED else self.subject
        return self.type, subject, self.sample.kind, self.sample.thinks


_CONTENTS = {
    SYSTEM["content"]: "the system message",
    USER["content"]: "the user's message",
    ASSISTANT["content"]: "the assistant's answer",
    FOLLOW_UP["content"]: "the user's second message",
    SECOND_ANSWER["content"]: "the assistant's second answer",
    SECOND_PART: "the second part of a message",
    PREAMBLE: "the text beside a tool call",
    WEATHER_TOOL["function"]["description"]: "a tool's description",
    CLOCK_TOOL["function"]["description"]: "the second tool's description",
    WEATHER_CALL["function"]["name"]: "the name of a tool",
    WEATHER_CALL["function"]["arguments"]["city"]: "the arguments of a tool call",
    CLOCK_CALL["function"]["arguments"]["zone"]: "the second of two tool calls",
    WEATHER_RESULT["content"]: "a tool's result",
    CLOCK_RESULT["content"]: "the second tool's result",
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
    """`variables` are those that the templates read. Most are meant to change what reaches the prompt, but clients
    switch thinking on and off, and expect sound prompts either way."""
    listed = [(kind, each) for kind, conversations in KINDS.items() for each in conversations]
    listed.append(("reasoning", chat(USER, THINKING, FOLLOW_UP)))
    found = [Sample(kind, each) for kind, each in listed]
    for thinks, (kind, each) in product((False, True) if "enable_thinking" in variables else (), listed):
        found.append(Sample(kind, {**each, "enable_thinking": thinks}, thinks))
    usual = {"messages", "add_generation_prompt", "tools", "documents", "enable_thinking"}
    found += [Sample(kinds_of(each)[-1], each, each.get("enable_thinking")) for each in more if each.keys() <= usual]
    return [replace(each, conversation=sent) for each in found if (sent := audience.sends(each.conversation))]


def brought_in(old: Sequence[PromptFlaw], new: Sequence[PromptFlaw]) -> list[PromptFlaw]:
    """The flaws that the old template lacked for their kind of conversation."""
    known = {flaw.identity for flaw in old}
    return [flaw for flaw in new if flaw.identity not in known]


def contents_in(text: str) -> list[str]:
    """Which of the kinds' own messages, calls and thoughts it holds."""
    return [content for content in (*_CONTENTS, THOUGHT) if content in text]


def hunk_that_shows(flaw: PromptFlaw, old_prompt: str, hunks: Sequence[Hunk]) -> Hunk:
    """Where the dropped text used to be, or else the first change from the flaw's place on."""
    if flaw.offset is not None:
        return next((hunk for hunk in hunks if hunk.new_end > flaw.offset), hunks[-1])
    was_at = next(old_prompt.find(text) for text, name in _CONTENTS.items() if name == flaw.subject)
    return next((hunk for hunk in hunks if hunk.old_end > was_at), hunks[-1])


def flaws_of(render: Render, tried: Sequence[Sample], literals: Sequence[str], end: str | None) -> list[PromptFlaw]:
    """`literals` are the texts that the templates hold, and `end` is the EOS token."""
    needed = {repr(each): each for sample in tried for each in _turns(sample.conversation)}
    needed |= {repr(sample.conversation): sample.conversation for sample in tried}
    rendered = dict(zip(needed, render(list(needed.values())), strict=True))

    def prompt_of(conversation: Conversation) -> str | None:
        prompt = rendered[repr(conversation)]
        return prompt if isinstance(prompt, str) else None

    found: list[PromptFlaw] = []
    for sample in tried:
        if (prompt := prompt_of(sample.conversation)) is not None:
            found += [*_dropped(sample, prompt), *_leaked(sample, prompt, literals)]
            # A prompt for generation ends inside the turn that it opens.
            if not sample.conversation.get("add_generation_prompt"):
                for marker, offset in unclosed_markers(prompt, literals, end):
                    found.append(PromptFlaw(FlawType.MARKERS_UNBALANCED, sample, marker, sample.conversation, offset))
        found += _broken_prefixes(sample, prompt_of)
    return found


def _dropped(sample: Sample, prompt: str) -> Iterator[PromptFlaw]:
    conversation = sample.conversation
    # A result repeats its tool's name, which few templates print.
    given = str({**conversation, "messages": [each | {"name": ""} for each in conversation["messages"]]})
    for text, name in _CONTENTS.items():
        # A template may escape or restyle a text, or drop its full stop, and still pass it on.
        if text in given and _letters(text) not in _letters(prompt):
            yield PromptFlaw(FlawType.DROPS_CONTENT, sample, name, conversation, None)


def _letters(text: str) -> str:
    return "".join(filter(str.isalpha, text.lower()))


def _leaked(sample: Sample, prompt: str, literals: Sequence[str]) -> Iterator[PromptFlaw]:
    for name, pattern in _REPRS.items():
        own = prompt
        for literal in sorted(filter(pattern.search, literals), key=len, reverse=True):
            own = own.replace(literal, " " * len(literal))
        if match := pattern.search(own):
            yield PromptFlaw(FlawType.LEAKS_REPR, sample, name, sample.conversation, match.start())


def _turns(conversation: Conversation) -> list[Conversation]:
    """What is rendered as the conversation grows: the prompt for each answer, and the history that ends in it."""
    messages = conversation["messages"]
    steps: list[Conversation] = []
    for length, message in enumerate(messages, 1):
        answer_is_next = length == len(messages) or messages[length]["role"] == "assistant"
        if message["role"] == "assistant" or (answer_is_next and message["role"] in ("user", "tool")):
            asks = message["role"] != "assistant"
            steps.append({**conversation, "messages": messages[:length], "add_generation_prompt": asks})
    return steps


def _broken_prefixes(sample: Sample, prompt_of: Callable[[Conversation], str | None]) -> Iterator[PromptFlaw]:
    turns = _turns(sample.conversation)
    for index, earlier in enumerate(turns):
        asks = earlier["add_generation_prompt"]
        for later in turns[index + 1 : index + (3 if asks else 2)]:
            before, after = prompt_of(earlier), prompt_of(later)
            if before is not None and after is not None and not after.startswith(before):
                subject = "history" if not asks else "next prompt" if later["add_generation_prompt"] else "answer"
                grown = replace(sample, kind=kinds_of({**later, "add_generation_prompt": False})[-1])
                yield PromptFlaw(FlawType.PREFIX_BROKEN, grown, subject, later, common_length(before, after), earlier)


def unclosed_markers(prompt: str, literals: Sequence[str], end: str | None) -> Iterator[tuple[str, int]]:
    """Each with its offset. `literals` tell which closing markers exist, and `end` is the EOS token."""
    known = {*_ALWAYS_PAIRED, *(marker for literal in literals for marker in _MARKER.findall(literal))}
    used = [match for match in _MARKER.finditer(prompt) if not _is_mentioned(match)]
    for marker in dict.fromkeys(match[0] for match in used):
        starts = [match.start() for match in used if match[0] == marker]
        if _OPENS_A_TURN.fullmatch(marker) or (_NAMES_A_ROLE.fullmatch(marker) and "<|end|>" in known):
            closing = re.compile("|".join([_ENDS_A_TURN.pattern, *([re.escape(end)] if end else [])]))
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
    """As in "begin with <think> and then answer"."""
    before, after = match.string[max(match.start() - 2, 0) : match.start()], match.string[match.end() : match.end() + 1]
    return bool(re.fullmatch(r"\w |.[`'\"]", before)) and after in (" ", ".", ",", "`", "'", '"')
