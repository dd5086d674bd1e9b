"""What a tokenizer is judged by. One that is broken on the target is left out, with a note, so it can be repaired."""

from __future__ import annotations

from dataclasses import replace

from tokcompat.core.decision import Note
from tokcompat.core.errors import BrokenFile, NoTokenizer, TokcompatError
from tokcompat.core.findings import Comparison, Finding, Location
from tokcompat.core.options import Options
from tokcompat.core.source import File
from tokcompat.gate.comparer import IDENTICAL, Comparer, own_finding
from tokcompat.gate.corpus import corpus_files
from tokcompat.gate.pins import compare_with_pin, movable_pin_note
from tokcompat.gate.sides import Side, holds_tokenizer, needs_download, same_files, side_at, without
from tokcompat.gate.triage import could_be_tokenizer_file
from tokcompat.gate.trial import Trial
from tokcompat.policy.ruling import Reference
from tokcompat.sources.names import SIDE_FILES
from tokcompat.sources.snapshot import parent


def corpus(trial: Trial, notes: list[Note]) -> tuple[File, ...]:
    context, subject = trial.context, trial.subject
    if subject.proposal.policy.options.max_token_growth is not None and not subject.proposal.corpus:
        name = subject.proposal.name
        message = f"`max_token_growth` is not checked for {name}, which has no `corpus` to measure it on. Add one."
        notes.append(Note("growth-not-checked", "warning", message, context.after.locate("tokenizers", name)))
    if not subject.is_on_target:
        return corpus_files(context.change.candidate, subject.guard, context.after)
    try:
        return corpus_files(context.change.target, subject.guard, context.before)
    except BrokenFile as error:
        if not trial.inherits_all:
            # Only a change that repairs the corpus may go without it.
            corpus_files(context.change.candidate, subject.proposal, context.after)
        notes.append(_left_out(trial, "corpus-broken", "The corpus on the target", error, "corpus"))
        return ()


def target(trial: Trial, comparer: Comparer, notes: list[Note]) -> Reference | None:
    subject = trial.subject
    if subject.proposal.path != subject.guard.path and not trial.unchanged and not holds_tokenizer(trial.candidate):
        # An entry that points at nothing is a mistake in the manifest, not a deletion to declare.
        comparer.defects(trial.candidate)
    try:
        comparison = comparer.compare(trial.on_target, trial.candidate)
        return _as_target(trial, _with_what_was_lost(trial, comparison, comparer.options))
    except BrokenFile as error:
        if error.side != "old":
            raise
        if subject.is_on_target or not isinstance(error, NoTokenizer):
            notes.append(_left_out(trial, "target-broken", "The tokenizer on the target", error, "path"))
        remains = _compare_what_remains(trial.on_target, trial.candidate, error, comparer)
        return _as_target(trial, remains) if remains else None


def baseline(trial: Trial, comparer: Comparer, notes: list[Note]) -> tuple[Side, Reference] | None:
    """Call this after `target`, whose notes tell whether the change is a repair."""
    context, guard, is_on_target = trial.context, trial.subject.guard, trial.subject.is_on_target
    if guard.pin is None:
        return None
    try:
        side, comparison = compare_with_pin(trial, guard, comparer, as_on_target=is_on_target)
    except TokcompatError as error:
        # A pin may hold the very files that are being repaired, and cannot move to the repair until that is merged.
        is_unreadable = isinstance(error, BrokenFile) and not isinstance(error, NoTokenizer)
        is_repair = trial.edits_pin or (is_unreadable and any(note.code == "target-broken" for note in notes))
        if not (trial.inherits_all and is_on_target) and not (is_repair and error.side == "old"):
            raise
        notes.append(_left_out(trial, "baseline-broken", "The target's comparison with its pin", error, "baseline"))
        return None
    if not trial.edits_pin:
        notes += movable_pin_note(context, guard)
    return side, Reference("baseline", side.label, guard.pin.version, comparison)


def on_its_own(trial: Trial, comparer: Comparer, baseline: Reference | None, notes: list[Note]) -> Reference | None:
    """A tokenizer must load, and bring no defect, even if nothing was compared with it. What is merged only warns."""
    name, candidate, is_new = trial.subject.guard.name, trial.candidate, not trial.subject.is_on_target
    if is_new and not trial.unchanged and not holds_tokenizer(trial.on_target) and not _has_only_moved(trial):
        if baseline and any(finding.defects for finding in baseline.downgrades):
            return None
        found = comparer.defects(candidate)
        return _as_target(trial, Comparison(found)) if found else None
    if trial.inherits_all or comparer.has_compared(candidate) or (trial.unchanged and needs_download(candidate)):
        return None
    try:
        found = comparer.defects(candidate)
    except BrokenFile as error:
        if not (is_new and trial.unchanged) or isinstance(error, NoTokenizer):
            raise
        notes.append(trial.note("target-broken", f"{name} is already broken on the target. {error}", "path"))
        return None
    for finding in (each for each in found if each.verdict and each.fingerprint not in trial.context.after.waivers):
        message = f"{name} has the defect {finding.rule}, which does not block this change. {finding.message}"
        notes.append(Note("defect-on-target", "warning", message, finding.location))
    return None


def _has_only_moved(trial: Trial) -> bool:
    change = trial.context.change
    deleted = {path for path, item in change.candidate.changes.items() if not item and could_be_tokenizer_file(path)}
    places = deleted | set(map(parent, deleted))
    return any(same_files(side_at(change.target, path, trial.candidate.ranks), trial.candidate) for path in places)


def with_entry_dropped(trial: Trial, reference: Reference | None, options: Options) -> Reference:
    guard, manifest = trial.subject.guard, trial.context.after
    what = f"The entry {guard.name} was dropped" if manifest.tree else f"{manifest.path} was deleted"
    message = f"{what}, so {guard.path} would no longer be guarded as {guard.name}."
    drop = own_finding("entry-dropped", options, guard.path, message, manifest.locate("tokenizers"))
    return _as_target(trial, _with(reference.comparison if reference else IDENTICAL, drop))


def _with_what_was_lost(trial: Trial, comparison: Comparison, options: Options) -> Comparison:
    """A conversion may say less than its source. But a guarded tokenizer that says less could hide anything."""
    if not comparison.no_longer_stated or options.profile != "strict":
        return comparison
    lost = ", ".join(comparison.no_longer_stated)
    message = f"What the target states can no longer be compared, since nothing here states it: {lost}."
    place = (
        trial.context.after.locate("tokenizers", trial.subject.guard.name)
        if trial.subject.kind == "kept"
        else Location(trial.candidate.path)
    )
    finding = own_finding(
        "unproven-change", options, "\0".join((trial.candidate.path, *comparison.no_longer_stated)), message, place
    )
    return _with(comparison, replace(finding, unproven=True))


def _with(comparison: Comparison, finding: Finding) -> Comparison:
    return replace(comparison, findings=tuple(sorted((finding, *comparison.findings), key=lambda each: -each.verdict)))


def _compare_what_remains(old: Side, new: Side, error: BrokenFile, comparer: Comparer) -> Comparison | None:
    """A broken config or template is left out on both sides, so that its repair cannot hide a change to the rest."""
    while old.members and not old.members.only:
        name = (error.path or "").removeprefix(f"{old.path}/")
        if name not in old.members.by_name or not (name in SIDE_FILES or name.endswith(".jinja")):
            break
        old, new = without(old, name), without(new, name)
        try:
            return comparer.compare(old, new)
        except BrokenFile as further:
            error = further
    return None


def _as_target(trial: Trial, comparison: Comparison) -> Reference:
    version = trial.subject.guard.version if trial.subject.is_on_target else None
    return Reference("target", trial.on_target.label, version, comparison)


def _left_out(trial: Trial, code: str, what: str, error: TokcompatError, key: str) -> Note:
    detail = f"{error.place}: {error.cause}" if error.place else error.cause
    return trial.note(code, f"{what} is broken, so {trial.subject.guard.name} is judged by what remains. {detail}", key)
