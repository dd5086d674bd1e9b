"""Writes Markdown in which text from users' files stays text."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable, Sequence

from tokcompat.core.phrasing import shorten, visible

# Entities rather than backslashes or code spans, because only they mean the same inside a table cell as outside.
_MARKDOWN = re.compile(r"[\\`*\[\]|~]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|:(?=//)|(?<=www)\.", re.IGNORECASE)
# GitHub finds these in the rendered text, where an entity no longer hides them. An element of their own does.
_REFERENCES = re.compile(r"[@$]|#(?=[0-9])|:(?=[\w+-]+:)|(?<=GH)-(?=[0-9])", re.IGNORECASE)
_OPENS_A_BLOCK = re.compile(r"^([0-9]*)([#+=.)-])(?=[ #=-]|$)")
_LITERAL = re.compile(r'("(?:\\.|[^"\\])*"|(?<=\()tokcompat [a-z]+(?=\)))|`([^`]+)`')
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
_SPECIAL = re.compile(f"[&<>]|{_MARKDOWN.pattern}|({_REFERENCES.pattern})", re.IGNORECASE)
_LONGEST = 1000


def text(raw: str) -> str:
    def replace(match: re.Match[str]) -> str:
        return f"<span>{match[0]}</span>" if match[1] else _ENTITIES.get(match[0], f"&#{ord(match[0])};")

    return _SPECIAL.sub(replace, shorten(visible(raw), _LONGEST))


def code(raw: str) -> str:
    return f"<code>{text(raw)}</code>" if raw else ""


def prose(sentence: str) -> str:
    """A sentence, with the tokens and commands that it quotes set as code."""
    parts = _LITERAL.split(shorten(visible(sentence).strip(), _LONGEST))
    marked = "".join((code if at % 3 else text)(part) for at, part in enumerate(parts) if part)
    return _OPENS_A_BLOCK.sub(lambda match: f"{match[1]}&#{ord(match[2])};", marked)


def block(lines: Iterable[str], opening: str = "<pre>") -> str:
    """Preformatted lines. Markdown is not read inside <pre>."""
    escaped = (html.escape(shorten(visible(line), _LONGEST), quote=False).replace("##[", "##&#91;") for line in lines)
    # No line may be empty or start with `::`, for the same text may be printed in a job's log.
    return opening + "\n".join(line.replace("::", "&#58;:") or " " for line in escaped) + "</pre>"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """From cells that are already Markdown."""
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, [":--"] * len(header), *rows))


def folded(title: str, blocks: Iterable[str]) -> str:
    """`title` is HTML, and `blocks` are Markdown."""
    return "\n\n".join((f"<details><summary>{title}</summary>", *blocks, "</details>"))
