"""What became of a conversation between two templates."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from enum import Enum

from tokcompat.templates.conversations import Conversation
from tokcompat.templates.realism import Realism

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+>")


@dataclass(frozen=True)
class Raised:
    """In place of a prompt. `refused` means that the template itself called raise_exception."""

    message: str
    refused: bool = False
    line: int | None = None


Rendered = str | Raised
NO_TEMPLATE = Raised("there is no such chat template")


class KindOutcome(str, Enum):
    """From the gravest down."""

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
