"""The file of `diff --changed-rows`. It is there only once it is whole, since a short one would pass for good news."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tokcompat.core.errors import TokcompatError, unwritable


@contextmanager
def recording(path: Path | None, corpus: Sequence[str]) -> Iterator[Callable[[str, int], None] | None]:
    if path is None:
        yield None
        return
    if not corpus:
        raise TokcompatError("--changed-rows lists the rows of a corpus.", "Name one with --corpus.")
    if path.exists() and (not path.is_file() or any(Path(each).exists() and path.samefile(each) for each in corpus)):
        raise TokcompatError(
            "This is the corpus, or no regular file.", "Name a new file for the rows.", path.as_posix()
        )
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        try:
            with partial.open("w", encoding="utf-8", newline="\n") as rows:
                yield lambda file, line: print(json.dumps({"file": file, "line": line}), file=rows)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise unwritable("The rows", error, path.as_posix()) from None
