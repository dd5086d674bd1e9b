"""What the parent and the child that renders tell each other of a template, and where two prompts differ."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from enum import Enum
from itertools import accumulate, takewhile
from typing import NamedTuple

from tokcompat.core.findings import Hunk
from tokcompat.templates.conversations import Conversation, Realism

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+>")
_PIECE = re.compile(r"<[^<>\s]{1,40}>|\[/?[A-Z_]{2,40}\]|\w+|.", re.DOTALL)
# Matching is quadratic. Past this many pairs of pieces, what lies between the common ends counts as one change.
_MOST_PAIRS = 250_000


@dataclass(frozen=True)
class Raised:
    """In place of a prompt. `refused` means that the template itself called raise_exception."""

    message: str
    refused: bool = False
    line: int | None = None


Rendered = str | Raised
NO_TEMPLATE = Raised("there is no such chat template")


class KindOutcome(str, Enum):
    """How a conversation fares under the new template beside the old, from the gravest outcome down."""

    FAILS = "fails"
    REFUSED = "refused"
    CHANGED = "changed"
    NOW_WORKS = "now-works"
    SAME = "same"
    UNSUPPORTED = "unsupported"

    @property
    def rank(self) -> int:
        return list(KindOutcome).index(self)

    @property
    def differs(self) -> bool:
        return self not in (KindOutcome.SAME, KindOutcome.UNSUPPORTED)


@dataclass(frozen=True)
class Divergence:
    """One reason why two templates differ, and a small conversation that shows it."""

    outcome: KindOutcome
    conversation: Conversation
    # What raised, or wrote the text that differs. Text that is gone has its line in the old template.
    line: int | None
    in_old_template: bool
    # Tells apart the statements of a template that is all on one line.
    statement: int | None = None
    realism: Realism = Realism.STANDARD
    # For a conversation of the user's corpus: its file and line.
    origin: str | None = None
    # What both templates raise, if neither renders it.
    error: str | None = None

    @property
    def place(self) -> Hashable:
        return self.outcome, self.in_old_template, self.line if self.statement is None else self.statement


def outcome_of(old: Rendered, new: Rendered) -> KindOutcome:
    if isinstance(old, Raised):
        return KindOutcome.UNSUPPORTED if isinstance(new, Raised) else KindOutcome.NOW_WORKS
    if isinstance(new, Raised):
        return KindOutcome.REFUSED if new.refused else KindOutcome.FAILS
    # A generator that is printed shows its address, which is no work of the template's.
    return KindOutcome.SAME if old == new or _ADDRESS.sub("", old) == _ADDRESS.sub("", new) else KindOutcome.CHANGED


def gravest(outcomes: Iterable[KindOutcome]) -> KindOutcome:
    return min(outcomes, key=lambda outcome: outcome.rank)


@dataclass(frozen=True)
class Searched:
    """What a search of two templates came to."""

    divergences: tuple[Divergence, ...] = ()
    # The first line of the new template whose meaning changed, as a comment's does not.
    first_change: int = 1
    # The changed lines that no conversation ran.
    unreached: tuple[int, ...] = ()
    unreached_in_old: tuple[int, ...] = ()
    # A conversation that gets the same prompt from both, with other text marked as the assistant's.
    marks_moved: Conversation | None = None


@dataclass(frozen=True)
class Parsed:
    """What is known of a template without rendering it."""

    # As text that fingerprints hash, and the same without the {% generation %} marks.
    marked_form: str
    form: str
    # The same only for templates that differ in nothing but comments, quoting and layout.
    tree: str
    # The names that it may read before it sets them.
    variables: tuple[str, ...]
    literals: tuple[str, ...]
    mark_lines: tuple[int, ...]
    # The keys that it reads of any object, and whether it takes content as a list of parts.
    fields: frozenset[str] = frozenset()
    loops_over_parts: bool = False
    # By server and test, the result of each test that a server makes of the source.
    choices: Mapping[tuple[str, str], bool] = field(default_factory=dict)


class Written(NamedTuple):
    """A text that one statement wrote."""

    statement: int
    line: int
    # False inside a macro or a `set` block, whose text some other statement prints.
    direct: bool
    # Text outside any tag, whose line breaks are the template's own.
    verbatim: bool
    text: str


@dataclass
class Trace:
    """One rendering, and how it came about."""

    rendered: Rendered = ""
    # The results of the template's tests, as `search.tracing` numbers them.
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


def prompt_hunks(old: str, new: str) -> list[Hunk]:
    """The passages in which two prompts differ, in characters."""
    sides = _PIECE.findall(old), _PIECE.findall(new)
    before, after = ([0, *accumulate(map(len, pieces))] for pieces in sides)
    found = (
        Hunk(before[each.old_start], before[each.old_end], after[each.new_start], after[each.new_end])
        for each in hunks(*sides)
    )
    # A space or a comma that two rewordings share by chance does not make them two.
    return joined(found, 3)


def edit_of(old: str, new: str, hunk: Hunk) -> tuple[str, ...]:
    """What was taken out and put in. Space and punctuation alone say too little, so what they follow counts too."""
    edit = old[hunk.old_start : hunk.old_end], new[hunk.new_start : hunk.new_end]
    if any(character.isalnum() for character in "".join(edit)):
        return edit
    return (*edit, *_PIECE.findall(old[max(hunk.old_start - 50, 0) : hunk.old_start])[-1:])


def joined(separate: Iterable[Hunk], gap: int) -> list[Hunk]:
    """The hunks, with those that lie closer than `gap` made one."""
    found: list[Hunk] = []
    for hunk in separate:
        if found and hunk.old_start - found[-1].old_end < gap:
            found[-1] = found[-1]._replace(old_end=hunk.old_end, new_end=hunk.new_end)
        else:
            found.append(hunk)
    return found


def hunks(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[Hunk]:
    start = common_length(old, new)
    end = common_length(old[start:][::-1], new[start:][::-1])
    before, after = old[start : len(old) - end], new[start : len(new) - end]
    if len(before) * len(after) > _MOST_PAIRS:
        return [Hunk(start, len(old) - end, start, len(new) - end)]
    changes = SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
    return [Hunk(*(start + index for index in bounds)) for tag, *bounds in changes if tag != "equal"]


def common_length(one: Sequence[Hashable], other: Sequence[Hashable]) -> int:
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False)))
