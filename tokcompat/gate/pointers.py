"""Changes to what only points at files: a link, a submodule or a DVC file."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Sequence

from tokcompat.core.decision import Note
from tokcompat.core.findings import Location
from tokcompat.gate.change import Change
from tokcompat.gate.quick import changed_pointers
from tokcompat.manifest.paths import is_within
from tokcompat.sources.git import decode
from tokcompat.sources.members import followed
from tokcompat.sources.names import is_named_like_tokenizer_file, suggests_tokenizer
from tokcompat.sources.snapshot import Item, Snapshot, parent
from tokcompat.sources.tracked import file_at


def out_of_sight(change: Change, guards_all: bool, exclude: Sequence[str]) -> Iterator[Note]:
    """A warning for each pointer to files outside the repository that may have moved to another tokenizer.

    Where nothing tells what it points at, a manifest that lists the tokenizers settles the doubt.
    """
    for path, item in changed_pointers(change).items():
        before = change.target.listing(parent(path)).get(posixpath.basename(path))
        if before is None or before.kind != item.kind or is_within(path, exclude):
            continue
        if item.kind == "submodule":
            what, matters = "submodule", _submodule_matters(change.target, path, before, item)
        elif item.kind == "link":
            what, matters = "link", False if followed(change.target, path) else None
        else:
            what, matters = "DVC file", _dvc_output_matters(change.candidate, path)
        if matters or (matters is None and (guards_all or suggests_tokenizer(path))):
            message = (
                f"This {what} now points at other files, which this repository does not hold. If a tokenizer is "
                "among them, it was not checked: fetch both versions and run `tokcompat diff OLD NEW`."
            )
            yield Note("pointer-not-followed", "warning", message, Location(path))


def _submodule_matters(target: Snapshot, path: str, before: Item, after: Item) -> bool | None:
    """None where the submodule is not checked out with both commits."""
    command = ("diff-tree", "-r", "-z", "--name-only", before.oid or "", after.oid or "HEAD", "--")
    done = target.repository.run(f"--git-dir={path}/.git", *command)
    return None if done.returncode else any(map(is_named_like_tokenizer_file, decode(done.stdout).split("\0")))


def _dvc_output_matters(candidate: Snapshot, path: str) -> bool | None:
    """None for a folder, whose hash ends in `.dir` and whose files are listed only in DVC's store."""
    if is_named_like_tokenizer_file(path.removesuffix(".dvc")):
        return True
    file = file_at(candidate, path)
    if file is None:
        return False
    with file.open() as stream:
        return None if b".dir" in stream.read(4096) else False
