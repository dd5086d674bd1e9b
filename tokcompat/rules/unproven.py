"""The rule for a change that nothing settles. It also gives other rules' unproven findings their verdict."""

from __future__ import annotations

from tokcompat.core.verdict import Verdict
from tokcompat.rules.rule import Rule

UNPROVEN_CHANGE = Rule(
    "unproven-change",
    Verdict.CONDITIONALLY_COMPATIBLE,
    summary="Something differs that may matter, and neither a witness nor an equivalence was found.",
    why="A search that finds nothing proves nothing, and what could not be checked does not pass.",
    action="Review the change. If it is harmless, waive this finding; if not, declare it (tokcompat bump).",
)
