"""What a change of runtime adds to the check of a pair, and the upgrades that no `runtime` follows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tokcompat.core.decision import Note
from tokcompat.core.errors import BrokenFile
from tokcompat.core.findings import Finding, Location
from tokcompat.core.runtime_spec import TRANSFORMERS
from tokcompat.gate.change import Change
from tokcompat.gate.comparer import Comparer
from tokcompat.gate.discovery import every_tokenizer
from tokcompat.gate.files import files_at
from tokcompat.gate.locks import may_move_runtime, moved_transformers, nearest_first
from tokcompat.gate.manifests import Manifests
from tokcompat.gate.pairs import Pair
from tokcompat.gate.runtimes import reads
from tokcompat.manifest.writing import inline


def require_runtime(pair: Pair) -> None:
    """A lock file that was unusable already stops every change to it or to the tokenizer, but no other."""
    error = pair.runtimes.new_error
    if error and not (pair.is_on_target and pair.inherits_all):
        raise error


def under_proposed_runtime(pair: Pair, comparer: Comparer) -> tuple[Finding, ...]:
    """What the candidate's `runtime` finds, where another one judges the change. Raises unless it reads the files."""
    runtimes = pair.runtimes
    if pair.before.runtime == pair.after.runtime or not pair.new.holds_tokenizer:
        return ()
    old, new = replace(pair.old, runtime=runtimes.proposed.old), replace(pair.new, runtime=runtimes.proposed.new)
    found: tuple[Finding, ...] = ()
    try:
        if not runtimes.proposed.same_programs(runtimes.judged):
            found = comparer.compare(old, new).findings
    except BrokenFile as error:
        # Naming another runtime is the way to repair one that never could load the files.
        if error.side != "old":
            raise
    if new.runtime.is_real and not comparer.has_compared(new):
        comparer.defects(new)
    return found


def about_runtimes(pair: Pair) -> Iterator[Note]:
    runtimes, (old, new) = pair.runtimes, pair.runtimes.proposed
    if error := runtimes.old_error:
        message = f"The target's runtime is unknown, so {new} reads both sides. {error.place}: {error.cause}"
        yield pair.note("runtime-broken", message, "runtime")
    pin = pair.after.pin
    if pin and not pin.runtime and not pair.edits_pin and old.is_real and not old.same_program(new):
        once_merged = replace(pair, before=pair.after)
        if once_merged.runtime_at_pin is None:
            message = (
                f"Nothing says what read the baseline of {pair.name}, so once this is merged {new} will. "
                f"If the weights were trained with {old}, add `runtime: {inline(str(old))}` to the baseline."
            )
            yield pair.note("baseline-runtime-moves", message, "baseline")


def moves_shared_runtime(change: Change, manifests: Manifests) -> bool:
    before, after = manifests.before.runtime, manifests.after.runtime
    keys = filter(None, (before, after))
    return (before is not None and before != after) or any(may_move_runtime(change, key.value) for key in keys)


def unfollowed_upgrade(change: Change, manifests: Manifests, pairs: Sequence[Pair]) -> Iterator[Note]:
    """One warning, however many lock files move and however many tokenizers that could affect."""
    for path in nearest_first(change.candidate.changes):
        moved = moved_transformers(change, path)
        if moved is None:
            continue
        if _has_unguarded_tokenizer(change, manifests, pairs):
            old, new, line = moved
            way = f"add `runtime: {inline(path)}` to {manifests.after.path}"
            if not manifests.after.tree:
                way = f"run `tokcompat init`, which writes `runtime: {inline(path)}`"
            elif change.checkout.runtime:
                way = f"drop --runtime, and keep `runtime: {inline(path)}` in {manifests.after.path}"
            message = (
                f"transformers goes from {old} to {new}, which can change IDs and prompts though no tokenizer file "
                f"changes. That was not checked. To check it, {way}."
            )
            yield Note("upgrade-not-checked", "warning", message, Location(path, line))
        return


def _has_unguarded_tokenizer(change: Change, manifests: Manifests, pairs: Sequence[Pair]) -> bool:
    is_overridden = change.checkout.runtime is not None
    unguarded = [pair.new for pair in pairs if is_overridden or not (pair.before.runtime or pair.after.runtime)]
    if not unguarded and not manifests.after.lists_tokenizers and not manifests.after.runtime:
        unguarded = [
            files_at(change.candidate, path) for path in every_tokenizer(change.candidate, manifests.before.exclude)
        ]
    return any(reads(TRANSFORMERS, files) for files in unguarded)
