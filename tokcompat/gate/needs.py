"""The runtimes that checking a repository may run."""

from __future__ import annotations

from collections.abc import Iterator

from tokcompat.core.runtime_spec import AUTO, RuntimeSpec
from tokcompat.gate.change import Change
from tokcompat.gate.copies import copy_files
from tokcompat.gate.manifests import read_manifests
from tokcompat.gate.pairing import listed_pairs
from tokcompat.gate.runtimes import resolve


def runtimes_needed(change: Change) -> Iterator[tuple[RuntimeSpec, str]]:
    """Each with what needs it: the working tree's, the target's and the baselines'."""
    manifests = read_manifests(change)
    if manifests.error and not manifests.is_edited:
        raise manifests.error
    if not manifests.after.entries:
        shared = manifests.after.runtime
        yield resolve(shared, change.candidate) if shared else AUTO, "any tokenizer"
    for pair in listed_pairs(change, manifests):
        runtimes = pair.runtimes
        if runtimes.new_error:
            raise runtimes.new_error
        specs = [*reversed(runtimes.proposed), *runtimes.judged]
        specs += [copy_files(copy, change.candidate, pair.new).runtime for copy in pair.after.copies]
        if pair.before.pin and pair.runtime_at_pin:
            specs.append(pair.runtime_at_pin)
        yield from ((spec, pair.name) for spec in specs)
