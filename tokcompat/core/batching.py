"""Taking items a few at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")


def batches(items: Iterable[Item], size: int, largest: int = 0) -> Iterator[list[Item]]:
    """The items in lists of `size`. Given `largest`, each list is four times as long as the last, up to that."""
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch
        size = max(size, min(size * 4, largest))
