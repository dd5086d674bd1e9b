"""Which program reads each side of a pair. A change cannot choose a milder judge for itself."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatch
from typing import NamedTuple

from tokcompat.core.errors import BrokenFile, TokcompatError
from tokcompat.core.findings import Location
from tokcompat.core.runtime_spec import AUTO, RuntimeSpec, parse_runtime
from tokcompat.gate.change import Change
from tokcompat.gate.files import TokenizerFiles
from tokcompat.gate.locks import pinned_in, pins_in
from tokcompat.gate.pins import pinned_snapshot
from tokcompat.manifest.model import Pin, RuntimeKey
from tokcompat.runtimes.locks import is_lock_file
from tokcompat.sources.names import is_template_name
from tokcompat.sources.snapshot import Snapshot

# A program reads a tokenizer that has one of these files. Those that are not listed read any.
_READS = {
    "transformers": ("*tokenizer.json", "tokenizer_config.json", "config.json"),
    "tokenizers": ("*tokenizer.json",),
    "transformers.js": ("*tokenizer.json",),
    "mistral-common": ("*tekken*.json", "*.model", "*.model.*"),
    "llama.cpp": ("*.gguf",),
}


class Sides(NamedTuple):
    old: RuntimeSpec
    new: RuntimeSpec

    def same_programs(self, other: Sides) -> bool:
        return self.old.same_program(other.old) and self.new.same_program(other.new)


class Runtimes(NamedTuple):
    # The key that the change is judged by, and what it comes to.
    key: RuntimeKey | None
    judged: Sides
    # What the candidate's own key comes to. Where that is something else, it has to pass as well.
    proposed: Sides
    # Why the target's key comes to nothing, which this change may repair; and why the candidate's does.
    old_error: BrokenFile | None = None
    new_error: TokcompatError | None = None


def choose(
    change: Change, before: RuntimeKey | None, after: RuntimeKey | None, old: TokenizerFiles, new: TokenizerFiles
) -> Runtimes:
    try:
        proposed = runtime_of(change, after, change.candidate, new)
    except TokcompatError as error:
        return Runtimes(before, Sides(AUTO, AUTO), Sides(AUTO, AUTO), new_error=error)
    if before is None and after and _is_pinned(after, change.target):
        # The target has that lock file, so it is known what reads the files there.
        before = after
    as_named = Sides(proposed, proposed)
    if before is None and after:
        # Naming a runtime for the first time is no upgrade. But it does not get to judge a change by itself.
        if old.same_as(new) or not old.holds_tokenizer:
            return Runtimes(after, as_named, as_named)
        unnamed = Sides(runtime_of(change, None, change.target, old), runtime_of(change, None, change.candidate, new))
        return Runtimes(None, unnamed, as_named)
    try:
        earlier = runtime_of(change, before, change.target, old)
    except BrokenFile as error:
        return Runtimes(after, as_named, as_named, old_error=error)
    except TokcompatError as error:
        return Runtimes(before, as_named, as_named, new_error=error)
    is_followed = before != after and before and _is_pinned(before, change.candidate)
    judged = Sides(earlier, runtime_of(change, before, change.candidate, new) if is_followed else proposed)
    also = Sides(earlier, proposed) if after else judged
    return Runtimes(before, _at_the_moved_line(change, judged), _at_the_moved_line(change, also))


def runtime_of(change: Change, key: RuntimeKey | None, snapshot: Snapshot, files: TokenizerFiles) -> RuntimeSpec:
    """An entry's runtime. The command line's comes before the manifest's."""
    given = change.checkout.runtime
    if given and reads(given, files):
        return given
    spec = resolve(key, snapshot) if key else AUTO
    return AUTO if key and key.is_shared and not reads(spec, files) else spec


def resolve(key: RuntimeKey, snapshot: Snapshot) -> RuntimeSpec:
    if is_lock_file(key.value):
        return pinned_in(snapshot, key.value)
    return replace(parse_runtime(key.value, allow_python=False), origin=key.place)


def reads(spec: RuntimeSpec, files: TokenizerFiles) -> bool:
    """By names alone. A model on the Hub is taken to be in the usual format, and a lone template is run with one."""
    is_template = files.only and is_template_name(files.only)
    names = list(files.by_name) if files.members and not is_template else ["tokenizer.json"]
    if any(name.endswith(".gguf") for name in names):
        # A folder of GGUF files often keeps the original's config.json beside them.
        names = [name for name in names if name != "config.json"]
    return spec.name not in _READS or any(fnmatch(name, each) for name in names for each in _READS[spec.name])


def at_pin(
    change: Change, pin: Pin, key: RuntimeKey | None, holder: Snapshot, files: TokenizerFiles
) -> RuntimeSpec | None:
    """What read a baseline's files, if that is on record: its own key, or the lock file at the pinned commit."""
    if pin.runtime:
        return resolve(pin.runtime, pinned_snapshot(pin, holder))
    if pin.kind == "git" and key and _is_pinned(key, then := pinned_snapshot(pin, holder)):
        return runtime_of(change, key, then, files)
    return None


def _is_pinned(key: RuntimeKey, snapshot: Snapshot) -> bool:
    """Whether the key names a lock file that pins a release there."""
    with suppress(BrokenFile):
        return is_lock_file(key.value) and bool(pinned_in(snapshot, key.value))
    return False


def _at_the_moved_line(change: Change, sides: Sides) -> Sides:
    """Where a lock file moves tokenizers alone, findings point at that pin."""
    old, new = sides
    if old.version != new.version or old.tokenizers == new.tokenizers or not (new.tokenizers and new.origin):
        return sides
    line = pins_in(change.candidate, new.origin.path)["tokenizers"].line
    return Sides(old, replace(new, origin=Location(new.origin.path, line)))
