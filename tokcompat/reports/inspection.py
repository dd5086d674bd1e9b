"""What `inspect` found, for a terminal, in Markdown and as JSON."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING

from tokcompat.core.findings import plain_name
from tokcompat.core.phrasing import quoted, shorten, visible
from tokcompat.reports import escape, impact_tables
from tokcompat.reports.markup import BOLD, DIM, GREEN, YELLOW, Paint, columns, json_text, plain

if TYPE_CHECKING:
    from tokcompat.analysis.inspection import Flag, Inspection

_FOOTNOTE = "Built-in samples are model-written. A word is a run of characters between spaces."
_TEMPLATE_ALONE = "There is no tokenizer, so roles are stand-ins, and markers and token counts are not checked."
_HEALTHY = "Nothing stands out."
_EXAMPLES = 20


def as_text(found: Inspection, paint: Paint = plain) -> str:
    lines = [paint(visible(found.path), BOLD)]
    lines += [f"  {line}" for line in columns([(name, visible(value)) for name, value in _facts(found)])]
    lines += ["", paint("Health", BOLD)]
    for flag in found.flags:
        lines.append(f"  {paint(flag.code, YELLOW)}: {visible(flag.message)}")
        lines += [f"    {_examples(flag)}"] * bool(flag.examples)
    lines += [f"  {paint(_HEALTHY, GREEN)}"] * (not found.flags)
    if not found.usage:
        return "\n".join((*lines, paint(f"  {_TEMPLATE_ALONE}", DIM))) + "\n"
    table = [[visible(cell) for cell in row] for row in _usage(found)]
    lines += ["", paint("Usage", BOLD), *(f"  {line}" for line in columns(table, right=range(1, len(table[0]))))]
    return "\n".join((*lines, paint(f"  {_FOOTNOTE}", DIM))) + "\n"


def as_markdown(found: Inspection) -> str:
    header, *rows = _usage(found)
    flags = [f"- {escape.code(flag.code)} {escape.prose(f'{flag.message} {_examples(flag)}')}" for flag in found.flags]
    usage = escape.table(header, [[escape.text(cell) for cell in row] for row in rows])
    blocks = (
        f"### {escape.text(found.path)}",
        escape.table(("Contract", ""), [(name, escape.prose(value)) for name, value in _facts(found)]),
        "#### Health",
        "\n".join(flags) or _HEALTHY,
        *(("#### Usage", usage, _FOOTNOTE) if found.usage else (_TEMPLATE_ALONE,)),
    )
    return "\n\n".join(blocks) + "\n"


def as_json(found: Inspection) -> str:
    return json_text({"schema": 1, **asdict(found)})


def _facts(found: Inspection) -> list[tuple[str, str]]:
    if not found.usage:
        return [("Format", found.format)]
    roles = ", ".join(f"{name} {quoted(role.token)} {role.id}" for name, role in found.roles.items())
    stages = {plain_name(name).capitalize(): ", ".join(steps) or "none" for name, steps in found.pipeline.items()}
    facts = {
        "Format": found.format if found.format == found.file else f"{found.format} ({found.file})",
        "Runtime": found.runtime if found.runtime != "builtin" else None,
        "Family": found.family,
        "Algorithm": found.algorithm,
        "Class": found.tokenizer_class,
        "Tokens": f"{found.vocabulary_size:,}, of which {found.added_tokens:,} added; highest ID {found.highest_id:,}",
        "Roles": roles or "none stated",
        "Unicode form": found.unicode_form,
        **stages,
        "Maximum length": found.max_length and f"{found.max_length:,}",
        "Chat templates": ", ".join(found.chat_templates),
        "Embedding rows": found.embedding_rows and f"{found.embedding_rows:,}",
        "Not stated": ", ".join(map(plain_name, found.not_stated)),
    }
    return [(name, value) for name, value in facts.items() if value]


def _examples(flag: Flag) -> str:
    shown = [quoted(shorten(example, 20)) for example in flag.examples[:_EXAMPLES]]
    return ", ".join(shown) + f" and {flag.count - len(shown):,} more" * (0 < len(shown) < flag.count)


def _usage(found: Inspection) -> list[list[str]]:
    measures = {"Texts": lambda usage: f"{usage.texts:,}", **impact_tables.MEASURES}
    if found.max_length:
        measures["Too long"] = lambda usage: f"{usage.too_long:,}"
    rows = [[name, *(measure(usage) for measure in measures.values())] for name, usage in found.usage.items()]
    return [["", *measures], *rows]
