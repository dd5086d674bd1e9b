"""The rule for a change that nothing settles. It also gives other rules' unproven findings their verdict."""

from __future__ import annotations

from tokcompat.core.verdict import Verdict
from tokcompat.rules.rule import Rule

UNPROVEN_CHANGE = Rule(
    "unproven-change",
    Verdict.CONDITIONALLY_COMPATIBLE,
    summary="Something differs that may matter, such as an unknown key in a config or a GGUF. No input was found "
    "that shows it, and no proof that it is harmless.",
    why="A search that finds nothing proves nothing, and what could not be checked does not pass.",
    before="tokenizer_config.json has no split_digits",
    after='it has "split_digits": true, which no known class reads',
    action="Review the change. If it is harmless, waive this finding; if not, declare it (tokcompat bump).",
)
