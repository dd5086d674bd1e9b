"""Comparing two tokenizers from Python. `tokcompat diff` runs on the same functions."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from tokcompat import analysis
from tokcompat.decision import Judged, Outcome, Report
from tokcompat.errors import TokcompatError
from tokcompat.options import Options
from tokcompat.sources import File, Source
from tokcompat.sources.folder import disk_file
from tokcompat.verdict import Verdict


def diff_report(old: Source, new: Source, options: Options, allow: Verdict) -> Report:
    if options.max_token_growth is not None and not options.corpus:
        raise TokcompatError("A limit on token growth needs a corpus to measure it on.", "Name a corpus file too.")
    comparison = analysis.compare(old, new, options)
    passed = comparison.verdict <= allow
    judged = Judged(("old",), _name(old), comparison, passed)
    return Report("diff", (Outcome(_name(new), new.path, passed, (judged,), comparison.verdict.bump),))


def corpus_files(paths: Iterable[str | os.PathLike[str]]) -> tuple[File, ...]:
    found = [Path(path) for path in paths]
    for path in found:
        if not path.is_file():
            raise TokcompatError("The corpus is not a file.", "Name a text or JSON Lines file.", path.as_posix())
    return tuple(disk_file(path) for path in found)


def _name(source: Source) -> str:
    return f"{source.path} at {source.revision}" if source.revision else source.path
