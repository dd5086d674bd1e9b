"""tokcompat from Python. The commands `diff`, `inspect` and `remap` run on the same functions."""

from __future__ import annotations

import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fractions import Fraction
from numbers import Number
from pathlib import Path
from types import NoneType
from typing import TYPE_CHECKING, Literal

from tokcompat import analysis
from tokcompat.analysis.opening import blaming, open_alone
from tokcompat.analysis.running import explaining_failures, try_out
from tokcompat.core.contract import GENERIC_CLASS, GENERIC_IN_ANY_RELEASE
from tokcompat.core.decision import Compared, Outcome, Report
from tokcompat.core.errors import NotChecked, TokcompatError
from tokcompat.core.findings import Comparison, Finding
from tokcompat.core.json_types import JsonObject
from tokcompat.core.names import why_unread
from tokcompat.core.options import Options
from tokcompat.core.phrasing import in_words, quoted, shorten
from tokcompat.core.runtime_spec import AUTO, parse_runtime
from tokcompat.core.source import File, Setup, Source, Training
from tokcompat.core.verdict import Verdict, parse_verdict
from tokcompat.formats.documents import read
from tokcompat.formats.fixes import edited
from tokcompat.formats.lone_template import is_lone_template
from tokcompat.runtimes.pool import Pool
from tokcompat.sources.folder import disk_file, from_path
from tokcompat.sources.live import LiveTokenizer, OfTransformers, from_object
from tokcompat.sources.spec import open_source
from tokcompat.weights.remapping import Matched, Remap, match_bundles

if TYPE_CHECKING:
    from tokcompat.analysis.inspection import Inspection

# A string may also be git:REV:PATH, hf:ORG/NAME[@REV] or a server's address.
Tokenizer = str | os.PathLike[str] | Source | LiveTokenizer
Corpus = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
# One for both sides, or the old side's and the new side's.
Runtimes = str | tuple[str, str]


def compare(
    old: Tokenizer,
    new: Tokenizer,
    *,
    profile: Literal["strict", "emep"] = "strict",
    rules: Mapping[str, Verdict | str] | None = None,
    readers: Mapping[str, str] | None = None,
    corpus: Corpus = (),
    corpus_field: str | None = None,
    max_token_growth: float | None = None,
    runtime: Runtimes = "auto",
    offline: bool = False,
    variables: JsonObject | None = None,
    served_model: str | None = None,
) -> Comparison:
    """Raises TokcompatError if either tokenizer cannot be checked. `max_token_growth` is a share: 0.02 is 2%."""
    options = _options(profile, rules, readers, corpus, corpus_field, max_token_growth)
    options = replace(_under(runtime, offline, options, variables), served_model=served_model)
    return analysis.compare(opened(old, offline), opened(new, offline), options)


def assert_compatible(
    old: Tokenizer,
    new: Tokenizer,
    *,
    allow: Verdict | str = Verdict.COMPATIBLE,
    profile: Literal["strict", "emep"] = "strict",
    rules: Mapping[str, Verdict | str] | None = None,
    readers: Mapping[str, str] | None = None,
    corpus: Corpus = (),
    corpus_field: str | None = None,
    max_token_growth: float | None = None,
    runtime: Runtimes = "auto",
    offline: bool = False,
    variables: JsonObject | None = None,
    served_model: str | None = None,
) -> None:
    """Raise AssertionError, with the whole report, if the verdict is worse than `allow` or there is a new defect."""
    from tokcompat.reports import text

    # pytest then shows the caller's line, not this one.
    __tracebackhide__ = True
    options = _options(profile, rules, readers, corpus, corpus_field, max_token_growth)
    options = replace(_under(runtime, offline, options, variables), served_model=served_model)
    reference = opened(old, offline)
    if type(new).__name__ in (GENERIC_CLASS, GENERIC_IN_ANY_RELEASE) and not options.old_runtime.is_real:
        reference = _running_its_file(reference, options)
    report = diff_report(reference, opened(new, offline), options, _verdict(allow))
    if not report.passed:
        what = "has a new defect" if report.tokenizers[0].undeclarable else f"is {report.verdict}"
        loading = _caused_by_loading(reference, report, options) if isinstance(new, OfTransformers) else ""
        shown = text.render(report).replace(f"--allow {report.verdict}", f'allow="{report.verdict}"')
        raise AssertionError(f"the tokenizer {what}{loading}\n\n{shown}")


def _running_its_file(source: Source, options: Options) -> Source:
    """If a class ignores its tokenizer.json, no object can match both. One that runs the file is held to the file."""
    from tokcompat.analysis.flaws import working_edits

    with suppress(TokcompatError), Pool(options) as pool:
        return edited(source, working_edits(source, replace(options, new_runtime=AUTO), pool, {"class-ignores-file"}))
    return source


def _caused_by_loading(old: Source, report: Report, options: Options) -> str:
    """Names the findings that the caller's transformers brings by loading the old files and saving them again."""
    loaded = replace(old, setup=Setup(old.path, None, None, {}, {}, Training((), None, None, {})))
    with suppress(TokcompatError), Pool(options) as pool:
        side = pool.load(loaded, parse_runtime(f"python:{sys.executable}"))
        alone = analysis.compare(old, replace(side.source, setup=None), options).findings
        found = report.tokenizers[0].comparisons[0].comparison.findings
        if rules := [
            each.rule for each in found if each.verdict and each.fingerprint in {one.fingerprint for one in alone}
        ]:
            fix = "Load it with PreTrainedTokenizerFast, or with the release that the model was trained with"
            return f". Loading {old.path} in {side.runtime} causes {in_words(rules)}, with no edit of yours. {fix}."
    return ""


@dataclass(frozen=True)
class Linted:
    """What `lint` found. It prints as the command's report."""

    # Defects come first.
    findings: tuple[Finding, ...]
    defects: tuple[Finding, ...]
    report: str = field(repr=False)

    def __str__(self) -> str:
        return self.report

    @property
    def passed(self) -> bool:
        return not self.defects

    def raise_for_defects(self) -> None:
        __tracebackhide__ = True
        if self.defects:
            raise AssertionError(f"the tokenizer has a defect\n\n{self.report}")


def lint(
    tokenizer: Tokenizer,
    *,
    rules: Mapping[str, Verdict | str] | None = None,
    corpus: Corpus = (),
    corpus_field: str | None = None,
    max_length: int | None = None,
    runtime: str = "auto",
    offline: bool = False,
    variables: JsonObject | None = None,
) -> Linted:
    """What is wrong with one tokenizer as it stands. Raises TokcompatError if it cannot be read."""
    from tokcompat.gate.linting import Subject, linted
    from tokcompat.reports import text

    source = opened(tokenizer, offline)
    options = _under(runtime, offline, _options("strict", rules, None, corpus, corpus_field, None), variables)
    options = replace(options, max_length=max_length)
    outcome = linted(Subject(source.path, lambda: (source, options), _name(source)), None)
    if outcome.error:
        raise outcome.error
    return Linted(outcome.comparisons[0].comparison.findings, outcome.blocking, text.render(Report("lint", (outcome,))))


def inspect(
    tokenizer: Tokenizer,
    *,
    corpus: Corpus = (),
    corpus_field: str | None = None,
    runtime: str = "auto",
    offline: bool = False,
) -> Inspection:
    """One tokenizer's contract, health and usage."""
    from tokcompat.analysis import inspection

    options = _under(runtime, offline, _options("strict", None, None, corpus, corpus_field, None))
    return inspection.inspect(opened(tokenizer, offline), options)


def remap(old: Tokenizer, new: Tokenizer) -> Remap:
    """The map for moving embedding rows from `old`'s IDs to `new`'s."""
    matched = match_tokens(opened(old), opened(new))
    for warning in matched.warnings:
        warnings.warn(warning, stacklevel=2)
    return matched.remap


def match_tokens(old: Source, new: Source) -> Matched:
    """A class may renumber its file's tokens, so transformers is asked about one that builtin does not model."""
    for side in filter(is_lone_template, (old, new)):
        raise TokcompatError("This is a chat template, with no tokens to map.", "Name a tokenizer.", side.path)
    with Pool() as pool:
        with blaming("old", old):
            before = open_alone(old, AUTO, pool)
        with blaming("new", new):
            after = open_alone(new, AUTO, pool)
        with explaining_failures(pool, {"old": before, "new": after}):
            try_out(after, pool)
            matched = match_bundles(before, after, pool)
    unasked = (shorten(str(side.tokenizer_class), 160) for side in (before, after) if side.has_unmodelled_class)
    doubts = tuple(
        f"transformers could not be asked how the class {quoted(name)} numbers its tokens, so the files' own IDs are "
        "used. If the class renumbers them, the wrong rows move. Run this again where transformers can load the folder."
        for name in dict.fromkeys(unasked)
    )
    return replace(matched, warnings=doubts)


def diff_report(old: Source, new: Source, options: Options, allow: Verdict) -> Report:
    compared = analysis.compare(old, new, options)
    passed = compared.verdict <= allow and not compared.defects
    allowed = frozenset(each.fingerprint for each in compared.findings if each.verdict <= allow and not each.defects)
    against_old = Compared(("old",), _name(old), compared, passed, allowed=allowed)
    outcome = Outcome(
        _name(new), new.path, passed, (against_old,), compared.verdict.bump, undeclarable=bool(compared.defects)
    )
    return Report("diff", (outcome,), not_checked=(*compared.not_checked, *_unread(old, new)))


def _unread(old: Source, new: Source) -> Iterator[NotChecked]:
    for name, file in sorted({**old.files, **new.files}.items()):
        if name not in (old.only, new.only) and (reason := why_unread(name)):
            before, after = (read(side.files[name]) if name in side.files else None for side in (old, new))
            yield from [NotChecked(file.path, reason)] if before != after else []


def corpus_files(corpus: Corpus, limited: bool = False) -> tuple[File, ...]:
    """`limited` says that there is a limit on token growth, which would hold for nothing."""
    named = list(corpus) if isinstance(corpus, Iterable) and not isinstance(corpus, str) else [corpus]
    for each in named:
        _require_type("corpus", each, (str, os.PathLike), "a path, or several")
    paths = list(dict.fromkeys(map(Path, named)))
    if limited and not paths:
        raise TokcompatError("A limit on token growth needs a corpus to measure it on.", "Name a corpus file too.")
    for path in paths:
        if not path.is_file():
            cause = "This is not a regular file." if path.exists() else "There is no such file."
            raise TokcompatError(cause, "Name a text, JSON Lines or Parquet file as the corpus.", path.as_posix())
    return tuple(map(disk_file, paths))


def is_unknown_rule(id: str) -> bool:
    # Most runs name no rule, and start the library before they import them all.
    from tokcompat.rules.registry import RULES

    return id not in RULES


def _options(
    profile: Literal["strict", "emep"],
    rules: Mapping[str, Verdict | str] | None,
    readers: Mapping[str, str] | None,
    corpus: Corpus,
    corpus_field: str | None,
    growth: float | None,
) -> Options:
    _require_type("rules", rules, (Mapping, NoneType), "a mapping from rule ids to verdicts")
    _require_type("readers", readers, (Mapping, NoneType), 'a mapping such as {"tokenizers": "0.19"}')
    _require_type("corpus_field", corpus_field, (str, NoneType), "a field's name")
    _require_type("max_token_growth", growth, (Number, str, NoneType), "a share such as 0.02")
    # A misspelling must not quietly turn rules off.
    if profile not in ("strict", "emep"):
        raise ValueError(f"profile must be 'strict' or 'emep', not {profile!r}")
    if unknown := sorted(filter(is_unknown_rule, rules or ())):
        raise ValueError(f"there is no rule {unknown[0]!r}")
    oldest = {"tokenizers": Options.oldest_tokenizers, "transformers": Options.oldest_transformers}
    for library, version in (readers or {}).items():
        # As a number, 0.20 would be release 0.2.
        _require_type("readers", version, (str,), 'a release as a string, such as "0.19"')
        if library not in oldest or not re.fullmatch(r"[0-9]+(\.[0-9]+){0,2}", version):
            raise ValueError(f"readers takes a release of tokenizers or transformers, not {library!r}: {version!r}")
        oldest[library] = version
    return Options(
        oldest_tokenizers=oldest["tokenizers"],
        oldest_transformers=oldest["transformers"],
        corpus_field=corpus_field,
        profile=profile,
        rules={rule: _verdict(verdict) for rule, verdict in (rules or {}).items()},
        max_token_growth=None if growth is None else Fraction(str(growth)),
        corpus=corpus_files(corpus, limited=growth is not None),
    )


def _under(runtime: Runtimes, offline: bool, options: Options, variables: JsonObject | None = None) -> Options:
    _require_type("variables", variables, (Mapping, NoneType), "a mapping from names to JSON values")
    options = replace(options, variables=variables or {})
    old, new = runtime if isinstance(runtime, tuple | list) and len(runtime) == 2 else (runtime, runtime)
    for each in (old, new):
        _require_type("runtime", each, (str,), 'a name such as "transformers==4.57.6", or one for each side')
    return replace(options, old_runtime=parse_runtime(old), new_runtime=parse_runtime(new), offline=offline)


def _require_type(name: str, value: object, types: tuple[type, ...], wanted: str) -> None:
    if not isinstance(value, types):
        raise TokcompatError(f"`{name}` cannot take an object of type {type(value).__name__}.", f"Pass {wanted}.")


def _verdict(given: Verdict | str) -> Verdict:
    verdict = parse_verdict(str(given))
    if verdict is None:
        raise ValueError(f"{given!r} is not one of {', '.join(Verdict.__members__)}")
    return verdict


def opened(tokenizer: Tokenizer, offline: bool = False) -> Source:
    if isinstance(tokenizer, Source):
        return tokenizer
    name = os.fspath(tokenizer) if isinstance(tokenizer, str | os.PathLike) else ""
    if name.lower().endswith((".yaml", ".yml", ".toml")) and "://" not in name:
        from tokcompat.gate.files import config_source

        return config_source(name, offline)
    if isinstance(tokenizer, str):
        return open_source(tokenizer, offline)
    return from_path(Path(tokenizer)) if isinstance(tokenizer, os.PathLike) else from_object(tokenizer)


def _name(source: Source) -> str:
    return source.label or (f"{source.path} at {source.revision}" if source.revision else source.path)
