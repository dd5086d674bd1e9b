"""Compares a pair with its target and its baseline. One that is broken must not stop its own repair."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Literal, NamedTuple

from tokcompat.core.decision import Note
from tokcompat.core.errors import BrokenFile, CannotLoad, NotChecked, NoTokenizer, NotOnHub, TokcompatError, Unavailable
from tokcompat.core.findings import Comparison, Finding, Location, plain_name
from tokcompat.core.names import is_side_file
from tokcompat.core.runtime_spec import BUILTIN
from tokcompat.gate.comparer import IDENTICAL, Comparer, with_findings
from tokcompat.gate.drift import earlier_files
from tokcompat.gate.files import TokenizerFiles, can_move
from tokcompat.gate.pairs import Pair
from tokcompat.manifest.contents import Pin
from tokcompat.policy.edits import describe
from tokcompat.policy.versions import Reference


class Fault(NamedTuple):
    """Why a reference cannot be compared with, where the fault is its own and not the candidate's."""

    error: TokcompatError


def against(pair: Pair, role: Literal["target", "baseline"], comparer: Comparer) -> Reference | Fault:
    """On the target's terms, or on an edited entry's own. Only the candidate's faults are raised."""
    pin, files = pair.before.pin if role == "baseline" else None, None
    try:
        files = pair.baseline if pin else pair.old
        if pin and files.is_empty:
            return Fault(_of_the_pin(pair, pin, _leads_nowhere(pair, pin)))
        found = comparer.compare(files, pair.new)
    except TokcompatError as error:
        if files and error.side != "old":
            raise
        return Fault(_of_the_pin(pair, pin, error) if pin else error)
    if pin:
        return Reference(role, files.label, pin.version, found)
    return _target(pair, _with_what_was_lost(pair, found, comparer))


def against_target(pair: Pair, comparer: Comparer) -> tuple[Reference | None, list[Note]]:
    if pair.after.path != pair.before.path and not pair.has_same_files and not pair.new.holds_tokenizer:
        # An entry that points at nothing is a mistake in the manifest, not a deletion to declare, so this raises.
        comparer.require_running(pair.new)
    found = against(pair, "target", comparer)
    if isinstance(found, Reference):
        return found, []
    match found.error:
        case NotOnHub() | NoTokenizer() if not pair.is_on_target:
            return None, []
        case NotOnHub():
            return with_more(pair, None, [_model_is_gone(pair, comparer)]), []
        case BrokenFile() as error:
            note = left_out(pair, "target-broken", "The tokenizer on the target", error, "path")
            return _against_what_can_be_read(pair, error, comparer), [note]
    raise found.error


def against_baseline(pair: Pair, comparer: Comparer, target_is_broken: bool) -> tuple[Reference | None, list[Note]]:
    if pair.before.pin is None:
        return None, []
    is_not_its_doing = pair.inherits_all and pair.is_on_target
    try:
        found = against(pair, "baseline", comparer)
    except TokcompatError as error:
        if not is_not_its_doing:
            raise
        found = Fault(error)
    if isinstance(found, Reference):
        return found, [] if pair.edits_pin else list(warn_if_movable(pair, pair.before.pin))
    # A pin may hold the very files that are being repaired, and cannot move to the repair until that is merged.
    is_unreadable = isinstance(found.error, BrokenFile) and not isinstance(found.error, NoTokenizer)
    if not (is_not_its_doing or pair.edits_pin or (is_unreadable and target_is_broken)):
        raise found.error
    return None, [left_out(pair, "baseline-broken", "The target's comparison with its pin", found.error, "baseline")]


def with_more(pair: Pair, target: Reference | None, findings: Sequence[Finding]) -> Reference | None:
    """What is found of a tokenizer by itself, or of its copies, is decided as if it were found against the target."""
    if not findings:
        return target
    target = target or _target(pair, IDENTICAL)
    return replace(target, comparison=with_findings(target.comparison, findings))


def warn_if_movable(pair: Pair, pin: Pin) -> Iterator[Note]:
    if can_move(pair.change.checkout.repository, pin, pair.before.path):
        fix = "Set `revision` to a commit id." if pin.kind == "hub" else "Run `tokcompat pin` to fix it to a commit."
        message = f"The baseline of {pair.name}, {describe(pin)}, can move away from the weights. {fix}"
        yield pair.note("pin-can-move", message, "baseline")


def left_out(pair: Pair, code: str, what: str, error: TokcompatError, key: str) -> Note:
    detail = f"{error.place}: {error.cause}" if error.place else error.cause
    return pair.note(code, f"{what} is broken, so {pair.name} is compared with what can be read. {detail}", key)


def _target(pair: Pair, comparison: Comparison) -> Reference:
    label = pair.old.label if pair.change.target.commit else "(no commit yet)"
    return Reference("target", label, pair.before.version if pair.is_on_target else None, comparison)


def _of_the_pin(pair: Pair, pin: Pin, error: TokcompatError) -> TokcompatError:
    """The error in the manifest's terms."""
    error = _leads_nowhere(pair, pin) if isinstance(error, NoTokenizer) else error
    if type(error) is Unavailable and pin.kind == "hub":
        error = error.but(fix=f"{error.fix} A `dir` baseline, a copy of the files in the repository, needs no Hub.")
    if error.path is None:
        manifest = pair.manifests.before if pair.is_on_target else pair.manifests.after
        place = manifest.locate("tokenizers", pair.name, "baseline")
        revision = None if manifest is pair.manifests.after else pair.change.target.revision
        cause = f"The baseline of {pair.name} does not resolve. {error.cause}"
        error = error.but(cause=cause, path=place.path, line=place.line, column=place.column, revision=revision)
    return error.but(side="old")


def _leads_nowhere(pair: Pair, pin: Pin) -> NoTokenizer:
    earlier = pair.manifests.before.entries.get(pair.name)
    if not pin.states_path and earlier and earlier.pin and earlier.path != pair.before.path:
        fix = f"The folder has moved since, so add `path: {earlier.pin.path}` to the baseline."
    elif pin.kind == "dir":
        fix = "Commit the released files there, or correct `dir`."
    else:
        fix = "Set the baseline's `path` to where the tokenizer was then, or run `tokcompat pin`."
    return NoTokenizer(f"There is no tokenizer at {pin.path}{'' if pin.kind == 'dir' else f' in {pin.name}'}.", fix)


def _with_what_was_lost(pair: Pair, comparison: Comparison, comparer: Comparer) -> Comparison:
    """A conversion may say less than its source. But a guarded tokenizer that says less could hide anything."""
    lost, path = comparison.no_longer_stated, pair.after.path
    if not lost or comparer.options.profile != "strict":
        return comparison
    parts = ", ".join(map(plain_name, lost))
    message = f"What the target states can no longer be compared, since nothing here states it: {parts}."
    place = pair.manifests.after.locate("tokenizers", pair.name) if pair.kind == "kept" else Location(path)
    finding = comparer.finding("unproven-change", "\0".join((path, *lost)), message, place)
    return with_findings(comparison, [replace(finding, unproven=True)])


def _model_is_gone(pair: Pair, comparer: Comparer) -> Finding:
    """Moving off a model that was deleted must be possible, but nothing shows that the move is safe."""
    message = f"The Hub no longer has {pair.old.label}, so nothing shows that {pair.new.label} is compatible with it."
    finding = comparer.finding(
        "tokenizer-deleted", f"{pair.old.path}\0{pair.new.path}", message, Location(pair.new.path)
    )
    return replace(finding, action="Test the new model, and declare the change (tokcompat bump).")


def _against_what_can_be_read(pair: Pair, error: TokcompatError, comparer: Comparer) -> Reference | None:
    """So that a repair hides no change, it is compared with the last sound files, or else with what remains."""
    old, new = pair.old, pair.new
    if isinstance(error, CannotLoad) and old.runtime.is_real:
        # That program cannot tell what the files were, but their own library may.
        old, new = (replace(side, runtime=BUILTIN, dependencies=None) for side in (old, new))
    for files, version in chain([(old, pair.before.version)], () if pair.keeps_files else earlier_files(pair, old)):
        try:
            found = _with_what_was_lost(pair, comparer.compare(files, new), comparer)
            return Reference("target", files.label, version if pair.is_on_target else None, found)
        except BrokenFile as further:
            if further.side != "old":
                raise
            error = further if files is old else error
    remains = _compare_what_remains(old, new, error, comparer)
    if pair.before.pin is None:
        reason = f"No sound earlier version was found to compare it with. {error.place}: {error.cause}"
        comparer.not_checked.append(NotChecked(error.path or new.path, reason))
    return _target(pair, remains) if remains else None


def _compare_what_remains(
    old: TokenizerFiles, new: TokenizerFiles, error: TokcompatError, comparer: Comparer
) -> Comparison | None:
    """A broken config or template is left out on both sides."""
    while True:
        if old.override and error.path == old.override.path:
            return comparer.compare(replace(old, override=None), replace(new, override=None))
        name = (error.path or "").removeprefix(f"{old.path}/")
        if old.only or name not in old.by_name or not is_side_file(name):
            return None
        old, new = old.without([name]), new.without([name])
        try:
            return comparer.compare(old, new)
        except BrokenFile as further:
            error = further
