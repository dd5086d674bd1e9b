"""One tokenizer before and after a change, and on whose terms it is checked. A change cannot loosen those."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from tokcompat.core.decision import Note
from tokcompat.gate.change import Change
from tokcompat.gate.files import TokenizerFiles, files_at
from tokcompat.gate.manifests import Manifests
from tokcompat.gate.pins import pinned_files
from tokcompat.manifest.model import Entry

# What the change does with the entry. "left-behind" is the old path of one that moved, and "unlisted" has none.
Kind = Literal["kept", "new", "dropped", "left-behind", "unlisted"]


@dataclass(frozen=True, eq=False)
class Pair:
    """Object ids settle all of this but `baseline`, so it is cheap enough to know for every entry."""

    change: Change
    manifests: Manifests
    kind: Kind
    # The terms: policy, pin and corpus, with the path and version that the target has.
    before: Entry
    # What is proposed: the path, version and rank settings in the candidate.
    after: Entry
    # There is no change at all, so the target itself is being checked against its baselines.
    is_audit: bool = False

    @property
    def name(self) -> str:
        return self.before.name

    @cached_property
    def old(self) -> TokenizerFiles:
        return files_at(self.change.target, self.before.path, self.before.ranks)

    @cached_property
    def new(self) -> TokenizerFiles:
        return files_at(self.change.candidate, self.after.path, self.after.ranks)

    @cached_property
    def baseline(self) -> TokenizerFiles:
        """What the terms pin. This may fetch a commit, and raises if it cannot."""
        assert self.before.pin
        return pinned_files(
            self.before.pin, self.new, self.change.target if self.is_on_target else self.change.candidate
        )

    @cached_property
    def has_same_files(self) -> bool:
        return self.old.same_as(self.new)

    @property
    def is_on_target(self) -> bool:
        return self.kind not in ("new", "unlisted")

    @property
    def is_touched(self) -> bool:
        return self.kind != "kept" or self.before != self.after or not self.has_same_files or self.edits_baseline_files

    @cached_property
    def edits_baseline_files(self) -> bool:
        pin = self.before.pin
        if not (self.is_on_target and pin and pin.kind == "dir"):
            return False
        old, new = (files_at(each, pin.path, pin.ranks) for each in (self.change.target, self.change.candidate))
        return not old.same_as(new)

    @property
    def edits_pin(self) -> bool:
        return self.kind == "kept" and (self.before.pin != self.after.pin or self.edits_baseline_files)

    @property
    def has_new_pin(self) -> bool:
        return self.edits_pin or self.kind == "new"

    @property
    def inherits_all(self) -> bool:
        """With the files as the target has them, whatever is wrong with them is not this change's doing."""
        was_guarded = self.is_on_target or self.manifests.error is not None
        return self.has_same_files and was_guarded and not self.is_audit

    def note(
        self, code: str, message: str, key: str, level: Literal["error", "warning"] = "warning", leads: bool = False
    ) -> Note:
        """A note on one key of the entry."""
        return Note(code, level, message, self.manifests.after.locate("tokenizers", self.name, key), leads)
