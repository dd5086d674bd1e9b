"""What a change costs on the built-in samples and the user's corpus."""

from __future__ import annotations

from tokcompat.analysis.case import Case
from tokcompat.analysis.draft import Draft
from tokcompat.measures import Impact


def measure(case: Case, found: list[Draft]) -> tuple[Impact | None, Draft | None]:
    """The impact, and a `token-growth` draft if it is past the policy's limit. `found` is what the rules found."""
    return None, None
