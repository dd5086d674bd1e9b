"""The three verdicts, and the version bump that declares each."""

from __future__ import annotations

from collections.abc import Iterable
from enum import IntEnum


class Bump(IntEnum):
    NONE = 0
    PATCH = 1
    MINOR = 2
    MAJOR = 3

    def __str__(self) -> str:
        return self.name.lower()


class Verdict(IntEnum):
    """Ordered by severity: a greater verdict is a worse one."""

    COMPATIBLE = 0
    CONDITIONALLY_COMPATIBLE = 1
    INCOMPATIBLE = 2

    def __str__(self) -> str:
        return self.name

    def __format__(self, spec: str) -> str:
        return format(self.name, spec)

    @property
    def bump(self) -> Bump:
        return (Bump.NONE, Bump.MINOR, Bump.MAJOR)[self]


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, default=Verdict.COMPATIBLE)


def parse_verdict(text: str) -> Verdict | None:
    """Read a verdict as people type it: in any case, with dashes or spaces, or `conditional` for short."""
    name = text.strip().upper().replace("-", "_").replace(" ", "_")
    return Verdict.__members__.get("CONDITIONALLY_COMPATIBLE" if name == "CONDITIONAL" else name)
