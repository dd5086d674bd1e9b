"""What the entry's own rules find when they compare its files with a copy's: all that no output of text shows."""

from __future__ import annotations

from collections.abc import Container
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from tokcompat.core.contract import Bundle
from tokcompat.core.errors import BrokenFile
from tokcompat.core.findings import Witness
from tokcompat.core.source import Source
from tokcompat.formats.lone_template import is_lone_template
from tokcompat.formats.side_files import CONFIG, GENERATION_CONFIG, MODEL_CONFIG, PROCESSOR_CONFIG
from tokcompat.rules import (
    companions,
    configs,
    copies,
    extras,
    file_checks,
    leftovers,
    length,
    readers,
    roles,
    setting_flaws,
    settings,
    templates,
)
from tokcompat.rules.draft import Draft, drafts_of
from tokcompat.rules.rule import Cause
from tokcompat.sources.names import CALLERS_CONFIGS
from tokcompat.views.case import Case
from tokcompat.views.loading import explaining_failures

# Every program, or the code that calls it, obeys what these compare.
_SETTINGS = (roles, length, setting_flaws, configs)
# An export may be saved by another release, under another class. Its outputs show whether that matters.
_OF_SAVING = (readers.READER_TOO_OLD, settings.CLASS_CHANGED)


class Differences(NamedTuple):
    # No faithful export has one of these.
    certain: tuple[Draft, ...] = ()
    # An export may have these from the start, so they count only when a change brings them.
    if_new: tuple[Draft, ...] = ()
    # Inputs on which the files differ, for the real programs to try.
    witnesses: tuple[Witness, ...] = ()


def differences(opened: Case, had: Container[str] = ()) -> Differences:
    """`opened` holds the entry and the copy in their runtimes. `had` names the copy's files on the target."""
    entry, copy = opened.old, opened.new
    if is_lone_template(entry.source) or is_lone_template(copy.source):
        return Differences(witnesses=_witnesses(_tried(opened, templates_only=True)))
    case = replace(opened, old=_as_filed(opened, entry, copy.source), new=_as_filed(opened, copy, entry.source, had))
    if copy.is_judged_alone and copy.effective.reader_name != "tokenizers":
        # Only that library obeys the truncation and padding that a tokenizer.json stores.
        unstated = replace(case.new.own, unknown=case.new.own.unknown | {"length"})
        case = replace(case, new=replace(case.new, own=unstated))
    is_converted = not case.own.same_format
    stated = [draft for topic in _SETTINGS for draft in drafts_of(topic.check(case, ())) if draft.rule.verdict]
    found = _tried(case, templates_only=is_converted)
    # The sweeps run only the main vocabulary file.
    unswept = [each for each in found if _shows_in_no_sweep(each) or each.spot.file in case.new.companions]
    others = [] if copy.is_judged_alone else [each for each in unswept if each.rule.verdict]
    certain = [] if is_converted else [draft for draft in stated if not draft.unproven]
    return Differences(
        tuple(certain),
        tuple(draft for draft in (*stated, *others) if draft not in certain),
        _witnesses(found),
    )


def brought_into_conversion(opened: Case, entry_before: Source, copy_before: Source) -> list[Draft]:
    """Another format has keys that the entry's lacks, so the rules compare those with the copy on the target."""
    pool, entry, copy = opened.pool, opened.old, opened.new
    if entry.own.format == copy.own.format or is_lone_template(copy.source):
        return []
    with suppress(BrokenFile):
        case = replace(opened, old=pool.load(copy_before, runs_soon=False), new=pool.load(copy.source, runs_soon=False))
        of_keys = drafts_of(extras.check(case, ())) if case.own.same_format else []
        if copies.stops_worse(opened, case.old):
            return of_keys
        # A program shows what the other keys do. Under builtin, only a new vocabulary in the entry explains them.
        if not copy.is_judged_alone and pool.load(entry_before, runs_soon=False).own.data == entry.own.data:
            unproven = [each for each in _tried(case, False) if each.unproven and _shows_in_no_sweep(each)]
            return unproven or [each for each in of_keys if each.rule is not roles.STOP_IDS_CHANGED]
    return []


def _as_filed(case: Case, side: Bundle, other: Source, had: Container[str] = ()) -> Bundle:
    """Both sides are read alike, by builtin. An export need not carry every config, so it borrows those it lacks."""
    source = side.source
    names = {CONFIG, MODEL_CONFIG, PROCESSOR_CONFIG, *CALLERS_CONFIGS}
    # Without a generation config, generation obeys config.json.
    names |= set() if MODEL_CONFIG in source.files else {GENERATION_CONFIG}
    lent = {name: other.files[name] for name in names & other.files.keys() if name not in had}
    if source.only is None and side.own.format != "GGUF":
        source = replace(source, files={**lent, **source.files})
    if side.effective.run_by or source.files.keys() != side.source.files.keys():
        # A class may keep its vocabulary in a form that only transformers reads.
        with suppress(BrokenFile):
            return case.pool.load(source, runs_soon=False)
    return side


def _tried(case: Case, templates_only: bool) -> list[Draft]:
    # A copy may hold what only its own program can run, such as a template for that engine.
    with suppress(BrokenFile), explaining_failures(case.pool, {"new": case.new}):
        if templates_only:
            return drafts_of(templates.check(case, ()))
        found = drafts_of(file_checks.run(case))
        return [*found, *companions.check(case, found), *leftovers.check(case, found)]
    return []


def _shows_in_no_sweep(draft: Draft) -> bool:
    is_of_text = draft.rule.reports & Cause.VOCABULARY or (draft.rule.reports & Cause.CUTTING and not draft.unproven)
    is_of_prompts = draft.rule is templates.CHAT_TEMPLATE_CHANGED or (draft.witness and draft.witness.kind == "chat")
    return not (is_of_text or is_of_prompts or draft.rule.defect or draft.rule in _OF_SAVING)


def _witnesses(drafts: list[Draft]) -> tuple[Witness, ...]:
    return tuple(witness for draft in drafts for witness in (draft.witness, *draft.more_witnesses) if witness)
