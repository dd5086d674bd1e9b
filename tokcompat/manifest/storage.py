"""The manifest as a file on disk, for the commands that write it."""

from __future__ import annotations

import os
import shutil
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from tokcompat.core.errors import TokcompatError, unwritable
from tokcompat.manifest.reader import content_of
from tokcompat.sources.folder import disk_file
from tokcompat.sources.git import Repository


def load(repository: Repository, path: str) -> bytes:
    """The bytes as they are on disk, which line-end conversion can make differ from git's."""
    place = _place(repository, path)
    if not place.is_file():
        raise TokcompatError("There is no such manifest.", "Run `tokcompat init` to write one.", path)
    return content_of(replace(disk_file(place), path=path))


def save(repository: Repository, path: str, content: bytes, loaded: bytes | None) -> None:
    """Replace what was `loaded`, or no file for None. An interrupted run leaves the old file, and no other."""
    place = _place(repository, path)
    draft = place.with_name(f".{place.name}.tmp")
    try:
        place.parent.mkdir(parents=True, exist_ok=True)
        # The lock holds off other runs. An editor heeds none, so the look comes right before the replacement.
        with FileLock(repository.git_dir / "tokcompat.lock", mode=0o666):
            try:
                # A run that was killed outright may have left one.
                draft.unlink(missing_ok=True)
                _write_draft(draft, content, place)
                if (place.read_bytes() if place.exists() else None) not in (loaded, content):
                    cause = "It was changed while this command ran, so nothing was written."
                    raise TokcompatError(cause, "Run the command again.", path)
                draft.replace(place)
            finally:
                draft.unlink(missing_ok=True)
    except OSError as error:
        raise unwritable("It", error, path) from None


def _write_draft(draft: Path, content: bytes, original: Path) -> None:
    with draft.open("xb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    if not original.exists():
        return
    if sys.platform != "win32":
        status = original.stat()
        # Only root may give a file away. Anyone may keep a group that they belong to.
        with suppress(PermissionError):
            os.chown(draft, -1, status.st_gid)
            os.chown(draft, status.st_uid, -1)
    shutil.copymode(original, draft)


def _place(repository: Repository, path: str) -> Path:
    place = Path(os.path.realpath(repository.on_disk(path)))
    if not place.is_relative_to(repository.root.resolve()):
        raise TokcompatError("It is a link that leads out of the repository.", "Commit the file itself.", path)
    return place
