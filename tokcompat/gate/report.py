"""Decides on each pair that was compared, and writes up the report."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

from tokcompat.core import limits
from tokcompat.core.decision import Compared, Note, Outcome, Report, Step
from tokcompat.core.errors import BrokenFile, NotChecked, TokcompatError
from tokcompat.core.findings import Finding, Location
from tokcompat.core.names import is_modelfile, is_side_file, why_unread
from tokcompat.gate.checks import PairResult
from tokcompat.gate.configs import Configured, set_up_in, templates_written_in
from tokcompat.gate.files import files_of
from tokcompat.gate.linting import standing_findings
from tokcompat.gate.manifests import read_at
from tokcompat.gate.not_checked import unfollowed_pointer
from tokcompat.gate.pairing import Pairing, gaps, paths_in
from tokcompat.gate.pairs import Pair
from tokcompat.gate.quick import changed_pointers, no_manifest_note, unjudged_files
from tokcompat.manifest.contents import Manifest
from tokcompat.manifest.paths import PREFIX, is_within, model_at, normal_path
from tokcompat.policy.advice import Versioning, is_placeholder, way_through, what_it_accepts
from tokcompat.policy.edits import manifest_edits
from tokcompat.policy.versions import Decision, Facts, Reference, decide
from tokcompat.sources.history import earlier_states, is_full_id
from tokcompat.sources.snapshot import Snapshot, parent

_OF_THE_MODEL = ("tokenizer", "tokenizer_revision", "model", "revision", "chat_tokenizer", "training")
_OF_THE_TEMPLATE = ("chat_template", "variables")
_STANDING = ("defect-on-target", "pin-can-move", "revision-can-move")
Standing = Callable[[], Mapping[str, tuple[str, Finding]]]


def decide_all(pairing: Pairing, results: Mapping[Pair, PairResult]) -> Report:
    change, manifests = pairing.change, pairing.manifests
    not_checked = tuple(dict.fromkeys(_not_checked(pairing, results.values())))
    if manifests.error and not manifests.is_edited:
        message = f"No tokenizer can be changed until the manifest is repaired. {manifests.error}"
        warning = Note("manifest-broken", "warning", message)
        return Report("check", notes=(warning,), target=change.description, not_checked=not_checked)
    outcomes = [
        _with_old_warnings(pair, _at_the_models_line(pair, _outcome(pair, results[pair])))
        if pair in results
        else _untouched(pair)
        for pair in pairing.pairs
    ]
    if repair := list(_repair_comes_first(pairing, results.values())):
        outcomes = [_until_repaired(outcome, manifests.before.path) for outcome in outcomes]
    # A waiver that no comparison needs may be for `lint`. Only then is that worth running.
    standing = cache(partial(standing_findings, change, manifests.after))
    notes: tuple[Note, ...] = (
        *pairing.notes,
        *_about_the_run(pairing),
        *_added_waivers(pairing, results, standing),
        *manifest_edits(manifests.before, manifests.after),
        *gaps(pairing),
        *repair,
        *_unused_waivers(pairing, results.values(), standing),
    )
    return Report("check", tuple(outcomes), notes, change.description, not_checked=not_checked)


def _not_checked(pairing: Pairing, results: Iterable[PairResult]) -> Iterator[NotChecked]:
    change, manifest = pairing.change, pairing.manifests.before
    yield from (each for result in results for each in result.not_checked)
    yield from (each for pair in pairing.pairs for each in _moved_image(pair))
    yield from pairing.manifests.moves(change).not_checked if pairing.pairs else ()
    sides = [side for pair in pairing.affected if not pair.keeps_files for side in (pair.old, pair.new)]
    config_maps = {side.config.setup.config_map for side in sides if side.config}
    for path, reason in unjudged_files(change).items():
        if why_unread(path):
            is_judged = is_modelfile(path) and path in paths_in(manifest) | paths_in(pairing.manifests.after)
        else:
            is_judged = (path in pairing.guarded or path in config_maps) and not _sets_up_more(pairing, path)
        if not (is_judged or is_within(path, manifest.exclude)):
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


def _sets_up_more(pairing: Pairing, path: str) -> bool:
    """Whether the change to a config has a server or a template that none of its entries reads."""
    sides = pairing.change.target, pairing.change.candidate
    read = [(pair.old.config, new) for pair in pairing.pairs if (new := pair.new.config)]
    own = [(old, new) for old, new in read if path in (new.setup.path, new.setup.config_map)]
    if not own:
        return False
    before, after = (list(set_up_in(side, path).values()) for side in sides)
    # An entry with `hub_from` reads the model alone.
    moved = {old.model: new.model for old, new in own if old and "program" not in new.settings}
    before += [
        each._replace(model=moved[each.model])
        for each in before
        if isinstance(each, Configured) and each.model in moved
    ]
    known = [_server(each) for each in (*before, *(new for _, new in own))]
    had, has = (templates_written_in(side, path) for side in sides)
    return any(_server(each) not in known for each in after) or bool(has - had - {new.setup.template for _, new in own})


def _server(config: Configured | BrokenFile) -> object:
    return config.cause if isinstance(config, BrokenFile) else (config.effect, config.value("image"))


def _moved_image(pair: Pair) -> Iterator[NotChecked]:
    old, new = (pair.old.config, pair.new.config) if pair.after.hub_from else (None, None)
    if old and new and new.value("image") not in (None, old.value("image")):
        command = f"tokcompat diff {new.tokenizer or new.model} http://HOST:PORT"
        moved = f"The server of {pair.name} moves to the image {new.value('image')}, which may cut or render otherwise."
        yield NotChecked(new.setup.path, f"{moved} Once it runs, check it with `{command}`.")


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
        is_new=result.is_new,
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


def _with_old_warnings(pair: Pair, outcome: Outcome) -> Outcome:
    if pair.kind != "kept" or pair.before != pair.after or pair.old.model != pair.new.model:
        return outcome
    return outcome._replace(notes=tuple(note._replace(is_old=note.code in _STANDING) for note in outcome.notes))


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


def _added_waivers(pairing: Pairing, results: Mapping[Pair, PairResult], standing: Standing) -> Iterator[Note]:
    before, after = pairing.manifests.before, pairing.manifests.after
    found = {
        finding.fingerprint: (pair.name, finding)
        for pair, result in results.items()
        for reference in (result.facts.references if result.facts else ())
        for finding in reference.comparison.findings
    }
    for fingerprint, reason in after.waivers.items():
        if fingerprint in before.waivers:
            continue
        place = after.locate_waiver(fingerprint)
        accepts = _accepts(
            found.get(fingerprint) or standing().get(fingerprint), after.waiver_comments.get(fingerprint)
        )
        message = f"This change adds a waiver for finding {fingerprint}: {reason.rstrip('.')}. {accepts}"
        yield Note("waiver-added", "warning", message, place, leads=True)
        if is_placeholder(reason):
            message = f"The reason of the waiver for {fingerprint} is the report's placeholder. Write your own."
            yield Note("waiver-without-reason", "error", message, place)


def _unused_waivers(pairing: Pairing, results: Collection[PairResult], standing: Standing) -> Iterator[Note]:
    if len(results) < len(pairing.pairs) or any(result.error for result in results):
        return
    before, after = pairing.manifests.before, pairing.manifests.after
    used = {fingerprint for result in results if result.facts for fingerprint in result.facts.waivable}
    unused = [fingerprint for fingerprint in after.waivers if fingerprint not in used and fingerprint not in standing()]
    ahead = _merged_ahead(pairing, {each for each in unused if each in before.waivers})
    changes_files = bool(unused) and not all(pair.has_same_files for pair in pairing.pairs)
    for fingerprint in unused:
        place = after.locate_waiver(fingerprint)
        if fingerprint in ahead:
            yield Note("waiver-ahead", "notice", f"The waiver for {fingerprint} is waiting for its change.", place)
        elif fingerprint in before.waivers or changes_files:
            message = (
                f"The waiver for {fingerprint} is stale: it matches no finding. Remove it, unless that is yet to come."
            )
            yield Note("waiver-stale", "notice", message, place)


def _accepts(match: tuple[str, Finding] | None, comment: str | None) -> str:
    if match:
        return f"It accepts {what_it_accepts(*match)}"
    # Anyone can write a comment, so it is never shown in place of the finding itself.
    claim = f" Its comment, which cannot be checked here, says: {comment}" if comment else ""
    return f"Nothing in this change matches it, so it accepts a later one.{claim}"


def _merged_ahead(pairing: Pairing, fingerprints: set[str]) -> set[str]:
    """Those of the target's waivers since which no tokenizer or pin has changed, so that their turn has not come."""
    target, manifest = pairing.change.target, pairing.manifests.before
    ahead: set[str] = set()
    if not (fingerprints and target.commit):
        return ahead
    for commit in earlier_states(target.repository, target.commit, manifest.path, limits.RETRACED_CHANGES):
        then = Snapshot(target.repository, commit)
        earlier, _ = read_at(then, manifest.path)
        if ahead == fingerprints or not _has_same_tokenizers(then, earlier, target, manifest):
            break
        ahead |= fingerprints - earlier.waivers.keys()
    return ahead


def _has_same_tokenizers(then: Snapshot, earlier: Manifest, now: Snapshot, manifest: Manifest) -> bool:
    return all(
        (entry := manifest.entries.get(name))
        and entry.pin == old.pin
        and files_of(then, old).same_as(files_of(now, entry))
        for name, old in earlier.entries.items()
    )


def _at_the_models_line(pair: Pair, outcome: Outcome) -> Outcome:
    """The files of a model on the Hub are in no diff, but the line that names it is."""
    if not (pair.new.model or pair.new.config):
        return outcome
    line = _edited_line(pair, _OF_THE_MODEL)
    notes = (note._replace(location=line) if _is_on_hub(note.location) else note for note in outcome.notes)
    comparisons = tuple(_point_findings(pair, each) for each in outcome.comparisons)
    return outcome._replace(
        error=outcome.error and _point_error(outcome.error, line),
        comparisons=comparisons,
        notes=(*notes, *_about_the_model(pair, line)),
    )


def _edited_line(pair: Pair, names: Sequence[str]) -> Location:
    """That of the first of these settings which the change edits, or else of the first that the config has."""
    old, new = pair.old.config, pair.new.config
    if pair.old.model == pair.new.model and pair.before.chat_template != pair.after.chat_template:
        return pair.manifests.after.locate("tokenizers", pair.name, "chat_template")
    if new is None:
        return pair.manifests.after.locate("tokenizers", pair.name, "path")
    stated = [name for name in (*names, "model") if name in new.settings]
    edited = [name for name in stated if old and old.value(name) != new.value(name)]
    return Location(new.setup.path, new.settings[(edited or stated)[0]].line)


def _about_the_model(pair: Pair, line: Location) -> Iterator[Note]:
    old, new = pair.old, pair.new
    if pair.after.hub_from and old.model and new.model and old.model != new.model:
        yield Note("model-changed", "notice", f"{pair.name} goes from {old.label} to {new.label}.", line)
    before, after = pair.before.hub_from, pair.after.hub_from
    if pair.kind == "left-behind" and before and before.revision and after and not after.revision:
        message = (
            f"`{before.revision}` no longer gives a revision, so whatever still reads it gets {new.label}. "
            "To rename the key, first merge the new one with the entry that follows it, and then delete the old one."
        )
        yield Note("revision-key-gone", "warning", message, line)
    if new.model and not is_full_id(new.model.revision or "") and pair.kind in ("kept", "new"):
        keys = pair.after.hub_from
        fix = "Give a full commit id as the revision"
        if keys and keys.name and not keys.revision:
            fix += ", and name its key in `hub_from.revision`"
        message = f"{pair.name} is {new.label}, which can change on the Hub with no commit here. {fix}."
        yield Note("revision-can-move", "warning", message, _edited_line(pair, ["revision"]))


def _is_on_hub(location: Location | None) -> bool:
    return location is not None and location.path.startswith(PREFIX)


def _point_findings(pair: Pair, compared: Compared) -> Compared:
    def pointed(finding: Finding) -> Finding:
        path = finding.location.path
        is_elsewhere = pair.new.config and path not in pair.change.candidate.changes and not pair.is_audit
        if not (_is_on_hub(finding.location) or is_elsewhere or "#" in path) or path == pair.manifests.after.path:
            return finding
        is_of_prompts = finding.witness and finding.witness.kind == "chat"
        line = _edited_line(pair, (*_OF_THE_TEMPLATE, *_OF_THE_MODEL) if is_of_prompts else _OF_THE_MODEL)
        place = ":".join(str(part) for part in (path, finding.location.line) if part)
        action = _for_a_hub_model(finding) if _is_on_hub(finding.location) and finding.verdict else finding.action
        return replace(finding, location=line, message=f"{finding.message} See {place}.", action=action)

    findings = tuple(map(pointed, compared.comparison.findings))
    return compared._replace(comparison=replace(compared.comparison, findings=findings))


def _for_a_hub_model(finding: Finding) -> str:
    """Its files are someone else's to edit."""
    if finding.defects:
        return "Use another model, revision or tokenizer, or override the chat template with a corrected one."
    return (
        "Keep the earlier setting, or test your clients and adapters with the new one and declare it (tokcompat bump)."
    )


def _point_error(error: TokcompatError, line: Location) -> TokcompatError:
    if not (error.path and error.path.startswith(PREFIX)) or error.side == "old":
        return error
    cause = f"{error.place}: {error.cause}"
    return error.but(cause=cause, path=line.path, line=line.line, column=line.column, revision=None)
