"""A bundle's chat templates, read and rendered in the child. A template that hangs or crashes it is an error."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from tokcompat.core.contract import Bundle, Template
from tokcompat.core.errors import BrokenFile
from tokcompat.formats.documents import read
from tokcompat.formats.locate import locate
from tokcompat.runtimes.pool import EngineFailed, Engines


class BrokenTemplate(BrokenFile):
    """Carries its bundle, so that the comparison can tell which side is at fault."""

    bundle: Bundle


def read_template(
    engines: Engines, bundle: Bundle, template: Template, constants: Mapping[str, str], strict: bool
) -> dict[str, Any]:
    """The template's canonical form and what it mentions. One that does not compile raises only if `strict`."""
    facts = _call(engines, bundle, template, "read", template.text, dict(constants))
    if "error" in facts and strict:
        raise _broken(
            bundle, template, f"The chat template does not compile: {facts['error'].rstrip('.')}.", facts["line"]
        )
    return {} if "error" in facts else dict(facts)


def render(
    engines: Engines,
    bundle: Bundle,
    template: Template,
    conversations: list[dict[str, Any]],
    now: datetime | None = None,
) -> list[Any]:
    """For each conversation the prompt, or {"error": message}."""
    return list(
        _call(engines, bundle, template, "render", template.text, conversations, bundle.template_variables, now)
    )


def _call(engines: Engines, bundle: Bundle, template: Template, method: str, *arguments: Any) -> Any:
    try:
        return engines.jinja().call(method, *arguments)
    except EngineFailed as failure:
        raise _broken(bundle, template, f"The chat template cannot be rendered: {failure.reason}.", None) from None


def _broken(bundle: Bundle, template: Template, cause: str, line: int | None) -> BrokenTemplate:
    file = bundle.source.files[template.spot.file]
    if template.spot.line is None:
        line = locate(read(file), template.spot.keys).line if template.spot.keys else None
    error = BrokenTemplate(cause, "Correct the template, or restore it.", file.path, line)
    error.bundle = bundle
    return error
