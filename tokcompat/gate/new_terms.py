"""An edited entry is also checked on its own terms, so that it cannot block the branch that it is merged into."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tokcompat.core.decision import Note
from tokcompat.gate.baseline import against_pin, waived_drift, warn_if_movable
from tokcompat.gate.comparer import Comparer
from tokcompat.gate.corpus import corpus_files, require_readable
from tokcompat.gate.pairs import Pair
from tokcompat.gate.pins import is_unmerged
from tokcompat.policy.versions import Facts, decide
from tokcompat.sources.history import boundary, is_id


def once_merged(pair: Pair, now: Facts, comparer: Comparer) -> Iterator[Note]:
    """`now` and `comparer` are on the target's terms. Raises if a new pin or corpus cannot be read."""
    before, entry, pin, target = pair.before, pair.after, pair.after.pin, pair.change.target
    corpus = comparer.options.corpus
    if entry.corpus != before.corpus or pair.edits_corpus:
        corpus = corpus_files(pair.change.candidate, entry, pair.manifests.after)
        require_readable(pair.change, corpus, entry.policy.options.corpus_field)
    if pin is None or not _has_new_terms(pair, now):
        return
    if (entry.policy.options, entry.corpus) != (before.policy.options, before.corpus):
        run = comparer.options
        comparer = Comparer(
            replace(entry.policy.options, name=entry.name, corpus=corpus, progress=run.progress, offline=run.offline),
            now.waivers,
            comparer.programs,
        )
    on_own_terms = replace(pair, kind="new", before=entry)
    baseline = against_pin(on_own_terms, pin, comparer)
    if pair.edits_pin:
        yield from warn_if_movable(on_own_terms, pin)
    # A shallow clone cannot tell whether a commit is merged.
    can_tell = is_id(pin.name) and target.commit and not boundary(target.repository)
    if pair.has_new_pin and can_tell and is_unmerged(pin, target):
        message = (
            f"The baseline of {entry.name} is a commit that the target does not have. A squash or rebase merge would "
            "lose it, so merge the files first and then run `tokcompat pin`."
        )
        yield pair.note("pin-not-merged", message, "baseline")
    later = Facts(entry.version, entry.policy.floor, baseline, None, now.waivers, frozenset(now.waivers))
    later = replace(later, allow=entry.policy.allow)
    if not decide(later).passed:
        drift = waived_drift(pair, on_own_terms.baseline, baseline.downgrades, now.waivers, comparer)
        later = replace(later, drift=drift, target=now.target if drift.findings else None)
    decision = decide(later)
    if decision.below_floor:
        finding = decision.below_floor[0]
        message = (
            f"Once merged, {entry.name} would be {finding.verdict} with its baseline ({finding.rule}), which is below "
            f"its own new floor, {entry.policy.floor}. Re-pin it with `tokcompat pin`, or leave the floor lower."
        )
        yield pair.note("fails-own-floor", message, "policy", "error")
    elif not decision.passed and decide(now).passed and not now.inherited:
        needed = decision.required_version
        message = f"Once merged, {entry.name} will need version {needed} to pass against its baseline."
        yield pair.note("fails-once-merged", message, "version")


def _has_new_terms(pair: Pair, now: Facts) -> bool:
    before, after = pair.before, pair.after
    if pair.has_new_pin:
        return True
    if (after.policy, after.corpus, after.runtime) == (before.policy, before.corpus, before.runtime):
        return False
    # A change that leaves files and pin alone inherits their failure, as long as it does not tighten the floor.
    fails_already = now.baseline is None or bool(decide(replace(now, inherited=frozenset())).below_floor)
    return not (fails_already and pair.has_same_files and after.policy.floor >= before.policy.floor)
