"""Keeping text from users' files from commanding the CI runner that logs it."""

from __future__ import annotations


def without_log_commands(text: str) -> str:
    """GitHub's runner obeys `##[` anywhere in a line of the log, and `::` after any indentation."""
    lines = text.replace("##[", "##\\u005b").split("\n")
    return "\n".join(line.replace(":", "\\u003a", 1) if line.lstrip().startswith("::") else line for line in lines)


def json_text(data: object, indent: int | None = 2) -> str:
    """ASCII JSON that is safe in a log. `##[` can only occur inside a string, where the escape means the same."""
    import json

    return json.dumps(data, indent=indent).replace("##[", "##\\u005b") + "\n"
