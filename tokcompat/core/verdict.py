"""The three verdicts, and the version bump that declares each."""

from __future__ import annotations

from collections.abc import Iterable
from enum import IntEnum
from typing import Any


class Bump(IntEnum):
    NONE = 0
    PATCH = 1
    MINOR = 2
    MAJOR = 3

    def __str__(self) -> str:
        return self.name.lower()


class Verdict(IntEnum):
    """Ordered by severity: a greater verdict is a worse one. Its name stands for it in comparisons and as a key."""

    COMPATIBLE = 0
    CONDITIONALLY_COMPATIBLE = 1
    INCOMPATIBLE = 2

    def __str__(self) -> str:
        return self.name

    def __format__(self, spec: str) -> str:
        return format(self.name, spec)

    def __hash__(self) -> int:
        return hash(self.name)

    def __eq__(self, other: object) -> bool:
        return bool(int(self) == _severity(other))

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __lt__(self, other: int | str) -> bool:
        return bool(int(self) < _severity(other))

    def __le__(self, other: int | str) -> bool:
        return bool(int(self) <= _severity(other))

    def __gt__(self, other: int | str) -> bool:
        return bool(int(self) > _severity(other))

    def __ge__(self, other: int | str) -> bool:
        return bool(int(self) >= _severity(other))

    @property
    def bump(self) -> Bump:
        return (Bump.NONE, Bump.MINOR, Bump.MAJOR)[self]


def _severity(value: Any) -> Any:
    """Any other text is left as it is, so it equals no verdict and cannot be ordered beside one."""
    verdict = Verdict.__members__.get(value, value) if isinstance(value, str) else value
    return int(verdict) if isinstance(verdict, Verdict) else verdict


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, default=Verdict.COMPATIBLE)


def parse_verdict(text: str) -> Verdict | None:
    """Read a verdict as people type it: in any case, with dashes or spaces, or `conditional` for short."""
    name = text.strip().upper().replace("-", "_").replace(" ", "_")
    return Verdict.__members__.get("CONDITIONALLY_COMPATIBLE" if name == "CONDITIONAL" else name)
