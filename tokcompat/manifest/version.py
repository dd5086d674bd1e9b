"""A tokenizer's version. 0.x is not special: a break there needs a major bump like any other."""

from __future__ import annotations

from typing import NamedTuple

from tokcompat.core.verdict import Bump


class Version(NamedTuple):
    major: int
    minor: int
    patch: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}.{self.patch}"

    def bumped(self, bump: Bump) -> Version:
        """The lowest version that is that far from this one."""
        if bump is Bump.MAJOR:
            return Version(self.major + 1, 0, 0)
        if bump is Bump.MINOR:
            return Version(self.major, self.minor + 1, 0)
        return self._replace(patch=self.patch + 1) if bump is Bump.PATCH else self


# Also the version of a reference that states none.
FIRST = Version(1, 0, 0)


def parse_version(text: str) -> Version:
    return Version(*map(int, text.lstrip("vV").split(".")))
