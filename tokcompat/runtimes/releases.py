"""From what a dependency file asks for to the releases that get installed."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from packaging.markers import Marker
from packaging.specifiers import Specifier, SpecifierSet
from packaging.utils import canonicalize_version
from packaging.version import Version

from tokcompat.core.errors import Unavailable
from tokcompat.core.findings import Location
from tokcompat.core.runtime_spec import LAST_TRANSFORMERS_4, LOCKED, RELEASE, TRAITS, RuntimeSpec
from tokcompat.formats.dependency_files import UNPUBLISHED, Wanted

_ANY = ">=0"
# Markers are tried on each of these, which shows the releases that are installed together.
_MACHINES = [
    {"python_version": f"3.{minor}", "python_full_version": f"3.{minor}.9"}
    | dict(zip(("sys_platform", "platform_system", "os_name", "platform_machine"), platform.split(), strict=True))
    for minor in range(8, 18)
    for platform in (
        "linux Linux posix x86_64",
        "linux Linux posix aarch64",
        "darwin Darwin posix arm64",
        "win32 Windows nt AMD64",
    )
]


class Release(NamedTuple):
    """A program that a dependency file installs. Until the spec is `resolved`, a version in it can be a range."""

    spec: RuntimeSpec
    # The lines that ask for it and for its companions, by package.
    places: Mapping[str, Location]
    # Each group and machine on which it is installed.
    environments: frozenset[tuple[str, int]]
    # Whether transformers is installed with it.
    is_companion: bool

    @property
    def program(self) -> RuntimeSpec:
        return replace(self.spec, origin=None)

    @property
    def path(self) -> str:
        return self.places[self.spec.name].path

    @property
    def runs_alone(self) -> bool:
        """Beside transformers, tokenizers is only part of that program. mistral-common also reads files by itself."""
        return not (self.is_companion and self.spec.name == "tokenizers")


def releases_of(wanted: Sequence[Wanted]) -> list[Release]:
    """The programs that these lines install, oldest first. Raises ValueError for a specifier that is not valid."""
    wanted = [each if _machines(each.marker) else each._replace(marker="", group=each.marker) for each in wanted]
    environments: dict[tuple[Wanted, ...], set[tuple[str, int]]] = {}
    for group in dict.fromkeys(("", *(each.group for each in wanted))):
        for machine in range(len(_MACHINES)):
            here = tuple(each for each in wanted if each.group in ("", group) and machine in _machines(each.marker))
            environments.setdefault(here, set()).add((group, machine))
    found: dict[RuntimeSpec, Release] = {}
    for here, where in environments.items():
        for release in _installed_together(here, frozenset(where)):
            earlier = found.get(release.program, release)
            found[release.program] = earlier._replace(environments=earlier.environments | where)
    return sorted(found.values(), key=lambda release: ceiling(release.spec.version))


def ceiling(version: str | None) -> Version:
    """A sort key for a release or a range: its upper bound. A range with none comes last."""
    bound = re.match(r"(?:<=?)?(\d[^,]*)", version or "")
    return Version(bound[1] if bound else "1!0")


def is_exact(spec: RuntimeSpec) -> bool:
    return all(RELEASE.fullmatch(version) for version in spec.packages.values())


def why_unpublished(spec: RuntimeSpec) -> str | None:
    package = next((name for name, version in spec.packages.items() if version.startswith(UNPUBLISHED)), None)
    return (
        package and f"{package} comes from a URL, a path, a commit or a variable, and only published releases are run."
    )


def resolved(spec: RuntimeSpec, offline: bool) -> RuntimeSpec:
    """The spec with the newest releases that its ranges allow. Offline, uv knows those that it has seen before."""
    from tokcompat.runtimes.environments import InstallFailed

    if is_exact(spec):
        return spec
    asked = " ".join(f"{name}{'==' * version[0].isdigit()}{version}" for name, version in spec.packages.items())
    try:
        newest = _newest(asked, offline)
    except InstallFailed as failure:
        cause = f"The newest release that this range of {spec.name} allows is not known: {failure.cause}."
        raise Unavailable(
            cause, failure.fix or "Run it where there is a network, or pin a release.", *spec.place
        ) from None
    return _spec(spec.name, {name: newest[name] for name in spec.packages}, spec.origin)


@lru_cache
def _newest(requirements: str, offline: bool) -> dict[str, str]:
    from tempfile import TemporaryDirectory

    from tokcompat.runtimes.environments import uv_pip

    with TemporaryDirectory() as scratch:
        output = Path(scratch, "pins.txt")
        uv_pip("compile", "-", "--output-file", output, *["--offline"] * offline, stdin=requirements.replace(" ", "\n"))
        return dict(re.findall(rf"(?m)^([\w-]+)==({RELEASE.pattern.replace('(', '(?:')})", output.read_text("utf-8")))


def _installed_together(wanted: Sequence[Wanted], environments: frozenset[tuple[str, int]]) -> Iterator[Release]:
    packages = dict.fromkeys(each.package for each in wanted)
    choices = {name: _choices([each for each in wanted if each.package == name]) for name in packages}
    # A lock with conflicting extras pins several releases under no marker. The newest then go together, and so on.
    for index in range(max(map(len, choices.values()), default=0)):
        chosen = {name: each[min(index, len(each) - 1)] for name, each in choices.items()}
        versions = {name: version for name, (version, _) in chosen.items()}
        places = {name: place for name, (_, place) in chosen.items()}
        for name in chosen:
            is_companion = name != "transformers" and "transformers" in chosen
            yield Release(_spec(name, versions, places[name]), places, environments, is_companion)


def _spec(name: str, versions: Mapping[str, str], origin: Location | None) -> RuntimeSpec:
    pins = [(package, versions[package]) for package in TRAITS[name].companions if package in versions]
    # transformers brings the newest tokenizers that it can use in any case.
    return RuntimeSpec(name, versions[name], tuple(pin for pin in pins if pin != ("tokenizers", _ANY)), origin=origin)


def _choices(wanted: Sequence[Wanted]) -> list[tuple[str, Location]]:
    """For one package: the releases that are pinned, newest first, or else the one range that all its lines leave."""
    pins, clauses = {}, []
    for each in wanted:
        if each.specifier.startswith(UNPUBLISHED):
            return [_unpublished(each)]
        for clause in SpecifierSet(each.specifier):
            if clause.operator not in ("==", "===") or clause.version.endswith("*"):
                clauses.append(clause)
            elif RELEASE.fullmatch(version := str(Version(clause.version))):
                pins[version + ".0" * (2 - version.count(".")) * version.replace(".", "").isdigit()] = each.place
            else:
                return [_unpublished(each)]
    if pins:
        return sorted(pins.items(), key=lambda pin: Version(pin[0]), reverse=True)
    bounded = next((each for each in wanted if re.search("[<~*]", each.specifier)), wanted[0])
    return [(_canonical_range(bounded.package, clauses), bounded.place)]


def _unpublished(wanted: Wanted) -> tuple[str, Location]:
    """A URL may hold a password, so only its hash is kept."""
    return UNPUBLISHED + hashlib.sha256(ascii(wanted.specifier).encode()).hexdigest()[:12], wanted.place


def _canonical_range(package: str, clauses: Sequence[Specifier]) -> str:
    """Only the clauses that can decide which release is the newest, so that an edit to the rest needs no network."""
    bounds = [bound for clause in clauses if (bound := _upper_bound(clause))]
    kept = [f"{operator}{canonicalize_version(version)}" for version, operator in sorted(bounds)[:1]]
    allowed = SpecifierSet(",".join(map(str, clauses)))
    known = [Version(each) for each in (LOCKED[package], LAST_TRANSFORMERS_4) if each in allowed]
    for clause in sorted(clauses, key=str):
        version = Version(clause.version.removesuffix(".*"))
        is_passed = package == "transformers" and any(release > version for release in known)
        # A lower bound that is a pre-release lets others in.
        if (clause.operator == "!=" or version.is_prerelease) and not is_passed:
            kept.append(str(clause))
    return ",".join(kept) or _ANY


def _upper_bound(clause: Specifier) -> tuple[Version, str] | None:
    if clause.operator in ("<", "<="):
        return Version(clause.version), clause.operator
    if clause.operator not in ("==", "~="):
        return None
    numbers = Version(clause.version.removesuffix(".*")).release
    *first, last = numbers[:-1] if clause.operator == "~=" else numbers
    return Version(".".join(map(str, (*first, last + 1)))), "<"


@lru_cache
def _machines(marker: str) -> frozenset[int]:
    """The indexes of the machines on which the marker holds. Empty if it is about something else, as an extra is."""
    with suppress(ValueError, LookupError):
        parsed = Marker(marker) if marker else None
        return frozenset(index for index, each in enumerate(_MACHINES) if not parsed or parsed.evaluate(each))
    return frozenset()
