"""Changed tokenizers that no entry covers."""

from __future__ import annotations

from collections.abc import Sequence

from tokcompat.decision import Note
from tokcompat.findings import Location
from tokcompat.gate.discovery import changed_tokenizers, plain_side
from tokcompat.gate.sides import holds_tokenizer, same_files
from tokcompat.gate.subjects import Context, unlisted_subject
from tokcompat.gate.triage import could_be_tokenizer_file, is_named_like_tokenizer_file
from tokcompat.gate.trial import Trial, open_trial


def review(context: Context, listed: Sequence[Trial]) -> tuple[list[Trial], list[Note]]:
    """They get a warning, unless the target has no manifest to choose what is guarded. Then they are all checked."""
    target, candidate = context.change.target, context.change.candidate
    guards_all = context.before.tree is None or context.repairs_manifest
    is_of_interest = could_be_tokenizer_file if guards_all else is_named_like_tokenizer_file
    covered = _covered_files(context, listed)
    files = [path for path in candidate.changes if path not in covered and is_of_interest(path)]
    changed, new = changed_tokenizers(target, candidate, files)
    if not guards_all:
        return [], [_warning(context, path) for path in (*changed, *new)]
    trials, notes = [], []
    destinations = [*new, *(trial.candidate.path for trial in listed if trial.subject.kind == "new")]
    for path in changed:
        old = plain_side(target, path)
        is_gone = not holds_tokenizer(plain_side(candidate, path))
        if moved := next((to for to in destinations if is_gone and same_files(old, plain_side(candidate, to))), None):
            notes.append(Note("tokenizer-moved", "notice", f"The tokenizer at {path} moved to {moved}, unchanged."))
        else:
            trials.append(open_trial(context, unlisted_subject(context, path)))
    return trials + [open_trial(context, unlisted_subject(context, path)) for path in new], notes


def _covered_files(context: Context, listed: Sequence[Trial]) -> set[str]:
    sides = [side for trial in listed for side in (trial.on_target, trial.candidate)]
    for manifest, snapshot in ((context.before, context.change.target), (context.after, context.change.candidate)):
        pins = (entry.pin for entry in manifest.entries.values())
        sides += [plain_side(snapshot, pin.path) for pin in pins if pin and pin.kind == "dir"]
    return {member.real_path for side in sides if side.members for member in side.members.by_name.values()}


def _warning(context: Context, path: str) -> Note:
    message = f"This tokenizer changed, but no entry in {context.after.path} covers it, so it was not checked."
    return Note("tokenizer-not-covered", "warning", f"{message} `tokcompat init --add` adds one.", Location(path))
