"""Checks one tokenizer: gathers its references, and has the policy rule on them."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

from tokcompat.decision import Note, Outcome
from tokcompat.errors import BrokenFile, NoTokenizer, TokcompatError
from tokcompat.findings import Comparison
from tokcompat.gate import landing
from tokcompat.gate.comparer import IDENTICAL, Comparer, own_finding
from tokcompat.gate.corpus import corpus_files
from tokcompat.gate.drift import grown_from_waived
from tokcompat.gate.pins import compare_with_pin, movable_pin_note
from tokcompat.gate.sides import Side, holds_tokenizer, needs_download, same_files, side_at
from tokcompat.gate.subjects import Context, Subject
from tokcompat.manifest.version import Version
from tokcompat.policy.outcome import outcome_of
from tokcompat.policy.ruling import Case, Reference, rule_on
from tokcompat.sources import File


class Trial:
    """Creating one reads no file, so `is_touched` is cheap enough to ask of every entry."""

    def __init__(self, context: Context, subject: Subject) -> None:
        self.context, self.subject = context, subject
        self.guard, self.proposal = subject.guard, subject.proposal
        change = context.change
        self.on_target = side_at(change.target, self.guard.path, self.guard.ranks)
        self.candidate = side_at(change.candidate, self.proposal.path, self.proposal.ranks)
        self.unchanged = same_files(self.on_target, self.candidate)
        self.edits_baseline_files = subject.is_on_target and self._edits_baseline_files()
        self.notes: list[Note] = []
        # Waivers that match no finding here, yet are needed.
        self.waivers_relied_on: frozenset[str] = frozenset()

    @property
    def is_touched(self) -> bool:
        edited = self.subject.kind != "kept" or self.guard != self.proposal
        return edited or not self.unchanged or self.edits_baseline_files

    def run(self) -> Outcome:
        subject = self.subject
        outcome = Outcome(
            subject.name,
            self.proposal.path,
            passed=False,
            version=None if subject.versioning == "unlisted" else str(self.proposal.version),
            policy=self.guard.policy.as_data(),
            policy_source="target" if subject.is_on_target else "default",
        )
        try:
            case = self._gather()
            outcome = outcome_of(outcome, case, self.context.after, self.guard.name, subject.versioning)
            if subject.kind in ("kept", "new") and not self.context.audit:
                self.notes += landing.check(self.context, subject, self.candidate, case, self.comparer, self._edited())
        except TokcompatError as error:
            outcome = replace(outcome, error=error)
        notes = (*outcome.notes, *self.notes)
        passed = outcome.passed and not outcome.error and not any(note.level == "error" for note in notes)
        return replace(outcome, passed=passed, notes=notes)

    @property
    def _inherits_all(self) -> bool:
        """With the files as the target has them, whatever is wrong with them is not this change's doing."""
        return (
            self.unchanged and not self.context.audit and (self.subject.is_on_target or self.context.repairs_manifest)
        )

    @property
    def _edits_pin(self) -> bool:
        return self.subject.kind == "kept" and (self.guard.pin != self.proposal.pin or self.edits_baseline_files)

    def _edited(self) -> landing.Edited:
        return landing.Edited(files=not self.unchanged, pin=self._edits_pin or self.subject.kind == "new")

    def _gather(self) -> Case:
        context, guard = self.context, self.guard
        if self.edits_baseline_files:
            message = f"This change edits the baseline files of {guard.name}. That applies once merged."
            self._note("baseline-edited", message, "baseline", leads=True)
        retired = self.subject.kind == "dropped" and (self.unchanged or not holds_tokenizer(self.candidate))
        options = replace(guard.policy.options, name=guard.name, progress=context.progress)
        self.comparer = Comparer(options if retired else replace(options, corpus=self._corpus()))
        target, (baseline_side, baseline) = (None, (None, None)) if retired else (self._target(), self._baseline())
        if not retired and not self._inherits_all and not (self.unchanged and needs_download(self.candidate)):
            self.comparer.ensure_it_runs(self.candidate)
        case = Case(
            self.proposal.version,
            guard.policy.floor,
            baseline,
            self._with_drop(target) if self.subject.kind == "dropped" else target,
            self._lowest_version(),
            context.after.waivers,
            frozenset(context.after.waivers).intersection(context.before.waivers),
        )
        return self._inherit(case, baseline_side) if baseline_side else case

    def _target(self) -> Reference | None:
        if self.proposal.path != self.guard.path and not holds_tokenizer(self.candidate):
            # An entry that points at nothing is a mistake in the manifest, not a deletion to declare.
            self.comparer.ensure_it_runs(self.candidate)
        try:
            return self._target_reference(self.comparer.compare(self.on_target, self.candidate))
        except BrokenFile as error:
            if error.side != "old":
                raise
            if self.subject.is_on_target or not isinstance(error, NoTokenizer):
                self._broken("target-broken", "The tokenizer on the target", error, "path")
            return None

    def _baseline(self) -> tuple[Side | None, Reference | None]:
        context, pin = self.context, self.guard.pin
        if pin is None:
            return None, None
        on_target = self.subject.is_on_target
        manifest, holder = (
            (context.before, context.change.target) if on_target else (context.after, context.change.candidate)
        )
        try:
            side, comparison = compare_with_pin(context, manifest, self.guard, holder, self.candidate, self.comparer)
        except TokcompatError as error:
            if not (self._inherits_all and on_target) and not (self._edits_pin and error.side == "old"):
                raise
            self._broken("baseline-broken", "The target's comparison with its baseline", error, "baseline")
            return None, None
        if not self._edits_pin:
            self.notes += movable_pin_note(context, self.guard)
        return side, Reference("baseline", side.label, pin.version, comparison)

    def _inherit(self, case: Case, baseline: Side) -> Case:
        """Set aside what the target already has. That takes further comparisons, so only a failure prompts it."""
        if case.baseline is None or case.target is None or "baseline" not in rule_on(case).failed:
            return case
        context = self.context
        unsettled = [each for each in case.baseline.downgrades if each.fingerprint not in case.standing_waivers]
        state = self.candidate if self.unchanged else self.on_target
        waivers = context.before.waivers if self.subject.is_on_target else {}
        grown = grown_from_waived(unsettled, baseline, state, context.change.target, waivers, self.comparer)
        self.waivers_relied_on = grown.waivers
        if dropped := sorted(grown.waivers.difference(context.after.waivers)):
            message = f"{self.guard.name} still needs the waiver for {', '.join(dropped)}. Restore it, or re-pin."
            self._note("waiver-still-needed", message, "baseline")
        case = replace(case, grown=grown.findings)
        if "baseline" not in rule_on(case).failed:
            return case
        inherited = {each.fingerprint for each in unsettled}
        if not self._inherits_all:
            if self.unchanged or not self.subject.is_on_target or (case.target and case.target.downgrades):
                return case
            # Changes that are each harmless can add up, so a re-save inherits only what the target provably has.
            inherited &= {each.fingerprint for each in self.comparer.compare(baseline, self.on_target).findings}
        if inherited and not self._edits_pin:
            message = (
                f"{self.guard.name} already fails against its baseline on the target. That does not block this change, "
                "but it will block the next change to the tokenizer. Declare it, restore the files or re-pin."
            )
            self._note("baseline-fails", message, "baseline")
        return replace(case, inherited=frozenset(inherited))

    def _corpus(self) -> tuple[File, ...]:
        context, change = self.context, self.context.change
        if not self.subject.is_on_target:
            return corpus_files(change.candidate, self.guard, context.after)
        try:
            return corpus_files(change.target, self.guard, context.before)
        except BrokenFile as error:
            if not self._inherits_all:
                # Only a change that repairs the corpus may go without it.
                corpus_files(change.candidate, self.proposal, context.after)
            self._broken("corpus-broken", "The corpus on the target", error, "corpus")
            return ()

    def _lowest_version(self) -> Version | None:
        versions = [self.guard.version] if self.subject.kind == "kept" else []
        pin = self.proposal.pin
        if pin and pin.version and (self.context.audit or self._edited().pin):
            versions.append(pin.version)
        return max(versions, default=None)

    def _with_drop(self, target: Reference | None) -> Reference:
        guard, manifest = self.guard, self.context.after
        what = f"The entry {guard.name} was dropped" if manifest.tree else f"{manifest.path} was deleted"
        message = f"{what}, so {guard.path} would no longer be guarded as {guard.name}."
        drop = own_finding("entry-dropped", self.comparer.options, guard.path, message, manifest.locate("tokenizers"))
        comparison = target.comparison if target else IDENTICAL
        return self._target_reference(replace(comparison, findings=(drop, *comparison.findings)))

    def _target_reference(self, comparison: Comparison) -> Reference:
        version = self.guard.version if self.subject.is_on_target else None
        return Reference("target", self.on_target.label, version, comparison)

    def _edits_baseline_files(self) -> bool:
        pin, change = self.guard.pin, self.context.change
        if pin is None or pin.kind != "dir":
            return False
        return not same_files(*(side_at(each, pin.path, pin.ranks) for each in (change.target, change.candidate)))

    def _broken(self, code: str, what: str, error: TokcompatError, key: Literal["path", "baseline", "corpus"]) -> None:
        detail = f"{error.place}: {error.cause}" if error.place else error.cause
        self._note(code, f"{what} is broken, so {self.guard.name} is judged by what remains. {detail}", key)

    def _note(self, code: str, message: str, key: str, leads: bool = False) -> None:
        self.notes.append(
            Note(code, "warning", message, self.context.after.locate("tokenizers", self.guard.name, key), leads)
        )
