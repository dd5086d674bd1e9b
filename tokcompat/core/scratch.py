"""Temporary folders. One that a killed run leaves behind is removed by the next run that works in the same place."""

from __future__ import annotations

import atexit
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

_PREFIX = "tokcompat-scratch-"


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """A new folder, removed after the block. Its lock shows that it is in use, and goes if the process dies."""
    from filelock import FileLock

    parent = parent or Path(tempfile.gettempdir())
    sweep(parent)
    folder = parent / f"{_PREFIX}{os.urandom(8).hex()}"
    # An interrupt unwinds only the main thread.
    remove = atexit.register(partial(_remove, folder))
    try:
        with FileLock(f"{folder}.lock"):
            folder.mkdir(0o700)
            yield folder
    finally:
        remove()
        atexit.unregister(remove)


def sweep(parent: Path) -> None:
    """Removes the folders here that killed runs have left."""
    for folder in parent.glob(f"{_PREFIX}{'?' * 16}"):
        from filelock import FileLock

        # Timeout is an OSError too, and means that the folder is in use.
        with suppress(OSError):
            if sys.platform == "win32" or folder.lstat().st_uid == os.getuid():
                with FileLock(f"{folder}.lock", timeout=0):
                    pass
                _remove(folder)


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        os.unlink(f"{folder}.lock")
