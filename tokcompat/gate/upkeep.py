"""What `init` and `pin` write. A pin is always a merged commit: any other would not survive a squash or a rebase."""

from __future__ import annotations

import posixpath
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from tokcompat.core.errors import TokcompatError
from tokcompat.core.runtime_spec import AUTO, TRANSFORMERS
from tokcompat.core.verdict import Verdict
from tokcompat.formats import side_files
from tokcompat.gate.change import Change
from tokcompat.gate.dependencies import Dependencies, installed_by
from tokcompat.gate.discovery import every_tokenizer, searched_paths
from tokcompat.gate.files import TokenizerFiles, files_at
from tokcompat.gate.lone_templates import templates_among
from tokcompat.gate.pairing import paths_in, templates_in
from tokcompat.gate.pins import can_move, is_unmerged, pinned_files
from tokcompat.gate.runtimes import at_pin, programs_of
from tokcompat.gate.served import files_of
from tokcompat.manifest.editor import Edits
from tokcompat.manifest.hub_models import HubModel
from tokcompat.manifest.model import Entry, Manifest, Pin
from tokcompat.manifest.version import FIRST
from tokcompat.manifest.writing import Value
from tokcompat.runtimes.builtin.classes import has_custom_code
from tokcompat.runtimes.releases import ceiling, is_exact, resolved
from tokcompat.sources.git import from_system
from tokcompat.sources.names import is_template_name
from tokcompat.sources.snapshot import parent

_PLACE_KEYS = ("git", "dir", "hub", "revision", "path", "chat_template")


class Adopted(NamedTuple):
    name: str
    path: str
    commit: str | None
    differs_from_pin: bool
    runtime: str | None

    def as_data(self) -> dict[str, Value]:
        entry: dict[str, Value] = {"path": self.path, "version": str(FIRST)}
        if self.commit:
            entry["baseline"] = {"git": self.commit, **entry}
        if is_template_name(self.path):
            entry["policy"] = {"allow": str(Verdict.CONDITIONALLY_COMPATIBLE)}
        return entry | {"runtime": self.runtime} if self.runtime else entry


def adopt(change: Change, manifest: Manifest, shares_runtime: bool) -> Iterator[Adopted]:
    """The working tree's tokenizers that the manifest does not mention."""
    candidate, known = change.candidate, paths_in(manifest)
    found = every_tokenizer(candidate, manifest.exclude)
    paths = [path for path in found if not _overlaps(files_at(candidate, path), known)]
    guarded = templates_in(manifest, candidate)
    files = searched_paths(candidate, manifest.exclude)
    paths += [path for path in templates_among(candidate, files) if path not in guarded]
    names = _names(paths, from_system(candidate.repository.root.name), manifest.entries)
    for name, path in zip(names, paths, strict=True):
        merged = files_at(change.target, path)
        commit = change.target.commit if merged.holds_tokenizer else None
        current = files_at(candidate, path)
        runtime = _own_runtime(current) if shares_runtime else None
        yield Adopted(name, path, commit, bool(commit) and not merged.same_as(current), runtime)


def lock_to_follow(change: Change, exclude: tuple[str, ...]) -> str | None:
    """The nearest file that pins transformers, to releases that are sure to install."""
    for path in Dependencies(change.candidate, exclude).files:
        specs = [each.spec for each in installed_by(change.candidate, path).releases]
        pins = [spec for spec in specs if spec.name == TRANSFORMERS.name]
        if pins and all(is_exact(spec) and ceiling(spec.version) >= ceiling("4.45") for spec in pins):
            return path
    return None


def pin_edits(change: Change, entry: Entry) -> Edits:
    """Pin the entry's files as the target has them."""
    current = files_of(change.candidate, entry)
    if not current.is_empty:
        # Raises if a key, a model or an override is missing.
        _ = current.source
    if not current.holds_tokenizer:
        raise TokcompatError("There is no tokenizer here to pin.", "Correct the path in the manifest.", entry.path)
    # A folder that is being moved is still at its old path on the target.
    places = [entry.path, *([entry.pin.path] if entry.pin and entry.pin.kind == "git" else ())]
    merged = (each for each in places if files_of(change.target, replace(entry, path=each)).same_as(current))
    path = next(merged, None)
    if path is None or change.target.commit is None:
        raise TokcompatError(
            f"{entry.name} cannot be pinned yet: its files are not those of the target, {change.description}, and a "
            "commit that is not merged would be lost in a squash or rebase merge.",
            "Merge or push the change first, then run `tokcompat pin`.",
            entry.path,
        )
    ranks, place = entry.ranks, _place(change.target.commit, path, entry, current)
    values: dict[str, Value | None] = {
        **place,
        "version": str(entry.version),
        # Copied, so that a later edit to the entry's settings does not move the baseline with it.
        "pattern": ranks.pattern,
        "special_tokens": None if ranks.special_tokens is None else dict(ranks.special_tokens),
        "encoding": ranks.encoding,
        "runtime": _runtime_to_pin(change, entry, change.target.commit if "git" in place else None),
    }
    keys = ("tokenizers", entry.name, "baseline")
    if entry.pin is None:
        return {keys: {key: value for key, value in values.items() if value is not None}}
    return {(*keys, key): value for key, value in (dict.fromkeys(_PLACE_KEYS) | values).items()}


def _place(commit: str, path: str, entry: Entry, files: TokenizerFiles) -> dict[str, Value | None]:
    """A model is pinned at the commit that its revision stands for now. Only an override needs this repository's."""
    if files.model:
        from tokcompat.sources.hub import commit_of

        model = HubModel(files.model.name, commit_of(*files.model))
        if not entry.chat_template:
            return {"hub": model.name, "revision": model.revision}
        path = str(model)
    return {"git": commit, "path": path, "chat_template": entry.chat_template}


def is_up_to_date(change: Change, entry: Entry) -> bool:
    """Whether the pin is sound, and already has the entry's version and files."""
    pin = entry.pin
    if pin is None or pin.version != entry.version or not pin.states_path:
        return False
    current = files_of(change.candidate, entry)
    if pin.kind == "hub" and not current.model:
        return True
    with suppress(TokcompatError):
        is_sound = not can_move(change.target.repository, pin, entry.path) and not is_unmerged(pin, change.target)
        stated = pin.runtime.value if pin.runtime else None
        is_sound = is_sound and stated == _runtime_to_pin(change, entry, pin.name if pin.kind == "git" else None)
        return is_sound and pinned_files(pin, current, change.candidate).same_as(current)
    return False


def _own_runtime(files: TokenizerFiles) -> str | None:
    """transformers would have to run a tokenizer's custom code, so such a one cannot share it."""
    with suppress(TokcompatError):
        return str(AUTO) if has_custom_code(side_files.read_all(files.source)) else None
    return None


def _runtime_to_pin(change: Change, entry: Entry, commit: str | None) -> str | None:
    """What a baseline at that commit has to state. Nothing, where its dependency file pins the same as today's."""
    files = files_of(change.candidate, entry)
    current = programs_of(change, entry.runtime, change.candidate, files)[-1]
    pin = commit and Pin("git", commit, None, entry.path, None, entry.ranks, states_path=True)
    then = at_pin(change, pin, entry.runtime, change.target, files) if pin else None
    if not current.is_real or (then and is_exact(then) and then.same_program(current)):
        return None
    return str(resolved(current, offline=False))


def _overlaps(files: TokenizerFiles, known: set[str]) -> bool:
    return files.path in known or not known.isdisjoint([parent(files.path)] if files.only else files.real_paths)


def _names(paths: Sequence[str], root: str, taken: Collection[str]) -> Iterator[str]:
    """The last part of each path; the whole path where that is not unique."""
    brief = [root if path == "." else posixpath.basename(path) for path in paths]
    uses = Counter([*brief, *taken])
    for path, name in zip(paths, brief, strict=True):
        name = name if uses[name] == 1 else path
        while name in taken:
            name += "-2"
        yield name
