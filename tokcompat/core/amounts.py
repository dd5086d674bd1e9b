"""Counts and shares, as a sentence gives them."""

from __future__ import annotations


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(share: float) -> str:
    """Rounded down, so that a share below a threshold never looks equal to it."""
    return f"{int(round(share * 10_000, 6)) / 100:g}%"
