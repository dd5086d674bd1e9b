"""The question "Changes": what differs between two open sides, as findings with their causes."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import TypeVar

from tokcompat.analysis import upgrades
from tokcompat.analysis.finishing import finish, with_cause
from tokcompat.analysis.flaws import as_drafts, flaws_of
from tokcompat.analysis.not_compared import no_longer_stated, not_compared
from tokcompat.analysis.opening import hand_over
from tokcompat.analysis.running import explaining_failures, require_compiling, requiring_running
from tokcompat.core.contract import Bundle
from tokcompat.core.errors import NotChecked, TokcompatError
from tokcompat.core.findings import Comparison, Emep
from tokcompat.core.fingerprints import Changed, whole
from tokcompat.core.measures import Impact
from tokcompat.core.options import Options
from tokcompat.core.runtime_spec import AUTO
from tokcompat.core.verdict import Verdict
from tokcompat.formats import side_files
from tokcompat.formats.lone_template import is_lone_template
from tokcompat.rules import emep, growth, id_flaws, registry, settings
from tokcompat.rules.leftovers import UNPROVEN_CHANGE
from tokcompat.rules.rule import Conversations, Draft, Result, Swept, data, drafts_of
from tokcompat.runtimes.case import Case
from tokcompat.runtimes.pool import Pool
from tokcompat.weights.remarks import on_weights

Section = TypeVar("Section", Emep, Swept, Impact, Conversations)


def between(old: Bundle, new: Bundle, options: Options, pool: Pool) -> Comparison:
    """The findings of the rules, with what the weights show and what an upgrade of the runtime caused."""
    case = Case(old, new, options, pool)
    lone = [name for name, side in (("old", old), ("new", new)) if is_lone_template(side.source)]
    unjudged = None
    if not lone and _needs_transformers(case):
        sides = hand_over(old, new, pool)
        if isinstance(sides, TokcompatError):
            unjudged = _unjudged(case, sides)
        else:
            case = Case(*sides, options, pool)
    compare = partial(by_the_rules, lone=lone)
    comparison = compare(case, unjudged=unjudged)
    with explaining_failures(pool, {"old": case.old, "new": case.new}):
        comparison = replace(comparison, weights=() if lone else on_weights(case))
    return upgrades.explained(case, comparison, compare) if upgrades.is_upgrade(options) else comparison


def by_the_rules(case: Case, lone: Collection[str] = (), unjudged: Draft | None = None) -> Comparison:
    """`lone` names the sides that are a chat template alone. With one of those, only templates can be compared."""
    with explaining_failures(case.pool, {"old": case.old, "new": case.new}):
        results = _of_templates(case, has_tokenizer=len(lone) < 2) if lone else _of_tokenizers(case, unjudged)
    drafts, swept, conversations = drafts_of(results), _section(results, Swept), _section(results, Conversations)
    findings = finish(drafts, case.new, case.options)
    comparison = Comparison(
        findings,
        emep=_section(results, Emep),
        not_compared=not_compared(case, {finding.rule for finding in findings}, lone),
        swept=swept.summary if swept else None,
        impact=_section(results, Impact),
        no_longer_stated=no_longer_stated(case, lone),
        shared_defects=() if lone else finish(_shared_defects(case, drafts), case.new, case.options),
        conversations=conversations.outcomes if conversations else None,
        unsupported=conversations.errors if conversations else {},
        not_checked=tuple(each for each in results if isinstance(each, NotChecked)),
    )
    return with_cause(case, comparison)


def _of_tokenizers(case: Case, unjudged: Draft | None) -> list[Result]:
    if not case.own.shows_unstated:
        case.pool.engine(case.old.own)
    # The EMEP flow comes first, while the library is still loading.
    flow = list(emep.check(case))
    is_strict = case.options.profile == "strict"
    with requiring_running(case):
        results = registry.run(case) if is_strict else []
    if unjudged and is_strict:
        results = _with_unjudged(results, unjudged)
    return [*results, *flow, *growth.follow_up(case, drafts_of(results))]


def _of_templates(case: Case, has_tokenizer: bool) -> list[Result]:
    """Every profile applies the templates' rules, since the EMEP flow has nothing to look at."""
    require_compiling(case.new, case.pool)
    return registry.run_on_templates(case, has_tokenizer)


def _shared_defects(case: Case, found: list[Draft]) -> list[Draft]:
    """The defects that the old side has too. Only those in the IDs count, since finding them takes no search."""
    reported = {draft.rule for draft in found}
    flaws = flaws_of(case.new, case.pool, id_flaws.RULES if case.options.profile == "strict" else ())
    return [draft for draft in as_drafts(case.new, flaws) if draft.rule not in reported]


def _section(results: list[Result], kind: type[Section]) -> Section | None:
    return next((each for each in results if isinstance(each, kind)), None)


def _needs_transformers(case: Case) -> bool:
    """Whether the runtime is `auto`, and the change lies outside what builtin models in full."""
    old, new = case.old, case.new
    if not (case.options.old_runtime.name == case.options.new_runtime.name == AUTO.name and case.resolved):
        return False
    if any(side.loader.is_custom or side.own.format == "GGUF" for side in (old, new)):
        return False
    if old.runtime or new.runtime or settings.may_change_text(case):
        return True
    return (old.has_unmodelled_class or new.has_unmodelled_class) and (
        _class_inputs(old) != _class_inputs(new) or not old.own.has_merges_of(new.own)
    )


def _class_inputs(bundle: Bundle) -> object:
    """All that a class builds from, however the files are formatted."""
    files = [
        (each.file, each.vocab, each.scores, each.options, each.stages, [token.unplaced() for token in each.added])
        for each in (bundle.own, *bundle.companions.values())
    ]
    stated = {key: each.value for key, each in bundle.settings.items() if not settings.is_alike_in_any_class(key)}
    return bundle.tokenizer_class, files, stated, bundle.side_files.get(side_files.ADDED_TOKENS), bundle.opaque


def _unjudged(case: Case, error: TokcompatError) -> Draft:
    """The draft for a change that needs transformers, which cannot be had. At worst the class cuts text anew."""
    odd = next((side for side in (case.new, case.old) if side.has_unmodelled_class), None)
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


def _with_unjudged(results: list[Result], unjudged: Draft) -> list[Result]:
    """Add the draft from `_unjudged`. It joins an unproven change if there is one, which so keeps its fingerprint."""
    for index, each in enumerate(results):
        if isinstance(each, Draft) and each.rule is unjudged.rule and not each.apart:
            message = f"{each.message} {unjudged.message}"
            graver = replace(each, message=message, at_worst=unjudged.at_worst, action=unjudged.action)
            return [*results[:index], graver, *results[index + 1 :]]
    is_a_break = any(draft.rule.verdict is Verdict.INCOMPATIBLE and not draft.unproven for draft in drafts_of(results))
    return results if is_a_break else [*results, unjudged]
