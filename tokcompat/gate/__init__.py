"""The gate: finds what a change builds on, compares its tokenizers with their references, and decides."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tokcompat.core.decision import Report
from tokcompat.core.errors import TokcompatError
from tokcompat.gate.change import Change, find_change, find_target
from tokcompat.gate.quick import of_interest, pass_if_unrelated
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
            base = find_target(checkout, target)
            change = find_change(checkout, base)
            if report := pass_if_unrelated(change):
                return report

            from tokcompat.gate.memory import remembering

            change = of_interest(change)
            return remembering(change, partial(_in_full, change, progress))
    except TokcompatError as error:
        return Report("check", target=change.description if change else None, error=error)


def _in_full(change: Change, progress: Callable[[str], None] | None) -> Report:
    # Most commits never get here, and are spared the cost of these imports.
    from tokcompat.gate.manifests import read_manifests
    from tokcompat.gate.pairing import pair_up
    from tokcompat.gate.report import decide_all
    from tokcompat.gate.side_by_side import compare_all

    pairing = pair_up(change, read_manifests(change))
    return decide_all(pairing, compare_all(pairing.affected, progress))
