"""One tokenizer before and after a change, with its policy and the runtimes that read it.

Those come from the target, so a change cannot loosen its own policy or choose a milder runtime.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal, NamedTuple

from tokcompat.core.decision import Note
from tokcompat.core.errors import BrokenFile
from tokcompat.core.names import is_runtime_file
from tokcompat.core.options import Options
from tokcompat.core.runtime_spec import AUTO, RuntimeSpec, parse_runtime
from tokcompat.gate.change import Change
from tokcompat.gate.configs import names_server
from tokcompat.gate.dependencies import Dependencies, Moves, installed_by
from tokcompat.gate.files import (
    TokenizerFiles,
    edits_corpus,
    files_at,
    files_of,
    folder_in,
    moves_between,
    pinned_files,
    pinned_snapshot,
)
from tokcompat.gate.manifests import Manifests
from tokcompat.manifest.contents import Entry, Pin, RuntimeKey
from tokcompat.runtimes.releases import why_unpublished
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

    @property
    def options(self) -> Options:
        """A variable that the target lacks is taken from the change, so that it can arrive with its template."""
        variables, offline = {**self.after.variables, **self.before.variables}, self.change.checkout.offline
        options = replace(self.before.policy.options, name=self.name, offline=offline, variables=variables)
        options = replace(options, names_server=partial(names_server, self.change.target))
        return replace(options, find_folder=partial(folder_in, self.change.candidate))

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
    def runtimes(self) -> ChosenRuntimes:
        return choose(self.change, self.before.runtime, self.after.runtime, *self._files)

    @cached_property
    def old(self) -> TokenizerFiles:
        dependencies = self.manifests.dependencies_at(self.change.target)
        return replace(self._files[0], runtime=self.runtimes.old, dependencies=dependencies)

    @cached_property
    def new(self) -> TokenizerFiles:
        dependencies = self.manifests.dependencies_at(self.change.candidate)
        return replace(self._files[1], runtime=self.runtimes.new, dependencies=dependencies)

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
        if self.moves.changed or (self.runtimes.error and self.before.runtime != self.after.runtime):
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
        return edits_corpus(self.change, self.after.corpus)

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


class ChosenRuntimes(NamedTuple):
    # What reads the target's files, and the candidate's.
    old: RuntimeSpec = AUTO
    new: RuntimeSpec = AUTO
    # Changed files must pass under each of these too: a file's other releases, and a key that the target lacks.
    others: Sequence[RuntimeSpec] = ()
    # Why the candidate's key comes to nothing.
    error: BrokenFile | None = None


def choose(
    change: Change, before: RuntimeKey | None, after: RuntimeKey | None, old: TokenizerFiles, new: TokenizerFiles
) -> ChosenRuntimes:
    """Editing the key is a change of runtime. Adding or dropping it is none, so the target's terms then stand."""
    try:
        proposed = programs_of(change, after, change.candidate, new)
    except BrokenFile as error:
        return ChosenRuntimes(error=error)
    with suppress(BrokenFile):
        earlier = programs_of(change, before, change.target, old)
        *others, later = proposed if before and after else programs_of(change, before, change.candidate, new)
        return ChosenRuntimes(earlier[-1], later, [*others, *(proposed if after and not before else ())])
    return ChosenRuntimes(others=proposed if after else ())


def programs_of(change: Change, key: RuntimeKey | None, snapshot: Snapshot, files: TokenizerFiles) -> list[RuntimeSpec]:
    """What an entry's key comes to, oldest first. The command line's runtime comes before the manifest's."""
    given = change.checkout.runtime
    if given and files.is_read_by(given):
        return [given]
    specs = _named_by(key, snapshot) if key else []
    readers = [spec for spec in specs if files.is_read_by(spec)] or ([] if key and key.is_shared else specs)
    # Of a file's libraries, transformers is the one that runs the others.
    names = sorted({spec.name for spec in readers})
    return [spec for spec in readers if spec.name == names[-1]] or [AUTO]


def resolve(key: RuntimeKey, snapshot: Snapshot) -> RuntimeSpec:
    """Of several releases, the newest."""
    return sorted(_named_by(key, snapshot), key=lambda spec: spec.name)[-1]


def at_pin(
    change: Change, pin: Pin, key: RuntimeKey | None, holder: Snapshot, files: TokenizerFiles
) -> RuntimeSpec | None:
    """What read a baseline's files, if that is on record: its own key, or the entry's file at the pinned commit."""
    if pin.runtime:
        return resolve(pin.runtime, pinned_snapshot(pin, holder))
    if pin.kind == "git" and key and is_runtime_file(key.value):
        with suppress(BrokenFile):
            return programs_of(change, key, pinned_snapshot(pin, holder), files)[-1]
    return None


def _named_by(key: RuntimeKey, snapshot: Snapshot) -> list[RuntimeSpec]:
    if not is_runtime_file(key.value):
        return [replace(parse_runtime(key.value, allow_python=False), origin=key.place)]
    releases, _, error = installed_by(snapshot, key.value)
    fix = "Pin one there, or name it in the manifest, as in `runtime: transformers==VERSION`."
    if not releases:
        raise error or BrokenFile("The file names no release of transformers.", fix, key.value)
    specs = [each.spec for each in releases if each.runs_alone]
    for spec in specs:
        if reason := why_unpublished(spec):
            raise BrokenFile(reason, fix, *spec.place)
    return specs
