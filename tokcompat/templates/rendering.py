"""A side's chat template, read and rendered in a child. A template that hangs or crashes the child is an error."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from tokcompat.core.contract import Bundle, Template
from tokcompat.core.json_types import Json
from tokcompat.core.runtime_spec import TRANSFORMERS
from tokcompat.runtimes.child import ChildFailed
from tokcompat.runtimes.interface import Encoded
from tokcompat.runtimes.pool import Pool, blaming_template, broken_template
from tokcompat.templates.conversations import Audience, Conversation
from tokcompat.templates.outcomes import Parsed, Raised, Rendered, Searched, Trace

_TASKS = "tokcompat.templates.tasks"


def warm_up(pool: Pool) -> None:
    """Start the child, and have it import its tasks. If it fails, the first real task says so."""
    with suppress(ChildFailed):
        pool.builtin.jinja.call(f"{_TASKS}:read", "", {})


def has_other_engine(side: Bundle) -> bool:
    """Whether a program that does not use Jinja itself renders the side's templates."""
    return side.rendered_by is not None and side.rendered_by.name != TRANSFORMERS.name


def read_template(
    pool: Pool, bundle: Bundle, template: Template, constants: Mapping[str, str], strict: bool
) -> Parsed | None:
    """The parsed template. One that does not compile raises if `strict`, and gives None if not."""
    parsed = _ask(pool, bundle, template, "read", template.text, dict(constants))
    if isinstance(parsed, Raised) and has_other_engine(bundle):
        # That engine is the judge of what compiles. All that is known of the template here is its words.
        words, text = tuple(dict.fromkeys(re.findall(r"\w+", template.text))), template.text
        return Parsed(text, text, text, words, (*words, text), (), frozenset(words))
    if isinstance(parsed, Raised) and strict:
        cause = f"The chat template does not compile: {parsed.message.rstrip('.')}."
        raise broken_template(bundle, template, cause, parsed.line)
    return parsed if isinstance(parsed, Parsed) else None


@dataclass(frozen=True)
class ChatTemplate:
    """A template with its side. The side's runtime gives the prompts, and our own Jinja tells how they came about."""

    pool: Pool
    bundle: Bundle
    template: Template

    def render(self, conversations: Sequence[Conversation], now: datetime | None = None) -> list[Rendered]:
        outputs = self.pool.render(self.bundle, self.template, conversations, now) if conversations else []
        raising = [each for each, output in zip(conversations, outputs, strict=True) if not isinstance(output, str)]
        traces = iter(self.trace(raising))
        return [output if isinstance(output, str) else _raised(output["error"], next(traces)) for output in outputs]

    def encode(self, prompts: Sequence[str]) -> list[Encoded]:
        return self.pool.engine(self.bundle.effective).encode(
            [each.encode(errors="replace").decode() for each in prompts]
        )

    def trace(self, conversations: Sequence[Conversation]) -> list[Trace | None]:
        return list(self._ask("trace", list(conversations), self._given)) if conversations else []

    def is_equivalent_to(self, new: ChatTemplate, constants: Mapping[str, str], with_marks: bool) -> bool:
        return bool(new._ask("are_equivalent", self.template.text, new.template.text, dict(constants), with_marks))

    def searched_against(
        self, new: ChatTemplate, audience: Audience, real: Sequence[Conversation], proven: bool
    ) -> Searched:
        for side in (self, new):
            # Compiling gets a time limit of its own, and the right side is blamed if it runs out.
            side._ask("trace", [], side._given)
        searched: Searched = new._ask("search", self._given, new._given, audience, list(real), proven)
        return searched

    @property
    def _given(self) -> tuple[str, str]:
        return self.template.text, json.dumps({**self.bundle.template_variables, **self.pool.variables_of(self.bundle)})

    def _ask(self, task: str, *arguments: object) -> Json:
        return _ask(self.pool, self.bundle, self.template, task, *arguments)


def _raised(message: str, trace: Trace | None) -> Raised:
    """Another engine may get further than Jinja does, and then only its message tells a refusal."""
    traced = trace.rendered if trace and isinstance(trace.rendered, Raised) else Raised(message)
    return Raised(message, traced.refused or "Jinja Exception: " in message, traced.line)


def _ask(pool: Pool, bundle: Bundle, template: Template, task: str, *arguments: object) -> Json:
    with blaming_template(bundle, template):
        return pool.builtin.jinja.call(f"{_TASKS}:{task}", *arguments)
