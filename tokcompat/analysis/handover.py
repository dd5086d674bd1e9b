"""`auto` is builtin, until a change lies outside what builtin models in full. Then transformers reads both sides."""

from __future__ import annotations

from dataclasses import replace

from tokcompat.analysis.opening import handed_over, is_unmodelled
from tokcompat.analysis.running import blaming
from tokcompat.core.contract import Bundle
from tokcompat.core.errors import CannotLoad, MissingPackage, TokcompatError, Unavailable
from tokcompat.core.fingerprints import Changed, whole
from tokcompat.core.runtime_spec import AUTO, TRANSFORMERS
from tokcompat.core.verdict import Verdict
from tokcompat.formats import side_files
from tokcompat.rules import settings
from tokcompat.rules.leftovers import UNPROVEN_CHANGE
from tokcompat.rules.rule import Draft, Result, data, drafts_of
from tokcompat.runtimes.case import Case, View


def hand_over(case: Case) -> tuple[Case, Draft | None]:
    """The case to judge, and a draft if `auto` needs transformers and cannot have it."""
    options, pool = case.options, case.pool
    is_auto = options.old_runtime.name == options.new_runtime.name == AUTO.name
    if not (is_auto and case.resolved and _needs_transformers(case)):
        return case, None
    try:
        pool.runtime(TRANSFORMERS)
    except Unavailable as error:
        return case, _unjudged(case, error)
    try:
        with blaming("old", case.old.source):
            reference = handed_over(case.old, pool)
        with blaming("new", case.new.source):
            return Case(reference, handed_over(case.new, pool), options, pool), None
    except MissingPackage as error:
        return case, _unjudged(case, error)
    except CannotLoad as refusal:
        if refusal.side == "new":
            raise
        # Whatever read these files before, it was not transformers.
        return case, None


def _needs_transformers(case: Case) -> bool:
    old, new = case.old, case.new
    if any(side.loader.is_custom or side.own.format == "GGUF" for side in (old, new)):
        return False
    if old.runtime or new.runtime or settings.may_change_text(case):
        return True
    return (is_unmodelled(old) or is_unmodelled(new)) and (
        _class_inputs(old) != _class_inputs(new) or _merges_differ(case)
    )


def _class_inputs(bundle: Bundle) -> object:
    """All that a class builds from, however the files are formatted."""
    files = [
        (each.file, each.vocab, each.scores, each.options, each.stages, [token.unplaced() for token in each.added])
        for each in (bundle.own, *bundle.companions.values())
    ]
    stated = {key: each.value for key, each in bundle.settings.items() if not settings.is_alike_in_any_class(key)}
    return bundle.tokenizer_class, files, stated, bundle.side_files.get(side_files.ADDED_TOKENS), bundle.opaque


def _merges_differ(case: Case) -> bool:
    return not View(case.old.own, case.new.own).same_merges


def _unjudged(case: Case, error: TokcompatError) -> Draft:
    """The worst that a class of unknown make can do is to cut text differently."""
    odd = next(filter(is_unmodelled, (case.new, case.old)), None)
    subject = f"the class {data(odd.tokenizer_class)}" if odd else "the settings that changed"
    return Draft(
        UNPROVEN_CHANGE,
        f"Only transformers can tell what {subject} will do with this change. {error.cause}",
        Changed(whole(case.old), whole(case.new)),
        case.setting_spot("tokenizer_class"),
        action=error.fix,
        unproven=True,
        at_worst=Verdict.INCOMPATIBLE,
        apart=True,
    )


def with_unjudged(results: list[Result], unjudged: Draft) -> list[Result]:
    """Add the draft from `hand_over`. It joins an unproven change if there is one, which so keeps its fingerprint."""
    for index, each in enumerate(results):
        if isinstance(each, Draft) and each.rule is unjudged.rule and not each.apart:
            message = f"{each.message} {unjudged.message}"
            graver = replace(each, message=message, at_worst=unjudged.at_worst, action=unjudged.action)
            return [*results[:index], graver, *results[index + 1 :]]
    is_a_break = any(draft.rule.verdict is Verdict.INCOMPATIBLE and not draft.unproven for draft in drafts_of(results))
    return results if is_a_break else [*results, unjudged]
