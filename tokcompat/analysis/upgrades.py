"""A comparison across two runtimes: which findings the runtime caused, and an edit to the files that undoes them."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import replace

from tokcompat.analysis.finishing import finding_at
from tokcompat.analysis.opening import open_side
from tokcompat.analysis.remedies import Remedy, best_remedy
from tokcompat.core.contract import Bundle
from tokcompat.core.errors import CannotLoad, TokcompatError
from tokcompat.core.findings import Comparison, Finding, Location
from tokcompat.core.fingerprints import Changed, whole
from tokcompat.core.json_types import JsonObject
from tokcompat.core.options import Options
from tokcompat.core.source import Source
from tokcompat.core.verdict import Verdict
from tokcompat.formats import inventory, side_files
from tokcompat.formats.canonical import pipeline
from tokcompat.formats.documents import read
from tokcompat.formats.fixes import Fix
from tokcompat.formats.side_files import CONFIG
from tokcompat.rules import conversion
from tokcompat.rules.export_flaws import setting, to_the_generic_class
from tokcompat.rules.rule import data
from tokcompat.runtimes.case import Case
from tokcompat.runtimes.pool import Pool

Compare = Callable[[Case], Comparison]

_CLEAN_UP_BPE = "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"
_FROM_THE_CLASS = {"normalizer-changed", "pre-tokenizer-changed", "model-changed", "encoding-changed"}


def is_upgrade(options: Options) -> bool:
    """Whether the two sides are read by different runtimes or releases."""
    old, new = options.old_runtime, options.new_runtime
    return (old.is_real or new.is_real) and not old.same_program(new)


def explained(case: Case, comparison: Comparison, compare: Compare) -> Comparison:
    """The comparison with each finding that the runtime caused saying so, and naming an edit that undoes it."""
    if not comparison.findings:
        return comparison
    caused = _caused_by_runtime(case, comparison, compare)
    blocking = {finding.rule for finding in comparison.findings if finding.rule in caused and _blocks(finding)}
    remedy = _remedy(case.old, case.new.source, case.options, case.pool, compare, blocking) if blocking else None
    releases = _releases(case.old, case.new)

    def reworded(finding: Finding) -> Finding:
        cause = _class_cause(case) if finding.rule in _FROM_THE_CLASS else ()
        return replace(
            finding,
            message=f"{releases}: {finding.message}",
            samples=(*finding.samples, *cause),
            action=_action(finding.rule, case.old, remedy)
            if _blocks(finding) and not finding.defects
            else finding.action,
            location=case.options.new_runtime.origin or finding.location,
        )

    findings = (reworded(finding) if finding.rule in caused else finding for finding in comparison.findings)
    return replace(comparison, findings=tuple(findings))


def refused(
    refusal: CannotLoad, old: Source, new: Source, options: Options, pool: Pool, compare: Compare
) -> Comparison:
    """The one finding for an upgrade whose old runtime loads the old files, and whose new one refuses the new."""
    reference = open_side(old, options.old_runtime, pool)
    rule = conversion.LOAD_FAILS
    remedy = _remedy(reference, new, options, pool, compare, {rule.id})
    evidence = Changed(whole(reference), [str(options.new_runtime), _digests(new)])
    place = options.new_runtime.origin or Location(new.files[CONFIG].path if CONFIG in new.files else new.path)
    message = f"{reference.runtime or 'builtin'} loads the tokenizer, but {refusal.cause}"
    action = _action(rule.id, reference, remedy) if remedy else None
    return Comparison((finding_at(place, rule, message, evidence, options, action),))


def _digests(source: Source) -> dict[str, str]:
    """A hash of each file that a runtime reads, by name, whatever its line ends."""
    names = (name for name in inventory.tokenizer_files(source) if not name.endswith((".safetensors", ".gguf")))
    files = {name: source.files[name] for name in names}
    files |= {"override": source.chat_template} if source.chat_template else {}
    return {name: hashlib.sha256(read(file).replace(b"\r\n", b"\n")).hexdigest() for name, file in files.items()}


def _blocks(finding: Finding) -> bool:
    return finding.verdict is not Verdict.COMPATIBLE


def _caused_by_runtime(case: Case, comparison: Comparison, compare: Compare) -> set[str]:
    """The rules that find something when only the runtime changes."""
    old, new = case.old, case.new
    if _digests(old.source) == _digests(new.source) and "GGUF" not in (old.own.format, new.own.format):
        return {finding.rule for finding in comparison.findings}
    try:
        unchanged = open_side(old.source, case.options.new_runtime, case.pool)
    except TokcompatError:
        return set()
    return {
        finding.rule for finding in compare(Case(old, unchanged, replace(case.options, corpus=()), case.pool)).findings
    }


def _releases(old: Bundle, new: Bundle) -> str:
    """The start of a message, such as "From transformers 4.57.6 to 5.27.1"."""
    before, after = old.runtime, new.runtime
    if not (before and after and before.name == after.name):
        return f"From {before or 'builtin'} to {after or 'builtin'}"
    if before.version == after.version:
        was, now = dict(before.companions), dict(after.companions)
        for package in after.traits.companions:
            if was.get(package) != now.get(package):
                return f"From {package} {was.get(package, 'unpinned')} to {now.get(package, 'unpinned')}, under {after}"
    return f"From {before} to {after.version}"


def _class_cause(case: Case) -> tuple[str, ...]:
    """A remark if a class ignores tokenizer.json: release 4 runs the file's pipeline, and release 5 the class's."""
    for side in (case.new, case.old):
        built, written = (pipeline.cutting(each) for each in (side.effective, side.own))
        if side.own.format == "tokenizer.json" and not side.loader.is_generic and built != written:
            return (
                f"In {side.runtime}, the class {data(side.tokenizer_class)} builds its own pipeline, not the file's.",
            )
    return ()


def _action(rule: str, old: Bundle, remedy: Remedy | None) -> str:
    if remedy is None or rule in remedy.remaining:
        return f"Stay with {old.runtime or 'the old runtime'}, or check the model and declare it (tokcompat bump)."
    return f"Set {', '.join(map(str, remedy.edits))} in {CONFIG}. That was tried, and keeps the old behaviour."


def _remedy(old: Bundle, new: Source, options: Options, pool: Pool, compare: Compare, found: set[str]) -> Remedy | None:
    if new.only is not None or not (old.runtime and old.runtime.name == options.new_runtime.name == "transformers"):
        return None

    def blocking(edited: Source) -> set[str]:
        if options.progress:
            options.progress(f"Trying an edit to {CONFIG}")
        quietly = replace(options, corpus=(), max_token_growth=None)
        case = Case(old, open_side(edited, options.new_runtime, pool), quietly, pool)
        return {each.rule for each in compare(case).findings if _blocks(each)}

    remedy = best_remedy(new, _fixes(old, side_files.read_all(new).get(CONFIG, {}), found), found, blocking)
    return remedy if remedy.edits else None


def _fixes(old: Bundle, config: JsonObject, found: set[str]) -> Iterator[Fix]:
    """Keys for tokenizer_config.json that may undo the rules in `found`, each worth one try."""
    if "load-fails" in found and isinstance(listed := config.get("extra_special_tokens"), list):
        # Release 5 writes this list where release 4 wants a table.
        yield setting(extra_special_tokens={}, additional_special_tokens=listed)
    roles, *generic = to_the_generic_class(old)
    if "role-changed" in found:
        yield roles
    if old.own.format == "tokenizer.json" and found - {"decoder-changed"}:
        yield from generic
    if "decoder-changed" in found:
        yield setting(**{_CLEAN_UP_BPE: True} if old.effective.clean_up else {"clean_up_tokenization_spaces": False})
    if "framing-changed" in found:
        yield setting(model_input_names=old.settings["model_input_names"].value)
