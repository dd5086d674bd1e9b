"""The facts of one tokenizer's check that object ids settle. They are cheap enough to gather for every entry."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from tokcompat.core.decision import Note
from tokcompat.gate.sides import Side, same_files, side_at
from tokcompat.gate.subjects import Context, Subject


@dataclass(frozen=True, eq=False)
class Trial:
    context: Context
    subject: Subject
    on_target: Side
    candidate: Side
    # Whether the two hold the same files.
    unchanged: bool
    edits_baseline_files: bool

    @property
    def is_touched(self) -> bool:
        edits_entry = self.subject.kind != "kept" or self.subject.guard != self.subject.proposal
        return edits_entry or not self.unchanged or self.edits_baseline_files

    @property
    def edits_pin(self) -> bool:
        subject = self.subject
        return subject.kind == "kept" and (subject.guard.pin != subject.proposal.pin or self.edits_baseline_files)

    @property
    def has_new_pin(self) -> bool:
        return self.edits_pin or self.subject.kind == "new"

    @property
    def inherits_all(self) -> bool:
        """With the files as the target has them, whatever is wrong with them is not this change's doing."""
        was_guarded = self.subject.is_on_target or self.context.repairs_manifest
        return self.unchanged and was_guarded and not self.context.audit

    def note(self, code: str, message: str, key: str, level: Literal["error", "warning"] = "warning") -> Note:
        """A note on one key of the entry."""
        return Note(code, level, message, self.context.after.locate("tokenizers", self.subject.guard.name, key))


def open_trial(context: Context, subject: Subject) -> Trial:
    change, guard, proposal = context.change, subject.guard, subject.proposal
    on_target = side_at(change.target, guard.path, guard.ranks)
    candidate = side_at(change.candidate, proposal.path, proposal.ranks)
    edits_baseline_files = False
    if subject.is_on_target and guard.pin and guard.pin.kind == "dir":
        before, after = (side_at(each, guard.pin.path, guard.pin.ranks) for each in (change.target, change.candidate))
        edits_baseline_files = not same_files(before, after)
    return Trial(context, subject, on_target, candidate, same_files(on_target, candidate), edits_baseline_files)
