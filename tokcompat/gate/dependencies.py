"""The releases that a repository's dependency files install, and how a change moves them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from tokcompat.core import limits
from tokcompat.core.decision import NotChecked
from tokcompat.core.errors import BrokenFile
from tokcompat.core.runtime_spec import RuntimeSpec
from tokcompat.formats import dependency_files
from tokcompat.formats.dependency_files import Wanted
from tokcompat.manifest.paths import flaw, is_within, normal
from tokcompat.runtimes.releases import Release, releases_of
from tokcompat.sources.history import earlier_states
from tokcompat.sources.names import is_dependency_file, is_tool_lock, is_vendored
from tokcompat.sources.snapshot import Snapshot, join, parent
from tokcompat.sources.tracked import file_at

_BY_HAND = "To compare it with the others, run `tokcompat diff` with --old-runtime and --new-runtime."


class Installed(NamedTuple):
    """What one dependency file installs, with all that it includes."""

    releases: Sequence[Release] = ()
    constraint_files: frozenset[str] = frozenset()
    error: BrokenFile | None = None


class Dependencies(NamedTuple):
    """The dependency files of one snapshot."""

    snapshot: Snapshot
    exclude: tuple[str, ...] = ()
    # Files that the manifest gives as a `runtime`. They count whatever their names.
    named: frozenset[str] = frozenset()

    @property
    def files(self) -> list[str]:
        """Nearest the root first. In one folder, a tool's own lock comes first, then the plainest name."""
        return _files(self)

    @property
    def releases(self) -> list[Release]:
        return [release for path in self.files for release in installed_by(self.snapshot, path).releases]


class Upgrade(NamedTuple):
    """In either direction. The new spec's origin is the line that moved."""

    old: RuntimeSpec
    new: RuntimeSpec


class Moves(NamedTuple):
    # Every program that comes or goes, whether or not as part of an upgrade.
    changed: Sequence[RuntimeSpec] = ()
    upgrades: Sequence[Upgrade] = ()
    not_checked: Sequence[NotChecked] = ()
    # Why a file that had a release can no longer be read.
    error: BrokenFile | None = None


@lru_cache(maxsize=4096)
def installed_by(snapshot: Snapshot, path: str) -> Installed:
    included: dict[str, bool] = {}
    try:
        releases = releases_of(list(_wanted(snapshot, path, included)))
        return Installed(releases, frozenset(path for path, is_constraint in included.items() if is_constraint))
    except ValueError as invalid:
        error = BrokenFile(f"A version in it is not valid: {str(invalid)[:200]}.", "Correct it.", path)
    except BrokenFile as broken:
        error = broken
    return Installed(error=error.but(revision=snapshot.revision))


@lru_cache(maxsize=16)
def moves(old: Dependencies, new: Dependencies) -> Moves:
    """A release that arrives is an upgrade from the one that it replaces, in the same file or in one that went."""
    before: dict[str, Sequence[Release]] = {}
    after: dict[str, Sequence[Release]] = {}
    not_checked, broken = [], None
    for path in dict.fromkeys((*new.files, *old.files)):
        # A tool's lock includes no other file, and may be large.
        if is_tool_lock(path) and _is_same(path, old, new):
            continue
        was, now = (installed_by(side.snapshot, path) if path in side.files else Installed() for side in (old, new))
        if was.error and now.error and _is_same(was.error.path or path, old, new):
            continue
        was = _last_readable(old.snapshot, path, was)
        if was.releases and now.error:
            broken = broken or now.error
        elif error := now.error or was.error:
            not_checked.append(NotChecked(path, f"No upgrade can be told from a file that is broken. {error}"))
        before[path], after[path] = was.releases, now.releases
    came, went = _without(after, before), _without(before, after)
    changed = [release.spec for side in (came, went) for releases in side.values() for release in releases]
    # A file that is only renamed replaces nothing.
    vacated = [
        release
        for path, releases in went.items()
        if _programs(before[path]) not in (_programs(after[other]) for other in came if not before[other])
        for release in releases
        if all(each.spec.name != release.spec.name for each in after[path])
    ]
    upgrades: dict[Upgrade, Upgrade] = {}
    for path, releases in came.items():
        for release in releases:
            replaced = _replaced(release, before[path], went.get(path, [])) or _replaced(release, vacated, [])
            for upgrade in filter(None, (_upgrade(each, release) for each in replaced)):
                upgrades.setdefault(Upgrade(*(replace(spec, origin=None) for spec in upgrade)), upgrade)
            if not replaced and _stands_beside(release, old):
                reason = f"It adds a release of {release.spec.name} that replaces none, so it is no upgrade. {_BY_HAND}"
                not_checked.append(NotChecked(path, reason))
    for release in vacated:
        if not release.is_companion and all(each.spec.name != release.spec.name for each in new.releases):
            reason = f"It no longer names {release.spec.name}, so the release that gets installed is not known."
            not_checked.append(NotChecked(release.places[release.spec.name].path, reason))
    return Moves(changed, list(upgrades.values()), not_checked, broken)


def _replaced(release: Release, earlier: Sequence[Release], gone: Sequence[Release]) -> list[Release]:
    """Those that were installed where this one now is. Failing that, those that went, or else any."""
    kin = [each for each in earlier if each.spec.name == release.spec.name]
    in_its_place = [each for each in kin if each.environments & release.environments]
    return in_its_place or [each for each in kin if each in gone] or kin


def _upgrade(old: Release, new: Release) -> Upgrade | None:
    moved = [name for name, version in new.spec.packages.items() if old.spec.packages.get(name) != version]
    if old.spec.same_program(new.spec) or not (old.runs_alone or new.runs_alone):
        return None
    return Upgrade(old.spec, replace(new.spec, origin=new.places[moved[0]]) if moved else new.spec)


def _stands_beside(release: Release, old: Dependencies) -> bool:
    versions = {each.spec.version for each in old.releases if each.spec.name == release.spec.name}
    return bool(versions) and not release.is_companion and release.spec.version not in versions


def _without(one: Mapping[str, Sequence[Release]], other: Mapping[str, Sequence[Release]]) -> dict[str, list[Release]]:
    left = {path: [each for each in one[path] if not _programs([each]) <= _programs(other[path])] for path in one}
    return {path: releases for path, releases in left.items() if releases}


def _programs(releases: Sequence[Release]) -> set[RuntimeSpec]:
    return {replace(release.spec, origin=None) for release in releases}


def _is_same(path: str, old: Dependencies, new: Dependencies) -> bool:
    with suppress(BrokenFile):
        return old.snapshot.resolve(path) == new.snapshot.resolve(path)
    return old.snapshot.item_at(path) == new.snapshot.item_at(path)


def _last_readable(snapshot: Snapshot, path: str, installed: Installed) -> Installed:
    """What a broken file held before it broke, so that its repair cannot hide an upgrade."""
    if not (installed.error and snapshot.commit):
        return installed
    paths = [path, installed.error.path or path]
    commits = earlier_states(snapshot.repository, snapshot.commit, paths, limits.RETRACED_CHANGES)
    earlier = (installed_by(Snapshot(snapshot.repository, commit), path) for commit in commits)
    return next((each for each in earlier if not each.error), installed)


@lru_cache(maxsize=16)
def _files(dependencies: Dependencies) -> list[str]:
    snapshot, exclude, named = dependencies
    found = {path for path in snapshot.paths() if is_dependency_file(path) and not is_vendored(path)}
    # What these ask for reaches an environment only through the file that is made from them, or that they constrain.
    inputs = {join(parent(path), "pyproject.toml") for path in found if is_tool_lock(path)}
    inputs |= {f"{path.removesuffix('.txt')}.in" for path in found}
    kept = {path for path in found - inputs if not is_within(path, exclude)}
    kept -= {each for path in kept if not is_tool_lock(path) for each in installed_by(snapshot, path).constraint_files}
    kept |= set(filter(snapshot.item_at, named))
    return sorted(kept, key=lambda path: (path.count("/"), not is_tool_lock(path), len(path), path))


def _wanted(snapshot: Snapshot, path: str, included: dict[str, bool]) -> Iterator[Wanted]:
    """Adds each file that it follows to `included`, with whether that is a constraints file."""
    file = file_at(snapshot, path)
    if file is None:
        raise BrokenFile(
            "There is no such dependency file.", "Correct `runtime` in the manifest, or `git add` it.", path
        )
    if file.size > limits.LOCK_FILE_BYTES or len(included) > limits.INCLUDED_FILES:
        limit = f"{limits.LOCK_FILE_BYTES // limits.MIB} MiB and {limits.INCLUDED_FILES} included files"
        raise BrokenFile(f"It is past the limit for a dependency file, {limit}.", "Add it to `exclude`.", path)
    with file.open() as stream:
        text = dependency_files.text_of(stream.read())
    for each in dependency_files.read(path, text, is_included=path in included):
        if isinstance(each, Wanted):
            yield each
            continue
        # A file that the repository does not hold is made or downloaded later.
        held = next((normal(path) for path in each.paths if not flaw(path) and file_at(snapshot, normal(path))), None)
        if held and held not in included:
            included[held] = each.is_constraint
            yield from (wanted._replace(group=each.group) for wanted in _wanted(snapshot, held, included))
