"""A bundle's chat templates, read and rendered in the child. A template that hangs or crashes it is an error."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from tokcompat.core.contract import Bundle, Template
from tokcompat.core.errors import BrokenFile
from tokcompat.core.json_types import JsonObject
from tokcompat.formats.documents import read
from tokcompat.formats.locate import locate
from tokcompat.runtimes.child import ChildFailed
from tokcompat.runtimes.interface import Text
from tokcompat.runtimes.pool import Pool


class BrokenTemplate(BrokenFile):
    """Carries its bundle, so that the comparison can tell which side is at fault."""

    bundle: Bundle


def read_template(
    pool: Pool, bundle: Bundle, template: Template, constants: Mapping[str, str], strict: bool
) -> dict[str, Any]:
    """The template's canonical form and what it mentions. One that does not compile raises only if `strict`."""
    with _blaming(bundle, template):
        facts = pool.builtin.jinja.call("tokcompat.templates.form:read", template.text, dict(constants))
    if "error" in facts and strict:
        raise _broken(
            bundle, template, f"The chat template does not compile: {facts['error'].rstrip('.')}.", facts["line"]
        )
    return {} if "error" in facts else dict(facts)


def render(
    pool: Pool, bundle: Bundle, template: Template, conversations: Sequence[JsonObject], now: datetime | None = None
) -> list[Text]:
    with _blaming(bundle, template):
        return pool.runtime_of(bundle).render(bundle, template, conversations, now)


@contextmanager
def _blaming(bundle: Bundle, template: Template) -> Iterator[None]:
    try:
        yield
    except ChildFailed as failure:
        raise _broken(bundle, template, f"The chat template cannot be rendered: {failure.reason}.", None) from None


def _broken(bundle: Bundle, template: Template, cause: str, line: int | None) -> BrokenTemplate:
    file = bundle.source.files[template.spot.file]
    if template.spot.line is None:
        line = locate(read(file), template.spot.keys).line if template.spot.keys else None
    error = BrokenTemplate(cause, "Correct the template, or restore it.", file.path, line)
    error.bundle = bundle
    return error
