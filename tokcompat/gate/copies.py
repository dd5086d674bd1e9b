"""Holds an entry's copies to it. One that the target lists is held even by a change that stops listing it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from tokcompat.core.decision import Note
from tokcompat.core.errors import BrokenFile, NoTokenizer
from tokcompat.core.findings import Finding
from tokcompat.core.runtime_spec import BUILTIN
from tokcompat.gate.comparer import Comparer, is_same
from tokcompat.gate.files import TokenizerFiles, files_at
from tokcompat.gate.pairs import Pair, resolve
from tokcompat.manifest.contents import Copy
from tokcompat.sources.snapshot import Snapshot


def touches_a_copy(pair: Pair) -> bool:
    return any(not _is_unchanged(pair, copy) for copy in pair.before.copies)


def against_copies(pair: Pair, comparer: Comparer, changes: Sequence[Finding]) -> tuple[list[Finding], list[Note]]:
    """The new disagreements, and warnings of those that the target has. `changes` are the entry's own findings."""
    findings: list[Finding] = []
    notes: list[Note] = []
    for copy in _to_check(pair):
        now = pair.new, copy_files(copy, pair.change.candidate, pair.new)
        if not now[1].holds_tokenizer:
            if copy in pair.after.copies:
                raise _nothing_at(copy, now[1])
            continue
        found = comparer.disagreements(now, _on_target(pair, copy), changes)
        # With no file of its own, a copy that cuts text differently has only its line in the manifest.
        findings += [
            each if copy.path or each.location.line else replace(each, location=copy.place) for each in found.new
        ]
        notes += _warnings(pair, copy, found.earlier, "the target disagrees in the same way")
        notes += _warnings(
            pair, copy, found.quirks, "the files are faithful, and that program differs only on rare text"
        )
    return findings, notes


def copy_files(copy: Copy, snapshot: Snapshot, entry: TokenizerFiles) -> TokenizerFiles:
    files = files_at(snapshot, copy.path, entry.ranks) if copy.path else entry
    if copy.runtime:
        return replace(files, runtime=resolve(copy.runtime, snapshot))
    return replace(files, runtime=entry.runtime if files.is_read_by(entry.runtime) else BUILTIN)


def _to_check(pair: Pair) -> Iterator[Copy]:
    for copy in dict.fromkeys((*pair.after.copies, *pair.before.copies)):
        is_listed_anew = not pair.is_on_target or copy not in pair.before.copies
        is_affected = is_listed_anew or not pair.inherits_all or not _is_unchanged(pair, copy)
        # In this order, since looking at the entry's files can take a download.
        if is_affected and pair.new.holds_tokenizer:
            yield copy


def _is_unchanged(pair: Pair, copy: Copy) -> bool:
    with suppress(BrokenFile):
        old = copy_files(copy, pair.change.target, pair.old)
        return is_same(old, copy_files(copy, pair.change.candidate, pair.new))
    return False


def _on_target(pair: Pair, copy: Copy) -> tuple[TokenizerFiles, TokenizerFiles] | None:
    """The entry and the copy as they were, if both were there."""
    with suppress(BrokenFile):
        # A copy that has only moved keeps its past.
        dropped = [each for each in pair.before.copies if each not in pair.after.copies]
        for earlier in (copy, *(each for each in dropped if each.runtime == copy.runtime)):
            files = copy_files(earlier, pair.change.target, pair.old)
            if files.holds_tokenizer and pair.old.holds_tokenizer:
                return pair.old, files
    return None


def _nothing_at(copy: Copy, files: TokenizerFiles) -> NoTokenizer:
    fix = "Correct its `path`, `git add` the files, or take it off `copies`."
    return NoTokenizer(f"The copy at {files.path} holds no tokenizer.", fix, copy.place.path, copy.place.line)


def _warnings(pair: Pair, copy: Copy, findings: Sequence[Finding], reason: str) -> Iterator[Note]:
    from tokcompat.rules.rule import data

    for finding in findings:
        if finding.verdict and finding.fingerprint not in pair.manifests.after.waivers:
            witness = finding.witness
            shown = (
                f" For {data(witness.input)} the entry gives {data(witness.old)} and the copy {data(witness.new)}."
                if witness
                else ""
            )
            message = f"{finding.message}{shown} This is {finding.rule}, but does not block: {reason}."
            yield Note(finding.rule, "warning", message, copy.place)
