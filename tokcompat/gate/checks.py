"""The check of each pair: its references, its own defects, its other programs and copies, and its new terms."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from tokcompat.core import limits
from tokcompat.core.decision import Note
from tokcompat.core.errors import BrokenFile, NotChecked, NoTokenizer, TokcompatError
from tokcompat.core.findings import Finding
from tokcompat.core.names import could_be_tokenizer_file
from tokcompat.core.options import Options
from tokcompat.core.source import File
from tokcompat.gate.comparer import IDENTICAL, Comparer
from tokcompat.gate.copies import against_copies
from tokcompat.gate.drift import about_inherited, waived_drift, with_inherited
from tokcompat.gate.files import corpus_files, files_at, is_unmerged, require_readable_corpus
from tokcompat.gate.other_programs import about_the_baseline, under_other_programs, with_pinned_readers
from tokcompat.gate.pairs import Pair
from tokcompat.gate.references import (
    Fault,
    against,
    against_baseline,
    against_target,
    left_out,
    warn_if_movable,
    with_more,
)
from tokcompat.policy.versions import Facts, Reference, decide
from tokcompat.runtimes.child import Children
from tokcompat.sources.history import boundary, is_id
from tokcompat.sources.snapshot import parent


def check_all(pairs: Sequence[Pair], progress: Callable[[str], None] | None) -> dict[Pair, PairResult]:
    """Several at once. Threads will do, since much of a check is waiting for a library in its child."""
    workers = [Children(pair.change.checkout.offline, progress) for pair in pairs[: limits.TOKENIZERS_AT_ONCE]]
    if len(pairs) == 1:
        with workers[0] as children:
            return {pair: check_pair(pair, children, progress) for pair in pairs}
    results = {pair: Future[PairResult]() for pair in pairs}
    waiting = deque(pairs)

    def work(programs: Children) -> None:
        with suppress(IndexError):
            while pair := waiting.popleft():
                try:
                    results[pair].set_result(check_pair(pair, programs.for_a_tokenizer(), progress))
                except BaseException as error:
                    results[pair].set_exception(error)

    try:
        for each in workers:
            # An executor's threads would hold up an interrupt until their downloads had finished.
            threading.Thread(target=work, args=[each], daemon=True).start()
        return {pair: result.result() for pair, result in results.items()}
    finally:
        waiting.clear()
        for each in workers:
            each.close()


class PairResult(NamedTuple):
    facts: Facts | None
    notes: Sequence[Note] = ()
    # Returned and not raised, so that one broken tokenizer does not hide the others.
    error: TokcompatError | None = None
    not_checked: Sequence[NotChecked] = ()
    # As in `Comparer`.
    is_fixed: bool = True
    is_new: bool = False


def check_pair(pair: Pair, children: Children, progress: Callable[[str], None] | None) -> PairResult:
    with children:
        return _check(pair, replace(pair.options, progress=progress), children)


def _check(pair: Pair, options: Options, children: Children) -> PairResult:
    if pair.kind == "dropped" and (pair.has_same_files or not pair.new.holds_tokenizer):
        # Retiring a tokenizer is one decision, whether or not its files go with it.
        return PairResult(_facts(pair, None, _with_entry_dropped(pair, None, Comparer(options))))
    try:
        # A file that was unusable already stops every change to it or to the tokenizer, but no other.
        if (error := pair.moves.error or pair.runtimes.error) and not (pair.is_on_target and pair.inherits_all):
            raise error
        corpus, about_corpus = _corpus(pair)
        options = with_pinned_readers(pair, replace(options, corpus=corpus))
        comparer = Comparer(options, pair.manifests.after.waivers, children)
        target, about_target = against_target(pair, comparer)
        baseline, about_baseline = against_baseline(pair, comparer, target_is_broken=bool(about_target))
        defects, about_defects = _on_its_own(pair, comparer, baseline)
        about_defects += _merged_defects(pair, target.comparison.shared_defects if target else ())
        if pair.kind == "dropped":
            target = _with_entry_dropped(pair, target, comparer)
        facts = with_inherited(pair, _facts(pair, baseline, with_more(pair, target, defects)), comparer)
        disagreements, about_copies = against_copies(pair, comparer, target.comparison.findings if target else ())
        facts = replace(
            facts, target=with_more(pair, facts.target, [*under_other_programs(pair, comparer), *disagreements])
        )
        notes = (*about_corpus, *about_target, *about_baseline, *about_defects, *about_copies)
        notes += (*about_the_baseline(pair), *about_inherited(pair, facts))
    except TokcompatError as error:
        return PairResult(None, error=error)
    try:
        notes += tuple(_once_merged(pair, facts, comparer)) if pair.kind in ("kept", "new") else ()
    except TokcompatError as error:
        return PairResult(facts, notes, error, comparer.not_checked)
    return PairResult(facts, notes, None, comparer.not_checked, comparer.is_fixed, _arrives(pair))


def _facts(pair: Pair, baseline: Reference | None, target: Reference | None) -> Facts:
    before, after, waivers = pair.before, pair.after, pair.manifests.after.waivers
    same_change = before.policy.waivers == "same-change"
    earlier = [before.version] if pair.kind == "kept" else []
    if after.pin and after.pin.version and (pair.is_audit or pair.has_new_pin):
        earlier.append(after.pin.version)
    return Facts(
        after.version,
        before.policy.floor,
        baseline,
        target,
        waivers,
        binding_waivers=frozenset(waivers if same_change else waivers.keys() & pair.manifests.before.waivers),
        counts_new_waivers=same_change,
        lowest_version=max(earlier, default=None),
        allow=before.policy.allow,
    )


def _corpus(pair: Pair) -> tuple[tuple[File, ...], list[Note]]:
    change, manifests = pair.change, pair.manifests
    if not pair.is_on_target:
        return corpus_files(change.candidate, pair.before, manifests.after), []
    try:
        return corpus_files(change.target, pair.before, manifests.before), []
    except BrokenFile as error:
        # A change that repairs the corpus is measured on the repair.
        repaired = () if pair.inherits_all else corpus_files(change.candidate, pair.after, manifests.after)
        return repaired, [left_out(pair, "corpus-broken", "The corpus on the target", error, "corpus")]


def _on_its_own(pair: Pair, comparer: Comparer, baseline: Reference | None) -> tuple[Sequence[Finding], list[Note]]:
    """A tokenizer must load, and bring no defect, even if nothing was compared with it. What is merged only warns."""
    if _arrives(pair):
        is_reported = baseline and any(finding.defects for finding in baseline.downgrades)
        linted = IDENTICAL if is_reported else comparer.lint(pair.new)
        flaws = (each for each in linted.findings if each.verdict and not each.defects)
        return linted.defects, [Note(each.rule, "warning", each.message, each.location) for each in flaws]
    # The change that adopts a tokenizer lists its defects, whatever else it does to it.
    if pair.inherits_all or (comparer.has_compared(pair.new) and not (pair.kind == "new" and pair.keeps_files)):
        return (), []
    # On the target itself a template's flaws would only warn, as they did when it was pinned.
    if pair.is_audit and pair.new.is_template and baseline and baseline.comparison is IDENTICAL:
        return (), []
    # Nothing but a download shows that a model on the Hub has a tokenizer at all.
    if pair.has_same_files and not pair.new.model and pair.new.needs_download:
        return (), []
    try:
        found = comparer.lint(pair.new).defects
    except BrokenFile as error:
        # A collection of templates often has one for another engine, which must not fail every check of main.
        is_excused = pair.new.is_template if pair.is_audit else pair.before.runtime == pair.after.runtime
        if not pair.keeps_files or (pair.is_on_target and not is_excused) or isinstance(error, NoTokenizer):
            raise
        comparer.not_checked.append(NotChecked(pair.new.path, f"It is already broken on the target. {error}"))
        return (), []
    return (), _merged_defects(pair, found)


def _arrives(pair: Pair) -> bool:
    """Whether the files are new to the repository, and have not merely moved."""
    if pair.is_on_target or pair.keeps_files:
        return False
    if pair.old.holds_tokenizer and not (pair.old.override and pair.old.override.is_empty):
        return False
    deleted = {
        path for path, item in pair.change.candidate.changes.items() if not item and could_be_tokenizer_file(path)
    }
    places = deleted | set(map(parent, deleted))
    return not any(files_at(pair.change.target, path, pair.new.ranks).same_as(pair.new) for path in places)


def _with_entry_dropped(pair: Pair, target: Reference | None, comparer: Comparer) -> Reference | None:
    path, manifest = pair.before.path, pair.manifests.after
    what = f"The entry {pair.name} was dropped" if manifest.tree else f"{manifest.path} was deleted"
    message = f"{what}, so {path} would no longer be guarded as {pair.name}."
    return with_more(pair, target, [comparer.finding("entry-dropped", path, message, manifest.locate("tokenizers"))])


def _merged_defects(pair: Pair, defects: Sequence[Finding]) -> list[Note]:
    return [
        Note(
            "defect-on-target",
            "warning",
            f"{pair.name} has the defect {each.rule}, which does not block this change. {each.message}",
            each.location,
        )
        for each in defects
        if each.verdict and each.fingerprint not in pair.manifests.after.waivers
    ]


def _once_merged(pair: Pair, now: Facts, comparer: Comparer) -> Iterator[Note]:
    """An edited entry is also checked on its own terms, so that it cannot block the branch that it is merged into.

    `now` is on the target's terms. Raises if a new pin or corpus cannot be read.
    """
    before, entry, pin, target = pair.before, pair.after, pair.after.pin, pair.change.target
    corpus = comparer.options.corpus
    if entry.corpus != before.corpus or pair.edits_corpus:
        corpus = corpus_files(pair.change.candidate, entry, pair.manifests.after)
        require_readable_corpus(pair.change, corpus, entry.policy.options.corpus_field)
    if pin is None or not _has_new_terms(pair, now):
        return
    on_own_terms = replace(pair, kind="new", before=entry)
    if (entry.policy.options, entry.corpus) != (before.policy.options, before.corpus):
        comparer.use(replace(on_own_terms.options, corpus=corpus, progress=comparer.options.progress))
    baseline = against(on_own_terms, "baseline", comparer)
    if isinstance(baseline, Fault):
        raise baseline.error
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
