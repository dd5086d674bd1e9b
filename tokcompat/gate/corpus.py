"""Finds the files that an entry's corpus globs name."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from tokcompat.core.errors import BrokenFile
from tokcompat.core.source import File
from tokcompat.manifest.model import Entry, Manifest
from tokcompat.sources.snapshot import Snapshot, join
from tokcompat.sources.tracked import file_at


def corpus_files(snapshot: Snapshot, entry: Entry, manifest: Manifest) -> tuple[File, ...]:
    """A glob that matches nothing is an error: a limit on token growth would otherwise go unchecked."""
    files: dict[str, File] = {}
    for index, pattern in enumerate(entry.corpus):
        paths = sorted(set(_matches(snapshot, ".", pattern.split("/"))))
        found = {path: file for path in paths if (file := file_at(snapshot, path))}
        if not found:
            place = manifest.locate("tokenizers", entry.name, "corpus", index)
            cause = f"The corpus `{pattern}` of {entry.name} matches no file."
            error = BrokenFile(cause, "Correct it, or commit the files.", place.path, place.line, place.column)
            error.revision = snapshot.revision
            raise error
        files |= found
    return tuple(files.values())


def _matches(snapshot: Snapshot, path: str, parts: Sequence[str]) -> Iterator[str]:
    found = snapshot.resolve(path)
    if found is None or found[1].kind != "folder":
        yield from [path] if found and not parts else ()
        return
    # A folder stands for the files in it.
    first, rest = (parts[0], parts[1:]) if parts else ("*", ())
    if first == "**":
        yield from _matches(snapshot, path, rest)
    for name, item in snapshot.listing(found[0]).items():
        hidden = name.startswith(".") and not first.startswith(".")
        if first == "**":
            if item.kind == "folder" and not hidden:
                yield from _matches(snapshot, join(path, name), parts)
        elif name == first:
            yield from _matches(snapshot, join(path, name), rest)
        elif fnmatchcase(name, first) and not hidden and item.kind != "submodule":
            yield from _matches(snapshot, join(path, name), rest) if rest else [join(path, name)]
