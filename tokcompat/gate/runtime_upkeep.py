"""The runtimes that `init` and `pin` write."""

from __future__ import annotations

from contextlib import suppress

from tokcompat.core.errors import BrokenFile, TokcompatError
from tokcompat.core.runtime_spec import AUTO
from tokcompat.formats import side_files
from tokcompat.gate.change import Change
from tokcompat.gate.files import TokenizerFiles
from tokcompat.gate.locks import nearest_first, pinned_in
from tokcompat.gate.pins import pinned_snapshot
from tokcompat.gate.runtimes import runtime_of
from tokcompat.gate.served import files_of
from tokcompat.manifest.model import Entry, Pin
from tokcompat.runtimes.builtin.classes import has_custom_code
from tokcompat.runtimes.locks import is_lock_file
from tokcompat.sources.snapshot import Snapshot


def lock_to_follow(snapshot: Snapshot) -> str | None:
    for path in nearest_first(snapshot.walk()):
        with suppress(BrokenFile):
            pinned_in(snapshot, path)
            return path
    return None


def own_runtime(files: TokenizerFiles) -> str | None:
    """transformers would have to run a tokenizer's custom code, so such a one cannot share it."""
    with suppress(TokcompatError):
        return str(AUTO) if has_custom_code(side_files.read_all(files.source)) else None
    return None


def runtime_to_pin(change: Change, entry: Entry, pinned: Snapshot | None) -> str | None:
    """What a baseline at that commit has to state. Nothing, where its lock file says the same as today's."""
    files = files_of(change.candidate, entry)
    current = runtime_of(change, entry.runtime, change.candidate, files)
    if pinned and entry.runtime and is_lock_file(entry.runtime.value):
        with suppress(BrokenFile):
            if runtime_of(change, entry.runtime, pinned, files).same_program(current):
                return None
    return str(current) if current.is_real else None


def has_current_runtime(change: Change, entry: Entry, pin: Pin) -> bool:
    stated = pin.runtime.value if pin.runtime else None
    pinned = None if pin.kind == "hub" else pinned_snapshot(pin, change.target)
    return stated == runtime_to_pin(change, entry, pinned)
