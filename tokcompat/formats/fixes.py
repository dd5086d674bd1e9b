"""Small edits to a tokenizer's files, which keep every other byte."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from io import BytesIO
from typing import NamedTuple

from tokcompat.core.contract import Spot
from tokcompat.core.json_types import Json
from tokcompat.core.source import OVERRIDE, File, Source
from tokcompat.formats.documents import read
from tokcompat.formats.locate import value_span

# A config before its first key.
EMPTY = b"{}\n"


class SetKey(NamedTuple):
    spot: Spot
    value: Json

    def __str__(self) -> str:
        return f"{json.dumps(self.spot.keys[-1])}: {json.dumps(self.value, ensure_ascii=False)}"

    def applied(self, data: bytes) -> bytes:
        value = json.dumps(self.value, ensure_ascii=False).encode()
        if span := value_span(data, self.spot.keys):
            return data[: span[0]] + value + data[span[1] :]
        start, end = value_span(data, self.spot.keys[:-1]) or (0, 0)
        last = len(data[: end - 1].rstrip())
        # The new key is laid out as the object's first one is.
        indent = re.match(rb"{(\s*)", data[start:end])
        separator = b"," + (indent[1] or b" ") if indent and last > start + 1 else b""
        return data[:last] + separator + str(self).encode() + data[last:]


class Respell(NamedTuple):
    """Replaces a text throughout a template, which may be a file or a value in one."""

    spot: Spot
    old: str
    new: str

    def __str__(self) -> str:
        return f"{json.dumps(self.new, ensure_ascii=False)} for {json.dumps(self.old, ensure_ascii=False)}"

    def applied(self, data: bytes) -> bytes:
        start, end = value_span(data, self.spot.keys) or (0, 0) if self.spot.keys else (0, len(data))
        # JSON may escape what is not ASCII.
        is_escaped = self.spot.keys and self.old.encode() not in data[start:end]
        old, new = ((json.dumps(each)[1:-1] if is_escaped else each).encode() for each in (self.old, self.new))
        # The wrong spelling may be a part of the right one.
        either = re.compile(re.escape(new) + b"|" + re.escape(old))
        return data[:start] + either.sub(lambda _: new, data[start:end]) + data[end:]


Edit = SetKey | Respell
# Edits that only work together.
Fix = tuple[Edit, ...]


def edited(source: Source, edits: Iterable[Edit]) -> Source:
    """The source with the edits made in memory. A config that it lacks is made."""
    files = {**source.files, OVERRIDE: source.chat_template} if source.chat_template else dict(source.files)
    for edit in edits:
        file = files.get(name := edit.spot.file)
        data = edit.applied(read(file) if file else EMPTY)
        files[name] = File(file.path if file else f"{source.path}/{name}", len(data), partial(BytesIO, data))
    return replace(source, files=files, chat_template=source.chat_template and files[OVERRIDE])


def is_made(edit: Edit, source: Source) -> bool:
    """Whether the files say that already, however they are laid out."""
    file = source.files.get(edit.spot.file)
    if file is None or isinstance(edit, Respell):
        return False
    span = value_span(data := read(file), edit.spot.keys)
    return bool(span and json.loads(data[span[0] : span[1]]) == edit.value)
