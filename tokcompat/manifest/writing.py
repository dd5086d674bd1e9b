"""Values as YAML text that every YAML reader takes for what they are."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

import yaml

Value = str | int | Mapping[str, "Value"] | list["Value"]

# YAML 1.2 also takes 1e5 and 0o7 for numbers, and a commit id or a fingerprint can look like the first.
_NUMBER_IN_1_2 = re.compile(r"[0-9.]+[eE][-+]?[0-9]+|[0-9]+|0o[0-7]+")


def inline(value: Value, quote: str = "") -> str:
    """On one line, and fit for a flow collection too. `quote` is the kind of quote to use, where that will do."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{inline(key)}: {inline(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(inline, value)) + "]"
    if isinstance(value, int):
        return str(value)
    if not quote and _needs_no_quotes(value):
        return value
    if value.isprintable() and (quote == "'" or "\\" in value):
        return "'" + value.replace("'", "''") + "'"
    return yaml.safe_dump(value, default_style='"', allow_unicode=True, width=1 << 30).rstrip("\n")


def block(mapping: Mapping[str, Value], indent: int = 0, step: int = 2) -> Iterator[str]:
    """One line for each key."""
    for key, value in mapping.items():
        if isinstance(value, Mapping) and value:
            yield f"{' ' * indent}{inline(key)}:"
            yield from block(value, indent + step, step)
        else:
            yield f"{' ' * indent}{inline(key)}: {inline(value)}"


def _needs_no_quotes(text: str) -> bool:
    if not re.fullmatch(r"[\w./][\w./+-]*", text) or _NUMBER_IN_1_2.fullmatch(text) or text.startswith("..."):
        return False
    other_types = yaml.SafeLoader.yaml_implicit_resolvers.get(text[0], ())
    return not any(pattern.match(text) for _, pattern in other_types)
