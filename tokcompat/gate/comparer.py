"""Runs the analyzer for one entry, once for each distinct pair of file sets."""

from __future__ import annotations

from tokcompat.core.errors import BrokenFile, NoTokenizer, TokcompatError
from tokcompat.core.findings import Comparison, Finding, Location, fingerprint
from tokcompat.core.options import Options
from tokcompat.core.source import Source
from tokcompat.gate.sides import Side, holds_tokenizer, same_files, vocabularies
from tokcompat.rules.catalog import RULES
from tokcompat.sources.git import encode
from tokcompat.sources.names import suggests_tokenizer

IDENTICAL = Comparison(())


class Comparer:
    def __init__(self, options: Options) -> None:
        self.options = options
        self._done: list[tuple[Side, Side, Comparison]] = []

    def compare(self, old: Side, new: Side) -> Comparison:
        """References that hold the same files get the very same comparison. Errors say which side is at fault."""
        if old is new or same_files(old, new):
            return IDENTICAL
        for earlier_old, earlier_new, comparison in self._done:
            if earlier_new is new and (earlier_old is old or same_files(earlier_old, old)):
                return comparison
        self._done.append((old, new, self._analyze(old, new)))
        return self._done[-1][2]

    def has_compared(self, side: Side) -> bool:
        return any(new is side for _, new, _ in self._done)

    def defects(self, side: Side) -> tuple[Finding, ...]:
        """Raises unless the tokenizer loads and encodes."""
        from tokcompat import comparison as analysis

        return analysis.validate(_source(side, "new"), self.options)

    def _analyze(self, old: Side, new: Side) -> Comparison:
        if _is_gone(old, new):
            if not holds_tokenizer(old):
                raise _nothing_at(old, "old")
            message = f"There is no longer a tokenizer at {old.path}."
            return Comparison((own_finding("tokenizer-deleted", self.options, old.path, message, Location(new.path)),))
        from tokcompat import comparison as analysis

        try:
            return analysis.compare(_source(old, "old"), _source(new, "new"), self.options)
        except BrokenFile as error:
            if error.side is None and any(error.path == file.path for file in self.options.corpus):
                error.fix += " The corpus is read from the target, so merge its repair first."
            raise


def own_finding(rule_id: str, options: Options, evidence: str, message: str, location: Location) -> Finding:
    """A finding that the gate makes itself. Its evidence is the tokenizer's path, with whatever else it is about."""
    rule = RULES[rule_id]
    verdict = options.rules.get(rule_id, rule.verdict)
    return Finding(
        rule_id, verdict, message, rule.action, fingerprint(options.name, rule_id, encode(evidence)), location
    )


def _is_gone(old: Side, new: Side) -> bool:
    """A vocabulary that is there but unreadable is an error to report, and no deletion that a version could declare."""
    if new.members is None or new.members.only or holds_tokenizer(new):
        return False
    left, had = new.members.by_name, _source(old, "old").files
    arrived = any(suggests_tokenizer(name) for name in left if name not in had)
    return not arrived and left.keys().isdisjoint(vocabularies(old))


def _source(side: Side, role: str) -> Source:
    if side.is_empty:
        raise _nothing_at(side, role)
    try:
        return side.source
    except TokcompatError as error:
        error.side = role
        raise


def _nothing_at(side: Side, role: str) -> NoTokenizer:
    error = NoTokenizer(
        "There is no tokenizer here.", "Correct the path in the manifest, or `git add` the files.", side.path
    )
    error.side = role
    return error
