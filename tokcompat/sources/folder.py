"""A tokenizer on disk, wherever the user points: links are followed, as a Hugging Face cache needs."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import IO

from tokcompat.core.errors import TokcompatError, Unavailable
from tokcompat.core.names import (
    FROM_ABOVE,
    MODULES,
    TEMPLATE_FOLDER,
    gguf_of_modelfile,
    is_modelfile,
    is_module_folder,
    may_matter,
    other_half,
    suggests_tokenizer,
)
from tokcompat.core.source import File, Source


def from_path(path: Path) -> Source:
    try:
        if path.is_dir():
            path = _module_within(path) or path
            found = [*path.iterdir(), *path.glob(f"{TEMPLATE_FOLDER}/*")]
            named = {each.relative_to(path).as_posix(): each for each in sorted(found)}
            if is_module_folder(path.name):
                named = {name: path.parent / name for name in FROM_ABOVE if (path.parent / name).exists()} | named
            files = {name: disk_file(each) for name, each in named.items() if may_matter(name) and not each.is_dir()}
            return Source(path.as_posix(), files)
        if not path.exists():
            raise TokcompatError(
                "There is no such file or folder.",
                "Check the path, or write hf:ORG/NAME for the Hub and http://HOST:PORT for a server.",
                path.as_posix(),
            )
        files = {path.name: disk_file(path)}
        half = other_half(path.name)
        if half and path.with_name(half).is_file():
            files[half] = disk_file(path.with_name(half))
        model = gguf_of_modelfile(path.read_bytes()) if is_modelfile(path.name) and path.is_file() else None
        if model and (path.parent / model).is_file():
            files["model.gguf"] = disk_file(path.parent / model)
        return Source(path.as_posix(), files, only=path.name)
    except OSError as error:
        raise _unreadable(path, error) from None


def _module_within(folder: Path) -> Path | None:
    """The subfolder that holds the tokenizer of a sentence-transformers model which has none at its top."""
    if not (folder / MODULES).exists() or any(suggests_tokenizer(each.name) for each in folder.iterdir()):
        return None
    return next((each for each in sorted(folder.iterdir()) if is_module_folder(each.name) and each.is_dir()), None)


def disk_file(path: Path) -> File:
    return File(path.as_posix(), path.stat().st_size if path.is_file() else 0, partial(_open, path))


def _open(path: Path) -> IO[bytes]:
    try:
        # Opening a pipe or a device could block for ever.
        if path.exists() and not path.is_file():
            raise Unavailable("This is not a regular file.", "Save its content to a file.", path.as_posix())
        return path.open("rb")
    except OSError as error:
        raise _unreadable(path, error) from None


def _unreadable(path: Path, error: OSError) -> Unavailable:
    return Unavailable(f"It cannot be read: {error.strerror}.", "Check the path and its permissions.", path.as_posix())
