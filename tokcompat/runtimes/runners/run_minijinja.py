"""Runs in the child: chat templates in MiniJinja, set up as Text Generation Inference sets it up."""

from __future__ import annotations

from datetime import datetime
from typing import NoReturn

import minijinja

from tokcompat.core.json_types import Json, JsonObject
from tokcompat.runtimes.worker import attempt


def _raise_exception(message: str) -> NoReturn:
    raise minijinja.TemplateError(message)


class MinijinjaRunner:
    def __init__(self, folder: str, file: str, setup: JsonObject) -> None:
        # Unlike transformers, it keeps the white space around block tags.
        self.environment = minijinja.Environment(globals={"raise_exception": _raise_exception})

    def render(
        self, conversations: list[JsonObject], template: str, variables: dict[str, str], now: datetime
    ) -> list[Json]:
        unparsed = attempt(self.environment.add_template, "template", template)
        given = {"tools": None, "documents": None, "add_generation_prompt": False, **variables}
        self.environment.add_global("strftime_now", lambda format: now.strftime(format))

        def prompt(conversation: JsonObject) -> Json:
            return self.environment.render_template("template", **{**given, **conversation})

        return [unparsed or attempt(prompt, conversation) for conversation in conversations]
