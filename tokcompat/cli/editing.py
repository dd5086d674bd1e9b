"""What the commands that write the manifest share."""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from tokcompat.core.errors import TokcompatError
from tokcompat.gate.target import Checkout, open_checkout
from tokcompat.manifest import reader, storage
from tokcompat.manifest.model import Entry
from tokcompat.manifest.validation import nearest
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
    content = storage.load(checkout.repository, path)
    entries = dict(reader.read(content, path).entries)
    if name is None:
        return content, entries
    name = from_system(name)
    if name not in entries:
        guess = nearest(name, entries)
        fix = f"Did you mean `{guess}`?" if guess else f"Its entries are: {', '.join(entries) or 'none'}."
        raise TokcompatError(f"There is no entry `{name}`.", fix, path)
    return content, {name: entries[name]}


def save(checkout: Checkout, content: bytes, loaded: bytes | None) -> None:
    # Never leave behind a manifest that `check` would refuse.
    reader.read(content, checkout.manifest_path)
    storage.save(checkout.repository, checkout.manifest_path, content, loaded)
