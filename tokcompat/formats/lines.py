"""The lines of a text file of any size, as editors and shells save it, in constant memory."""

from __future__ import annotations

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from functools import partial
from itertools import chain

from tokcompat.core import limits
from tokcompat.core.errors import BrokenFile
from tokcompat.core.source import File

_CHUNK_BYTES = 1 << 16
# UTF-32's little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
# Where the decoder leaves the bytes that it cannot read.
_UNDECODED = re.compile("[\ud800-\udfff]")


def numbered_lines(file: File) -> Iterator[tuple[int, str]]:
    """Only LF, CRLF and CR end a line."""
    number, pending = 1, list[str]()
    try:
        for text in chain(_decoded(file), "\n"):
            *ends, rest = text.split("\n")
            for end in ends:
                line = "".join((*pending, end))
                if not line.isascii() and _UNDECODED.search(line):
                    raise _not_unicode(file, number)
                # Files that were joined with `cat` have a byte-order mark at the start of each part.
                yield number, line.removeprefix("\ufeff")
                number, pending = number + 1, []
            pending.append(rest)
            if sum(map(len, pending)) > limits.CORPUS_LINE_CHARACTERS:
                cause = f"This line is longer than {limits.CORPUS_LINE_CHARACTERS:,} characters."
                raise BrokenFile(cause, "Put each text on a line of its own.", file.path, number)
    except UnicodeDecodeError:
        raise _not_unicode(file, number) from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise BrokenFile("This is not a whole gzip file.", "Compress it again.", file.path) from None


def _decoded(file: File) -> Iterator[str]:
    with file.open() as stored:
        stream = gzip.GzipFile(fileobj=stored, mode="rb") if file.path.lower().endswith(".gz") else stored
        chunks = iter(partial(stream.read, _CHUNK_BYTES), b"")
        head = next(chunks, b"")
        codec = _codec(head)
        errors = "surrogateescape" if codec == "utf-8" else "surrogatepass"
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(codec)(errors), translate=True)
        yield from map(decoder.decode, chain([head], chunks))
        yield decoder.decode(b"", final=True)


def _codec(head: bytes) -> str:
    for mark, codec in _MARKS:
        if head.startswith(mark):
            return codec
    # With no mark, UTF-16 shows by the zero half of its line ends, spaces and Latin letters.
    # A stray zero in UTF-8 does not, for nearly all its spaces and line ends have none beside them.
    even, odd = head[0::2].count(0), head[1::2].count(0)
    wide = "utf-16-be" if even > odd else "utf-16-le"
    separators = sum(map(head.decode(wide, "ignore").count, " \r\n"))
    mostly_wide = 2 * separators > sum(map(head.count, b" \r\n")) or 3 * max(even, odd) > len(head)
    return wide if mostly_wide else "utf-8"


def _not_unicode(file: File, line: int) -> BrokenFile:
    return BrokenFile("This is not UTF-8 or UTF-16 text.", "Save the corpus as UTF-8.", file.path, line)
