"""Opens an entry and one of its copies, and sorts their disagreements into new ones and those that the target has.

The checks in rules/agreement.py run both sides. What no output shows, such as a config's keys, is found by reading the
copy as if it were a new version of the entry.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from tokcompat.analysis.finishing import finding_at, finish
from tokcompat.analysis.opening import blaming, open_alone, open_template
from tokcompat.analysis.running import explaining_failures
from tokcompat.core.contract import Bundle
from tokcompat.core.errors import BrokenFile, CannotLoad
from tokcompat.core.findings import Finding, Location, Witness
from tokcompat.core.fingerprints import Named
from tokcompat.core.names import CALLERS_CONFIGS
from tokcompat.core.options import Options
from tokcompat.core.runtime_spec import RuntimeSpec
from tokcompat.core.source import Source
from tokcompat.formats.lone_template import is_lone_template
from tokcompat.formats.side_files import CONFIG, GENERATION_CONFIG, MODEL_CONFIG, PROCESSOR_CONFIG
from tokcompat.rules import (
    agreement,
    framing,
    leftovers,
    readers,
    registry,
    roles,
    settings,
    special_token_flaws,
    templates,
)
from tokcompat.rules.rule import Cause, Draft, drafts_of
from tokcompat.runtimes.case import Case
from tokcompat.runtimes.pool import Pool

# Every program, or the code that calls it, obeys what these compare.
_SETTINGS = (roles.check, framing.check_length, special_token_flaws.check, settings.check_configs)
# An export may be saved by another release, under another class. Its outputs show whether that matters.
_OF_SAVING = (readers.READER_TOO_OLD, settings.CLASS_CHANGED)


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
    """`before` is the pair on the target, and `now` itself if neither changed. It is opened only once there is a
    disagreement to look for in it. `changed` shows what the change does to the entry."""
    if options.progress:
        options.progress(f"Comparing {now.copy.path} under {now.copy_runtime} with its entry")
    case = _open(now, options, pool)

    @cache
    def on_target() -> Case | CannotLoad | None:
        with suppress(BrokenFile):
            return case if before is now else before and _open(before, options, pool)
        return None

    if isinstance(case, CannotLoad):
        path = now.copy.path
        message = f"{agreement.described(path, now.copy_runtime)} does not load: {case.reason}."
        evidence = Named(f"{path} {now.copy_runtime.name}", case.reason)
        refused = (finding_at(Location(path), agreement.COPY_DISAGREES, message, evidence, options),)
        return Disagreements(earlier=refused) if isinstance(on_target(), CannotLoad) else Disagreements(refused)
    new, earlier, quirks = list[Draft](), list[Draft](), list[Draft]()
    in_files = _in_files(now, case, before.copy.files if before else ())
    changed = (*changed, *in_files.witnesses)
    cutting, prompts = partial(agreement.of_cutting, changed=changed), partial(agreement.of_prompts, changed=changed)
    around_text = agreement.of_framing, agreement.of_decoding, agreement.of_stopping
    of_text = (agreement.of_tokens, agreement.of_conversion, cutting, *around_text) if _cuts_text(now, case) else ()
    with explaining_failures(pool, {"new": case.new}):
        for check in (*of_text, agreement.of_own_flaws, prompts, agreement.of_template_file):
            # One cause would show in each of the checks of text.
            found = None if new and check in of_text else check(case, None)
            if found is None:
                continue
            then = on_target()
            if isinstance(then, Case):
                fresh = None if then is case else check(case, then)
                (new if fresh else earlier).append(fresh or found)
            elif check is cutting and case.new.runtime:
                fresh = cutting(case, None, by_files=replace(case, new=pool.load(now.copy)))
                (new if fresh else quirks).append(fresh or found)
            else:
                new.append(found)
        stated = list(in_files.certain)
        # Where text is cut differently, the files' other differences would only repeat that.
        if before and before is not now and not new:
            stated += [*in_files.if_new, *_brought_into_conversion(case, before.entry, before.copy)]
        found = fresh = agreement.of_settings(in_files.certain)
        if stated and before and isinstance(then := on_target(), Case):
            known = in_files if then is case else _in_files(before, then)
            fresh = agreement.of_settings(stated, (*known.certain, *known.if_new))
        (new if fresh else earlier).extend(filter(None, [fresh or found]))
    worded = (map(partial(agreement.about_copy, case), drafts) for drafts in (new, earlier, quirks))
    return Disagreements(*(finish(drafts, case.new, options) for drafts in worded))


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


def _cuts_text(copied: Copied, case: Case) -> bool:
    """Whether both sides have a vocabulary, and the copy is more than the entry's files under a template engine."""
    entry, copy = case.old, case.new
    if copied.copy is copied.entry and copy.runtime and copy.runtime.traits.only_renders:
        return False
    return not any(is_lone_template(each.source) or "vocabulary" in each.own.unknown for each in (entry, copy))


class _InFiles(NamedTuple):
    # No faithful export has one of these.
    certain: Sequence[Draft] = ()
    # An export may have these from the start, so they count only when a change brings them.
    if_new: Sequence[Draft] = ()
    # Inputs on which the files differ, for the real programs to try.
    witnesses: Sequence[Witness] = ()


def _in_files(copied: Copied, opened: Case, had: Container[str] = ()) -> _InFiles:
    """What the rules find when they compare the copy's files with the entry's. `had` names the copy's earlier files."""
    entry, copy = opened.old, opened.new
    if copied.copy is copied.entry:
        return _InFiles()
    if is_lone_template(entry.source) or is_lone_template(copy.source):
        return _InFiles(witnesses=_witnesses(_tried(opened, templates_only=True)))
    case = replace(opened, old=_as_filed(opened, entry, copy.source), new=_as_filed(opened, copy, entry.source, had))
    if copy.has_one_reader and copy.effective.reader_name != "tokenizers":
        # Only that library obeys the truncation and padding that a tokenizer.json stores.
        unstated = replace(case.new.own, unknown=case.new.own.unknown | {"length"})
        case = replace(case, new=replace(case.new, own=unstated))
    is_converted = not case.own.same_format
    stated = [draft for check in _SETTINGS for draft in check(case) if draft.rule.verdict]
    found = _tried(case, templates_only=is_converted)
    # The sweeps run only the main vocabulary file.
    unswept = [each for each in found if _shows_in_no_sweep(each) or each.spot.file in case.new.companions]
    others = [] if copy.has_one_reader else [each for each in unswept if each.rule.verdict]
    certain = [] if is_converted else [draft for draft in stated if not draft.unproven]
    return _InFiles(certain, [draft for draft in (*stated, *others) if draft not in certain], _witnesses(found))


def _brought_into_conversion(opened: Case, entry_before: Source, copy_before: Source) -> list[Draft]:
    """Drafts for the keys that only the copy's format has. These are compared with the copy on the target."""
    pool, entry, copy = opened.pool, opened.old, opened.new
    if entry.own.format == copy.own.format or is_lone_template(copy.source):
        return []
    with suppress(BrokenFile):
        case = replace(opened, old=pool.load(copy_before, runs_soon=False), new=pool.load(copy.source, runs_soon=False))
        of_keys = drafts_of(leftovers.check(case)) if case.own.same_format else []
        if agreement.stops_worse(opened, case.old):
            return [*of_keys, *(roles.check(case) if copy.stop_strings else ())]
        # A program shows what the other keys do. Under builtin, only a new vocabulary in the entry explains them.
        if not copy.has_one_reader and pool.load(entry_before, runs_soon=False).own.data == entry.own.data:
            unproven = [each for each in _tried(case, False) if each.unproven and _shows_in_no_sweep(each)]
            return unproven or [each for each in of_keys if each.rule is not roles.STOP_IDS_CHANGED]
    return []


def _as_filed(case: Case, side: Bundle, other: Source, had: Container[str] = ()) -> Bundle:
    """The side as builtin reads it. An export need not carry every config, so it borrows those that it lacks."""
    source = side.source
    names = {CONFIG, MODEL_CONFIG, PROCESSOR_CONFIG, *CALLERS_CONFIGS}
    # Without a generation config, generation obeys config.json.
    names |= set() if MODEL_CONFIG in source.files else {GENERATION_CONFIG}
    lent = {name: other.files[name] for name in names & other.files.keys() if name not in had}
    if source.only is None and side.own.format != "GGUF":
        source = replace(source, files={**lent, **source.files})
    if side.effective.shows_unstated or source.files.keys() != side.source.files.keys():
        # A class may keep its vocabulary in a form that only transformers reads.
        with suppress(BrokenFile):
            return case.pool.load(source, runs_soon=False)
    return side


def _tried(case: Case, templates_only: bool) -> list[Draft]:
    # A copy may hold what only its own program can run, such as a template for that engine.
    with suppress(BrokenFile), explaining_failures(case.pool, {"new": case.new}):
        if templates_only:
            return drafts_of(templates.check(case))
        found = drafts_of(registry.compare_files(case))
        of_companions = list(agreement.of_companions(case, found, registry.compare_files))
        return [*found, *of_companions, *leftovers.follow_up(case, found)]
    return []


def _shows_in_no_sweep(draft: Draft) -> bool:
    is_of_text = draft.rule.reports & Cause.VOCABULARY or (draft.rule.reports & Cause.CUTTING and not draft.unproven)
    is_of_prompts = draft.rule is templates.CHAT_TEMPLATE_CHANGED or (draft.witness and draft.witness.kind == "chat")
    return not (is_of_text or is_of_prompts or draft.rule.defect or draft.rule in _OF_SAVING)


def _witnesses(drafts: list[Draft]) -> tuple[Witness, ...]:
    return tuple(witness for draft in drafts for witness in (draft.witness, *draft.more_witnesses) if witness)
