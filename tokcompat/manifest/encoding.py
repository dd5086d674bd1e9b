"""A manifest's bytes as text, in whichever Unicode encoding an editor saved it, and back again."""

from __future__ import annotations

import codecs
from typing import NamedTuple

from tokcompat.core.errors import BrokenFile

# UTF-32's marks go first, since the little-endian one begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


class Decoded(NamedTuple):
    text: str
    codec: str
    mark: bytes

    def encode(self, text: str) -> bytes:
        return self.mark + text.encode(self.codec)


def decode(content: bytes, path: str) -> Decoded:
    # A manifest starts with an ASCII character, so a zero byte gives away UTF-16 that has no mark.
    unmarked = "utf-16-be" if content[:1] == b"\0" else "utf-16-le" if content[1:2] == b"\0" else "utf-8"
    mark, codec = next((each for each in _MARKS if content.startswith(each[0])), (b"", unmarked))
    body = content[len(mark) :]
    try:
        return Decoded(body.decode(codec), codec, mark)
    except UnicodeDecodeError as error:
        line = body[: error.start].decode(codec, "replace").count("\n") + 1
        raise BrokenFile(f"This is not valid {codec.upper()} text.", "Save it as UTF-8.", path, line) from None
