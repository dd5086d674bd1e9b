"""Finds the files that an entry's corpus globs name."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePosixPath

from tokcompat.core.errors import BrokenFile
from tokcompat.core.source import File
from tokcompat.gate.change import Change
from tokcompat.manifest.model import Entry, Manifest
from tokcompat.sources.members import files_under, followed
from tokcompat.sources.snapshot import Snapshot
from tokcompat.sources.tracked import file_at


def corpus_files(snapshot: Snapshot, entry: Entry, manifest: Manifest) -> tuple[File, ...]:
    """A glob that matches nothing is an error: a limit on token growth would otherwise go unchecked."""
    files: dict[str, File] = {}
    for index, pattern in enumerate(entry.corpus):
        paths = sorted(_matches(snapshot, pattern))
        found = {path: file for path in paths if (file := file_at(snapshot, path))}
        if not found:
            place = manifest.locate("tokenizers", entry.name, "corpus", index)
            cause = f"The corpus `{pattern}` of {entry.name} matches no file."
            error = BrokenFile(cause, "Correct it, or commit the files.", place.path, place.line, place.column)
            error.revision = snapshot.revision
            raise error
        files |= found
    return tuple(files.values())


def is_edited(change: Change, patterns: Sequence[str]) -> bool:
    def items(snapshot: Snapshot) -> object:
        with suppress(BrokenFile):
            return {path: followed(snapshot, path) for pattern in patterns for path in _matches(snapshot, pattern)}
        return None

    return items(change.target) != items(change.candidate)


def require_readable(change: Change, corpus: Sequence[File], field: str | None) -> None:
    """A bad line that was merged would stop the next change to the tokenizer."""
    from tokcompat.formats.corpus import records

    for file in corpus:
        if change.target.resolve(file.path) != change.candidate.resolve(file.path):
            deque(records(file, field), maxlen=0)


def _matches(snapshot: Snapshot, pattern: str) -> list[str]:
    from wcmatch import glob

    # The part that exists means itself, even with brackets in its name.
    whole = PurePosixPath(pattern)
    start = next(path for path in (whole, *whole.parents) if snapshot.resolve(str(path)))
    paths = [str(start), *files_under(snapshot, str(start))]
    if "**" not in whole.parts:
        # As in a shell, `*` goes through a link to a folder and `**` does not.
        paths += [behind for path in paths[1:] for behind in files_under(snapshot, path)]
    wanted = glob.escape(str(start), unix=True) / whole.relative_to(start)
    # A folder that is named stands for the files in it.
    is_named = start == whole or not glob.is_magic(whole.name)
    patterns = [str(wanted), str(wanted / "*")] if is_named else [str(wanted)]
    return glob.globfilter(paths, patterns, flags=glob.GLOBSTAR | glob.FORCEUNIX)
