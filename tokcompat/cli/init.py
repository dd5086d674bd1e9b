"""`tokcompat init`: a manifest for the repository's tokenizers."""

from __future__ import annotations

import os
import posixpath
import re
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from tokcompat.cli import editing, terminal
from tokcompat.core.errors import TokcompatError
from tokcompat.core.findings import Finding
from tokcompat.core.json_types import JsonObject
from tokcompat.core.names import is_template_name
from tokcompat.core.runtime_spec import AUTO, BUILTIN, OLDEST_TRANSFORMERS, TRANSFORMERS
from tokcompat.core.verdict import Verdict
from tokcompat.core.version import __version__
from tokcompat.formats import side_files
from tokcompat.formats.side_files import has_custom_code
from tokcompat.gate.change import Change, find_change
from tokcompat.gate.configs import Configured, unlisted_configs
from tokcompat.gate.dependencies import Dependencies, installed_by
from tokcompat.gate.exports import originals_of, runtime_of_export
from tokcompat.gate.files import TokenizerFiles, files_at, files_of
from tokcompat.gate.linting import linted, subjects_of
from tokcompat.gate.pairing import paths_in, unlisted_paths
from tokcompat.manifest import DEFAULT_PATH, paths, reader
from tokcompat.manifest.contents import FIRST, Entry, Manifest
from tokcompat.manifest.editor import Value, block, edit, inline
from tokcompat.manifest.paths import HubFrom
from tokcompat.reports import wording
from tokcompat.runtimes.child import Children
from tokcompat.runtimes.releases import ceiling, is_exact
from tokcompat.sources.git import decode, encode, from_system
from tokcompat.sources.snapshot import Snapshot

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
        change = find_change(checkout, args.target)
        repository, path = checkout.repository, checkout.manifest_path
        if os.path.lexists(repository.on_disk(path)) and not args.add:
            raise TokcompatError(
                "It exists already.", "`tokcompat init --add` adds the tokenizers that it lacks.", path
            )
        content = loaded = editing.load(repository, path) if args.add else None
        manifest = Manifest(path) if content is None else reader.read(content, path)
        exclude = tuple(dict.fromkeys((*manifest.exclude, *(paths.normal(from_system(each)) for each in args.exclude))))
        excluding: dict[str, Value] = {"exclude": list(exclude)} if exclude != manifest.exclude else {}
        manifest = replace(manifest, exclude=exclude)
        lock = _lock_to_follow(change, exclude) if content is None else None
        unlisted = unlisted_paths(change.candidate, manifest)
        originals = originals_of(change.candidate, unlisted, [each.path for each in manifest.entries.values()])
        originals = {export: each for export, each in originals.items() if export not in paths_in(manifest)}
        set_up = unlisted_configs(change.candidate, manifest)
        configs = {keys: each for keys, each in set_up.items() if isinstance(each, Configured)}
        overrides = {each.template for each in configs.values()}
        unlisted = [each for each in unlisted if each not in originals and each not in overrides]
        found = list(_adopt(change, manifest, unlisted, shares_runtime=bool(lock or manifest.runtime)))
        found += _adopt_configs(change, configs, {*manifest.entries, *(each.name for each in found)})
        for error in (each for keys, each in set_up.items() if keys not in configs):
            terminal.say(f"Left out: {error}")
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
        copies = {each: _as_copy(each, runtime_of_export(change.candidate, each)) for each in originals}
        content = _with_copies(content, path, originals, copies)
        editing.save(checkout, content, loaded)
        defects = list(_defects(change, reader.read(content, path), [*unlisted, *originals, *map(str, configs)]))
    terminal.say(f"Wrote {path}:" if found or copies else f"{path} lists every tokenizer already.")
    for each in found:
        terminal.say(f"  {each.name}: {each.path}, version 1.0.0, {_how_pinned(each)}")
    for each_path, copy in copies.items():
        under = f", under {copy['runtime']}, which CI must have too" if "runtime" in copy else ""
        terminal.say(f"  {each_path}: a copy that must agree with {originals[each_path]}{under}")
    if lock:
        terminal.say(f"  runtime: {lock}. Changes are checked with the transformers that is pinned there.")
    if defects:
        terminal.show("\nThese defects are there already. `tokcompat lint` shows the proof and the fix.\n")
    for defect in defects:
        terminal.say(f"  {wording.place(defect.location)}: {defect.rule}: {defect.message}")
    if not args.add:
        named = path != DEFAULT_PATH
        inputs = f"\n        with:\n          manifest: {inline(path)}" if named else ""
        hook_args = f"\n        args: [--manifest, {inline(path)}]" if named else ""
        owned = "/" + path.replace(" ", "\\ ")
        terminal.show(_SET_UP.format(version=__version__, inputs=inputs, args=hook_args, owned=owned))
    return 0


def _how_pinned(adopted: Adopted) -> str:
    if adopted.commit is None:
        return (
            "not pinned yet: it is not on the default branch, and a pin to any other commit would be lost in a squash "
            "or rebase merge. Run `tokcompat pin` once it is merged."
        )
    changed = "; it has changed since, so run `tokcompat check`" if adopted.differs_from_pin else ""
    return f"pinned to {adopted.commit[:7]}{changed}"


class Adopted(NamedTuple):
    name: str
    path: str
    commit: str | None
    differs_from_pin: bool
    runtime: str | None = None
    config: HubFrom | None = None
    trains: bool = False

    def as_data(self) -> dict[str, Value]:
        place = {"config": self.config.file, "select": self.config.select} if self.config else {"path": self.path}
        entry: dict[str, Value] = {**{key: value for key, value in place.items() if value}, "version": str(FIRST)}
        if self.commit:
            entry["baseline"] = {"git": self.commit, **entry}
        if is_template_name(self.path) or self.trains:
            entry["policy"] = {"allow": str(Verdict.CONDITIONALLY_COMPATIBLE)}
        return entry | {"runtime": self.runtime} if self.runtime else entry


def _as_copy(path: str | None, runtime: str | None) -> dict[str, Value]:
    return {key: value for key, value in (("path", path), ("runtime", runtime)) if value}


def _with_copies(content: bytes, path: str, originals: dict[str, str], copies: dict[str, dict[str, Value]]) -> bytes:
    for entry in reader.read(content, path).entries.values():
        if new := [copies[export] for export, original in originals.items() if original == entry.path]:
            known = (_as_copy(each.path, each.runtime.value if each.runtime else None) for each in entry.copies)
            content = edit(content, path, {("tokenizers", entry.name, "copies"): [*known, *new]})
    return content


def _defects(change: Change, manifest: Manifest, adopted: Collection[str]) -> Iterator[Finding]:
    """Only a config's model is downloaded to find them. What cannot be read is left for `check` to name."""
    offline = not any(each.hub_from for each in manifest.entries.values() if each.path in adopted)
    change = change._replace(checkout=change.checkout._replace(runtime=BUILTIN, offline=offline))
    subjects = (each for entry in manifest.entries.values() for each in subjects_of(change, manifest, entry))
    with Children(offline) as children:
        for subject in (each for each in subjects if each.path in adopted):
            yield from linted(subject, manifest, children).blocking


def _adopt(change: Change, manifest: Manifest, paths: Sequence[str], shares_runtime: bool) -> Iterator[Adopted]:
    candidate = change.candidate
    names = _names(paths, _model_name(candidate) if "." in paths else "", manifest.entries)
    for name, path in zip(names, paths, strict=True):
        merged = files_at(change.target, path)
        commit = change.target.commit if merged.holds_tokenizer else None
        current = files_at(candidate, path)
        runtime = _own_runtime(current) if shares_runtime else None
        yield Adopted(name, path, commit, bool(commit) and not merged.same_as(current), runtime)


def _adopt_configs(change: Change, configs: Mapping[HubFrom, Configured], taken: set[str]) -> Iterator[Adopted]:
    """A server is named for its model, and a training run for its file."""
    for keys, config in configs.items():
        name = posixpath.basename(getattr(config.model, "name", str(config.model)))
        name = posixpath.splitext(keys.file)[0] if config.setup.training else name
        (name,) = _names([name if name not in taken else str(keys)], "", taken)
        taken.add(name)
        entry = Entry(name, str(keys), FIRST, hub_from=keys)
        merged, current = (files_of(side, entry) for side in (change.target, change.candidate))
        commit = change.target.commit if merged.config else None
        differs = bool(commit) and not merged.same_as(current)
        yield Adopted(name, str(keys), commit, differs, config=keys, trains=bool(config.setup.training))


def _lock_to_follow(change: Change, exclude: tuple[str, ...]) -> str | None:
    """The nearest file that pins transformers, to releases that are sure to install."""
    for path in Dependencies(change.candidate, (*exclude, "**/docs", "**/examples")).files:
        specs = [each.spec for each in installed_by(change.candidate, path).releases]
        pins = [spec for spec in specs if spec.name == TRANSFORMERS.name]
        if pins and all(is_exact(spec) and ceiling(spec.version) >= ceiling(OLDEST_TRANSFORMERS) for spec in pins):
            return path
    return None


def _own_runtime(files: TokenizerFiles) -> str | None:
    """transformers would have to run a tokenizer's custom code, so such a one cannot share it."""
    with suppress(TokcompatError):
        return str(AUTO) if has_custom_code(side_files.read_all(files.source)) else None
    return None


def _model_name(snapshot: Snapshot) -> str:
    """For a model at the repository's root. The checkout's folder has another name on every machine."""
    configs: JsonObject = {}
    with suppress(TokcompatError):
        files = side_files.read_all(files_at(snapshot, ".").source)
        configs = {**files.get(side_files.CONFIG, {}), **files.get(side_files.MODEL_CONFIG, {})}
    remote = decode(snapshot.repository.run("remote", "get-url", snapshot.repository.remote or "origin").stdout).strip()
    # A fine-tune's config often still names the model that it started from, but a repository on the Hub is one model.
    hosted = [remote] * bool(re.match(r"[\w+]+://|\w+@", remote))
    stated = [configs.get(key) for key in ("_name_or_path", "name_or_path")]
    given = [*hosted, *stated] if re.search(r"huggingface\.co|hf\.co", remote) else [*stated, *hosted]
    names = (
        posixpath.basename(each.rstrip("/.")) for each in (*given, configs.get("model_type")) if isinstance(each, str)
    )
    return next(filter(None, names), "tokenizer").removesuffix(".git")


def _names(paths: Sequence[str], root: str, taken: Collection[str]) -> Iterator[str]:
    """The last part of each path; the whole path where that is not unique."""
    brief = [root if path == "." else posixpath.basename(path) for path in paths]
    uses = Counter([*brief, *taken])
    for path, name in zip(paths, brief, strict=True):
        name = name if uses[name] == 1 else path
        while name in taken:
            name += "-2"
        yield name
