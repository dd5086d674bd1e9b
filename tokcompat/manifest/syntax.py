"""PyYAML's complaint about a manifest, as the mistake that its author most likely made."""

from __future__ import annotations

import re

from tokcompat.core import limits
from tokcompat.core.errors import BrokenFile


def pasting_fix(text: str, line: int) -> str | None:
    """For a syntax error on that line, if it comes from what pasting out of a web page leaves behind."""
    lines = text.split("\n")
    if "".join(lines[line - 1 : line]).startswith("```"):
        return "Remove the Markdown fence around it."
    if "\xa0" in "".join(lines[max(line - 2, 0) : line]):
        return "Replace the no-break spaces (U+00A0) with ordinary ones."
    return None


def syntax_error(error: Exception, text: str, path: str) -> BrokenFile:
    if conflict := re.search(r"^(<{7}|={7}|>{7})(\s|$)", text, re.M):
        line = text.count("\n", 0, conflict.start()) + 1
        return BrokenFile("It holds conflict markers from a merge.", "Resolve the conflict.", path, line)
    if control := re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f]", text):
        line = text.count("\n", 0, control.start()) + 1
        return BrokenFile(f"It holds the control character U+{ord(control[0]):04X}.", "Remove it.", path, line)
    mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None) or "unreadable character"
    if mark is None:
        return BrokenFile(f"It is not valid YAML: {problem}.", "Correct the syntax.", path)
    lines = text.split("\n")
    written = "".join(lines[mark.line : mark.line + 1])
    fix = "Check the indentation, and quote values that hold `: ` or start with a sign."
    if "\t" in written[: len(written) - len(written.lstrip())]:
        fix = "Indent with spaces, not tabs."
    elif pasted := pasting_fix(text, mark.line + 1):
        fix = pasted
    elif "escape" in problem or "hexadecimal" in problem or "hexdecimal" in problem:
        fix = "Within double quotes a backslash starts an escape, so use single quotes."
    elif "nesting" in problem:
        fix = f"A manifest may be nested {limits.MANIFEST_DEPTH} levels deep."
    elif "*" in written:
        fix = "Put a glob that starts with * in quotes."
    return BrokenFile(f"It is not valid YAML: {problem}.", fix, path, mark.line + 1, mark.column + 1)
