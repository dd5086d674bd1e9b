"""`tokcompat init`, `bump` and `pin`: the commands that write the manifest."""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from tokcompat.cli import terminal
from tokcompat.core.errors import TokcompatError
from tokcompat.core.quoting import visible
from tokcompat.core.version import __version__
from tokcompat.gate import adoption, repinning
from tokcompat.gate.baselines import Baselines
from tokcompat.gate.change import Change, find_change
from tokcompat.gate.review import review
from tokcompat.manifest import DEFAULT_PATH, reader, storage
from tokcompat.manifest.editor import Edits, edit
from tokcompat.manifest.model import Entry, Manifest
from tokcompat.manifest.validation import nearest
from tokcompat.manifest.version import parse_version
from tokcompat.manifest.writing import Value, block, inline
from tokcompat.sources.git import Repository, encode, from_system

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
"""


def add_arguments(command: str, parser: ArgumentParser) -> None:
    if command == "init":
        parser.add_argument("--add", action="store_true", help="add the tokenizers that an existing manifest lacks")
    else:
        parser.add_argument("name", nargs="?", metavar="NAME", help="one entry; default: all that need it")
    if command == "bump":
        parser.add_argument("--staged", action="store_true", help="judge the index instead of the working tree")
    parser.add_argument("--target", metavar="REF", help="the branch that changes are merged into")
    parser.add_argument("--manifest", metavar="PATH", help="default: tokcompat.yaml at the repository's root")


def init(args: Namespace) -> int:
    with _change(args) as change:
        repository, path = change.target.repository, change.manifest_path
        if os.path.lexists(repository.on_disk(path)) and not args.add:
            raise TokcompatError(
                "It exists already.", "`tokcompat init --add` adds the tokenizers that it lacks.", path
            )
        content = loaded = storage.load(repository, path) if args.add else None
        manifest = Manifest(path) if content is None else reader.read(content, path)
        found = list(adoption.adopt(change, manifest))
        if not found and content is None:
            raise TokcompatError(
                "No tokenizer was found in this repository.",
                f"Check that git does not ignore its files, or write {path} by hand.",
            )
        entries = {each.name: each.as_data() for each in found}
        if content is None:
            content = encode("\n".join((_HEADER, *block({"schema": 1, "tokenizers": entries}), "")))
        elif manifest.entries:
            content = edit(content, path, {("tokenizers", name): entry for name, entry in entries.items()})
        elif entries:
            content = edit(content, path, {("tokenizers",): entries})
        _save(change, content, loaded)
    _say(f"Wrote {path}:" if found else f"{path} lists every tokenizer already.")
    for each in found:
        _say(f"  {each.name}: {each.path}, version 1.0.0, {_how_pinned(each)}")
    if not args.add:
        named = path != DEFAULT_PATH
        inputs = f"\n        with:\n          manifest: {inline(path)}" if named else ""
        hook_args = f"\n        args: [--manifest, {inline(path)}]" if named else ""
        terminal.show(_SET_UP.format(version=__version__, inputs=inputs, args=hook_args))
    return 0


def bump(args: Namespace) -> int:
    """Status 1 means that no version can let the change through."""
    with _change(args, staged=args.staged, env=dict(os.environ)) as change:
        content, entries = _entries(change, args.name)
        with terminal.progress() as progress:
            outcomes = [each for each in review(change, progress).tokenizers if each.name in entries]
        if error := next((each.error for each in outcomes if each.error), None):
            raise error
        needed = {each.name: parse_version(each.required_version) for each in outcomes if each.required_version}
        raised = {name: version for name, version in needed.items() if version > entries[name].version}
        edits: Edits = {("tokenizers", name, "version"): str(version) for name, version in raised.items()}
        if edits:
            _save(change, edit(content, change.manifest_path, edits), content)
    for name, version in raised.items():
        _say(f"{name}: {entries[name].version} → {version}. Commit {change.manifest_path} with the change.")
    stuck = [each for each in outcomes if each.below_floor or each.has_defect]
    for each in stuck:
        _say(f"Still blocked. {each.way_through[0].text}")
    if not raised and not stuck:
        _say("No version needs a bump.")
    return 1 if stuck else 0


def pin(args: Namespace) -> int:
    """Status 2 means that some tokenizer cannot be pinned yet. The others are."""
    edits: dict[tuple[str, ...], Value | None] = {}
    pinned, refusals = [], []
    with _change(args) as change:
        content, entries = _entries(change, args.name)
        baselines = Baselines(change.target.repository)
        for entry in entries.values():
            if len(entries) > 1 and repinning.is_up_to_date(change, entry, baselines):
                continue
            try:
                edits |= repinning.pin_edits(change, entry)
                pinned.append(entry)
            except TokcompatError as error:
                refusals.append(error)
        if edits:
            _save(change, edit(content, change.manifest_path, edits), content)
    for entry in pinned:
        _say(f"{entry.name}: version {entry.version} is pinned to {change.description}. It applies once merged.")
    for refusal in refusals:
        terminal.complain(f"tokcompat: {visible(str(refusal))}")
    if not pinned and not refusals:
        _say("Every pin is up to date.")
    return 2 if refusals else 0


@contextmanager
def _change(args: Namespace, staged: bool = False, env: dict[str, str] | None = None) -> Iterator[Change]:
    """Without `env` no CI event is heeded: a pin belongs on the default branch, not on the commit before a push."""
    with closing(Repository(Path.cwd(), os.environ)) as repository:
        yield find_change(repository, staged=staged, target=args.target, manifest=args.manifest, env=env or {})


def _entries(change: Change, name: str | None) -> tuple[bytes, dict[str, Entry]]:
    path = change.manifest_path
    content = storage.load(change.target.repository, path)
    entries = dict(reader.read(content, path).entries)
    if name is None:
        return content, entries
    name = from_system(name)
    if name not in entries:
        guess = nearest(name, entries)
        fix = f"Did you mean `{guess}`?" if guess else f"Its entries are: {', '.join(entries) or 'none'}."
        raise TokcompatError(f"There is no entry `{name}`.", fix, path)
    return content, {name: entries[name]}


def _save(change: Change, content: bytes, loaded: bytes | None) -> None:
    # Never leave behind a manifest that `check` would refuse.
    reader.read(content, change.manifest_path)
    storage.save(change.target.repository, change.manifest_path, content, loaded)


def _how_pinned(adopted: adoption.Adopted) -> str:
    if adopted.commit is None:
        return (
            "not pinned yet: it is not on the default branch, and a pin to any other commit would be lost in a squash "
            "or rebase merge. Run `tokcompat pin` once it is merged."
        )
    changed = "; it has changed since, so run `tokcompat check`" if adopted.differs_from_pin else ""
    return f"pinned to {adopted.commit[:7]}{changed}"


def _say(line: str) -> None:
    terminal.show(f"{visible(line)}\n")
