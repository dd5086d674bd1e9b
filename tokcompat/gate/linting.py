"""Lints tokenizers as they stand, under the names, settings and waivers that the manifest gives them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tokcompat import analysis
from tokcompat.core.decision import Compared, Outcome
from tokcompat.core.errors import TokcompatError
from tokcompat.core.findings import Finding
from tokcompat.core.options import Options
from tokcompat.core.source import Source
from tokcompat.gate.change import Change
from tokcompat.gate.comparer import Comparer, with_findings
from tokcompat.gate.configs import unlisted_configs
from tokcompat.gate.copies import copy_files
from tokcompat.gate.files import TokenizerFiles
from tokcompat.gate.manifests import Manifests
from tokcompat.gate.pairing import unlisted_paths
from tokcompat.gate.pairs import Pair
from tokcompat.manifest.contents import Entry, Manifest
from tokcompat.policy.advice import past_linting
from tokcompat.runtimes.child import Children
from tokcompat.runtimes.releases import resolved


class Subject(NamedTuple):
    """A tokenizer to lint."""

    path: str
    # Raises if the files or their runtime cannot be had.
    open: Callable[[], tuple[Source, Options]]
    name: str
    # For an entry: where its copies disagree with it.
    compare_copies: Callable[[Options, Children | None], Iterable[Finding]] = lambda *_: ()
    # A config that nobody listed may name a model that is out of reach, which is then no error.
    is_optional: bool = False


def every_subject(change: Change, manifest: Manifest) -> Iterator[Subject]:
    """The candidate's entries, their copies, and the tokenizers, templates and configs that no entry covers."""
    unlisted = map(manifest.default_entry, unlisted_paths(change.candidate, manifest))
    for entry in (*manifest.entries.values(), *unlisted):
        yield from subjects_of(change, manifest, entry)
    for keys in unlisted_configs(change.candidate, manifest):
        entry = replace(manifest.default_entry(str(keys)), hub_from=keys)
        yield from (each._replace(is_optional=True) for each in subjects_of(change, manifest, entry))


def subjects_of(change: Change, manifest: Manifest, entry: Entry) -> Iterator[Subject]:
    """The entry, and then each of its copies that has files of its own."""
    as_it_stands = change._replace(target=change.candidate)
    pair = Pair(as_it_stands, Manifests(manifest, manifest, False, None), "kept", entry, entry)

    def subject(name: str, path: str, find: Callable[[], TokenizerFiles]) -> Subject:
        def opened() -> tuple[Source, Options]:
            if pair.runtimes.error:
                raise pair.runtimes.error
            files, options = find(), replace(pair.options, name=name, profile="strict")
            return files.source, replace(options, new_runtime=resolved(files.runtime, options.offline))

        return Subject(path, opened, name)

    def compare_copies(options: Options, children: Children | None) -> Iterator[Finding]:
        for copy in entry.copies:
            files = copy_files(copy, change.candidate, pair.new)
            yield from Comparer(options, (), children).disagreements((pair.new, files), None, ()).new

    yield subject(entry.name, entry.path, lambda: pair.new)._replace(compare_copies=compare_copies)
    for copy in entry.copies:
        if copy.path:
            yield subject(copy.path, copy.path, partial(copy_files, copy, change.candidate, pair.new))


def linted(subject: Subject, manifest: Manifest | None, children: Children | None = None) -> Outcome:
    """`manifest` is None where there is no repository, and so no place for a waiver."""
    try:
        source, options = subject.open()
        found = with_findings(analysis.lint(source, options, children), subject.compare_copies(options, children))
    except TokcompatError as error:
        return Outcome(subject.name, subject.path, passed=False, error=error)
    waivers = manifest.waivers if manifest else {}
    blocking = tuple(each for each in found.defects if each.fingerprint not in waivers)
    waived = tuple(
        (each.fingerprint, waivers[each.fingerprint]) for each in found.findings if each.fingerprint in waivers
    )
    allowed = frozenset(each.fingerprint for each in found.findings if not each.defects)
    compared = Compared((), "", found, not blocking, waived=waived, allowed=allowed)
    steps = tuple(past_linting(subject.name, blocking, manifest))
    return Outcome(subject.name, subject.path, not blocking, (compared,), way_through=steps, blocking=blocking)


def standing_findings(change: Change, manifest: Manifest) -> dict[str, tuple[str, Finding]]:
    """What `lint` would find, with the name of its tokenizer, by fingerprint."""
    with Children(change.checkout.offline) as children:
        outcomes = [linted(subject, None, children) for subject in every_subject(change, manifest)]
    found = ((each.name, compared.comparison) for each in outcomes for compared in each.comparisons)
    return {finding.fingerprint: (name, finding) for name, comparison in found for finding in comparison.findings}
