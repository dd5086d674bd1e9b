"""Compares a pair with its references. One that is broken on the target is left out, so that it can be repaired."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from tokcompat.core.decision import NotChecked, Note
from tokcompat.core.errors import BrokenFile, CannotLoad, NoTokenizer, NotOnHub, TokcompatError
from tokcompat.core.findings import Comparison, Finding, Location, plain_name
from tokcompat.core.options import Options
from tokcompat.core.runtime_spec import BUILTIN
from tokcompat.core.source import File
from tokcompat.gate.baseline import about_inherited, against_pin, earlier_files, warn_if_movable, with_inherited
from tokcompat.gate.comparer import IDENTICAL, Comparer, with_findings
from tokcompat.gate.copies import against_copies
from tokcompat.gate.corpus import corpus_files
from tokcompat.gate.files import TokenizerFiles, files_at
from tokcompat.gate.new_terms import once_merged
from tokcompat.gate.other_programs import about_the_baseline, under_other_programs, with_pinned_readers
from tokcompat.gate.pairs import Pair
from tokcompat.policy.versions import Facts, Reference
from tokcompat.runtimes.programs import Programs
from tokcompat.sources.names import could_be_tokenizer_file, is_side_file
from tokcompat.sources.snapshot import parent


class PairResult(NamedTuple):
    facts: Facts | None
    notes: Sequence[Note] = ()
    # Returned and not raised, so that one broken tokenizer does not hide the others.
    error: TokcompatError | None = None
    not_checked: Sequence[NotChecked] = ()


def compare(pair: Pair, programs: Programs, progress: Callable[[str], None] | None) -> PairResult:
    offline = pair.change.checkout.offline
    with programs:
        options = replace(pair.before.policy.options, name=pair.name, progress=progress, offline=offline)
        return _compare(pair, options, programs)


def _compare(pair: Pair, options: Options, programs: Programs) -> PairResult:
    if pair.kind == "dropped" and (pair.has_same_files or not pair.new.holds_tokenizer):
        # Retiring a tokenizer is one decision, whether or not its files go with it.
        return PairResult(_facts(pair, None, _with_entry_dropped(pair, None, Comparer(options))))
    try:
        # A file that was unusable already stops every change to it or to the tokenizer, but no other.
        if (error := pair.moves.error or pair.judges.error) and not (pair.is_on_target and pair.inherits_all):
            raise error
        corpus, about_corpus = _corpus(pair)
        options = with_pinned_readers(pair, replace(options, corpus=corpus))
        comparer = Comparer(options, pair.manifests.after.waivers, programs)
        target, about_target = _against_target(pair, comparer)
        baseline, about_baseline = _against_baseline(pair, comparer, target_is_broken=bool(about_target))
        defects, about_defects = _on_its_own(pair, comparer, baseline)
        about_defects += _merged_defects(pair, target.comparison.shared_defects if target else ())
        if pair.kind == "dropped":
            target = _with_entry_dropped(pair, target, comparer)
        facts = with_inherited(pair, _facts(pair, baseline, _with(pair, target, defects)), comparer)
        disagreements, about_copies = against_copies(pair, comparer, target.comparison.findings if target else ())
        facts = replace(
            facts, target=_with(pair, facts.target, [*under_other_programs(pair, comparer), *disagreements])
        )
        notes = (*about_corpus, *about_target, *about_baseline, *about_defects, *about_copies)
        notes += (*about_the_baseline(pair), *about_inherited(pair, facts))
    except TokcompatError as error:
        return PairResult(None, error=error)
    result = PairResult(facts, notes, not_checked=comparer.not_checked)
    try:
        later = tuple(once_merged(pair, facts, comparer)) if pair.kind in ("kept", "new") else ()
    except TokcompatError as error:
        return result._replace(error=error)
    return result._replace(notes=notes + later)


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
        return repaired, [_left_out(pair, "corpus-broken", "The corpus on the target", error, "corpus")]


def _against_target(pair: Pair, comparer: Comparer) -> tuple[Reference | None, list[Note]]:
    if pair.after.path != pair.before.path and not pair.has_same_files and not pair.new.holds_tokenizer:
        # An entry that points at nothing is a mistake in the manifest, not a deletion to declare, so this raises.
        comparer.defects(pair.new)
    try:
        return _target(pair, _with_what_was_lost(pair, comparer.compare(pair.old, pair.new), comparer)), []
    except NotOnHub as error:
        if error.side != "old":
            raise
        return _with(pair, None, [_model_is_gone(pair, comparer)] if pair.is_on_target else []), []
    except BrokenFile as error:
        if error.side != "old":
            raise
        if not pair.is_on_target and isinstance(error, NoTokenizer):
            return None, []
        note = _left_out(pair, "target-broken", "The tokenizer on the target", error, "path")
        return _against_what_can_be_read(pair, error, comparer), [note]


def _against_baseline(pair: Pair, comparer: Comparer, target_is_broken: bool) -> tuple[Reference | None, list[Note]]:
    pin = pair.before.pin
    if pin is None:
        return None, []
    try:
        reference = against_pin(pair, pin, comparer)
    except TokcompatError as error:
        # A pin may hold the very files that are being repaired, and cannot move to the repair until that is merged.
        is_unreadable = isinstance(error, BrokenFile) and not isinstance(error, NoTokenizer)
        is_repair = error.side == "old" and (pair.edits_pin or (is_unreadable and target_is_broken))
        if not is_repair and not (pair.inherits_all and pair.is_on_target):
            raise
        return None, [_left_out(pair, "baseline-broken", "The target's comparison with its pin", error, "baseline")]
    return reference, [] if pair.edits_pin else list(warn_if_movable(pair, pin))


def _on_its_own(pair: Pair, comparer: Comparer, baseline: Reference | None) -> tuple[Sequence[Finding], list[Note]]:
    """A tokenizer must load, and bring no defect, even if nothing was compared with it. What is merged only warns."""
    if _arrives(pair):
        is_reported = baseline and any(finding.defects for finding in baseline.downgrades)
        return () if is_reported else comparer.defects(pair.new), []
    if pair.inherits_all or comparer.has_compared(pair.new):
        return (), []
    # Nothing but a download shows that a model on the Hub has a tokenizer at all.
    if pair.has_same_files and not pair.new.model and pair.new.needs_download:
        return (), []
    try:
        found = comparer.defects(pair.new)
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
    return _with(pair, target, [comparer.finding("entry-dropped", path, message, manifest.locate("tokenizers"))])


def _with_what_was_lost(pair: Pair, comparison: Comparison, comparer: Comparer) -> Comparison:
    """A conversion may say less than its source. But a guarded tokenizer that says less could hide anything."""
    lost, path = comparison.no_longer_stated, pair.after.path
    if not lost or comparer.options.profile != "strict":
        return comparison
    parts = ", ".join(map(plain_name, lost))
    message = f"What the target states can no longer be compared, since nothing here states it: {parts}."
    place = pair.manifests.after.locate("tokenizers", pair.name) if pair.kind == "kept" else Location(path)
    finding = comparer.finding("unproven-change", "\0".join((path, *lost)), message, place)
    return with_findings(comparison, [replace(finding, unproven=True)])


def _model_is_gone(pair: Pair, comparer: Comparer) -> Finding:
    """Moving off a model that was deleted must be possible, but nothing shows that the move is safe."""
    message = f"The Hub no longer has {pair.old.label}, so nothing shows that {pair.new.label} is compatible with it."
    finding = comparer.finding(
        "tokenizer-deleted", f"{pair.old.path}\0{pair.new.path}", message, Location(pair.new.path)
    )
    return replace(finding, action="Evaluate the new model, and declare the change (tokcompat bump).")


def _target(pair: Pair, comparison: Comparison) -> Reference:
    return Reference("target", pair.old.label, pair.before.version if pair.is_on_target else None, comparison)


def _with(pair: Pair, target: Reference | None, findings: Sequence[Finding]) -> Reference | None:
    if not findings:
        return target
    target = target or _target(pair, IDENTICAL)
    return replace(target, comparison=with_findings(target.comparison, findings))


def _against_what_can_be_read(pair: Pair, error: BrokenFile, comparer: Comparer) -> Reference | None:
    """So that a repair hides no change, it is compared with the last sound files, or else with what remains."""
    old, new = pair.old, pair.new
    if isinstance(error, CannotLoad) and old.runtime.is_real:
        # That program cannot tell what the files were, but their own library may.
        old, new = (replace(side, runtime=BUILTIN, dependencies=None) for side in (old, new))
    for files, version in chain([(old, pair.before.version)], () if pair.keeps_files else earlier_files(pair, old)):
        try:
            found = _with_what_was_lost(pair, comparer.compare(files, new), comparer)
            return Reference("target", files.label, version if pair.is_on_target else None, found)
        except BrokenFile as further:
            if further.side != "old":
                raise
            error = further if files is old else error
    remains = _compare_what_remains(old, new, error, comparer)
    if pair.before.pin is None:
        reason = f"No sound earlier version was found to compare it with. {error.place}: {error.cause}"
        comparer.not_checked.append(NotChecked(error.path or new.path, reason))
    return _target(pair, remains) if remains else None


def _compare_what_remains(
    old: TokenizerFiles, new: TokenizerFiles, error: BrokenFile, comparer: Comparer
) -> Comparison | None:
    """A broken config or template is left out on both sides."""
    while True:
        if old.override and error.path == old.override.path:
            return comparer.compare(replace(old, override=None), replace(new, override=None))
        name = (error.path or "").removeprefix(f"{old.path}/")
        if old.only or name not in old.by_name or not is_side_file(name):
            return None
        old, new = old.without([name]), new.without([name])
        try:
            return comparer.compare(old, new)
        except BrokenFile as further:
            error = further


def _left_out(pair: Pair, code: str, what: str, error: TokcompatError, key: str) -> Note:
    detail = f"{error.place}: {error.cause}" if error.place else error.cause
    return pair.note(code, f"{what} is broken, so {pair.name} is compared with what can be read. {detail}", key)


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
