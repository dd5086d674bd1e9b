"""Two sources to a comparison. The rules are imported late, while the library is loading the new side."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from tokcompat.analysis.opening import blaming, open_as_it_stands, open_both
from tokcompat.core.errors import CannotLoad
from tokcompat.core.findings import Comparison
from tokcompat.core.options import Options
from tokcompat.core.source import Source
from tokcompat.formats.lone_template import is_lone_template
from tokcompat.runtimes.child import Children
from tokcompat.runtimes.pool import Pool


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Parsing makes a million small objects and no cycles, and the collector would walk them again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


# As a decorator it ends only once both sides are freed, so the collector has nothing to catch up on.
@_collector_paused()
def compare(old: Source, new: Source, options: Options, children: Children | None = None) -> Comparison:
    """Raises a TokcompatError, with its `side` set, if either tokenizer cannot be read or run."""
    with Pool(options, children) as pool:
        if old.is_server or new.is_server:
            from tokcompat.analysis.serving import against_a_server

            return against_a_server(old, new, options, pool)
        try:
            sides = open_both(old, new, options, pool)
        except CannotLoad as refusal:
            from tokcompat.analysis import changes, upgrades

            is_lone = is_lone_template(old) or is_lone_template(new)
            if refusal.side == "old" or is_lone or not upgrades.is_upgrade(options):
                raise
            return upgrades.refused(refusal, old, new, options, pool, changes.by_the_rules)
        from tokcompat.analysis import changes

        return changes.between(*sides, options, pool)


@_collector_paused()
def lint(
    source: Source, options: Options, children: Children | None = None, looks_for_flaws: bool = True
) -> Comparison:
    """The flaws of a tokenizer that has nothing to be compared with. Raises unless it loads and runs."""
    with Pool(options, children) as pool, blaming("new", source):
        side = open_as_it_stands(source, options, pool)
        from tokcompat.analysis import flaws

        return flaws.as_it_stands(side, options, pool, looks_for_flaws)
