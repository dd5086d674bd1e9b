"""Marks up text for a terminal or a CI log, so that text from users' files stays text."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tokcompat.core.verdict import Verdict

Paint = Callable[[str, str], str]

BOLD, DIM, RED, GREEN, YELLOW, CYAN = "1", "2", "1;31", "1;32", "1;33", "36"
OF_VERDICT = {Verdict.COMPATIBLE: GREEN, Verdict.CONDITIONALLY_COMPATIBLE: YELLOW, Verdict.INCOMPATIBLE: RED}
OF_LEVEL = {"error": RED, "warning": YELLOW, "notice": CYAN}


def coloured(text: str, style: str) -> str:
    return f"\x1b[{style}m{text}\x1b[0m" if text else ""


def plain(text: str, style: str) -> str:
    return text


def columns(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> list[str]:
    """Line cells up, with the columns numbered in `right` flush right."""
    from wcwidth import wcswidth

    widths = [max(map(wcswidth, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        gaps = [" " * (width - wcswidth(cell)) for cell, width in zip(row, widths, strict=True)]
        cells = [gaps[at] + cell if at in right else cell + gaps[at] for at, cell in enumerate(row)]
        lines.append("  ".join(cells).rstrip())
    return lines


def without_log_commands(text: str) -> str:
    """GitHub's runner obeys `##[` anywhere in a line of the log, and `::` after any indentation."""
    lines = text.replace("##[", "##\\u005b").split("\n")
    return "\n".join(line.replace(":", "\\u003a", 1) if line.lstrip().startswith("::") else line for line in lines)


def json_text(data: object, indent: int | None = 2) -> str:
    """ASCII JSON that is safe in a log. `##[` can only occur inside a string, where the escape means the same."""
    import json

    return json.dumps(data, indent=indent).replace("##[", "##\\u005b") + "\n"
