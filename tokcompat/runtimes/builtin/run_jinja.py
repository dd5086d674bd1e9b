"""Runs in the child: chat templates, rendered as transformers 5 renders them. Even compiling one runs its code."""

from __future__ import annotations

import json
from collections.abc import Callable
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

_REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")


class _Generation(Extension):
    """{% generation %} marks the assistant's text for training, and outputs its body."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.CallBlock(self.call_method("generation"), [], [], body, lineno=line)

    def generation(self, caller: Callable[[], str]) -> str:
        return caller()


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


class JinjaRunner:
    def __init__(self, program: dict[str, Any]) -> None:
        self.environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols]
        )
        self.environment.filters["tojson"] = _to_json
        self.environment.globals["raise_exception"] = _raise_exception
        self.compile = lru_cache(maxsize=None)(self.environment.from_string)

    def render(
        self, template: str, conversations: list[dict[str, Any]], variables: dict[str, str], now: datetime | None = None
    ) -> list[Any]:
        given = {"strftime_now": (now or FROZEN_NOW).strftime, **variables}
        return [attempt(self._render, template, given | conversation) for conversation in conversations]

    def _render(self, template: str, context: dict[str, Any]) -> str:
        context = {"tools": None, "documents": None, "add_generation_prompt": False, **context}
        context["messages"] = [_as_transformers_passes(message) for message in context["messages"]]
        chunks, length = [], 0
        for chunk in self.compile(template).generate(context):
            chunks.append(chunk)
            length += len(chunk)
            if length > limits.PROMPT_CHARACTERS:
                raise PastLimit(f"a prompt is longer than the limit of {limits.PROMPT_CHARACTERS:,} characters")
        return "".join(chunks)


def _as_transformers_passes(message: dict[str, Any]) -> dict[str, Any]:
    message = {key: value for key, value in message.items() if value is not None}
    reasoning = next((message[field] for field in _REASONING_FIELDS if field in message), None)
    return message if reasoning is None else {"thinking": reasoning, **message, "reasoning_content": reasoning}
