"""Writing a model's folder, whole or not at all. Only a tensor whose rows move is ever held in memory."""

from __future__ import annotations

import json
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from filelock import FileLock

from tokcompat.core import limits
from tokcompat.core.errors import TokcompatError, unwritable
from tokcompat.core.source import File, Source
from tokcompat.weights.checkpoint import TokenTensor, folder_on_disk
from tokcompat.weights.rows import RowPlan, moved_bytes
from tokcompat.weights.safetensors import Shard, Tensor, header_for, read_exactly, skip

# Small enough to stay in the processor's cache between the read and the write.
_COPY_BYTES = limits.MIB // 4
_PROGRESS_BYTES = 100_000_000
_LOCK = "tokcompat.lock"


@dataclass(frozen=True)
class Folder:
    """Files go by their names in it."""

    copies: Mapping[str, File]
    documents: Mapping[str, Mapping[str, Any]]
    shards: Mapping[str, Shard]
    moving: tuple[TokenTensor, ...]
    rows: RowPlan


def require_free(out: Path, *inputs: Source) -> None:
    for folder in filter(None, map(folder_on_disk, inputs)):
        if out.resolve().is_relative_to(folder.resolve()):
            cause = f"This would write into {folder.as_posix()}, which is an input."
            raise TokcompatError(cause, "Name a new folder outside it.", out.as_posix())
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise TokcompatError("It exists already.", "Name a new folder, or remove this one.", out.as_posix())


def write(folder: Folder, out: Path, progress: Callable[[str], None] | None) -> None:
    moving = {each.tensor: each for each in folder.moving}
    resized = {each.tensor: each.resized(folder.rows.rows_for(each)) for each in folder.moving}
    total = sum(resized.get(tensor, tensor).size for shard in folder.shards.values() for tensor in shard.tensors)
    with _staged(out, total) as place:
        written, told = 0, -_PROGRESS_BYTES
        for name, shard in folder.shards.items():
            with (place / f"{name}.part").open("wb") as target:
                target.write(header_for((resized.get(each, each) for each in shard.tensors), shard.metadata))
                for block in _new_data(shard, moving, folder.rows):
                    written += target.write(block)
                    if progress and written >= told + _PROGRESS_BYTES:
                        told = written
                        progress(f"Writing {name}: {written / 1e9:.1f} of {total / 1e9:.1f} GB")
        for name, file in folder.copies.items():
            (place / name).parent.mkdir(exist_ok=True)
            with file.open() as stream, (place / name).open("wb") as target:
                shutil.copyfileobj(stream, target)
        for name, document in folder.documents.items():
            (place / name).write_bytes(f"{json.dumps(document, indent=2, ensure_ascii=False)}\n".encode())
        # Last of all, so that what a kill leaves behind cannot be loaded.
        for name in folder.shards:
            (place / f"{name}.part").rename(place / name)


def _new_data(shard: Shard, moving: Mapping[Tensor, TokenTensor], plan: RowPlan) -> Iterator[bytes]:
    with shard.file.open() as stream:
        skip(stream, shard.tensors[0].offset if shard.tensors else 0)
        for tensor in shard.tensors:
            if tensor in moving:
                yield from moved_bytes(moving[tensor], read_exactly(stream, tensor.size, shard.file), plan)
            else:
                yield from _blocks(stream, tensor)


def _blocks(stream: IO[bytes], tensor: Tensor) -> Iterator[bytes]:
    for start in range(0, tensor.size, _COPY_BYTES):
        yield read_exactly(stream, min(_COPY_BYTES, tensor.size - start), tensor.file)


@contextmanager
def _staged(out: Path, size: int) -> Iterator[Path]:
    """A hidden folder beside `out` that takes its name once it is whole, and is removed otherwise."""
    place = out.resolve()
    try:
        place.parent.mkdir(parents=True, exist_ok=True)
        _sweep(place.parent)
        if (free := shutil.disk_usage(place.parent).free) < size:
            cause = f"The weights need {size / 1e9:.1f} GB, and the disk has {free / 1e9:.1f} GB free."
            raise TokcompatError(cause, "Make room, or write to another disk.", out.as_posix())
        with (
            tempfile.TemporaryDirectory(prefix=f".{place.name}.partial-", dir=place.parent) as scratch,
            _held(Path(scratch, _LOCK)),
        ):
            # Unlike the temporary folder, this one gets the usual permissions.
            folder = Path(scratch, "model")
            folder.mkdir()
            yield folder
            if place.exists():
                place.rmdir()
            folder.rename(place)
    except OSError as error:
        raise unwritable("The folder", error, out.as_posix()) from None


def _held(lock: Path) -> ExitStack:
    stack = ExitStack()
    # Some network file systems have no locks. Nothing is swept there, since the sweep cannot take one either.
    with suppress(NotImplementedError, OSError):
        stack.enter_context(FileLock(lock))
    return stack


def _sweep(parent: Path) -> None:
    """Removes what killed runs left here. A run that is still writing holds its lock."""
    for lock in parent.glob(f".*.partial-*/{_LOCK}"):
        with suppress(NotImplementedError, OSError):
            with FileLock(lock, blocking=False):
                shutil.rmtree(lock.with_name("model"), ignore_errors=True)
            shutil.rmtree(lock.parent)
