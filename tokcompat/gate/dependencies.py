"""The releases that a repository's dependency files install, and how a change moves them."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from tokcompat.core import limits
from tokcompat.core.errors import BrokenFile, NotChecked
from tokcompat.core.names import could_name_a_release, is_dependency_file, is_tool_lock, is_vendored
from tokcompat.core.runtime_spec import RuntimeSpec
from tokcompat.formats import dependency_files
from tokcompat.formats.dependency_files import Wanted, text_of
from tokcompat.manifest.paths import flaw, is_within, normal
from tokcompat.runtimes.releases import Release, releases_of
from tokcompat.sources.history import earlier_states
from tokcompat.sources.snapshot import Snapshot, join, parent
from tokcompat.sources.tracked import file_at, settings_at

_BY_HAND = "To compare two releases, run `tokcompat diff` with --old-runtime and --new-runtime."
# An earlier release and the one that follows it.
Succession = tuple[Release | None, Release | None]


class Installed(NamedTuple):
    """What one dependency file installs, with all that it includes."""

    releases: Sequence[Release] = ()
    # The files that it includes or is made from.
    inputs: frozenset[str] = frozenset()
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
    included: set[str] = set()
    try:
        releases = releases_of(list(_wanted(snapshot, path, included)))
        return Installed(
            releases, frozenset(included | dependency_files.made_from(path, _text(snapshot, path))) - {path}
        )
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
        if _installs(was.releases) != _installs(now.releases):
            before[path], after[path] = was.releases, now.releases
    successions: list[Succession] = [each for path in after for each in _within_a_file(before[path], after[path])]
    successions += _across_files(before, after, new)
    upgrades: dict[Upgrade, Upgrade] = {}
    for earlier, later in successions:
        if upgrade := earlier and later and _upgrade(earlier, later):
            upgrades.setdefault(Upgrade(*(replace(spec, origin=None) for spec in upgrade)), upgrade)
        elif later and not earlier and _is_news(later, old) and _kin(later, old.releases):
            reason = f"It adds a release of {later.spec.name} that replaces none, so it is no upgrade. {_BY_HAND}"
            not_checked.append(NotChecked(later.path, reason))
        elif earlier and not later and _is_news(earlier, new):
            reason = f"It no longer names {earlier.spec.name}, so the release that gets installed is not known."
            not_checked.append(NotChecked(earlier.path, reason))
    named = {each.path for each in not_checked}
    not_checked += (each for each in _stray_pins(old, new) if each.path not in named)
    changed = [release.spec for side in (before, after) for releases in side.values() for release in releases]
    return Moves(changed, list(upgrades.values()), not_checked, broken)


def _within_a_file(before: Sequence[Release], after: Sequence[Release]) -> Iterator[Succession]:
    """Each release follows those that were installed where it now is. Failing that, those that went, or else any."""
    for release in after:
        kin = _kin(release, before)
        same = [each for each in kin if each.program == release.program]
        gone = [each for each in kin if each.program not in (other.program for other in after)]
        displaced = [each for each in kin if each.environments & release.environments - _places_of(each, after)]
        if same:
            # A fork that is dropped, as one is with an old Python, leaves a release that was in use already.
            yield from ((each, release) for each in displaced if not (each in gone and _is_a_fork(each, same[0])))
        else:
            yield from ((each, release) for each in displaced or gone or kin)


def _across_files(
    before: Mapping[str, Sequence[Release]], after: Mapping[str, Sequence[Release]], new: Dependencies
) -> Iterator[Succession]:
    """A release that is new to its file follows those that left theirs. None stands for no release."""
    came = {path: [each for each in after[path] if not _kin(each, before[path])] for path in after}
    went = {path: [each for each in before[path] if not _kin(each, after[path])] for path in after}
    # A file that is only renamed replaces nothing.
    renamed = [_installs(each) for each in came.values() if _installs(each) in map(_installs, went.values())]
    arrived, left = (
        [each for found in side.values() if _installs(found) not in renamed for each in found] for side in (came, went)
    )
    for release in arrived:
        kin = _kin(release, left)
        in_its_place = [each for each in kin if each.environments & release.environments]
        yield from ((each, release) for each in in_its_place or kin) if kin else [(None, release)]
    for release in (each for each in left if not _kin(each, arrived)):
        # What a neighbouring file asks for is then what gets installed.
        heirs = [each for each in _kin(release, new.releases) if parent(each.path) == parent(release.path)]
        yield from ((release, each) for each in heirs) if heirs and _is_news(release, new) else [(release, None)]


def _stray_pins(old: Dependencies, new: Dependencies) -> Iterator[NotChecked]:
    """The backstop behind the readers: a pin that a changed file gains, and that no dependency file installs."""
    for path in new.snapshot.changes if old.snapshot.commit == new.snapshot.commit else ():
        if (
            could_name_a_release(path)
            and not is_tool_lock(path)
            and not is_vendored(path)
            and not is_within(path, new.exclude)
        ):
            was, now = (dependency_files.pins_in(text_of(settings_at(side.snapshot, path))) for side in (old, new))
            installed = [pin for each in new.releases for pin in each.spec.packages.items()] if now - was else []
            for name, version in sorted(now - was):
                if not any(
                    name == package and f"{release}.".startswith(f"{version}.") for package, release in installed
                ):
                    yield NotChecked(
                        path, f"It pins {name} where tokcompat cannot tell what gets installed. {_BY_HAND}"
                    )


def _upgrade(old: Release, new: Release) -> Upgrade | None:
    moved = [name for name, version in new.spec.packages.items() if old.spec.packages.get(name) != version]
    if old.spec.same_program(new.spec) or not (old.runs_alone or new.runs_alone):
        return None
    return Upgrade(old.spec, replace(new.spec, origin=new.places[moved[0]]) if moved else new.spec)


def _kin(release: Release, releases: Sequence[Release]) -> list[Release]:
    return [each for each in releases if each.spec.name == release.spec.name]


def _is_news(release: Release, other_side: Dependencies) -> bool:
    versions = (each.spec.version for each in _kin(release, other_side.releases))
    return not release.is_companion and release.spec.version not in versions


def _is_a_fork(one: Release, other: Release) -> bool:
    """Whether only a marker tells the two apart."""
    groups = ({group for group, _ in each.environments} for each in (one, other))
    return one.environments.isdisjoint(other.environments) and next(groups) == next(groups)


def _places_of(release: Release, releases: Sequence[Release]) -> frozenset[tuple[str, int]]:
    return _installs(releases).get(release.program, frozenset())


def _installs(releases: Sequence[Release]) -> dict[RuntimeSpec, frozenset[tuple[str, int]]]:
    return {release.program: release.environments for release in releases}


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
    found = {path for path in snapshot.paths if is_dependency_file(path) and not is_vendored(path)}
    # What an input asks for reaches an environment only through the file that includes it or is made from it.
    inputs = {join(parent(path), "pyproject.toml") for path in found if is_tool_lock(path)}
    inputs |= {f"{path.removesuffix('.txt')}.in" for path in found}
    kept = {path for path in found - inputs if not is_within(path, exclude)}
    # A large lock is read only if it could be a workspace's.
    has_projects = any(path.endswith("pyproject.toml") for path in kept)
    inputs = {
        each for path in kept if has_projects or not is_tool_lock(path) for each in installed_by(snapshot, path).inputs
    }
    kept -= {path for path in inputs if posixpath.basename(path) != "requirements.txt"}
    kept |= set(filter(snapshot.item_at, named))
    return sorted(kept, key=lambda path: (path.count("/"), not is_tool_lock(path), len(path), path))


def _wanted(snapshot: Snapshot, path: str, included: set[str]) -> Iterator[Wanted]:
    """Adds each file that it follows to `included`."""
    if len(included) > limits.INCLUDED_FILES:
        raise BrokenFile(f"More than {limits.INCLUDED_FILES} files are included.", "Add it to `exclude`.", path)
    for each in dependency_files.read(path, _text(snapshot, path), is_included=path in included):
        if isinstance(each, Wanted):
            yield each
            continue
        # A file that the repository does not hold is made or downloaded later.
        held = next((normal(path) for path in each.paths if not flaw(path) and file_at(snapshot, normal(path))), None)
        if held and held not in included:
            included.add(held)
            yield from (wanted._replace(group=each.group) for wanted in _wanted(snapshot, held, included))


@lru_cache(maxsize=1)
def _text(snapshot: Snapshot, path: str) -> str:
    file = file_at(snapshot, path)
    if file is None:
        raise BrokenFile(
            "There is no such dependency file.", "Correct `runtime` in the manifest, or `git add` it.", path
        )
    if file.size > limits.LOCK_FILE_BYTES:
        cause = f"It is larger than {limits.LOCK_FILE_BYTES // limits.MIB} MiB, the limit for a dependency file."
        raise BrokenFile(cause, "Add it to `exclude`.", path)
    with file.open() as stream:
        return text_of(stream.read())
