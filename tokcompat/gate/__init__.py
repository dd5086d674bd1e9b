"""The gate: finds what a change builds on, compares its tokenizers with their references, and decides."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path

from tokcompat.core.decision import Report
from tokcompat.core.errors import TokcompatError
from tokcompat.gate import triage
from tokcompat.gate.change import find_change
from tokcompat.sources.git import Repository


def check(
    *,
    staged: bool,
    target: str | None,
    manifest: str | None,
    cwd: Path,
    env: Mapping[str, str],
    progress: Callable[[str], None] | None = None,
) -> Report:
    """Judge the working tree, or the index if `staged`. What prevents that is returned in the report, not raised."""
    description = None
    try:
        with closing(Repository(cwd, env)) as repository:
            change = find_change(repository, staged=staged, target=target, manifest=manifest, env=env)
            description = change.description
            if report := triage.pass_if_unrelated(change):
                return report
            # Most commits never get here, and are spared the cost of these imports.
            from tokcompat.gate.review import review

            return review(change, progress)
    except TokcompatError as error:
        return Report("check", target=description, error=error)
