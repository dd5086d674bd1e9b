"""What to check, and on whose terms: the part of the gate that keeps a change from loosening it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from tokcompat.gate.baselines import Baselines
from tokcompat.gate.change import Change
from tokcompat.gate.sides import holds_tokenizer, same_files, side_at
from tokcompat.manifest.model import Entry, Manifest
from tokcompat.manifest.version import FIRST
from tokcompat.policy.steps import Versioning

Kind = Literal["kept", "new", "dropped", "left-behind", "unlisted"]


@dataclass(frozen=True)
class Context:
    change: Change
    # The manifest on the target and in the candidate; an empty one where there is none.
    before: Manifest
    after: Manifest
    # The target's manifest is broken, and `before` is what could be made of it.
    repairs_manifest: bool
    # There is no change at all, so the target itself is being checked against its baselines.
    audit: bool
    baselines: Baselines
    progress: Callable[[str], None] | None


@dataclass(frozen=True)
class Subject:
    kind: Kind
    # The terms: policy, pin and corpus, with the path and version that the target has.
    guard: Entry
    # What is proposed: the path, version and rank settings in the candidate.
    proposal: Entry
    versioning: Versioning = "entry"

    @property
    def name(self) -> str:
        return f"{self.guard.name} (left at {self.guard.path})" if self.kind == "left-behind" else self.guard.name

    @property
    def is_on_target(self) -> bool:
        return self.kind not in ("new", "unlisted")


def listed_subjects(context: Context) -> Iterator[Subject]:
    before, after = context.before, context.after
    newcomers = {entry.path: entry for name, entry in after.entries.items() if name not in before.entries}
    for name, entry in after.entries.items():
        guard = before.entries.get(name)
        yield Subject("kept", guard, entry) if guard else Subject("new", replace(entry, policy=before.policy), entry)
        if guard and guard.path != entry.path and _changed_in_place(context.change, guard):
            yield _without_its_entry("left-behind", guard, newcomers.get(guard.path))
    for name, guard in before.entries.items():
        if name not in after.entries:
            yield _without_its_entry("dropped", guard, newcomers.get(guard.path))


def unlisted_subject(context: Context, path: str, moved_to: str | None = None) -> Subject:
    entry = Entry(path, path, FIRST, policy=context.before.policy)
    return Subject("unlisted", entry, replace(entry, path=moved_to or path), "unlisted")


def _without_its_entry(kind: Kind, guard: Entry, successor: Entry | None) -> Subject:
    """Files stay under the target's terms. Only a new entry at their path can give them another version."""
    return Subject(kind, guard, successor) if successor else Subject(kind, guard, guard, "none")


def _changed_in_place(change: Change, guard: Entry) -> bool:
    before, after = (side_at(each, guard.path, guard.ranks) for each in (change.target, change.candidate))
    return not same_files(before, after) and holds_tokenizer(after)
