"""Runs in the child: chat templates, rendered as transformers 5 renders them. Even compiling one runs its code."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from functools import lru_cache
from typing import Any, ClassVar, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tokcompat.core import limits
from tokcompat.runtimes.interface import FROZEN_NOW
from tokcompat.runtimes.worker import PastLimit, attempt

REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")
_END_TAG = "CONTINUE_FINAL_MESSAGE_TAG"


class RaisedOnPurpose(jinja2.TemplateError):
    """The template called raise_exception."""


class _Generation(Extension):
    """{% generation %} marks the assistant's text for training, and outputs its body."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.CallBlock(self.call_method("generation"), [], [], body, lineno=line)

    def generation(self, caller: Callable[[], str]) -> str:
        return self.environment.on_mark(caller())  # type: ignore[attr-defined,no-any-return]


def _raise_exception(message: str) -> NoReturn:
    raise RaisedOnPurpose(message)


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def new_environment(on_mark: Callable[[str], str] = str) -> ImmutableSandboxedEnvironment:
    """`on_mark` is given the text of each {% generation %} block, and returns it."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols]
    )
    environment.extend(on_mark=on_mark)
    environment.filters["tojson"] = _to_json
    environment.globals["raise_exception"] = _raise_exception
    return environment


def context_of(
    conversation: Mapping[str, Any], variables: Mapping[str, str], now: datetime | None = None
) -> dict[str, Any]:
    defaults = {"tools": None, "documents": None, "add_generation_prompt": False}
    messages = [_as_transformers_passes(message) for message in conversation["messages"]]
    return {"strftime_now": (now or FROZEN_NOW).strftime, **defaults, **variables, **conversation, "messages": messages}


def within_limit(chunks: Iterable[str]) -> Iterator[str]:
    length = 0
    for chunk in chunks:
        length += len(chunk)
        if length > limits.PROMPT_CHARACTERS:
            raise PastLimit(f"a prompt is longer than the limit of {limits.PROMPT_CHARACTERS:,} characters")
        yield chunk


class JinjaRunner:
    def __init__(self, setup: dict[str, Any]) -> None:
        self.environment = new_environment()
        self.compile = lru_cache(maxsize=64)(self.environment.from_string)

    def render(
        self, template: str, conversations: list[dict[str, Any]], variables: dict[str, str], now: datetime | None = None
    ) -> list[Any]:
        def whole(context: dict[str, Any]) -> str:
            return "".join(within_limit(self.compile(template).generate(context)))

        def prompt(conversation: dict[str, Any]) -> str:
            context = context_of(conversation, variables, now)
            if field := context.pop("continue_final_message", None):
                last = context["messages"][-1]
                return _continued(
                    lambda: whole(context), template, last, field if isinstance(field, str) else "content"
                )
            return whole(context)

        return [attempt(prompt, conversation) for conversation in conversations]


def _continued(render: Callable[[], str], template: str, last: dict[str, Any], field: str) -> str:
    """The prompt up to the end of a text in the last message. The source must name that field, if only in a comment."""
    text, option = last[field], "continue_final_message is set"
    fields = [each for each in REASONING_FIELDS if last.get(each) == text] if field in REASONING_FIELDS else [field]
    if not any(each in template for each in fields):
        raise ValueError(f'{option} to "{field}" but this is not an accepted field in the chat_template')
    last.update(dict.fromkeys(fields, text + _END_TAG + " "))
    prompt = render()
    if text.strip() not in prompt or _END_TAG not in prompt:
        raise ValueError(f"{option} but the final message does not appear in the chat")
    start, _, rest = prompt.rpartition(_END_TAG)
    return start if rest.startswith(" ") else start.rstrip()


def _as_transformers_passes(message: dict[str, Any]) -> dict[str, Any]:
    message = {key: value for key, value in message.items() if value is not None}
    reasoning = next((message[field] for field in REASONING_FIELDS if field in message), None)
    return message if reasoning is None else {"thinking": reasoning, **message, "reasoning_content": reasoning}
