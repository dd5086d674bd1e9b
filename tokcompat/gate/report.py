"""Decides on each pair that was compared, and writes up the report."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial

from tokcompat.core.decision import Compared, NotChecked, Note, Outcome, Report, Step
from tokcompat.gate.not_checked import unfollowed_pointer
from tokcompat.gate.pairing import Pairing, gaps
from tokcompat.gate.pairs import Pair
from tokcompat.gate.quick import changed_pointers, no_manifest_note, unjudged_files
from tokcompat.gate.references import PairResult
from tokcompat.gate.served_notes import annotated
from tokcompat.gate.waivers import added_waivers, unused_waivers
from tokcompat.manifest.hub_models import model_at, normal_path
from tokcompat.manifest.paths import is_within
from tokcompat.policy.advice import Versioning, way_through
from tokcompat.policy.edits import manifest_edits
from tokcompat.policy.versions import Decision, Facts, Reference, decide
from tokcompat.sources.names import is_side_file, why_unread
from tokcompat.sources.snapshot import parent


def decide_all(pairing: Pairing, results: Mapping[Pair, PairResult]) -> Report:
    change, manifests = pairing.change, pairing.manifests
    not_checked = tuple(dict.fromkeys(_not_checked(pairing, results.values())))
    if manifests.error and not manifests.is_edited:
        message = f"No tokenizer can be changed until the manifest is repaired. {manifests.error}"
        warning = Note("manifest-broken", "warning", message)
        return Report("check", notes=(warning,), target=change.description, not_checked=not_checked)
    outcomes = [
        annotated(pair, _outcome(pair, results[pair])) if pair in results else _untouched(pair)
        for pair in pairing.pairs
    ]
    if repair := list(_repair_comes_first(pairing, results.values())):
        outcomes = [_until_repaired(outcome, manifests.before.path) for outcome in outcomes]
    notes: tuple[Note, ...] = (
        *pairing.notes,
        *_about_the_run(pairing),
        *added_waivers(pairing, results),
        *manifest_edits(manifests.before, manifests.after),
        *gaps(pairing),
        *repair,
        *unused_waivers(pairing, results.values()),
    )
    return Report("check", tuple(outcomes), notes, change.description, not_checked=not_checked)


def _not_checked(pairing: Pairing, results: Iterable[PairResult]) -> Iterator[NotChecked]:
    change, manifest = pairing.change, pairing.manifests.before
    yield from (each for result in results for each in result.not_checked)
    yield from pairing.manifests.moves(change).not_checked if pairing.pairs else ()
    for path, reason in unjudged_files(change).items():
        if (why_unread(path) or path not in pairing.guarded) and not is_within(path, manifest.exclude):
            yield NotChecked(path, reason)
    for path in filter(partial(_is_beside_an_entry, pairing), change.candidate.changes):
        yield NotChecked(
            path, "Its tokenizer's entry is one file, which leaves this out. Make the entry's `path` the folder."
        )
    for path, item in changed_pointers(change).items():
        if not is_within(path, manifest.exclude):
            yield from unfollowed_pointer(change, path, item, manifest.lists_tokenizers)
    if change.lost:
        yield NotChecked(".", f"The commits of this branch were not compared with their target. {change.lost}")


def _is_beside_an_entry(pairing: Pairing, path: str) -> bool:
    is_loose = is_side_file(posixpath.basename(path)) and path not in pairing.guarded
    return is_loose and any(
        parent(each.after.path) == parent(path) and each.new.only and not each.new.is_template
        for each in pairing.affected
    )


def _untouched(pair: Pair) -> Outcome:
    return Outcome(pair.name, pair.after.path, passed=True, version=str(pair.after.version))


def _outcome(pair: Pair, result: PairResult) -> Outcome:
    outcome = Outcome(
        f"{pair.name} (left at {pair.before.path})" if pair.kind == "left-behind" else pair.name,
        pair.after.path,
        passed=False,
        version=None if pair.kind == "unlisted" else str(pair.after.version),
        notes=(*_about_the_entry(pair, result.facts), *result.notes),
        policy=pair.before.policy.as_data(),
        policy_source="target" if pair.is_on_target else "default",
        error=result.error,
    )
    if result.facts is None:
        return outcome
    decision = decide(result.facts)
    return outcome._replace(
        passed=decision.passed and not result.error and all(note.level != "error" for note in outcome.notes),
        comparisons=_comparisons(result.facts, decision),
        required_bump=decision.required_bump,
        required_version=str(decision.required_version) if decision.required_version else None,
        declared=decision.passed and decision.required_version is not None,
        undeclarable=bool(decision.below_floor or decision.defects),
        blocking=(*decision.undeclared, *decision.below_floor),
        awaiting_merge=() if result.facts.counts_new_waivers else decision.below_floor,
        way_through=tuple(way_through(pair.name, result.facts, decision, pair.manifests.after, _versioning(pair))),
    )


def _versioning(pair: Pair) -> Versioning:
    if pair.kind == "unlisted":
        return "unlisted"
    return "none" if pair.kind in ("dropped", "left-behind") and pair.after is pair.before else "entry"


def _comparisons(facts: Facts, decision: Decision) -> tuple[Compared, ...]:
    def shown(reference: Reference, *against: str) -> Compared:
        found = [finding.fingerprint for finding in reference.comparison.findings]
        # A new waiver does not get a finding past the floor, and the report must not say that it does.
        waived = facts.waivers.keys() - {finding.fingerprint for finding in decision.below_floor}
        return Compared(
            against,
            reference.label,
            reference.comparison,
            passed=decision.failed.isdisjoint(against),
            reference_version=str(reference.version) if reference.version else None,
            waived=tuple((each, facts.waivers[each]) for each in found if each in waived),
            inherited=facts.excused.intersection(found) if against == ("baseline",) else frozenset(),
            allowed=decision.allowed.intersection(found),
        )

    baseline, target = facts.baseline, facts.target
    if baseline and target and baseline.comparison is target.comparison:
        label = ", ".join(dict.fromkeys((baseline.label, target.label)))
        return (shown(replace(target, label=label), "baseline", "target"),)
    return tuple(shown(reference, reference.role) for reference in facts.references)


def _about_the_entry(pair: Pair, facts: Facts | None) -> Iterator[Note]:
    entry, manifest = pair.after, pair.manifests.after
    if facts and facts.version_went_down:
        message = (
            f"The version of {pair.name} went down from {facts.lowest_version} (on the target or in its pin) "
            f"to {facts.version}. Versions never go down: to revert, restore the files and bump forward."
        )
        yield pair.note("version-lowered", message, "version", "error")
    if pair.edits_baseline_files:
        message = f"This change edits the baseline files of {pair.name}. That applies once merged."
        yield pair.note("baseline-edited", message, "baseline", leads=True)
    if entry.policy.options.max_token_growth is not None and not entry.corpus and pair.kind != "dropped":
        message = (
            f"`max_token_growth` is not checked for {entry.name}, which has no `corpus` to measure it on. Add one."
        )
        yield Note("growth-not-checked", "warning", message, manifest.locate("tokenizers", entry.name))


def _about_the_run(pairing: Pairing) -> Iterator[Note]:
    manifests, lost = pairing.manifests, pairing.change.lost
    if error := manifests.error:
        message = f"The target's manifest is broken, so what remains applies. {error.place}: {error.cause}"
        yield Note("manifest-repaired", "warning", message)
    if manifests.after.tree is None and not manifests.before.entries:
        yield no_manifest_note(manifests.after.path)
    if lost and any(pair.is_audit for pair in pairing.pairs):
        yield Note("target-lost", "warning", f"Only the baselines were checked. {lost.cause}")
    elif lost:
        yield Note("target-lost", "warning", f"The change was compared with HEAD. {lost}")


def _until_repaired(outcome: Outcome, path: str) -> Outcome:
    if not any(each.comparison.verdict for each in outcome.comparisons if "target" in each.against):
        return outcome
    return outcome._replace(
        passed=False,
        declared=False,
        undeclarable=True,
        comparisons=tuple(each._replace(passed=False) for each in outcome.comparisons),
        way_through=(Step(f"Merge the repair of {path} alone, and then the change to {outcome.name}."),),
    )


def _repair_comes_first(pairing: Pairing, results: Collection[PairResult]) -> Iterator[Note]:
    """Under a manifest that is not even YAML nothing can be declared, and no entry is known to be as it was."""
    manifests = pairing.manifests
    if manifests.error is None or manifests.before.tree is not None:
        return
    written = manifests.words_in_broken(pairing.change)
    entries = manifests.after.entries.values()
    pointers = {each.chat_template for each in entries} | {each.path for each in entries if model_at(each.path)}
    is_repointed = not set(filter(None, pointers)) <= set(map(normal_path, written))
    if is_repointed or any(each.facts and each.facts.target and each.facts.target.downgrades for each in results):
        cause = f"The target's {manifests.before.path} cannot be read, so its floors and versions are unknown."
        yield Note("manifest-unreadable", "error", f"{cause} Merge its repair alone first.")
