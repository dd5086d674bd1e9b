"""Runs the analyzer for one entry. Every comparison that the gate makes goes through here.

The analyzer and its rules are imported late, since a change to the manifest alone needs neither.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from tokcompat.core.errors import (
    BrokenFile,
    CannotLoad,
    MissingPackage,
    NotChecked,
    NoTokenizer,
    NoWheels,
    TokcompatError,
)
from tokcompat.core.findings import Comparison, Finding, Location
from tokcompat.core.names import is_side_file, suggests_tokenizer
from tokcompat.core.options import Options
from tokcompat.core.runtime_spec import (
    AUTO,
    BUILTIN,
    LAST_TRANSFORMERS_4,
    OLDEST_TRANSFORMERS,
    TRANSFORMERS,
    RuntimeSpec,
)
from tokcompat.core.source import Source
from tokcompat.gate.dependencies import Upgrade
from tokcompat.gate.files import TokenizerFiles, moves_between
from tokcompat.runtimes.child import Children
from tokcompat.runtimes.releases import ceiling, is_exact, resolved, why_unpublished
from tokcompat.sources.git import encode
from tokcompat.sources.history import is_full_id

if TYPE_CHECKING:
    from tokcompat.analysis.disagreements import Disagreements

IDENTICAL = Comparison(())
EntryAndCopy = tuple[TokenizerFiles, TokenizerFiles]


class Comparer:
    def __init__(self, options: Options, waivers: Container[str] = (), children: Children | None = None) -> None:
        self.waivers, self.children = waivers, children
        # What its comparisons have had to leave out.
        self.not_checked: list[NotChecked] = []
        # Whether all that it has read is fixed by object ids and release numbers, so that the results will hold.
        self.is_fixed = True
        self.use(options)

    def use(self, options: Options) -> None:
        self.options = options
        self._done: list[tuple[TokenizerFiles, TokenizerFiles, Comparison]] = []
        self._sums: dict[tuple[int, ...], Comparison] = {}

    def compare(self, old: TokenizerFiles, new: TokenizerFiles) -> Comparison:
        """Across each upgrade between the two sides, and under their own runtimes.

        References that hold the same files get the very same comparison. Errors say which side is at fault.
        """
        upgrades = moves_between(old, new).upgrades
        tried = {each: self._across(each, old, new) for each in upgrades if old.holds_tokenizer and new.holds_tokenizer}
        by_transformers = any(each.new.name == TRANSFORMERS.name for each, found in tried.items() if found)
        if by_transformers and old.runtime.name == new.runtime.name == AUTO.name:
            # The real releases have read the configs. A model of one release would object to the upgrade's own fix.
            own = self.under_own_runtimes(*bare) if (bare := _without_configs(old, new)) else IDENTICAL
        else:
            own = self.under_own_runtimes(old, new)
        parts = [
            each for each in (*tried.values(), own, self._of_the_models(old, new)) if each and each is not IDENTICAL
        ] or [IDENTICAL]
        key = tuple(dict.fromkeys(map(id, parts)))
        return parts[0] if len(key) == 1 else self._sums.setdefault(key, _sum(parts))

    def _of_the_models(self, old: TokenizerFiles, new: TokenizerFiles) -> Comparison | None:
        """Where a config keeps its tokenizer and moves to other weights, the models' own tokenizers show the harm."""
        if not (old.config and new.config and new.paired_with) or old.config.model == new.config.model:
            return None
        models = old.paired_with or replace(old, config=None, override=None, chat_tokenizer=None), new.paired_with
        keeps_tokenizer = old.path == new.path and all(each.holds_tokenizer for each in models)
        return self.under_own_runtimes(*models) if keeps_tokenizer else None

    def under_own_runtimes(self, old: TokenizerFiles, new: TokenizerFiles) -> Comparison:
        if is_same(old, new):
            return IDENTICAL
        for earlier_old, earlier_new, earlier in self._done:
            if is_same(earlier_new, new) and is_same(earlier_old, old):
                return earlier
        sides = self._runnable(old, is_reference=True), self._runnable(new)
        if is_same(*sides):
            return IDENTICAL
        found = self._analyze(*sides)
        self.not_checked += found.not_checked
        self._done.append((old, new, replace(found, findings=tuple(map(self._as_waivers_know_it, found.findings)))))
        return self._done[-1][2]

    def has_compared(self, files: TokenizerFiles) -> bool:
        return any(is_same(new, files) for _, new, _ in self._done)

    def require_running(self, files: TokenizerFiles) -> None:
        self.lint(files, looks_for_flaws=False)

    def lint(self, files: TokenizerFiles, looks_for_flaws: bool = True) -> Comparison:
        """Raises unless the tokenizer loads and encodes."""
        from tokcompat import analysis

        options = replace(self.options, new_runtime=self._runnable(files).runtime, corpus=())
        return analysis.lint(self._source(files, "new"), options, self.children, looks_for_flaws)

    def disagreements(
        self, now: EntryAndCopy, before: EntryAndCopy | None, changes: Sequence[Finding]
    ) -> Disagreements:
        """`changes` are the entry's own findings."""
        from tokcompat.analysis import disagreements
        from tokcompat.runtimes.pool import Pool

        def copied(entry: TokenizerFiles, copy: TokenizerFiles) -> disagreements.Copied:
            source = self._source(entry, "new")
            own = source if copy.path == entry.path else self._source(copy, "new")
            return disagreements.Copied(source, self._runnable(entry).runtime, own, self._runnable(copy).runtime)

        current = copied(*now)
        earlier = before and (current if all(map(is_same, before, now)) else copied(*before))
        witnesses = [finding.witness for finding in changes if finding.witness]
        with Pool(self.options, self.children) as pool:
            return disagreements.disagreements(current, earlier, witnesses, pool, self.options)

    def finding(self, rule_id: str, evidence: str, message: str, location: Location) -> Finding:
        """One that the gate makes itself. Its evidence is the tokenizer's path, with whatever else it is about."""
        from tokcompat.analysis.finishing import finding_at
        from tokcompat.rules.registry import RULES

        return finding_at(location, RULES[rule_id], message, encode(evidence), self.options)

    def _across(self, upgrade: Upgrade, old: TokenizerFiles, new: TokenizerFiles) -> Comparison | None:
        """None where that cannot be judged. Files that the old release cannot load were never its to read."""
        place = upgrade.new.origin.path if upgrade.new.origin else new.path
        if reason := why_unpublished(upgrade.old) or why_unpublished(upgrade.new):
            self.not_checked.append(NotChecked(place, reason))
            return None
        try:
            return self.under_own_runtimes(replace(old, runtime=upgrade.old), replace(new, runtime=upgrade.new))
        except (BrokenFile, MissingPackage, NoWheels) as error:
            is_too_old = (
                isinstance(error, NoWheels)
                and upgrade.new.name == TRANSFORMERS.name
                and ceiling(upgrade.new.version) < ceiling(OLDEST_TRANSFORMERS)
            )
            if not (error.side == "old" or isinstance(error, MissingPackage) or is_too_old):
                raise
            if isinstance(error, (CannotLoad, MissingPackage, NoWheels)):
                reason = f"The upgrade of {upgrade.new.name} was not checked on {new.path}. {error.cause}"
                self.not_checked.append(NotChecked(place, reason))
            return None

    def _runnable(self, files: TokenizerFiles, is_reference: bool = False) -> TokenizerFiles:
        """With releases in place of ranges. A reference's release that no longer installs must not stop its upgrade."""
        is_pinned = not files.runtime.is_real or bool(files.runtime.packages and is_exact(files.runtime))
        self.is_fixed &= is_pinned and (files.hub_revision is None or is_full_id(files.hub_revision))
        spec = resolved(files.runtime, self.options.offline)
        if is_reference and spec.origin and spec.packages and self.children:
            try:
                self.children.provide(spec)
            except NoWheels as error:
                is_release_4 = spec.name == TRANSFORMERS.name and ceiling(spec.version).major < 5
                path, spec = spec.origin.path, RuntimeSpec(spec.name, LAST_TRANSFORMERS_4) if is_release_4 else BUILTIN
                self.not_checked.append(NotChecked(path, f"{spec} stood in for the old release. {error.cause}"))
        return files if spec is files.runtime else replace(files, runtime=spec)

    def _source(self, files: TokenizerFiles, side: str) -> Source:
        source = _loaded(files, side)
        self.is_fixed &= not source.uncached and not any(each.remote and each.lfs_oid for each in source.files.values())
        return source

    def _as_waivers_know_it(self, finding: Finding) -> Finding:
        other = finding.also_known_as
        return replace(finding, fingerprint=other) if other and other in self.waivers else finding

    def _analyze(self, old: TokenizerFiles, new: TokenizerFiles) -> Comparison:
        if _is_gone(old, new):
            if not old.holds_tokenizer:
                raise _nothing_at(old, "old")
            what = "chat template" if old.is_template else "tokenizer"
            message = f"There is no longer a {what} at {old.path}."
            return Comparison((self.finding("tokenizer-deleted", old.path, message, Location(new.path)),))
        from tokcompat import analysis

        options = replace(self.options, old_runtime=old.runtime, new_runtime=new.runtime)
        # The new side comes first, so that a fault of both is reported as one that this change can repair.
        after, before = self._source(new, "new"), self._source(old, "old")
        if any(each.override or (each.config and each.config.setup.template) for each in (old, new)):
            before, after = replace(before, takes_override=True), replace(after, takes_override=True)
        try:
            return analysis.compare(before, after, options, self.children)
        except BrokenFile as error:
            if error.side is None and any(error.path == file.path for file in self.options.corpus):
                fix = f"{error.fix} The corpus is read from the target, so merge its repair first."
                raise error.but(fix=fix) from None
            raise


def is_same(one: TokenizerFiles, other: TokenizerFiles) -> bool:
    """The same files, read by the same program."""
    is_one = one.load is other.load and one.override is other.override and one.config is other.config
    return one.runtime.same_program(other.runtime) and (is_one or one.same_as(other))


def with_findings(comparison: Comparison, more: Iterable[Finding]) -> Comparison:
    known = {finding.fingerprint: finding for finding in comparison.findings}
    added = {finding.fingerprint: finding for finding in more if finding.fingerprint not in known}
    findings = sorted((*comparison.findings, *added.values()), key=lambda finding: -finding.verdict)
    return replace(comparison, findings=tuple(findings)) if added else comparison


def _sum(parts: Sequence[Comparison]) -> Comparison:
    """The gravest lends its measures and remarks."""
    gravest = max(parts, key=lambda part: part.verdict)
    lost = tuple(dict.fromkeys(each for part in parts for each in part.no_longer_stated))
    return with_findings(replace(gravest, no_longer_stated=lost), (each for part in parts for each in part.findings))


def _without_configs(old: TokenizerFiles, new: TokenizerFiles) -> tuple[TokenizerFiles, TokenizerFiles] | None:
    """What the files' own library reads of each side. None where that leaves nothing to compare."""
    if old.is_template or not (old.members and new.members and old.vocabularies[:1] == new.vocabularies[:1] != ()):
        return None
    configs = set(filter(is_side_file, (*old.by_name, *new.by_name)))
    return replace(old, override=None).without(configs), replace(new, override=None).without(configs)


def _is_gone(old: TokenizerFiles, new: TokenizerFiles) -> bool:
    """A vocabulary that is there but unreadable is an error to report, and no deletion that a version could declare."""
    if new.members is None or new.is_unnamed or new.only or new.holds_tokenizer:
        return False
    had = _loaded(replace(old, override=None), "old").files
    arrived = any(suggests_tokenizer(name) for name in new.by_name if name not in had)
    return not arrived and new.by_name.keys().isdisjoint(old.vocabularies)


def _loaded(files: TokenizerFiles, side: str) -> Source:
    if files.is_empty:
        raise _nothing_at(files, side)
    try:
        return files.source
    except TokcompatError as error:
        raise error.but(side=side) from None


def _nothing_at(files: TokenizerFiles, side: str) -> TokcompatError:
    fix = "Correct the path in the manifest, or `git add` the files."
    return NoTokenizer("There is no tokenizer here.", fix, files.path).but(side=side)
