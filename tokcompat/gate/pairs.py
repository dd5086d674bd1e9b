"""One tokenizer before and after a change, and on whose terms it is checked. A change cannot loosen those."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from tokcompat.core.decision import Note
from tokcompat.core.runtime_spec import RuntimeSpec
from tokcompat.gate.change import Change
from tokcompat.gate.corpus import is_edited
from tokcompat.gate.dependencies import Dependencies, Moves
from tokcompat.gate.files import TokenizerFiles, files_at, moves_between
from tokcompat.gate.manifests import Manifests
from tokcompat.gate.pins import pinned_files, pinned_snapshot
from tokcompat.gate.runtimes import Judges, at_pin, choose
from tokcompat.gate.served import files_of
from tokcompat.manifest.model import Entry
from tokcompat.sources.snapshot import Snapshot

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
    def _files(self) -> tuple[TokenizerFiles, TokenizerFiles]:
        offline = self.change.checkout.offline
        old = files_of(self.change.target, self.before, offline=offline)
        new = files_of(self.change.candidate, self.after, offline=offline)
        if self.kind == "dropped" and new.override and new.override.is_empty:
            # The override is retired with its entry.
            return replace(old, override=None), replace(new, override=None)
        if not (self.is_on_target or old.model):
            # A new entry may bring its override along, which must not keep merged files from being compared.
            old = old.without_missing_override()
        return old, new

    @cached_property
    def judges(self) -> Judges:
        return choose(self.change, self.before.runtime, self.after.runtime, *self._files)

    @cached_property
    def old(self) -> TokenizerFiles:
        dependencies = self.manifests.dependencies_at(self.change.target)
        return replace(self._files[0], runtime=self.judges.old, dependencies=dependencies)

    @cached_property
    def new(self) -> TokenizerFiles:
        dependencies = self.manifests.dependencies_at(self.change.candidate)
        return replace(self._files[1], runtime=self.judges.new, dependencies=dependencies)

    @cached_property
    def baseline(self) -> TokenizerFiles:
        """What the terms pin, read as it was then or else as on the target. This may fetch a commit, or raise."""
        pin, today = self.before.pin, self.old if self.is_on_target else self.new
        assert pin
        files = pinned_files(pin, self.new, self._holder_of_pin, self.change.checkout.offline)
        dependencies = None if pin.runtime else self.dependencies_at_pin or today.dependencies
        return replace(files, runtime=self.runtime_at_pin or today.runtime, dependencies=dependencies)

    @property
    def runtime_at_pin(self) -> RuntimeSpec | None:
        pin = self.before.pin
        key = self.before.runtime if self.is_on_target else None
        return at_pin(self.change, pin, key, self._holder_of_pin, self.new) if pin else None

    @property
    def dependencies_at_pin(self) -> Dependencies | None:
        pin = self.before.pin
        if pin is None or pin.kind != "git":
            return None
        found = self.manifests.dependencies_at(pinned_snapshot(pin, self._holder_of_pin))
        return found if found.releases else None

    @property
    def _holder_of_pin(self) -> Snapshot:
        return self.change.target if self.is_on_target else self.change.candidate

    @cached_property
    def moves(self) -> Moves:
        """What the change does to the dependency files, if that concerns a program which reads this tokenizer."""
        found = moves_between(self.old, self.new)
        return found if any(map(self.new.is_read_by, found.changed)) else Moves()

    @cached_property
    def keeps_files(self) -> bool:
        return self.old.same_as(self.new)

    @cached_property
    def has_same_files(self) -> bool:
        """And the same programs to read them."""
        if self.moves.changed or (self.judges.error and self.before.runtime != self.after.runtime):
            return False
        return self.old.runtime.same_program(self.new.runtime) and self.keeps_files

    @property
    def is_on_target(self) -> bool:
        return self.kind not in ("new", "unlisted")

    @property
    def is_touched(self) -> bool:
        return self.kind != "kept" or self.before != self.after or not self.has_same_files or self.edits_baseline_files

    @cached_property
    def edits_corpus(self) -> bool:
        return is_edited(self.change, self.after.corpus)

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
