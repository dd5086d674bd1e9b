"""What a check has read, noted by the code that reads it, so that its result can be remembered for the same inputs."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

# Of the candidate: one path, a folder's listing, or the part of a listing that can belong to a tokenizer.
# Besides those: a name that git resolves, a folder of installed packages, and whatever cannot be looked up again.
InputKind = Literal["path", "listing", "members", "revision", "packages", "unrepeatable"]


class Input(NamedTuple):
    kind: InputKind
    name: str
    # What was found, for an input that could change while the check runs.
    found: str | None = None


# Shared by all threads. Checks that overlap get each other's inputs, which can only keep a result from being reused.
_recordings: dict[int, set[Input]] = {}


@contextmanager
def recording() -> Iterator[set[Input]]:
    inputs: set[Input] = set()
    _recordings[id(inputs)] = inputs
    try:
        yield inputs
    finally:
        del _recordings[id(inputs)]


def record(kind: InputKind, name: str, found: str | None = None) -> None:
    for inputs in list(_recordings.values()):
        inputs.add(Input(kind, name, found))


def releases_in(folder: str) -> str:
    """The packages installed there. An installer puts each one's version in the name of its metadata."""
    names = os.listdir(folder) if os.path.isdir(folder) else []
    return " ".join(sorted(name for name in names if name.endswith((".dist-info", ".egg-info"))))
