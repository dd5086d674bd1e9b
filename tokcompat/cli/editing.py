"""What the commands that write the manifest share: finding it, reading it, and replacing it safely."""

from __future__ import annotations

import os
import shutil
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from tokcompat.core.errors import TokcompatError, unwritable
from tokcompat.gate.target import Checkout, open_checkout
from tokcompat.manifest import reader
from tokcompat.manifest.contents import Entry
from tokcompat.manifest.validation import nearest
from tokcompat.sources.folder import disk_file
from tokcompat.sources.git import Repository, from_system


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--target", metavar="REF", help="the branch that changes are merged into")
    parser.add_argument("--manifest", metavar="PATH", help="default: tokcompat.yaml at the repository's root")


@contextmanager
def opened(args: Namespace) -> Iterator[Checkout]:
    """No CI event is heeded: a pin belongs on the default branch, not on the commit before a push."""
    with closing(Repository(Path.cwd(), os.environ)) as repository:
        yield open_checkout(repository, {}, staged=False, manifest=args.manifest)


def load_entries(checkout: Checkout, name: str | None) -> tuple[bytes, dict[str, Entry]]:
    path = checkout.manifest_path
    content = load(checkout.repository, path)
    entries = dict(reader.read(content, path).entries)
    if name is None:
        return content, entries
    name = from_system(name)
    if name not in entries:
        guess = nearest(name, entries)
        fix = f"Did you mean `{guess}`?" if guess else f"Its entries are: {', '.join(entries) or 'none'}."
        raise TokcompatError(f"There is no entry `{name}`.", fix, path)
    return content, {name: entries[name]}


def load(repository: Repository, path: str) -> bytes:
    """The bytes as they are on disk, which line-end conversion can make differ from git's."""
    place = _place(repository, path)
    if not place.is_file():
        raise TokcompatError("There is no such manifest.", "Run `tokcompat init` to write one.", path)
    return reader.content_of(replace(disk_file(place), path=path))


def save(checkout: Checkout, content: bytes, loaded: bytes | None) -> None:
    """Replace what was `loaded`, or no file for None."""
    repository, path = checkout.repository, checkout.manifest_path
    # Never leave behind a manifest that `check` would refuse.
    reader.read(content, path)
    # The lock holds off other runs.
    lock = FileLock(repository.git_dir / "tokcompat.lock", mode=0o666)
    replace_file(_place(repository, path), path, content, loaded, lock)


def replace_file(
    place: Path, path: str, content: bytes, loaded: bytes | None, lock: AbstractContextManager[object] | None = None
) -> None:
    """An interrupted run leaves the old file, and no other. `path` is its name in messages."""
    draft = place.with_name(f".{place.name}.tmp")
    try:
        place.parent.mkdir(parents=True, exist_ok=True)
        with lock or nullcontext():
            try:
                # A run that was killed outright may have left one.
                draft.unlink(missing_ok=True)
                _write_draft(draft, content, place)
                # An editor heeds no lock, so the look comes right before the replacement.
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
