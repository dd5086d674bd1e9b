"""The lines of a text file of any size, as editors and shells save it, in constant memory."""

from __future__ import annotations

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from typing import IO, cast

from tokcompat.core import limits
from tokcompat.core.errors import BrokenFile
from tokcompat.core.source import File

# The zero half of a line end or space, in UTF-16 that was taken for UTF-8.
_HALF_A_CHARACTER = re.compile("^\0|\0 | \0")


def numbered_lines(file: File) -> Iterator[tuple[int, str]]:
    """Only LF, CRLF and CR end a line."""
    number = 1
    try:
        with file.open() as stored, _as_text(stored, file.path) as text:
            while line := text.readline(limits.CORPUS_LINE_CHARACTERS + 1):
                line = line.removesuffix("\n")
                if len(line) > limits.CORPUS_LINE_CHARACTERS:
                    cause = f"This line is longer than {limits.CORPUS_LINE_CHARACTERS:,} characters."
                    raise BrokenFile(cause, "Put each text on a line of its own.", file.path, number)
                # Raises on a byte that was not decoded.
                line.encode()
                if "\0" in line and _HALF_A_CHARACTER.search(line):
                    raise UnicodeError
                # Files that were joined with `cat` have a byte-order mark at the start of each part.
                yield number, line.removeprefix("\ufeff")
                number += 1
    except UnicodeError:
        cause = "This is not UTF-8 text, nor UTF-16 with a byte-order mark."
        raise BrokenFile(cause, "Save the corpus as UTF-8.", file.path, number) from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise BrokenFile("This is not a whole gzip file.", "Compress it again.", file.path) from None


def _as_text(stored: IO[bytes], path: str) -> IO[str]:
    content = gzip.GzipFile(fileobj=stored, mode="rb") if path.lower().endswith(".gz") else stored
    buffered = io.BufferedReader(cast(io.RawIOBase, content))
    return io.TextIOWrapper(buffered, json.detect_encoding(buffered.peek(4)), "surrogateescape")
