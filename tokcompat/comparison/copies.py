"""An entry and one of its copies to their disagreements: the new ones, and those that were there before."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from tokcompat.comparison.copy_settings import Differences, brought_into_conversion, differences
from tokcompat.comparison.lone_templates import open_template
from tokcompat.comparison.opening import open_alone
from tokcompat.core.contract import Bundle
from tokcompat.core.errors import BrokenFile, CannotLoad
from tokcompat.core.findings import Finding, Location, Witness, fingerprint
from tokcompat.core.options import Options
from tokcompat.core.runtime_spec import RuntimeSpec
from tokcompat.core.source import Source
from tokcompat.formats.lone_template import is_lone_template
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
    """The new ones, which block; those that the target has; and a program's quirks with files that are faithful."""

    new: tuple[Finding, ...] = ()
    earlier: tuple[Finding, ...] = ()
    quirks: tuple[Finding, ...] = ()


def disagreements(
    now: Copied, before: Copied | None, changed: Sequence[Witness], pool: Pool, options: Options
) -> Disagreements:
    """`before` is `now` itself if neither changed. It is opened only once there is a disagreement to look for in it."""
    if options.progress:
        options.progress(f"Comparing {now.copy.path} under {now.copy_runtime} with its entry")
    case = _open(now, options, pool)

    @cache
    def on_target() -> Case | CannotLoad | None:
        with suppress(BrokenFile):
            return case if before is now else before and _open(before, options, pool)
        return None

    if isinstance(case, CannotLoad):
        refused = (_refusal(now, case, options),)
        return Disagreements(earlier=refused) if isinstance(on_target(), CannotLoad) else Disagreements(refused)
    new, earlier, quirks = list[Draft](), list[Draft](), list[Draft]()
    in_files = _in_files(now, case, before)
    changed = (*changed, *in_files.witnesses)
    cutting, prompts = partial(copies.of_cutting, changed=changed), partial(copies.of_prompts, changed=changed)
    of_text = (
        copies.of_tokens,
        copies.of_conversion,
        cutting,
        copies.of_framing,
        copies.of_decoding,
        copies.of_stopping,
    )
    with explaining_failures(pool, {"new": case.new}):
        for check in (*(of_text if _cuts_text(now, case) else ()), copies.of_ids, prompts, copies.of_template_file):
            # One cause would show in each of the checks of text.
            found = None if new and check in of_text else check(case, None)
            if found is None:
                continue
            then = on_target()
            if isinstance(then, Case):
                fresh = None if then is case else check(case, then)
                (new if fresh else earlier).append(fresh or found)
            elif check is cutting and case.new.judge:
                fresh = cutting(case, None, by_files=replace(case, new=pool.load(now.copy)))
                (new if fresh else quirks).append(fresh or found)
            else:
                new.append(found)
        stated = list(in_files.certain)
        # Where text is cut differently, the files' other differences would only repeat that.
        if before and before is not now and not new:
            stated += [*in_files.if_new, *brought_into_conversion(case, before.entry, before.copy)]
        if stated and before and isinstance(then := on_target(), Case):
            known = in_files if then is case else _in_files(before, then, None)
            fresh = copies.of_settings(case, stated, (*known.certain, *known.if_new))
            (new if fresh else earlier).extend(filter(None, [fresh or copies.of_settings(case, in_files.certain, ())]))
        elif found := copies.of_settings(case, in_files.certain, ()):
            new.append(found)
    return Disagreements(*(finish(drafts, case.new, options) for drafts in (new, earlier, quirks)))


def _open(copied: Copied, options: Options, pool: Pool) -> Case | CannotLoad:
    # Both programs start before either is waited for.
    for spec in (copied.entry_runtime, copied.copy_runtime):
        pool.runtime(spec)
    tokenizers = [source for source in (copied.entry, copied.copy) if not is_lone_template(source)]

    def opened(source: Source, runtime: RuntimeSpec) -> Bundle:
        with blaming("new", source):
            if len(tokenizers) == 2:
                return open_alone(source, runtime, pool)
            return open_template(source, next(iter(tokenizers), None), runtime, pool)

    entry = opened(copied.entry, copied.entry_runtime)
    try:
        return Case(entry, opened(copied.copy, copied.copy_runtime), options, pool)
    except CannotLoad as refusal:
        return refusal


def _in_files(copied: Copied, case: Case, before: Copied | None) -> Differences:
    if copied.copy is copied.entry:
        return Differences()
    return differences(case, before.copy.files if before else ())


def _cuts_text(copied: Copied, case: Case) -> bool:
    only_renders = copied.copy is copied.entry and copied.copy_runtime.name == "minijinja"
    sides = (case.old, case.new)
    return not only_renders and not any(
        is_lone_template(each.source) or "vocabulary" in each.own.unknown for each in sides
    )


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
