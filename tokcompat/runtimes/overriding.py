"""A chat template that replaces a tokenizer's own, as a server's --chat-template flag does."""

from __future__ import annotations

from dataclasses import replace

from tokcompat.core.contract import Bundle
from tokcompat.core.source import Source
from tokcompat.formats.side_files import template_file

# Its name among the source's files. No library looks for it there.
_NAME = "override/chat_template.jinja"


def with_override(bundle: Bundle, source: Source) -> Bundle:
    if source.chat_template:
        whole = replace(bundle.source, files={**bundle.source.files, _NAME: source.chat_template})
        return replace(bundle, source=whole, templates={"default": template_file(whole, _NAME)})
    if source.takes_override and bundle.templates is None:
        return replace(bundle, templates={})
    return bundle
