"""The releases of transformers and tokenizers that a lock file pins. Nothing else is ever taken from one."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from tokcompat.core.errors import BrokenFile
from tokcompat.core.findings import Location
from tokcompat.core.json_types import JsonObject
from tokcompat.core.runtime_spec import RELEASE, RuntimeSpec, supported_release

# These two start with a literal, which is found several times faster than the start of a line.
_PACKAGE_TABLE = re.compile(r"\n[ \t]*\[\[[ \t]*packages?[ \t]*\]\]")
_OUR_NAME = re.compile(r"""\n[ \t]*name[ \t]*=[ \t]*["'](?i:transformers|tokenizers)["']""")
_VERSION_KEY = re.compile(r"^[ \t]*version[ \t]*=", re.M)
_REQUIREMENT = re.compile(r"\s*(transformers|tokenizers)(?![\w.-])\s*(?:\[[^\]]*\])?([^;]*)", re.I)
# A URL or a path with no name before it.
_DIRECT = re.compile(r"[/=](transformers|tokenizers)(\.git\b|-\d\S*\.(whl|tar\.gz)|/archive/|/?([@#&\[\s]|$))", re.I)
_NAME_IT = "or name the release in the manifest, as in `runtime: transformers==VERSION`."


class PinnedRelease(NamedTuple):
    package: str
    # None where it comes from a URL, a path or a git commit.
    version: str | None
    line: int


def is_lock_file(path: str) -> bool:
    """Whether a manifest's `runtime` is a path."""
    return not path.startswith("python:") and path.lower().endswith((".lock", ".toml", ".txt", ".in"))


def pins(path: str, data: bytes) -> list[PinnedRelease]:
    """A range such as `transformers>=4` is no pin."""
    try:
        # pip freeze writes UTF-16 under PowerShell.
        text = data.decode(json.detect_encoding(data)).replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise BrokenFile("The lock file is not UTF-8 or UTF-16 text.", "Write it again.", path) from None
    is_toml = PurePosixPath(path).suffix in (".lock", ".toml") and _PACKAGE_TABLE.search(f"\n{text}")
    return list(_package_tables(path, text) if is_toml else _requirements(text))


def pinned_runtime(path: str, data: bytes) -> RuntimeSpec:
    found = pins(path, data)
    transformers, tokenizers = (_only(found, package, path) for package in ("transformers", "tokenizers"))
    if transformers is None:
        fix = f"Pin one with == in a requirements file (not in one that it includes), name a lock file, {_NAME_IT}"
        raise BrokenFile("The file pins no release of transformers.", fix, path)
    version = supported_release("transformers", str(transformers.version), path, transformers.line)
    return RuntimeSpec(
        "transformers", version, tokenizers.version if tokenizers else None, origin=Location(path, transformers.line)
    )


def _only(found: list[PinnedRelease], package: str, path: str) -> PinnedRelease | None:
    ours = [pin for pin in found if pin.package == package]
    for pin in ours:
        if pin.version is None or not RELEASE.fullmatch(pin.version):
            cause = f"{package} is pinned to a URL, a path or a commit, and tokcompat runs only published releases."
            raise BrokenFile(cause, f"Pin a release, {_NAME_IT}", path, pin.line)
        if pin.version != ours[0].version:
            cause = f"The file pins several releases of {package}: {ours[0].version} and {pin.version}."
            raise BrokenFile(cause, f"Pin one, {_NAME_IT}", path, pin.line)
    return ours[0] if ours else None


def _package_tables(path: str, text: str) -> Iterator[PinnedRelease]:
    """Only our two packages' tables are parsed: the whole of a large lock would take longer than the rest of a hook."""
    starts = [match.start() for match in _PACKAGE_TABLE.finditer(f"\n{text}")]
    for start, end in zip(starts, [*starts[1:], len(text)], strict=True):
        if _OUR_NAME.search(text, start, end):
            version = _VERSION_KEY.search(text, start, end)
            line = text.count("\n", 0, version.start() if version else start) + 1
            package = _parsed(text[start:end], path, line)
            name = str(package.get("name")).lower()
            if name in ("transformers", "tokenizers"):
                yield PinnedRelease(name, str(package.get("version")) if _is_from_an_index(package) else None, line)


def _parsed(table: str, path: str, line: int) -> JsonObject:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    try:
        document = tomllib.loads(table)
    except (tomllib.TOMLDecodeError, RecursionError):
        fix = "Resolve any merge conflict, or lock again."
        raise BrokenFile("This package's table is not valid TOML.", fix, path, line) from None
    return dict(next(iter(document.values()))[0])


def _is_from_an_index(package: JsonObject) -> bool:
    source = package.get("source")
    if isinstance(source, dict):
        # As uv and Poetry name an index.
        return "registry" in source or source.get("type") == "legacy"
    # As pylock.toml and PDM name any other source.
    return package.keys().isdisjoint(("vcs", "directory", "archive", "git", "path", "url"))


def _requirements(text: str) -> Iterator[PinnedRelease]:
    for number, line in enumerate(text.split("\n"), 1):
        line = re.split(r"(?:^|\s)#", line)[0]
        if match := _REQUIREMENT.match(line):
            specifier = match[2].partition("--")[0].strip(" \t\\()")
            exact = re.search(r"(?:^|,)\s*===?\s*v?([^\s,*]+)\s*(?:,|$)", specifier)
            if exact or specifier.startswith("@"):
                yield PinnedRelease(
                    match[1].lower(), None if specifier.startswith("@") or not exact else exact[1], number
                )
        elif re.match(r"\s*(-e|--editable|[\w+]+://|\.{0,2}/)", line) and (direct := _DIRECT.search(line)):
            yield PinnedRelease(direct[1].lower(), None, number)
