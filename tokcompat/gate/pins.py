"""Compares a tokenizer with its pin, and says what is wrong with a pin in the manifest's terms."""

from __future__ import annotations

from collections.abc import Iterator

from tokcompat.core.decision import Note
from tokcompat.core.errors import NoTokenizer, TokcompatError
from tokcompat.core.findings import Comparison
from tokcompat.gate.comparer import Comparer
from tokcompat.gate.sides import Side
from tokcompat.gate.subjects import Context
from tokcompat.gate.trial import Trial
from tokcompat.manifest.model import Entry, Pin
from tokcompat.policy.edits import describe
from tokcompat.sources.history import boundary, is_ancestor, is_id


def compare_with_pin(trial: Trial, entry: Entry, comparer: Comparer, *, as_on_target: bool) -> tuple[Side, Comparison]:
    """`as_on_target` says whose manifest `entry` is from. An error whose side is "old" is the pin's."""
    assert entry.pin
    context = trial.context
    holder = context.change.target if as_on_target else context.change.candidate
    side = None
    try:
        side = context.baselines.side(entry.pin, trial.candidate, holder)
        if side.is_empty:
            raise _leads_nowhere(context, entry, entry.pin)
        return side, comparer.compare(side, trial.candidate)
    except TokcompatError as error:
        if isinstance(error, NoTokenizer) and error.side == "old":
            error = _leads_nowhere(context, entry, entry.pin)
        if side is None:
            error.side = "old"
        if error.side == "old" and error.path is None:
            manifest = context.before if as_on_target else context.after
            place = manifest.locate("tokenizers", entry.name, "baseline")
            error.path, error.line, error.column = place.path, place.line, place.column
            error.revision = None if manifest is context.after else holder.revision
            error.cause = f"The baseline of {entry.name} does not resolve. {error.cause}"
        raise error from None


def movable_pin_note(context: Context, entry: Entry) -> Iterator[Note]:
    if entry.pin and context.baselines.can_move(entry.pin, entry.path):
        fix = (
            "Set `revision` to a commit id."
            if entry.pin.kind == "hub"
            else "Run `tokcompat pin` to fix it to a commit."
        )
        message = f"The baseline of {entry.name}, {describe(entry.pin)}, can move away from the weights. {fix}"
        yield Note("pin-can-move", "warning", message, context.after.locate("tokenizers", entry.name, "baseline"))


def unmerged_pin_note(context: Context, entry: Entry) -> Iterator[Note]:
    pin, target = entry.pin, context.change.target
    # A shallow clone cannot tell.
    if pin is None or pin.kind != "git" or not is_id(pin.name) or not target.commit or boundary(target.repository):
        return
    commit = context.baselines.snapshot(pin.name).commit
    if commit and commit != target.commit and not is_ancestor(target.repository, commit, target.commit):
        message = (
            f"The baseline of {entry.name} is a commit that the target does not have. A squash or rebase merge would "
            "lose it, so merge the files first and then run `tokcompat pin`."
        )
        yield Note("pin-not-merged", "warning", message, context.after.locate("tokenizers", entry.name, "baseline"))


def _leads_nowhere(context: Context, entry: Entry, pin: Pin) -> NoTokenizer:
    earlier = context.before.entries.get(entry.name)
    if not pin.states_path and earlier and earlier.pin and earlier.path != entry.path:
        fix = f"The folder has moved since, so add `path: {earlier.pin.path}` to the baseline."
    elif pin.kind == "dir":
        fix = "Commit the released files there, or correct `dir`."
    else:
        fix = "Set the baseline's `path` to where the tokenizer was then, or run `tokcompat pin`."
    error = NoTokenizer(f"There is no tokenizer at {pin.path}{'' if pin.kind == 'dir' else f' in {pin.name}'}.", fix)
    error.side = "old"
    return error
