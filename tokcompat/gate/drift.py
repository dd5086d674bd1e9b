"""Tells whether the target's drift from the baseline was waived, even if it has grown since.

A fingerprint covers a finding's complete evidence. So once a second waived swap has joined the first, the finding
against the baseline matches neither waiver, and only the tokenizer's history shows that each step was accepted.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from tokcompat.core import limits
from tokcompat.core.errors import TokcompatError
from tokcompat.core.findings import Finding
from tokcompat.gate.comparer import Comparer
from tokcompat.gate.sides import Side, side_at
from tokcompat.sources.history import earlier_states
from tokcompat.sources.snapshot import Snapshot


class Grown(NamedTuple):
    findings: frozenset[str] = frozenset()
    # The waivers that this rests on.
    waivers: frozenset[str] = frozenset()


def grown_from_waived(
    findings: Iterable[Finding],
    baseline: Side,
    state: Side,
    target: Snapshot,
    waivers: Collection[str],
    comparer: Comparer,
) -> Grown:
    """Which of the findings against the baseline continue waived drift. `state` is the target's tokenizer."""
    pending = {finding.fingerprint: (finding.rule, finding.verdict) for finding in findings} if waivers else {}
    accepted: set[str] = set()
    used: set[str] = set()
    earlier = _earlier(target, state)
    # History that cannot be read shows nothing to have been waived.
    with suppress(TokcompatError):
        while pending:
            drift = comparer.compare(baseline, state).findings
            for fingerprint, kind in list(pending.items()):
                alike = {each.fingerprint for each in drift if (each.rule, each.verdict) == kind}
                if alike.issubset(waivers):
                    del pending[fingerprint]
                    accepted.update([fingerprint] if alike else ())
                    used |= alike
            previous = next(earlier, None) if pending else None
            if previous is None:
                break
            for each in comparer.compare(previous, state).findings:
                if each.fingerprint in waivers:
                    used.add(each.fingerprint)
                else:
                    pending = {key: kind for key, kind in pending.items() if kind[1] > each.verdict}
            state = previous
    return Grown(frozenset(accepted), frozenset(used)) if accepted else Grown()


def _earlier(target: Snapshot, state: Side) -> Iterator[Side]:
    if target.commit:
        for commit in earlier_states(target.repository, target.commit, state.path, limits.RETRACED_CHANGES):
            yield side_at(Snapshot(target.repository, commit), state.path, state.ranks)
