"""An entry and one of its copies to their disagreements: the new ones, and those that were there before."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

from tokcompat.core.errors import BrokenFile, CannotLoad
from tokcompat.core.findings import Finding, Location, Witness, fingerprint
from tokcompat.core.options import Options
from tokcompat.core.runtime_spec import RuntimeSpec
from tokcompat.core.source import Source
from tokcompat.handover import open_alone
from tokcompat.rules import copies
from tokcompat.rules.draft import Draft
from tokcompat.rules.evidence import Named, serialize
from tokcompat.rules.finishing import finish
from tokcompat.runtimes.pool import Pool
from tokcompat.views.case import Case
from tokcompat.views.loading import blaming, explaining_failures


class Copied(NamedTuple):
    entry: Source
    entry_runtime: RuntimeSpec
    copy: Source
    copy_runtime: RuntimeSpec


class Disagreements(NamedTuple):
    new: tuple[Finding, ...] = ()
    earlier: tuple[Finding, ...] = ()


def disagreements(now: Copied, before: Copied | None, changed: Sequence[Witness], options: Options) -> Disagreements:
    """`before` is `now` itself if neither changed. It is opened only once there is a disagreement to look for in it."""
    if options.progress:
        options.progress(f"Comparing {now.copy.path} under {now.copy_runtime} with its entry")
    with Pool(options) as pool:

        @cache
        def earlier() -> Case | CannotLoad | None:
            with suppress(BrokenFile):
                return _open(before, options, pool) if before else None
            return None

        case = _open(now, options, pool)
        if isinstance(case, CannotLoad):
            refused = (_refusal(now, case, options),)
            is_known = before is now or isinstance(earlier(), CannotLoad)
            return Disagreements(earlier=refused) if is_known else Disagreements(refused)
        new: list[Draft] = []
        known: list[Draft] = []
        with explaining_failures(pool, {"new": case.new}):
            for checks in _checks(now, case, changed):
                for draft, is_new in _sorted_out(checks, case, None if before is now else earlier):
                    (new if is_new else known).append(draft)
        return Disagreements(finish(new, case.new, options), finish(known, case.new, options))


def _open(copied: Copied, options: Options, pool: Pool) -> Case | CannotLoad:
    # Both programs start before either is waited for.
    for spec in (copied.entry_runtime, copied.copy_runtime):
        pool.runtime(spec)
    with blaming("new", copied.entry):
        entry = open_alone(copied.entry, copied.entry_runtime, pool)
    try:
        with blaming("new", copied.copy):
            return Case(entry, open_alone(copied.copy, copied.copy_runtime, pool), options, pool)
    except CannotLoad as refusal:
        return refusal


def _checks(copied: Copied, case: Case, changed: Sequence[Witness]) -> Iterator[list[copies.Check]]:
    """Within a list, a disagreement would also show in the checks that follow it."""
    only_renders = copied.copy is copied.entry and copied.copy_runtime.name == "minijinja"
    if not only_renders and all("vocabulary" not in side.own.unknown for side in (case.old, case.new)):
        cutting = partial(copies.of_cutting, changed=changed)
        yield [copies.of_tokens, copies.of_conversion, cutting, copies.of_framing, copies.of_decoding]
    yield [copies.of_prompts]


def _sorted_out(
    checks: Sequence[copies.Check], case: Case, earlier: Callable[[], Case | CannotLoad | None] | None
) -> Iterator[tuple[Draft, bool]]:
    """Each disagreement up to the first new one, with whether it is new."""
    for check in checks:
        found = check(case, None)
        if found is None:
            continue
        new = None
        if earlier:
            then = earlier()
            new = check(case, then) if isinstance(then, Case) else found
        yield new or found, new is not None
        if new:
            return


def _refusal(copied: Copied, refusal: CannotLoad, options: Options) -> Finding:
    rule, path = copies.COPY_DISAGREES, copied.copy.path
    verdict = options.rules.get(rule.id, rule.verdict)
    return Finding(
        rule.id,
        verdict,
        f"{copies.described(path, copied.copy_runtime)} does not load: {refusal.reason}.",
        rule.action,
        fingerprint(options.name, rule.id, serialize(Named(f"{path} {copied.copy_runtime.name}", refusal.reason))),
        Location(path),
        defects=(rule.id,) if verdict else (),
    )
