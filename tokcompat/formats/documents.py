"""Reads a file within the limits, and names the accident or the place in its JSON if it is broken."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Sequence

from tokcompat.core import limits
from tokcompat.core.errors import BrokenFile
from tokcompat.core.json_types import Json
from tokcompat.core.source import File

RESAVE = "Restore the file, or save it again with its library."


_CONFLICT = re.compile(rb"^(<{7}|>{7}) [^\n]*$", re.M)
_HTML = re.compile(rb"\s*<(!doctype html|html[ >].*</html>|\?xml )", re.I | re.S)


def read(file: File, limit: int = limits.FILE_BYTES) -> bytes:
    if file.size <= limit:
        with file.open() as stream:
            # Asking for the whole limit at once would reserve that much memory.
            data = stream.read(file.size + 1)
            if len(data) > file.size:
                data += stream.read(limit + 1 - len(data))
        if len(data) <= limit:
            return data
    raise BrokenFile(
        f"The file is larger than the limit of {limit // limits.MIB} MiB.", "Check that it is the right one.", file.path
    )


def decode(data: bytes, path: str) -> str:
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError as error:
        raise BrokenFile(
            "The file is not valid UTF-8.", "Save it as UTF-8.", path, line_at(data, error.start)
        ) from None


def read_object(file: File) -> dict[str, Json]:
    """A side file, parsed as transformers parses it."""
    return parse_object(read(file, limits.SIDE_FILE_BYTES), file.path)


def parse_object(data: bytes, path: str) -> dict[str, Json]:
    value = parse(data, path)
    if not isinstance(value, dict):
        raise BrokenFile("The file does not hold a JSON object.", RESAVE, path, 1)
    check_nesting(value, path)
    if re.search(rb"\\u[dD][89a-fA-F]", data):
        try:
            json.dumps(value, ensure_ascii=False).encode()
        except UnicodeEncodeError:
            raise invalid_json(data, path, "") from None
    return value


def invalid_json(data: bytes, path: str, complaint: str) -> BrokenFile:
    """Explain why a strict parser refused a file."""
    parse(data, path)
    escapes = rb"\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(\\u[dD][89a-fA-F]\w\w)|\\."
    if lone := next((match for match in re.finditer(escapes, data) if match[1]), None):
        cause = f"The escape {lone[1].decode()} is half of a surrogate pair, which is not text."
        return BrokenFile(cause, "Remove it, or write the whole character.", path, line_at(data, lone.start()))
    offset = re.search(r"\(byte (\d+)\)", complaint)
    line = line_at(data, int(offset[1])) if offset else None
    return BrokenFile(f"The file is not valid for its format: {complaint}.", RESAVE, path, line)


def check_nesting(value: Json, path: str) -> None:
    level = [value]
    for _ in range(limits.JSON_DEPTH):
        children = (each.values() if isinstance(each, dict) else each for each in level)
        level = [child for group in children for child in group if isinstance(child, dict | list)]
        if not level:
            return
    raise too_deep(path)


def too_deep(path: str) -> BrokenFile:
    return BrokenFile(f"The JSON is nested more than {limits.JSON_DEPTH} levels deep.", RESAVE, path)


def check_size(count: int, lowest: int, highest: int, path: str) -> None:
    if count > limits.VOCABULARY_SIZE:
        cause = f"The vocabulary has {count:,} tokens, more than the limit of {limits.VOCABULARY_SIZE:,}."
        raise BrokenFile(cause, "Check that it is the right file.", path)
    if lowest < 0 or highest > limits.HIGHEST_ID:
        cause = f"The ID {lowest if lowest < 0 else highest} is outside the range 0 to {limits.HIGHEST_ID:,}."
        raise BrokenFile(cause, "Number the tokens from 0.", path)


def parse(data: bytes, path: str) -> Json:
    try:
        return json.loads(data.decode("utf-8"))
    except RecursionError:
        raise too_deep(path) from None
    except ValueError as error:
        reject_accidents(data, path)
        decode(data.removesuffix(_cut_character(data)), path)
        if not isinstance(error, json.JSONDecodeError | UnicodeDecodeError):
            raise BrokenFile("The JSON holds a number that is too long to read.", RESAVE, path) from None
        if isinstance(error, UnicodeDecodeError) or _ends_early(error):
            cause = "The JSON stops in the middle, as after a cut-off download."
            raise BrokenFile(cause, "Download or save it again.", path, line_at(data, len(data) - 1)) from None
        cause = f"The file is not valid JSON: {error.msg.removesuffix(' at')}."
        raise BrokenFile(cause, "Correct it, or restore the file.", path, error.lineno, error.colno) from None


def _cut_character(data: bytes) -> bytes:
    match = re.search(rb"[\xc0-\xff][\x80-\xbf]{0,2}\Z", data[-3:])
    return match[0] if match else b""


def _ends_early(error: json.JSONDecodeError) -> bool:
    rest = error.doc[error.pos :].rstrip()
    return error.msg.startswith("Unterminated") or (
        error.msg != "Extra data" and re.fullmatch(r"[\w.+\\-]*", rest) is not None
    )


def repeated(tokens: Sequence[str]) -> list[tuple[int, str]]:
    """The IDs whose text a later entry takes over. They still decode."""
    last = dict(zip(tokens, range(len(tokens)), strict=True))
    return [(id, text) for id, text in enumerate(tokens) if last[text] != id] if len(last) < len(tokens) else []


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
