"""Changed tokenizers that no entry covers."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tokcompat.core.decision import Note
from tokcompat.core.findings import Location
from tokcompat.gate.discovery import changed_tokenizers, links_to, plain_side
from tokcompat.gate.pointers import behind_retargeted_links, out_of_sight
from tokcompat.gate.sides import Side, holds_tokenizer, same_files
from tokcompat.gate.subjects import Context, unlisted_subject
from tokcompat.gate.triage import could_be_custom_code, could_be_tokenizer_file, is_named_like_tokenizer_file
from tokcompat.gate.trial import Trial, open_trial
from tokcompat.sources.members import differing
from tokcompat.sources.snapshot import join


def review(context: Context, listed: Sequence[Trial]) -> tuple[list[Trial], list[Note]]:
    """They get a warning, unless the target has no manifest that lists what is guarded. Then all are checked."""
    target, candidate = context.change.target, context.change.candidate
    guards_all = not context.before.lists_tokenizers or context.repairs_manifest
    is_of_interest = could_be_tokenizer_file if guards_all else is_named_like_tokenizer_file
    covered = _covered_files(context, listed)
    files = [path for path in candidate.changes if is_of_interest(path) or could_be_custom_code(candidate, path)]
    files += filter(is_named_like_tokenizer_file, behind_retargeted_links(context.change))
    files = [path for path in files if path not in covered]
    files += list(links_to(target, files)) if guards_all else []
    changed, new = changed_tokenizers(target, candidate, files)
    unseen = list(out_of_sight(context.change, guards_all))
    if not guards_all:
        return [], [*(_warning(context, path) for path in (*changed, *new)), *unseen]
    trials, moves = _trials(context, listed, changed, new)
    return trials, moves + unseen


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


def _trials(
    context: Context, listed: Sequence[Trial], changed: list[str], new: list[str]
) -> tuple[list[Trial], list[Note]]:
    """A tokenizer that is gone is followed to a new one, as a copy or else by likeness."""
    target, candidate = context.change.target, context.change.candidate
    old = {path: plain_side(target, path) for path in changed}
    gone = {path for path in changed if not holds_tokenizer(plain_side(candidate, path))}
    arrivals = [*new, *(trial.candidate.path for trial in listed if trial.subject.kind == "new")] if gone else []
    copies = {path: [to for to in arrivals if same_files(old[path], plain_side(candidate, to))] for path in changed}
    trials, notes, taken = [], [], set[str]()
    for path in changed:
        if path in gone and copies[path]:
            message = f"The tokenizer at {path} moved to {copies[path][0]}, unchanged."
            notes.append(Note("tokenizer-moved", "notice", message))
            continue
        claimed = taken.union(*copies.values())
        edited = _likeliest_move(context, old[path], [to for to in new if to not in claimed]) if path in gone else None
        if edited:
            taken.add(edited)
            notes.append(Note("tokenizer-moved", "notice", f"The tokenizer at {path} is taken to be {edited} now."))
        trials.append(open_trial(context, unlisted_subject(context, path, moved_to=edited)))
    return trials + [open_trial(context, unlisted_subject(context, path)) for path in new if path not in taken], notes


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
    through_links = (join(side.path, name) for side in sides if side.members for name in side.members.by_name)
    return {*through_links, *(side.path for side in sides), *(path for side in sides for path in _real_paths(side))}


def _warning(context: Context, path: str) -> Note:
    message = f"This tokenizer changed, but no entry in {context.after.path} covers it, so it was not checked."
    return Note("tokenizer-not-covered", "warning", f"{message} `tokcompat init --add` adds one.", Location(path))
