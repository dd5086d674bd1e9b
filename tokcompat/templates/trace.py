"""What the child tells of a template, and of how one prompt came about."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from tokcompat.templates.outcomes import Rendered


@dataclass(frozen=True)
class Parsed:
    # As text that fingerprints hash, and the same without the {% generation %} marks.
    marked_form: str
    form: str
    # The same only for templates that differ in nothing but comments, quoting and layout.
    tree: str
    # The names that it may read before it sets them.
    variables: tuple[str, ...]
    literals: tuple[str, ...]
    mark_lines: tuple[int, ...]


class Written(NamedTuple):
    statement: int
    line: int
    # False inside a macro or a `set` block, whose text some other statement prints.
    direct: bool
    # Text outside any tag, whose line breaks are the template's own.
    verbatim: bool
    text: str


@dataclass
class Trace:
    rendered: Rendered = ""
    # The results of the template's tests, as `probes` numbers them.
    points: list[int] = field(default_factory=list)
    written: list[Written] = field(default_factory=list)
    # The spans of the prompt that {% generation %} marks.
    marked: list[tuple[int, int]] = field(default_factory=list)

    def marked_spans(self) -> list[tuple[int, int]]:
        """The marked spans, with those that touch joined."""
        spans: list[tuple[int, int]] = []
        for start, end in sorted(span for span in self.marked if span[0] < span[1]):
            if spans and start <= spans[-1][1]:
                start, end = spans[-1][0], max(end, spans.pop()[1])
            spans.append((start, end))
        return spans

    def writer_at(self, offset: int) -> Written | None:
        """What wrote this character of the prompt, or its last one."""
        inner: list[Written] = []
        last = None
        for piece in self.written:
            if not piece.direct:
                inner.append(piece)
            elif offset >= len(piece.text):
                offset, inner, last = offset - len(piece.text), [], piece if piece.text else last
            else:
                return _innermost(piece, inner, offset)
        return last


def _innermost(piece: Written, inner: list[Written], offset: int) -> Written:
    position = 0
    for each in inner:
        start = piece.text.find(each.text, position)
        if start > offset:
            break
        if start >= 0:
            position = start + len(each.text)
            if offset < position:
                piece, offset = each, offset - start
                break
    return piece._replace(line=piece.line + piece.verbatim * piece.text.count("\n", 0, offset))
