"""What stops a check. Each error names the file, the cause and the fix, and means exit status 2."""

from __future__ import annotations

import errno
from typing import NamedTuple, TypeVar

_Error = TypeVar("_Error", bound="TokcompatError")


class NotChecked(NamedTuple):
    """A changed file that bears on what a model reads, and that could not be judged."""

    path: str
    reason: str


class TokcompatError(Exception):
    """The check could not be made."""

    def __init__(
        self, cause: str, fix: str, path: str | None = None, line: int | None = None, column: int | None = None
    ) -> None:
        super().__init__(cause, fix, path, line, column)
        self.cause = cause
        self.fix = fix
        self.path = path
        self.line = line
        self.column = column
        # Which side of a comparison is at fault, "old" or "new", when that is known.
        self.side: str | None = None
        # The revision that holds the file, when it is not the one on disk.
        self.revision: str | None = None

    def but(self: _Error, **fields: object) -> _Error:
        """A copy with other values."""
        error = Exception.__new__(type(self))
        vars(error).update(vars(self), **fields)
        return error

    @property
    def place(self) -> str:
        place = ":".join(str(part) for part in (self.path, self.line, self.column) if part is not None)
        return f"{place} (at {self.revision})" if place and self.revision else place

    def __str__(self) -> str:
        return f"{self.place}: {self.cause} {self.fix}" if self.place else f"{self.cause} {self.fix}"


class Transient(TokcompatError):
    """The next run may have what this one lacks. They are counted, since a result can rest on one that was caught."""

    count = 0

    def __new__(cls, *_: object) -> Transient:
        Transient.count += 1
        return super().__new__(cls)


class BrokenFile(TokcompatError):
    """The content itself is at fault, so only an edit can repair it."""


class NoRepository(TokcompatError):
    """The folder is in no git checkout that may be used."""


class NoTokenizer(BrokenFile):
    """The path holds nothing that looks like a tokenizer."""


class CannotLoad(BrokenFile):
    """A runtime refuses the files, which another program or release may well read."""

    def __init__(self, program: str, reason: str, path: str) -> None:
        self.reason = reason.rstrip(".")
        fix = "Correct them, or name the runtime that reads them."
        super().__init__(f"{program} cannot load the files: {self.reason}.", fix, path)


class MissingPackage(Transient):
    """The tokenizer's class needs a package that its runtime lacks."""


class Unavailable(Transient):
    """Content exists but is out of reach: a missing commit or LFS object, a Hub that does not answer."""


class NoWheels(Unavailable):
    """The package index answers, but has nothing that installs this release on this Python."""


class NotOnHub(Unavailable):
    """The Hub says that there is no such repository or revision."""


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def unwritable(what: str, error: OSError, path: str | None) -> Unavailable:
    """`what` starts a sentence, as "The report" does."""
    fix = "Free some space on the disk." if is_disk_full(error) else "Check the path and its permissions."
    return Unavailable(f"{what} cannot be written: {error.strerror}.", fix, path)
