"""The everyday ways in which a file stops being what its name says."""

from __future__ import annotations

import codecs
import re

from tokcompat.core.errors import BrokenFile

_CONFLICT = re.compile(rb"^(<{7}|>{7}) [^\n]*$", re.M)
_HTML = re.compile(rb"\s*<(!doctype html|html[ >].*</html>|\?xml )", re.I | re.S)


def line_at(data: bytes, offset: int) -> int:
    return data.count(b"\n", 0, offset) + 1


def reject_accidents(data: bytes, path: str) -> None:
    """Raise if a text file has met a known accident."""
    if not data.strip():
        raise BrokenFile("The file is empty.", "Restore it, or download it again.", path)
    if data.startswith(b"version https://git-lfs"):
        raise BrokenFile("This is a Git LFS pointer, not the file itself.", "Run `git lfs pull`.", path, 1)
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or _every_other_byte_is_zero(data[:16]):
        raise BrokenFile("The file is UTF-16, which its library cannot read.", "Save it as UTF-8.", path, 1)
    if data.startswith(codecs.BOM_UTF8):
        cause = "The file starts with a byte-order mark (BOM), which its library refuses or takes for text."
        raise BrokenFile(cause, "Save it as UTF-8 without one.", path, 1)
    if _HTML.match(data[:65536]):
        cause = "This is an HTML or XML page, probably an error page saved in place of a download."
        raise BrokenFile(cause, "Download the raw file again.", path, 1)
    if b"=======" in data and (marker := _CONFLICT.search(data)) and re.search(rb"^={7}\r?$", data, re.M):
        cause = "The file holds merge conflict markers."
        raise BrokenFile(cause, "Resolve the conflict, or take one side whole.", path, line_at(data, marker.start()))


def _every_other_byte_is_zero(head: bytes) -> bool:
    return len(head) == 16 and any(not any(head[i::2]) and all(head[1 - i :: 2]) for i in (0, 1))
