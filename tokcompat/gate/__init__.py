"""The gate: finds what a change builds on, compares its tokenizers with their references, and decides."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tokcompat.core.decision import Report
from tokcompat.core.errors import TokcompatError
from tokcompat.gate.change import Change, find_change
from tokcompat.gate.quick import pass_if_unrelated, within_reach
from tokcompat.gate.target import open_checkout
from tokcompat.sources.git import Repository

if TYPE_CHECKING:
    from tokcompat.core.runtime_spec import RuntimeSpec


def check(
    *,
    staged: bool,
    target: str | None,
    manifest: str | None,
    cwd: Path,
    env: Mapping[str, str],
    runtime: RuntimeSpec | None = None,
    offline: bool = False,
    progress: Callable[[str], None] | None = None,
) -> Report:
    """Check the working tree, or the index if `staged`. What prevents that is returned in the report, not raised."""
    change = None
    try:
        with closing(Repository(cwd, env)) as repository:
            checkout = open_checkout(repository, env, staged=staged, manifest=manifest)
            checkout = checkout._replace(runtime=runtime, offline=offline)
            change = find_change(checkout, target)
            reach = within_reach(change)
            if report := pass_if_unrelated(change, reach):
                return report

            from tokcompat.gate.memory import remembering

            return remembering(change, reach.paths, partial(_in_full, progress))
    except TokcompatError as error:
        return Report("check", target=change.description if change else None, error=error)


def _in_full(progress: Callable[[str], None] | None, change: Change) -> tuple[Report, bool]:
    # Most commits never get here, and are spared the cost of these imports.
    from tokcompat.gate.checks import check_all
    from tokcompat.gate.manifests import read_manifests
    from tokcompat.gate.pairing import pair_up
    from tokcompat.gate.report import decide_all

    pairing = pair_up(change, read_manifests(change))
    results = check_all(pairing.affected, progress)
    return decide_all(pairing, results), all(result.is_fixed for result in results.values())
