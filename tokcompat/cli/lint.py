"""`tokcompat lint`: what is wrong with each tokenizer as it stands."""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path

from tokcompat.api import corpus_files
from tokcompat.cli import output, values
from tokcompat.cli.terminal import showing_progress
from tokcompat.core.decision import Note, Outcome, Report
from tokcompat.core.errors import NoRepository, NotChecked, TokcompatError
from tokcompat.core.findings import Location
from tokcompat.core.options import Options
from tokcompat.core.runtime_spec import AUTO
from tokcompat.core.source import OVERRIDE, Source
from tokcompat.formats.fixes import EMPTY, edited
from tokcompat.gate.change import Change, as_it_stands
from tokcompat.gate.linting import Subject, every_subject, linted, subjects_of
from tokcompat.gate.manifests import read_manifests
from tokcompat.gate.target import open_checkout
from tokcompat.manifest.contents import Manifest
from tokcompat.runtimes.child import Children
from tokcompat.runtimes.pool import Pool
from tokcompat.sources.git import Repository


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", nargs="*", metavar="SOURCE", help=f"{values.SOURCE_HELP}; default: all in the repository")
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--fix", action="store_true", help="write the edits that were tried and seen to work")
    how.add_argument("--staged", action="store_true", help="lint the index instead of the working tree")
    add("--manifest", metavar="PATH", help="default: tokcompat.yaml at the repository's root")
    values.add_corpus_arguments(parser)
    add("--max-length", metavar="N", type=values.length, help="the most tokens that the trainer keeps of a row")
    values.add_variable_argument(parser)
    values.add_runtime_arguments(parser)
    values.add_rank_arguments(parser)
    output.add_arguments(parser)


def run(args: Namespace) -> int:
    written = tuple(_fix(args)) if args.fix else ()
    report = report_for(args)._replace(notes=written)
    output.publish(report, args)
    return report.exit_status


def report_for(args: Namespace) -> Report:
    with ExitStack() as stack:
        found = [(outcome, subject.is_optional and outcome.error) for subject, outcome, _ in _lint_each(args, stack)]
    skipped = (NotChecked(each.path.partition("#")[0], error.cause) for each, error in found if error)
    return Report("lint", tuple(each for each, error in found if not error), not_checked=tuple(skipped))


def _lint_each(args: Namespace, stack: ExitStack) -> Iterator[tuple[Subject, Outcome, Path]]:
    """Each subject with its outcome, and with the folder from which its paths start."""
    sources, change, manifest = getattr(args, "sources", ()), None, None
    with suppress(NoRepository):
        repository = stack.enter_context(closing(Repository(Path.cwd(), os.environ)))
        checkout = open_checkout(repository, os.environ, staged=args.staged, manifest=args.manifest)
        change = as_it_stands(
            checkout._replace(runtime=None if args.runtime is AUTO else args.runtime, offline=args.offline)
        )
        manifests = read_manifests(change)
        if manifests.error:
            raise manifests.error
        manifest = manifests.after
    if change and manifest and not sources:
        subjects = [(each, change.checkout.repository.root) for each in every_subject(change, manifest)]
    else:
        subjects = [_named(source, args, change, manifest) for source in sources or ["."]]
    if not (subjects or args.staged):
        raise TokcompatError("No tokenizer was found in this repository.", "Name a folder, a file or hf:ORG/NAME.")
    progress = stack.enter_context(showing_progress())
    children = stack.enter_context(Children(args.offline, progress))
    for subject, root in subjects:
        if progress:
            progress(f"Linting {subject.path}")
        with_flags = subject._replace(open=partial(_with_flags, subject, args, progress))
        with children.for_a_tokenizer() as own:
            outcome = linted(with_flags, manifest, own)
        yield with_flags, outcome, root


def _named(source: str, args: Namespace, change: Change | None, manifest: Manifest | None) -> tuple[Subject, Path]:
    """One that the manifest lists is read as its entry says, so that the same waivers hold."""
    name, options = source, Options(offline=args.offline)
    if change and manifest:
        root = change.checkout.repository.root
        with suppress(ValueError):
            name = (
                Path(source).resolve(strict=False).relative_to(root.resolve()).as_posix()
                if Path(source).exists()
                else source
            )
        for entry in manifest.entries.values():
            for subject in subjects_of(change, manifest, entry):
                if subject.path == name:
                    return subject, root
        options = replace(manifest.policy.options, profile="strict", variables=manifest.variables, offline=args.offline)
    options = replace(options, name=name, new_runtime=args.runtime)
    return Subject(source, lambda: (values.source(args, "source", source), options), name), Path()


def _with_flags(subject: Subject, args: Namespace, progress: Callable[[str], None] | None) -> tuple[Source, Options]:
    """`check --lint` has none of these flags."""
    source, options = subject.open()
    flags = vars(args)
    return source, replace(
        options,
        variables={**options.variables, **dict(flags.get("var", ()))},
        corpus=corpus_files(flags.get("corpus", ())),
        corpus_field=flags.get("corpus_field"),
        max_length=flags.get("max_length"),
        progress=progress,
    )


def _fix(args: Namespace) -> Iterator[Note]:
    """A flaw that is waived is left as it is."""
    with ExitStack() as stack:
        for subject, outcome, root in _lint_each(args, stack):
            for compared in outcome.comparisons:
                found = (each for each in compared.comparison.findings if each.fingerprint not in dict(compared.waived))
                if rules := {each.rule for each in found if each.verdict}:
                    yield from _write_edits(*subject.open(), rules, root)


def _write_edits(source: Source, options: Options, rules: set[str], root: Path) -> Iterator[Note]:
    from tokcompat.analysis.flaws import working_edits
    from tokcompat.cli import editing

    with Pool(options) as pool:
        edits = working_edits(source, options, pool, rules)
    if any(source.revision or (source.hub_name and each.spot.file != OVERRIDE) for each in edits):
        raise TokcompatError("--fix edits files on disk, and these are not.", "Check them out first.", source.path)
    for name in dict.fromkeys(edit.spot.file for edit in edits):
        own, known = [edit for edit in edits if edit.spot.file == name], edited(source, edits).files[name]
        place = Path(os.path.realpath(root / known.path))
        # The bytes on disk, which line-end conversion can make differ from git's.
        loaded = place.read_bytes() if place.exists() else None
        if place.parent.name == "blobs":
            raise TokcompatError("It is in the Hub's cache, which other models share.", "Fix a copy.", known.path)
        editing.replace_file(
            place, known.path, reduce(lambda data, edit: edit.applied(data), own, loaded or EMPTY), loaded
        )
        message = f"Wrote {', '.join(map(str, own))}."
        yield Note("fix-written", "notice", message, Location(known.path), leads=True)
