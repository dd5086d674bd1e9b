"""Changed tokenizers that no entry covers."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tokcompat.decision import Note
from tokcompat.findings import Location
from tokcompat.gate.discovery import changed_tokenizers, links_to, plain_side
from tokcompat.gate.sides import Side, holds_tokenizer, same_files
from tokcompat.gate.subjects import Context, unlisted_subject
from tokcompat.gate.triage import could_be_tokenizer_file, is_named_like_tokenizer_file
from tokcompat.gate.trial import Trial, open_trial
from tokcompat.sources.members import differing


def review(context: Context, listed: Sequence[Trial]) -> tuple[list[Trial], list[Note]]:
    """They get a warning, unless the target has no manifest that lists what is guarded. Then all are checked."""
    target, candidate = context.change.target, context.change.candidate
    guards_all = not context.before.lists_tokenizers or context.repairs_manifest
    is_of_interest = could_be_tokenizer_file if guards_all else is_named_like_tokenizer_file
    covered = _covered_files(context, listed)
    files = [path for path in candidate.changes if path not in covered and is_of_interest(path)]
    files += list(links_to(target, files)) if guards_all else []
    changed, new = changed_tokenizers(target, candidate, files)
    if not guards_all:
        return [], [_warning(context, path) for path in (*changed, *new)]
    trials, notes = [], []
    destinations = [*new, *(trial.candidate.path for trial in listed if trial.subject.kind == "new")]
    unclaimed = [
        to for to in new if not any(same_files(plain_side(target, path), plain_side(candidate, to)) for path in changed)
    ]
    for path in changed:
        old = plain_side(target, path)
        is_gone = not holds_tokenizer(plain_side(candidate, path))
        if moved := next((to for to in destinations if is_gone and same_files(old, plain_side(candidate, to))), None):
            notes.append(Note("tokenizer-moved", "notice", f"The tokenizer at {path} moved to {moved}, unchanged."))
        else:
            edited = _likeliest_move(context, old, unclaimed) if is_gone else None
            if edited:
                unclaimed.remove(edited)
                new.remove(edited)
                notes.append(Note("tokenizer-moved", "notice", f"The tokenizer at {path} is taken to be {edited} now."))
            trials.append(open_trial(context, unlisted_subject(context, path, moved_to=edited)))
    return trials + [open_trial(context, unlisted_subject(context, path)) for path in new], notes


def left_unguarded(context: Context, trials: Sequence[Trial]) -> Iterator[Note]:
    """An entry that moves or narrows can leave files behind, which the next change could then edit unchecked."""
    moved = [trial for trial in trials if trial.subject.kind == "kept" and trial.on_target.path != trial.candidate.path]
    if not moved:
        return
    candidate = context.change.candidate
    entries = context.after.entries.values()
    paths = [
        *(each.path for each in entries),
        *(each.pin.path for each in entries if each.pin and each.pin.kind == "dir"),
    ]
    covered = {path for each in paths for path in _real_paths(plain_side(candidate, each))}
    for trial in moved:
        behind = plain_side(candidate, trial.on_target.path)
        loose = sorted(path for path in _real_paths(behind) - covered if is_named_like_tokenizer_file(path))
        if loose and holds_tokenizer(behind):
            message = f"Once this is merged, no entry guards {', '.join(loose[:5])}. Delete what is no longer used."
            yield replace(trial.note("left-unguarded", message, "path"), leads=True)


def without_a_past(trials: Sequence[Trial]) -> Iterator[Note]:
    """A new entry beside a dropped one is usually a rename, which must not look as if it had been compared."""
    dropped = [trial for trial in trials if trial.subject.kind == "dropped"]
    for trial in trials if dropped else ():
        entry = trial.subject.proposal
        is_new = trial.subject.kind == "new" and entry.pin is None and trial.on_target.is_empty
        if is_new and not any(same_files(each.on_target, trial.candidate) for each in dropped):
            old = dropped[0].subject.guard
            message = (
                f"{entry.name} is new, differs from the dropped {old.name}, and was compared with nothing. "
                f"If it is the same tokenizer, give it a baseline with `path: {old.path}`."
            )
            yield replace(trial.note("nothing-to-compare", message, "path"), leads=True)


def _likeliest_move(context: Context, old: Side, paths: Sequence[str]) -> str | None:
    """Where a tokenizer went that was edited on the way. The two are then compared, so a wrong guess passes nothing."""

    def likeness(path: str) -> tuple[int, bool]:
        new = plain_side(context.change.candidate, path)
        same = old.members.by_name.keys() - differing(old.members, new.members) if old.members and new.members else ()
        return len(same), posixpath.basename(path) == posixpath.basename(old.path)

    return max(paths, key=likeness, default=None)


def _real_paths(side: Side) -> set[str]:
    return {member.real_path for member in side.members.by_name.values()} if side.members else set()


def _covered_files(context: Context, listed: Sequence[Trial]) -> set[str]:
    sides = [side for trial in listed for side in (trial.on_target, trial.candidate)]
    for manifest, snapshot in ((context.before, context.change.target), (context.after, context.change.candidate)):
        pins = (entry.pin for entry in manifest.entries.values())
        sides += [plain_side(snapshot, pin.path) for pin in pins if pin and pin.kind == "dir"]
    return {path for side in sides for path in _real_paths(side)}


def _warning(context: Context, path: str) -> Note:
    message = f"This tokenizer changed, but no entry in {context.after.path} covers it, so it was not checked."
    return Note("tokenizer-not-covered", "warning", f"{message} `tokcompat init --add` adds one.", Location(path))
