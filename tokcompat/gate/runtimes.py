"""Which program judges a change to a tokenizer's files. A change cannot choose a milder one for itself."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from tokcompat.core.errors import BrokenFile
from tokcompat.core.runtime_spec import AUTO, RuntimeSpec, parse_runtime
from tokcompat.gate.change import Change
from tokcompat.gate.dependencies import installed_by
from tokcompat.gate.files import TokenizerFiles
from tokcompat.gate.pins import pinned_snapshot
from tokcompat.manifest.model import Pin, RuntimeKey
from tokcompat.runtimes.releases import why_unpublished
from tokcompat.sources.names import is_runtime_file
from tokcompat.sources.snapshot import Snapshot


class Judges(NamedTuple):
    # What reads the target's files, and the candidate's.
    old: RuntimeSpec = AUTO
    new: RuntimeSpec = AUTO
    # Changed files must pass under each of these too: a file's other releases, and a key that the target lacks.
    others: Sequence[RuntimeSpec] = ()
    # Why the candidate's key comes to nothing.
    error: BrokenFile | None = None


def choose(
    change: Change, before: RuntimeKey | None, after: RuntimeKey | None, old: TokenizerFiles, new: TokenizerFiles
) -> Judges:
    """Editing the key is a change of runtime. Adding or dropping it is none, so the target's terms then stand."""
    try:
        proposed = programs_of(change, after, change.candidate, new)
    except BrokenFile as error:
        return Judges(error=error)
    with suppress(BrokenFile):
        earlier = programs_of(change, before, change.target, old)
        *others, later = proposed if before and after else programs_of(change, before, change.candidate, new)
        return Judges(earlier[-1], later, [*others, *(proposed if after and not before else ())])
    return Judges(others=proposed if after else ())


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
