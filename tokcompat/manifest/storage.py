"""The manifest as a file on disk, for the commands that write it."""

from __future__ import annotations

import os
import shutil
from dataclasses import replace
from pathlib import Path

from tokcompat.errors import TokcompatError
from tokcompat.manifest.reader import content_of
from tokcompat.sources.folder import disk_file
from tokcompat.sources.git import Repository


def load(repository: Repository, path: str) -> bytes:
    """The bytes as they are on disk, which line-end conversion can make differ from git's."""
    place = _place(repository, path)
    if not place.is_file():
        raise TokcompatError("There is no such manifest.", "Run `tokcompat init` to write one.", path)
    return content_of(replace(disk_file(place), path=path))


def save(repository: Repository, path: str, content: bytes) -> None:
    """Atomically: an interrupted run leaves the old file, and no other."""
    place = _place(repository, path)
    draft = place.with_name(f".{place.name}.{os.getpid()}.tmp")
    try:
        place.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if place.exists():
                shutil.copymode(place, draft)
            draft.replace(place)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise TokcompatError(f"It cannot be written: {error.strerror}.", "Check its permissions.", path) from None


def _place(repository: Repository, path: str) -> Path:
    place = Path(os.path.realpath(repository.on_disk(path)))
    if not place.is_relative_to(repository.root.resolve()):
        raise TokcompatError("It is a link that leads out of the repository.", "Commit the file itself.", path)
    return place
