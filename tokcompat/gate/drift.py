"""Sets aside the findings against a baseline that the target already had, or had waived."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from tokcompat.core import limits
from tokcompat.core.decision import Note
from tokcompat.core.errors import TokcompatError
from tokcompat.core.findings import Finding
from tokcompat.gate.comparer import Comparer
from tokcompat.gate.files import TokenizerFiles, files_at, files_of
from tokcompat.gate.manifests import read_at
from tokcompat.gate.pairs import Pair
from tokcompat.manifest.contents import Version
from tokcompat.policy.versions import Drift, Facts, decide
from tokcompat.runtimes.releases import is_exact
from tokcompat.sources.history import earlier_states
from tokcompat.sources.snapshot import Snapshot


def with_inherited(pair: Pair, facts: Facts, comparer: Comparer) -> Facts:
    """Adds the findings that the target has too. That takes further comparisons, so only a failure prompts it."""
    if facts.baseline is None or facts.target is None or "baseline" not in decide(facts).failed:
        return facts
    unsettled = [each for each in facts.baseline.downgrades if each.fingerprint not in facts.binding_waivers]
    waivers = pair.manifests.before.waivers if pair.is_on_target else {}
    facts = replace(facts, drift=waived_drift(pair, pair.baseline, unsettled, waivers, comparer))
    only_resaves = pair.is_on_target and not pair.has_same_files and facts.target and not facts.target.downgrades
    # A range is no record of what ran, so a change that pins one answers for the release that it picks.
    only_resaves = only_resaves and all(is_exact(each.old) or not is_exact(each.new) for each in pair.moves.upgrades)
    if "baseline" not in decide(facts).failed or not (pair.inherits_all or only_resaves):
        return facts
    inherited = frozenset(each.fingerprint for each in unsettled) - facts.drift.findings
    if only_resaves:
        # Changes that are each harmless can add up, so this one inherits only what the target provably has.
        inherited &= {each.fingerprint for each in comparer.compare(pair.baseline, pair.old).findings}
    return replace(facts, inherited=inherited)


def about_inherited(pair: Pair, facts: Facts) -> Iterator[Note]:
    if removed := sorted(facts.drift.waivers.difference(facts.waivers)):
        message = f"{pair.name} still needs the waiver for {', '.join(removed)}. Restore it, or re-pin."
        yield pair.note("waiver-still-needed", message, "baseline")
    if facts.inherited and not pair.edits_pin:
        message = (
            f"{pair.name} already fails against its baseline on the target. That does not block this change, but it "
            "will block the next change to the tokenizer. Declare it, restore the files or re-pin."
        )
        yield pair.note("baseline-fails", message, "baseline")


def waived_drift(
    pair: Pair, baseline: TokenizerFiles, findings: Iterable[Finding], waivers: Collection[str], comparer: Comparer
) -> Drift:
    """Which of the findings against the baseline continue drift that the target has waived.

    A fingerprint covers a finding's complete evidence. So once a second waived swap has joined the first, the finding
    against the baseline matches neither waiver, and only the tokenizer's history shows that each step was accepted.
    """
    pending = {finding.fingerprint: (finding.rule, finding.verdict) for finding in findings} if waivers else {}
    accepted: set[str] = set()
    used: set[str] = set()
    state = pair.new if pair.has_same_files else pair.old
    earlier = (files for files, _ in earlier_files(pair, state))
    # History that cannot be read shows nothing to have been waived.
    with suppress(TokcompatError):
        while pending:
            drift = comparer.compare(baseline, state).findings
            for fingerprint, kind in list(pending.items()):
                alike = {each.fingerprint for each in drift if (each.rule, each.verdict) == kind}
                if alike.issubset(waivers):
                    del pending[fingerprint]
                    accepted.update([fingerprint] if alike else ())
                    used |= alike
            previous = next(earlier, None) if pending else None
            if previous is None:
                break
            for each in comparer.compare(previous, state).findings:
                if each.fingerprint in waivers:
                    used.add(each.fingerprint)
                else:
                    pending = {key: kind for key, kind in pending.items() if kind[1] > each.verdict}
            state = previous
    return Drift(frozenset(accepted), frozenset(used)) if accepted else Drift()


def earlier_files(pair: Pair, state: TokenizerFiles) -> Iterator[tuple[TokenizerFiles, Version]]:
    """What the target had before each of its last changes to the tokenizer, newest first, with the version then."""
    target, entry, manifest = pair.change.target, pair.before, pair.manifests.before.path
    # Which model is served, and under which template, is part of the manifest's history.
    is_served = state.model or state.override or state.is_unnamed
    paths = [manifest, entry.hub_from.file if entry.hub_from else entry.path] if is_served else [state.path]
    paths += [state.override.path] if state.override else []
    if target.commit is None:
        return
    for commit in earlier_states(target.repository, target.commit, paths, limits.RETRACED_CHANGES):
        then = Snapshot(target.repository, commit)
        listed = read_at(then, manifest)[0].entries.get(entry.name, entry)
        if is_served:
            files = files_of(then, listed, offline=pair.change.checkout.offline)
        else:
            files = files_at(then, state.path, state.ranks)
        yield replace(files, runtime=state.runtime, dependencies=state.dependencies), listed.version
