"""A comparison in which one side or both are a chat template alone. Only the templates can then be compared."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from tokcompat.analysis import upgrades
from tokcompat.analysis.findings import finish
from tokcompat.analysis.not_compared import uncached
from tokcompat.analysis.opening import open_side
from tokcompat.analysis.running import blaming, explaining_failures, require_compiling
from tokcompat.core.contract import Bundle
from tokcompat.core.findings import Comparison
from tokcompat.core.options import Options
from tokcompat.core.runtime_spec import RuntimeSpec
from tokcompat.core.source import Source
from tokcompat.formats import lone_template
from tokcompat.formats.lone_template import is_lone_template
from tokcompat.rules import conversion, setting_flaws, templates
from tokcompat.rules.rule import Conversations, Draft, Swept, drafts_of
from tokcompat.runtimes.case import Case
from tokcompat.runtimes.child import Children
from tokcompat.runtimes.pool import Pool

_WITHOUT_A_TOKENIZER = (
    "token IDs, stop IDs and whether markers are tokens: there is no tokenizer",
    "roles: stand-ins such as <BOS> and <EOS> take their place",
)
_BESIDE_A_TOKENIZER = (
    "all but the default chat template: one side is a template alone, tried with the other's tokens",
)


def compare(old: Source, new: Source, options: Options, children: Children | None) -> Comparison:
    """Every profile applies the templates' rules, since the EMEP flow has nothing to look at."""
    tokenizer = next((side for side in (old, new) if not is_lone_template(side)), None)
    with Pool(options, children) as pool:
        sides = {"old": (old, options.old_runtime), "new": (new, options.new_runtime)}
        opened: dict[str | None, Bundle] = {}
        # The tokenizer comes first, so that a fault in it is blamed on its own side.
        for name, (source, runtime) in sorted(sides.items(), key=lambda side: is_lone_template(side[1][0])):
            with blaming(name, source):
                opened[name] = open_template(source, tokenizer, runtime, pool)
        case = Case(opened["old"], opened["new"], options, pool)
        judge = partial(_judge, old, new)
        comparison = judge(case)
        return upgrades.explained(case, comparison, judge) if upgrades.is_upgrade(options) else comparison


def _judge(old: Source, new: Source, case: Case) -> Comparison:
    has_tokenizer = not (is_lone_template(old) and is_lone_template(new))
    with explaining_failures(case.pool, {"old": case.old, "new": case.new}):
        require_compiling(case.new, case.pool)
        results: list[Draft | Conversations | Swept] = list(templates.check(case))
        results += (setting_flaws.follow_up if has_tokenizer else conversion.across_programs)(case, drafts_of(results))
    return Comparison(
        finish(drafts_of(results), case.new, case.options),
        not_compared=(*_BESIDE_A_TOKENIZER, *uncached(old, new)) if has_tokenizer else _WITHOUT_A_TOKENIZER,
        swept=next((each.summary for each in results if isinstance(each, Swept)), None),
        no_longer_stated=() if is_lone_template(old) else ("the vocabulary and its pipeline",),
        conversations=next((each.outcomes for each in results if isinstance(each, Conversations)), None),
    )


def open_template(source: Source, tokenizer: Source | None, runtime: RuntimeSpec, pool: Pool) -> Bundle:
    """A side with its default template alone. If it is nothing more, `tokenizer` lends it its tokens."""
    if tokenizer is None:
        alone = lone_template.load(source)
        if not runtime.is_real:
            return alone
        loaded = open_side(lone_template.stand_in_tokenizer(source), runtime, pool)
        return replace(alone, runtime=loaded.runtime, rendered_with=loaded)
    loaded = open_side(tokenizer, runtime, pool)
    own = (loaded if source is tokenizer else lone_template.load(source)).templates or {}
    return replace(
        loaded,
        source=replace(source, files={**tokenizer.files, **source.files}),
        templates={name: template for name, template in own.items() if name == "default"},
        rendered_with=loaded,
    )
