"""Runs the analyzer for one entry. Every comparison that the gate makes goes through here.

The analyzer and its rules are imported late, since a change to the manifest alone needs neither.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from tokcompat.core.errors import BrokenFile, NoTokenizer, TokcompatError
from tokcompat.core.findings import Comparison, Finding, Location, fingerprint
from tokcompat.core.options import Options
from tokcompat.core.source import Source
from tokcompat.gate.files import TokenizerFiles
from tokcompat.runtimes.programs import Programs
from tokcompat.sources.git import encode
from tokcompat.sources.names import is_template_name, suggests_tokenizer

if TYPE_CHECKING:
    from tokcompat.comparison.copies import Disagreements

IDENTICAL = Comparison(())
EntryAndCopy = tuple[TokenizerFiles, TokenizerFiles]


class Comparer:
    def __init__(self, options: Options, waivers: Container[str] = (), programs: Programs | None = None) -> None:
        self.options, self.waivers, self.programs = options, waivers, programs
        self._done: list[tuple[TokenizerFiles, TokenizerFiles, Comparison]] = []

    def compare(self, old: TokenizerFiles, new: TokenizerFiles) -> Comparison:
        """References that hold the same files get the very same comparison. Errors say which side is at fault."""
        if is_same(old, new):
            return IDENTICAL
        for earlier_old, earlier_new, earlier in self._done:
            if is_same(earlier_new, new) and is_same(earlier_old, old):
                return earlier
        found = self._analyze(old, new)
        self._done.append((old, new, replace(found, findings=tuple(map(self._as_waivers_know_it, found.findings)))))
        return self._done[-1][2]

    def has_compared(self, files: TokenizerFiles) -> bool:
        return any(is_same(new, files) for _, new, _ in self._done)

    def defects(self, files: TokenizerFiles) -> tuple[Finding, ...]:
        """Raises unless the tokenizer loads and encodes."""
        from tokcompat import comparison

        return comparison.validate(
            _source(files, "new"), replace(self.options, new_runtime=files.runtime), self.programs
        )

    def disagreements(
        self, now: EntryAndCopy, before: EntryAndCopy | None, changes: Sequence[Finding]
    ) -> Disagreements:
        """`changes` are the entry's own findings."""
        from tokcompat.comparison import copies
        from tokcompat.runtimes.pool import Pool

        def copied(entry: TokenizerFiles, copy: TokenizerFiles) -> copies.Copied:
            source = _source(entry, "new")
            own = source if copy.path == entry.path else _source(copy, "new")
            return copies.Copied(source, entry.runtime, own, copy.runtime)

        current = copied(*now)
        earlier = before and (current if all(map(is_same, before, now)) else copied(*before))
        witnesses = [finding.witness for finding in changes if finding.witness]
        with Pool(self.options, self.programs) as pool:
            return copies.disagreements(current, earlier, witnesses, pool, self.options)

    def finding(self, rule_id: str, evidence: str, message: str, location: Location) -> Finding:
        """One that the gate makes itself. Its evidence is the tokenizer's path, with whatever else it is about."""
        from tokcompat.rules.catalog import RULES

        rule, identity = RULES[rule_id], fingerprint(self.options.name, rule_id, encode(evidence))
        return Finding(rule_id, self.options.rules.get(rule_id, rule.verdict), message, rule.action, identity, location)

    def _as_waivers_know_it(self, finding: Finding) -> Finding:
        other = finding.also_known_as
        return replace(finding, fingerprint=other) if other and other in self.waivers else finding

    def _analyze(self, old: TokenizerFiles, new: TokenizerFiles) -> Comparison:
        if _is_gone(old, new):
            if not old.holds_tokenizer:
                raise _nothing_at(old, "old")
            what = "chat template" if old.only and is_template_name(old.only) else "tokenizer"
            message = f"There is no longer a {what} at {old.path}."
            return Comparison((self.finding("tokenizer-deleted", old.path, message, Location(new.path)),))
        from tokcompat import comparison

        options = replace(self.options, old_runtime=old.runtime, new_runtime=new.runtime)
        try:
            return comparison.compare(*_sources(old, new), options, self.programs)
        except BrokenFile as error:
            if error.side is None and any(error.path == file.path for file in self.options.corpus):
                error.fix += " The corpus is read from the target, so merge its repair first."
            raise


def is_same(one: TokenizerFiles, other: TokenizerFiles) -> bool:
    """The same files, read by the same program."""
    is_one = one.load is other.load and one.override is other.override
    return one.runtime.same_program(other.runtime) and (is_one or one.same_as(other))


def _is_gone(old: TokenizerFiles, new: TokenizerFiles) -> bool:
    """A vocabulary that is there but unreadable is an error to report, and no deletion that a version could declare."""
    if new.members is None or new.is_unnamed or new.only or new.holds_tokenizer:
        return False
    had = _source(replace(old, override=None), "old").files
    arrived = any(suggests_tokenizer(name) for name in new.by_name if name not in had)
    return not arrived and new.by_name.keys().isdisjoint(old.vocabularies)


def _sources(old: TokenizerFiles, new: TokenizerFiles) -> tuple[Source, Source]:
    """The new side comes first, so that a fault of both is reported as one that this change can repair."""
    after, before = _source(new, "new"), _source(old, "old")
    if old.override or new.override:
        return replace(before, takes_override=True), replace(after, takes_override=True)
    return before, after


def _source(files: TokenizerFiles, side: str) -> Source:
    if files.is_empty:
        raise _nothing_at(files, side)
    try:
        return files.source
    except TokcompatError as error:
        error.side = side
        raise


def _nothing_at(files: TokenizerFiles, side: str) -> NoTokenizer:
    fix = "Correct the path in the manifest, or `git add` the files."
    error = NoTokenizer("There is no tokenizer here.", fix, files.path)
    error.side = side
    return error
