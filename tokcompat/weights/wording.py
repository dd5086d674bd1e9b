"""What was done to a checkpoint or found in one, in sentences."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from tokcompat.core.amounts import counted
from tokcompat.core.quoting import quoted, shorten, visible

if TYPE_CHECKING:
    from tokcompat.weights.planning import Plan
    from tokcompat.weights.verify import Stray, TensorCheck


def plan_lines(plan: Plan) -> Iterator[str]:
    for each in plan.folder.moving:
        yield f"{visible(each.tensor.name)}: {each.rows:,} → {plan.folder.rows.rows_for(each):,} rows"
    moved = sum(old_id not in (None, id) for id, old_id in enumerate(plan.remap.old_id_of))
    yield f"Tokens: {moved:,} moved, {plan.started:,} new, {len(plan.remap.dropped_ids):,} dropped"
    for file, key, old, new in plan.settings:
        yield f"{file}: {visible(key)} {shown(old)} → {shown(new)}"
    if plan.left_out:
        yield f"Not copied: {visible(shorten(', '.join(plan.left_out), 400))}"


def check_sentence(check: TensorCheck) -> str:
    subject = visible(check.tensor) if check.role == "tensor" else f"The {check.role} {visible(check.tensor)}"
    if check.stray_count:
        return f"{subject} did not follow {counted(check.stray_count, 'token')}."
    return f"{subject} followed its {counted(check.compared, 'token')}."


def stray_phrase(stray: Stray) -> str:
    token = quoted(shorten(stray.token, 60))
    ids = f"ID {stray.new_id}" if stray.old_id in (None, stray.new_id) else f"{stray.old_id} → {stray.new_id}"
    if not stray.has_row:
        return f"{token} ({ids}) has no row"
    if stray.row_of is None:
        return f"{token} ({ids}) has a row unlike its old one"
    return f"{token} ({ids}) has the row of {quoted(shorten(stray.row_of, 60))}"


def shown(value: Any) -> str:
    return visible(shorten(json.dumps(value, ensure_ascii=False), 40))
