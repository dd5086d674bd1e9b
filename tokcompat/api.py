"""tokcompat from Python. The commands `diff`, `inspect` and `remap` run on the same functions."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from tokcompat import comparison
from tokcompat.core.decision import Compared, Outcome, Report
from tokcompat.core.errors import TokcompatError
from tokcompat.core.findings import Comparison
from tokcompat.core.options import Options
from tokcompat.core.runtime_spec import parse_runtime
from tokcompat.core.source import File, Source
from tokcompat.core.verdict import Verdict, parse_verdict
from tokcompat.rules.catalog import RULES
from tokcompat.sources.folder import disk_file, from_path
from tokcompat.sources.spec import open_source

if TYPE_CHECKING:
    from tokcompat.inspection import Inspection
    from tokcompat.weights.remapping import Remap

# A string may also be git:REV:PATH or hf:ORG/NAME[@REV].
Tokenizer = str | os.PathLike[str] | Source
Corpus = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
# One for both sides, or the old side's and the new side's.
Runtimes = str | tuple[str, str]


def compare(
    old: Tokenizer,
    new: Tokenizer,
    *,
    profile: Literal["strict", "emep"] = "strict",
    rules: Mapping[str, Verdict | str] | None = None,
    corpus: Corpus = (),
    max_token_growth: float | None = None,
    runtime: Runtimes = "auto",
    offline: bool = False,
) -> Comparison:
    """Raises TokcompatError if either tokenizer cannot be checked. `max_token_growth` is a share: 0.02 is 2%."""
    options = _under(runtime, offline, _options(profile, rules, corpus, max_token_growth))
    return comparison.compare(_open(old, offline), _open(new, offline), options)


def assert_compatible(
    old: Tokenizer,
    new: Tokenizer,
    *,
    allow: Verdict | str = Verdict.COMPATIBLE,
    profile: Literal["strict", "emep"] = "strict",
    rules: Mapping[str, Verdict | str] | None = None,
    corpus: Corpus = (),
    max_token_growth: float | None = None,
    runtime: Runtimes = "auto",
    offline: bool = False,
) -> None:
    """Raise AssertionError, with the whole report, if the verdict is worse than `allow`."""
    from tokcompat.reports import text

    # pytest then shows the caller's line, not this one.
    __tracebackhide__ = True
    options = _under(runtime, offline, _options(profile, rules, corpus, max_token_growth))
    report = diff_report(_open(old, offline), _open(new, offline), options, _verdict(allow))
    if not report.passed:
        raise AssertionError(f"the tokenizer is {report.verdict}\n\n{text.render(report)}")


def inspect(tokenizer: Tokenizer, *, corpus: Corpus = (), runtime: str = "auto", offline: bool = False) -> Inspection:
    """One tokenizer's contract, health and usage."""
    from tokcompat import inspection

    return inspection.inspect(_open(tokenizer, offline), _under(runtime, offline, Options(corpus=corpus_files(corpus))))


def remap(old: Tokenizer, new: Tokenizer) -> Remap:
    """The map for moving embedding rows from `old`'s IDs to `new`'s."""
    from tokcompat.weights import remapping

    return remapping.remap(_open(old), _open(new))


def diff_report(old: Source, new: Source, options: Options, allow: Verdict) -> Report:
    compared = comparison.compare(old, new, options)
    passed = compared.verdict <= allow
    against_old = Compared(("old",), _name(old), compared, passed)
    return Report("diff", (Outcome(_name(new), new.path, passed, (against_old,), compared.verdict.bump),))


def corpus_files(corpus: Corpus, limited: bool = False) -> tuple[File, ...]:
    """`limited` says that there is a limit on token growth, which would hold for nothing."""
    paths = [Path(corpus)] if isinstance(corpus, str | os.PathLike) else list(dict.fromkeys(map(Path, corpus)))
    if limited and not paths:
        raise TokcompatError("A limit on token growth needs a corpus to measure it on.", "Name a corpus file too.")
    for path in paths:
        if not path.is_file():
            cause = "This is not a regular file." if path.exists() else "There is no such file."
            raise TokcompatError(cause, "Name a text or JSON Lines file as the corpus.", path.as_posix())
    return tuple(map(disk_file, paths))


def _options(
    profile: Literal["strict", "emep"], rules: Mapping[str, Verdict | str] | None, corpus: Corpus, growth: float | None
) -> Options:
    # A misspelling must not quietly turn rules off.
    if profile not in ("strict", "emep"):
        raise ValueError(f"profile must be 'strict' or 'emep', not {profile!r}")
    if unknown := sorted((rules or {}).keys() - RULES.keys()):
        raise ValueError(f"there is no rule {unknown[0]!r}")
    return Options(
        profile=profile,
        rules={rule: _verdict(verdict) for rule, verdict in (rules or {}).items()},
        max_token_growth=None if growth is None else Fraction(str(growth)),
        corpus=corpus_files(corpus, limited=growth is not None),
    )


def _under(runtime: Runtimes, offline: bool, options: Options) -> Options:
    old, new = (runtime, runtime) if isinstance(runtime, str) else runtime
    return replace(options, old_runtime=parse_runtime(old), new_runtime=parse_runtime(new), offline=offline)


def _verdict(given: Verdict | str) -> Verdict:
    verdict = parse_verdict(str(given))
    if verdict is None:
        raise ValueError(f"{given!r} is not one of {', '.join(Verdict.__members__)}")
    return verdict


def _open(tokenizer: Tokenizer, offline: bool = False) -> Source:
    if isinstance(tokenizer, Source):
        return tokenizer
    return open_source(tokenizer, offline) if isinstance(tokenizer, str) else from_path(Path(tokenizer))


def _name(source: Source) -> str:
    return f"{source.path} at {source.revision}" if source.revision else source.path
