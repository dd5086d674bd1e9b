"""An edit to `tokenizer_class` sets off many rules. Where nothing else changed, the report says so."""

from __future__ import annotations

from dataclasses import replace

from tokcompat.core.contract import Bundle
from tokcompat.core.findings import Comparison, Finding
from tokcompat.formats.side_files import CONFIG
from tokcompat.rules.draft import data
from tokcompat.rules.settings import CLASS_CHANGED
from tokcompat.views.case import Case

_KEY = "tokenizer_class"


def with_cause(case: Case, comparison: Comparison) -> Comparison:
    """Only words change. Advice to restore a part that nobody edited gives way to advice on the class."""
    old, new = (side.side_files.get(CONFIG, {}).get(_KEY) for side in (case.old, case.new))
    if old == new or len(comparison.findings) < 2 or _all_else(case.old) != _all_else(case.new):
        return comparison
    cause = f"One edit causes {len(comparison.findings)} findings: {_KEY} went from {data(old)} to {data(new)}."
    return replace(comparison, cause=cause, findings=tuple(map(_pointing_to_the_class, comparison.findings)))


def _all_else(side: Bundle) -> object:
    config = {key: value for key, value in side.side_files.get(CONFIG, {}).items() if key != _KEY}
    files = [
        (each.file, each.data, each.vocab, each.merges and each.merges.pairs)
        for each in (side.own, *side.companions.values())
    ]
    templates = {name: each.text for name, each in (side.templates or {}).items()}
    return (
        {**side.side_files, CONFIG: config},
        side.configs,
        files,
        templates,
        side.opaque,
        side.judge,
        side.embedding.rows,
    )


def _pointing_to_the_class(finding: Finding) -> Finding:
    if finding.defects or not finding.verdict:
        return finding
    return replace(finding, action=CLASS_CHANGED.action)
