"""The rows of a Parquet file, a batch at a time. pyarrow is an optional extra."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack

from tokcompat.core.errors import BrokenFile, Unavailable
from tokcompat.core.json_types import Json
from tokcompat.core.source import File

_BATCH_ROWS = 256


def numbered_rows(file: File, columns: list[str] | None) -> Iterator[tuple[int, Json]]:
    """Each row as a JSON object, counted from 1. Of `columns`, only those that the file has are read."""
    try:
        import pyarrow
        from pyarrow.parquet import ParquetFile
    except ImportError:
        fix = 'Install "tokcompat[parquet]". In the hook, list pyarrow under additional_dependencies.'
        raise Unavailable("Reading Parquet needs pyarrow.", fix, file.path) from None

    with ExitStack() as stack:
        stream = stack.enter_context(file.open())
        if not stream.seekable():
            # The table of contents is at the end.
            stored, stream = stream, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stored, stream)
        try:
            table = ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
            # With none of them, the first row can then say what the file does have.
            present = [name for name in table.schema_arrow.names if name in (columns or ())] or None
            batches = table.iter_batches(_BATCH_ROWS, columns=present, use_threads=False)
            yield from enumerate((row for batch in batches for row in batch.to_pylist()), start=1)
        except (pyarrow.ArrowException, OSError, ValueError) as error:
            cause = f"The file cannot be read as Parquet: {str(error).rstrip('.')}."
            raise BrokenFile(cause, "Write it again or, if it is in Git LFS, run `git lfs pull`.", file.path) from None
