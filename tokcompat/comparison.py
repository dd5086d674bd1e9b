"""Two sources to a comparison: load both, run the flow and the rules, and finish their drafts."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from tokcompat.core.contract import Bundle
from tokcompat.core.errors import BrokenFile
from tokcompat.core.findings import Comparison, Finding
from tokcompat.core.options import Options
from tokcompat.core.source import Source
from tokcompat.formats.inventory import is_foreign
from tokcompat.impact import costs
from tokcompat.rules import (
    chat_flaws,
    companions,
    configs,
    conversion,
    coverage,
    decoding,
    emep,
    extras,
    files,
    flags,
    framing,
    gguf,
    id_flaws,
    length,
    merges,
    model,
    readers,
    roles,
    scores,
    setting_flaws,
    settings,
    stages,
    tekken,
    templates,
    vocabulary,
)
from tokcompat.rules.catalog import RULES
from tokcompat.rules.draft import Draft
from tokcompat.rules.finishing import finish
from tokcompat.rules.unchecked import no_longer_stated, not_compared
from tokcompat.runtimes.builtin.refusals import reject_new_refusals
from tokcompat.runtimes.pool import Pool
from tokcompat.runtimes.worker import PANICS
from tokcompat.templates.rendering import read_template
from tokcompat.views.case import Case
from tokcompat.views.loading import blaming, cannot_run, explaining_failures, try_out
from tokcompat.views.renumbering import is_renumbering

# Each needs only the two tokenizers. The rules further down also need to know what these found.
_RULES = (
    vocabulary,
    merges,
    scores,
    model,
    stages,
    flags,
    roles,
    framing,
    decoding,
    length,
    extras,
    gguf,
    tekken,
    settings,
    files,
    templates,
    readers,
    id_flaws,
    setting_flaws,
)


def compare(old: Source, new: Source, options: Options) -> Comparison:
    """Raises a TokcompatError, with its `side` set, if either tokenizer cannot be read or run."""
    with _collector_paused(), Pool() as pool:
        if options.progress:
            options.progress("Loading both tokenizers")
        with blaming("new", new):
            candidate = pool.load(new)
        with blaming("old", old):
            reference = pool.load(old, runs_soon=False)
        case = Case(reference, candidate, options, pool)
        with explaining_failures(pool, {"old": reference, "new": candidate}):
            if is_renumbering(case.own):
                pool.renumber(reference.own, candidate.own, case.own.tokens.new_id_of)
            pool.engine(reference.own)
            flow, outcome = emep.analyze(case)
            # Indexed now, while the library is still loading and there is nothing else to do.
            _ = case.own.old.tokens, case.own.new.tokens
            _require_running(case)
            drafts, swept = _strict(case) if options.profile == "strict" else ([], None)
            impact, growth = costs.measure(case, drafts)
            drafts += [draft for draft in (outcome, growth) if draft]
        return Comparison(
            finish(drafts, candidate, options), flow, not_compared(case), swept, impact, no_longer_stated(case)
        )


def validate(source: Source, options: Options) -> tuple[Finding, ...]:
    """The defects of a tokenizer that has nothing to be compared with. Raises unless it loads and runs."""
    with Pool() as pool, blaming("new", source):
        bundle = pool.load(source)
        for error in filter(None, bundle.unread.values()):
            raise error
        with explaining_failures(pool, {"new": bundle}):
            for contract in (bundle.own, *bundle.companions.values()):
                if panics := [
                    each
                    for each in try_out(bundle, pool, contract)
                    if each[1] in PANICS and not contract.library.has_one_pattern
                ]:
                    raise cannot_run(bundle, contract, *panics[0])
            for template in (bundle.templates or {}).values():
                read_template(pool, bundle, template, {}, strict=True)
            if options.profile != "strict":
                return ()
            alone = Case(replace(bundle, companions={}), bundle, options, pool)
            drafts = [*id_flaws.brought_in(None, bundle), *companions.check(alone, [], _file_rules)]
        return finish((draft for draft in drafts if RULES[draft.rule].defect), bundle, options)


def _require_running(case: Case) -> None:
    """A version bump can declare any finding, so a candidate that newly fails has to be an error."""
    old, new, pool = case.old, case.new, case.pool
    with blaming("new", new.source):
        reject_new_refusals(old, new)
        _require_same_files_readable(old, new)
        for contract in (new.own, *new.companions.values()):
            before = old.own if contract is new.own else old.companions.get(contract.file)
            if contract is not new.own and before and companions.is_unchanged(before, contract):
                continue
            refused = try_out(new, pool, contract)
            with blaming("old", old.source):
                refused_before = try_out(old, pool, before) if refused and before else []
            if refused and not refused_before:
                raise cannot_run(new, contract, *refused[0])
    pool.engine(old.own).wait_until_loaded()


def _require_same_files_readable(old: Bundle, new: Bundle) -> None:
    files = new.source.files
    for name, error in new.unread.items():
        before = old.source.files.get(name)
        if error and (before is None or before.lfs_oid != files[name].lfs_oid):
            raise error
    loaded = {new.own.file, *new.companions, *new.opaque, *new.unread}
    for name in {old.own.file, *old.companions} & files.keys() - loaded:
        is_lost = name in old.companions and files[name].header_in_reach
        if is_lost or is_foreign(new.source, name):
            cause = "The file is no longer in a known tokenizer format."
            raise BrokenFile(cause, "Restore it, or delete it.", files[name].path)


def _strict(case: Case) -> tuple[list[Draft], str | None]:
    drafts = _file_rules(case)
    sweep = conversion.sweep(case, drafts)
    drafts += sweep.drafts
    return [
        *drafts,
        *companions.check(case, drafts, _file_rules),
        *chat_flaws.check(case, drafts),
        *coverage.check(case, drafts),
        *configs.check(case),
        *files.check_decoys(case),
    ], sweep.summary


def _file_rules(case: Case) -> list[Draft]:
    return [draft for rule in _RULES for draft in rule.check(case)]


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
