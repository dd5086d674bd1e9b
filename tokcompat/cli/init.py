"""`tokcompat init`: a manifest for the repository's tokenizers."""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace
from dataclasses import replace

from tokcompat.cli import editing, terminal
from tokcompat.core.errors import TokcompatError
from tokcompat.core.version import __version__
from tokcompat.gate import upkeep
from tokcompat.gate.change import find_change, find_target
from tokcompat.manifest import DEFAULT_PATH, paths, reader, storage
from tokcompat.manifest.editor import edit
from tokcompat.manifest.model import Manifest
from tokcompat.manifest.writing import Value, block, inline
from tokcompat.sources.git import encode, from_system

_HEADER = (
    "# The tokenizers that tokcompat guards. `tokcompat bump` declares a change; `tokcompat pin` moves a baseline."
)
_SET_UP = """
To check pull requests, save this as .github/workflows/tokenizers.yml:

name: Tokenizers
on: [pull_request, merge_group]
permissions:
  contents: read
jobs:
  tokcompat:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: OWNER/tokcompat@v{version}{inputs}

To check commits, add this to .pre-commit-config.yaml and run `pre-commit install`:

repos:
  - repo: https://github.com/OWNER/tokcompat
    rev: v{version}
    hooks:
      - id: tokcompat{args}

To have waivers and edits to the policy approved, add this to .github/CODEOWNERS with your own team's name, and
require a review from code owners:

{owned} @your-org/model-owners
/.github/ @your-org/model-owners
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--add", action="store_true", help="add the tokenizers that an existing manifest lacks")
    parser.add_argument(
        "--exclude", metavar="GLOB", action="append", default=[], help="paths to leave alone from now on; repeatable"
    )
    editing.add_arguments(parser)


def run(args: Namespace) -> int:
    with editing.opened(args) as checkout:
        change = find_change(checkout, find_target(checkout, args.target))
        repository, path = checkout.repository, checkout.manifest_path
        if os.path.lexists(repository.on_disk(path)) and not args.add:
            raise TokcompatError(
                "It exists already.", "`tokcompat init --add` adds the tokenizers that it lacks.", path
            )
        content = loaded = storage.load(repository, path) if args.add else None
        manifest = Manifest(path) if content is None else reader.read(content, path)
        exclude = tuple(dict.fromkeys((*manifest.exclude, *(paths.normal(from_system(each)) for each in args.exclude))))
        excluding: dict[str, Value] = {"exclude": list(exclude)} if exclude != manifest.exclude else {}
        manifest = replace(manifest, exclude=exclude)
        lock = upkeep.lock_to_follow(change, exclude) if content is None else None
        found = list(upkeep.adopt(change, manifest, shares_runtime=bool(lock or manifest.runtime)))
        if not found and content is None:
            raise TokcompatError(
                "No tokenizer was found in this repository.",
                f"Check that git does not ignore its files, or write {path} by hand.",
            )
        entries = {each.name: each.as_data() for each in found}
        if content is None:
            shared = {"runtime": lock} if lock else {}
            content = encode(
                "\n".join((_HEADER, *block({"schema": 1, **shared, **excluding, "tokenizers": entries}), ""))
            )
        elif manifest.entries:
            content = edit(content, path, {("tokenizers", name): entry for name, entry in entries.items()})
        elif entries:
            content = edit(content, path, {("tokenizers",): entries})
        if excluding:
            content = edit(content, path, {("exclude",): excluding["exclude"]})
        editing.save(checkout, content, loaded)
    terminal.say(f"Wrote {path}:" if found else f"{path} lists every tokenizer already.")
    for each in found:
        terminal.say(f"  {each.name}: {each.path}, version 1.0.0, {_how_pinned(each)}")
    if lock:
        terminal.say(f"  runtime: {lock}. The transformers that it pins judges changes to their files.")
    if not args.add:
        named = path != DEFAULT_PATH
        inputs = f"\n        with:\n          manifest: {inline(path)}" if named else ""
        hook_args = f"\n        args: [--manifest, {inline(path)}]" if named else ""
        owned = "/" + path.replace(" ", "\\ ")
        terminal.show(_SET_UP.format(version=__version__, inputs=inputs, args=hook_args, owned=owned))
    return 0


def _how_pinned(adopted: upkeep.Adopted) -> str:
    if adopted.commit is None:
        return (
            "not pinned yet: it is not on the default branch, and a pin to any other commit would be lost in a squash "
            "or rebase merge. Run `tokcompat pin` once it is merged."
        )
    changed = "; it has changed since, so run `tokcompat check`" if adopted.differs_from_pin else ""
    return f"pinned to {adopted.commit[:7]}{changed}"
