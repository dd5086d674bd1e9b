"""What a dependency file asks of the libraries that read tokenizers. Nothing else is ever taken from one."""

from __future__ import annotations

import json
import posixpath
import re
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tokcompat.core.errors import BrokenFile
from tokcompat.core.findings import Location
from tokcompat.core.json_types import Json, JsonObject
from tokcompat.core.names import is_dockerfile

# What a specifier starts with where the package comes from a URL, a path, a commit or a variable.
UNPUBLISHED = "@"

_NAME = r"(?i:transformers|tokenizers|mistral[-_.]common)"
_MENTION = re.compile(rf"{_NAME}|vllm|sglang|file = |(?:^|[\s\"'])(?:-[rc]|--requirement|--constraint)")
_NAMED = re.compile(rf"({_NAME})(?![\w./-])")
# A URL or a path with no name before it.
_DIRECT = re.compile(rf"[/=]({_NAME})(\.git\b|-\d\S*\.(whl|tar\.gz)|/archive/|/?([@#&?\[\s]|$))")
_INCLUDE = re.compile(r"(-[rc]|--requirement|--constraint)[\s=]*(\S+)")
# These two start with a literal, which is found several times faster than the start of a line.
_PACKAGE_TABLE = re.compile(r"\n[ \t]*\[\[[ \t]*packages?[ \t]*\]\]")
_OUR_TABLE = re.compile(rf"""\n[ \t]*name[ \t]*=[ \t]*["']{_NAME}["']""")
_CLAUSE = r"[<>=!~]=?=? ?\d[\w.*+]*"
# A requirement among the words of a shell command, or a requirements file that the command names.
_SHELL_WORD = re.compile(
    rf"(?<![\w/.-])(?P<name>{_NAME})(?:\[[^\]]*\])?"
    rf"(?:(?P<range>(?:,? ?{_CLAUSE})+)|(?P<other>==\$\S*| ?@ ?\S+)|(?![\w./-]))"
    rf"|\s(?P<include>(?:-[rc]|--requirement|--constraint)[\s=]+[\w./-]+)|(?P<url>\b(?:git\+)?https?://[^\s\"']+)"
)
# An exact release wherever it is written, also of the servers that bring a transformers of their own.
_PIN = re.compile(
    rf"""(?<![\w-])({_NAME}|vllm|sglang)(?:\[[^\]]*\])?["']? ?==? ?["']?(\d[\w.]*)|-[rc] +(https?://\S+)"""
)
# In pyproject.toml these lists hold in every environment. Any other is an extra or a group.
_ALWAYS = re.compile(r"(project|tool\.poetry)\.dependencies|tool\.uv\.(sources|constraint-dependencies)")
_OVERRIDES = "tool.uv.override-dependencies"


class Wanted(NamedTuple):
    package: str
    # As PEP 440 writes it. Empty allows any release.
    specifier: str
    place: Location
    marker: str = ""
    # Groups are installed apart, as a project's extras or an image's stages are. One with no name joins them all.
    group: str = ""


class Include(NamedTuple):
    # The first of these that exists.
    paths: tuple[str, ...]
    group: str = ""


_Parse = Callable[[str, str], Iterator[Wanted | Include]]


def text_of(content: bytes) -> str:
    # pip freeze writes UTF-16 under PowerShell.
    return re.sub(r"\r\n?", "\n", content.decode(json.detect_encoding(content), "replace"))


def may_want(text: str) -> bool:
    return _MENTION.search(text) is not None


def pins_in(text: str) -> set[tuple[str, str]]:
    """Each package and release that is written together outside a comment, whatever kind of file this is."""
    found = _PIN.findall(re.sub(r"(?m)(^|[ \t])#.*", "", text))
    return {(_package(name) or "the packages in a file at a URL", version or url) for name, version, url in found}


def made_from(path: str, text: str) -> set[str]:
    """The files that a compiled requirements file or a workspace's lock says that it was made from."""
    named = re.findall(r"(?m)^ *#.*?([\w./-]*(?:\.in\b|pyproject\.toml))", text)
    named += [f"{member}/pyproject.toml" for member in re.findall(r'source = \{ (?:editable|virtual) = "(.*?)"', text)]
    return {
        posixpath.normpath(posixpath.join(start, name)) for name in named for start in ("", posixpath.dirname(path))
    }


def read(path: str, text: str, *, is_included: bool = False) -> list[Wanted | Include]:
    if not may_want(text):
        return []
    if (conflict := f"\n{text}".find("\n<<<<<<< ")) >= 0:
        line = _at(path, text, conflict).line
        raise BrokenFile("It holds conflict markers from a merge.", "Resolve the merge conflict.", path, line)
    try:
        return list((_requirements if is_included else _parser(path, text))(path, text))
    except (ValueError, TypeError, AttributeError, LookupError, RecursionError) as error:
        reason = str(error).partition("\n")[0][:200].rstrip(".")
        raise BrokenFile(f"It cannot be read as a dependency file: {reason}.", "Correct it.", path) from None


def _parser(path: str, text: str) -> _Parse:
    name = posixpath.basename(path)
    by_name: dict[str, _Parse] = {"pyproject.toml": _pyproject, "Pipfile.lock": _pipenv_lock, "pixi.lock": _pixi_lock}
    if name in by_name:
        return by_name[name]
    if name.endswith((".yml", ".yaml")):
        return _conda_environment
    if name.endswith((".lock", ".toml")) and _PACKAGE_TABLE.search(f"\n{text}"):
        return _package_tables
    return _dockerfile if is_dockerfile(name) else _requirements


def _requirements(path: str, text: str) -> Iterator[Wanted | Include]:
    number = 1
    for line in re.split(r"(?<!\\)\n", re.sub(r"(?m)(^|[ \t])#.*", "", text)):
        yield from _pip_line(line.replace("\\\n", ""), Location(path, number))
        number += line.count("\n") + 1


def _pip_line(line: str, place: Location) -> Iterator[Wanted | Include]:
    line = line.strip()
    if include := _INCLUDE.match(line):
        yield Include((posixpath.join(posixpath.dirname(place.path), include[2]),))
    elif (named := _NAMED.match(line)) and "$" in line:
        yield Wanted(_package(named[1]), UNPUBLISHED + line, place)
    elif named:
        yield _requirement(re.split(r"\s--\w", line)[0], place)
    elif re.match(r"-e|--editable|[\w+]+://|[\w.]*/", line) and (direct := _DIRECT.search(line)):
        yield Wanted(_package(direct[1]), UNPUBLISHED + line, place)


def _requirement(text: str, place: Location) -> Wanted:
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        parsed = Requirement(text)
    except InvalidRequirement:
        fix = "Write it as pip takes it, such as transformers==4.57.6."
        raise BrokenFile("This is not a valid requirement.", fix, place.path, place.line) from None
    specifier = UNPUBLISHED + parsed.url if parsed.url else str(parsed.specifier)
    return Wanted(_package(parsed.name), specifier, place, str(parsed.marker or ""))


def _package_tables(path: str, text: str) -> Iterator[Wanted]:
    """The locks of uv, Poetry and PDM, and pylock.toml. Only our packages' tables are parsed, since a lock is large."""
    starts = [match.start() for match in _PACKAGE_TABLE.finditer(f"\n{text}")]
    for start, end in zip(starts, [*starts[1:], len(text)], strict=True):
        if _OUR_TABLE.search(text, start, end):
            (package,) = next(iter(_toml(text[start:end]).values()))
            written = package.get("resolution-markers") or package.get("markers") or package.get("marker") or []
            markers = (
                [written] if isinstance(written, str) else written.values() if isinstance(written, dict) else written
            )
            place = _at(path, text, max(start, text.find("\nversion", start, end) + 1))
            if _NAMED.fullmatch(package["name"]):
                yield Wanted(
                    _package(package["name"]), _locked(package), place, " or ".join(map("({})".format, markers))
                )


def _locked(package: JsonObject) -> str:
    source = package.get("source")
    if isinstance(source, dict) and "registry" not in source and source.get("type") != "legacy":
        return f"{UNPUBLISHED}{source}"
    # As pylock.toml, PDM and Pipenv name a source that is no index.
    elsewhere = package.keys() & {"vcs", "directory", "archive", "git", "path", "url", "file", "ref", "revision"}
    if elsewhere:
        return f"{UNPUBLISHED}{[package[key] for key in sorted(elsewhere)]}"
    return _pep_440(package.get("version", ""))


def _pipenv_lock(path: str, text: str) -> Iterator[Wanted]:
    for group, packages in json.loads(text).items():
        for name in filter(_NAMED.fullmatch, packages):
            place = _line_with(path, text, f'"{group}"', f'"{name}"', '"version"')
            yield Wanted(_package(name), _locked(packages[name]), place, packages[name].get("markers", ""), group)


def _pixi_lock(path: str, text: str) -> Iterator[Wanted]:
    """Each environment lists its packages' URLs, by platform. A large lock is too slow to parse as YAML."""
    # The list that follows the environments repeats them all.
    listed = text.partition("\npackages:")[0] if re.search(_NAME, text.partition("\npackages:")[0]) else text
    headings: dict[int, str] = {}
    for match in re.finditer(rf"(?m)^( *)(?:([\w.-]+):$|(?:- )?(?:conda|pypi|url): (\S*/({_NAME})\b(\S*)))", listed):
        if match[2]:
            headings[len(match[1])] = match[2]
        elif (release := re.match(r"-(\d[^-/]*?)(-[^/]*|\.tar\.gz)$", match[5])) or _DIRECT.search(match[3]):
            specifier = f"=={release[1]}" if release else UNPUBLISHED + match[3]
            group = f"{headings.get(2)} {headings.get(6)}"
            yield Wanted(_package(match[4]), specifier, _at(path, text, match.start()), group=group)


def _pyproject(path: str, text: str) -> Iterator[Wanted | Include]:
    found = list(_project_requirements(path, text))
    overridden = {each[0] for each in found if each.group == _OVERRIDES}
    kept = (each for each in found if each[0] not in overridden or each.group == _OVERRIDES)
    return (each._replace(group="") if each.group == _OVERRIDES else each for each in kept)


def _project_requirements(path: str, text: str) -> Iterator[Wanted | Include]:
    """Every tool keeps its requirements under a key that says so, as a list of them or as a table by package."""
    for keys, value in _leaves(_toml(text), ""):
        table, _, name = keys.rpartition(".")
        if _NAMED.fullmatch(name) and re.search(r"dependencies$|uv\.sources$", table):
            place = _line_with(path, text, f"[{table}]", f"\n{name}")
            for choice in value if isinstance(value, list) else [value]:
                stated = choice if isinstance(choice, dict) else {"version": choice}
                condition = stated.get("python", "") + stated.get("platform", "")
                group = f"{table} {condition}" if condition or not _ALWAYS.fullmatch(table) else ""
                yield Wanted(_package(name), _locked(stated), place, stated.get("markers", ""), group)
        elif re.search(r"dependenc|flit\..*requires", keys) and isinstance(value, list):
            for line in (each for each in value if isinstance(each, str)):
                line = f"-r {line}" if keys.endswith(".file") else line
                found = _pip_line(line, _line_with(path, text.replace("'", '"'), '"' + line.partition(";")[0].strip()))
                yield from (each._replace(group="" if _ALWAYS.fullmatch(keys) else keys) for each in found)


def _leaves(table: JsonObject, prefix: str) -> Iterator[tuple[str, Json]]:
    for key, value in table.items():
        if isinstance(value, dict) and not _NAMED.fullmatch(key):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _conda_environment(path: str, text: str) -> Iterator[Wanted | Include]:
    import yaml

    def under(key: str, mapping: yaml.Node) -> list[yaml.Node]:
        return [each for name, value in mapping.value if name.value == key for each in value.value]

    try:
        root = yaml.compose(text, yaml.BaseLoader) if "\ndependencies:" in f"\n{text}" else None
    except yaml.YAMLError as error:
        raise ValueError(getattr(error, "problem", error)) from None
    for node in under("dependencies", root) if root else ():
        if isinstance(node, yaml.MappingNode):
            for each in under("pip", node):
                yield from _pip_line(each.value, Location(path, each.start_mark.line + 1))
        elif named := _NAMED.match(node.value.rpartition("::")[2]):
            without_build = re.sub(r"(?<=[\w*])[=\s]+\w\S*$", "", named.string[named.end() :])
            yield Wanted(_package(named[1]), _pep_440(without_build), Location(path, node.start_mark.line + 1))


def _dockerfile(path: str, text: str) -> Iterator[Wanted | Include]:
    """Installers are called through variables, shells and heredocs, so any word that is a requirement counts."""
    variables: dict[str, tuple[str, int]] = {}
    group, has_transformers, is_installing, upgrades = 0, False, False, False
    for number, written in enumerate(re.sub(r"(?m)(^|[ \t])#.*", "", text).split("\n"), 1):
        if re.match(r"\s*[A-Z]{3,}\s", written):
            is_installing = upgrades = False
        if has_transformers and re.match(r"\s*FROM\s", written, re.I):
            group, has_transformers = group + 1, False
        line, origin = _expanded(written, number, variables)
        is_installing |= (
            re.search(r"(?i)pip[\w\"', .-]*(install|add|sync)|(conda|mamba|uv) +(install|add)", written) is not None
        )
        upgrades |= re.search(r"\s(-U|--upgrade)\b", line) is not None
        for word in _SHELL_WORD.finditer(line):
            place = Location(path, number if word[0] in written else origin)
            for each in _shell_word(word, place) if is_installing or word["range"] else ():
                # A second pin replaces the first, or belongs to another branch or environment. Each is followed.
                if isinstance(each, Include) or each.package == "transformers":
                    replaces = isinstance(each, Wanted) and (upgrades or re.fullmatch(r"==[^*]*|@.*", each.specifier))
                    group, has_transformers = group + bool(replaces and has_transformers), True
                yield each._replace(group=str(group))


def _shell_word(word: re.Match[str], place: Location) -> Iterator[Wanted | Include]:
    if word["name"]:
        specifier = UNPUBLISHED + word["other"] if word["other"] else _pep_440(word["range"] or "")
        yield Wanted(_package(word["name"]), specifier, place)
    for each in _pip_line(word["include"] or word["url"] or "", place):
        # The path is the image's. The file was copied from beside the Dockerfile, or from the root.
        name = posixpath.basename(word[0].split()[-1])
        beside = posixpath.join(posixpath.dirname(place.path), name)
        yield each._replace(paths=(*each.paths, beside, name)) if isinstance(each, Include) else each


def _expanded(line: str, number: int, variables: dict[str, tuple[str, int]]) -> tuple[str, int]:
    """With the versions that ARG, ENV and the shell have set, and the number of the line that set the last one used."""
    for name, value in re.findall(r"""\b(\w+)=["']?([\w.*+]+)""", re.sub(r"^\s*ENV +(\w+) +", r"\1=", line)):
        variables[name] = value, number
    for use in re.finditer(r"(?<=[=<>])\$(?:(\w+)|\{(\w+)(?::?-([^}]*))?\})", line):
        value, number = variables.get(use[1] or use[2], (use[3] or use[0], number))
        line = line.replace(use[0], value[:100])
    return line, number


def _pep_440(constraint: str) -> str:
    """From Poetry's or conda's spelling. Of several alternatives, only the one that starts highest matters."""
    clauses = []
    highest = max(constraint.split("|"), key=lambda each: list(map(int, re.findall(r"\d{1,9}", each))))
    for operator, version in re.findall(r"([<>=!~^]*)\s*v?(\d[\w.*+]*)", highest):
        numbers = version.rstrip(".*").split(".")
        # These allow whatever starts with so many of the numbers.
        prefix = {"^": 1 + (numbers[0] == "0"), "~": 2, "=": 2 * (len(numbers) < 3)}.get(operator)
        if prefix or (version.endswith("*") and operator in ("", "=", "==")):
            clauses.append(f"=={'.'.join(numbers[: prefix or None])}.*")
        else:
            clauses.append(("==" if operator in ("", "=") else operator) + version)
    return ",".join(clauses)


def _toml(text: str) -> JsonObject:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    return dict(tomllib.loads(text))


def _package(name: str) -> str:
    return re.sub("[_.]", "-", name.lower())


def _line_with(path: str, text: str, *words: str) -> Location:
    """Of the last of these words, each looked for after the one before. The parsers keep no positions."""
    offset = 0
    for word in words:
        if (found := text.find(word, offset)) >= 0:
            offset = found + len(word)
    return _at(path, text, offset)


def _at(path: str, text: str, offset: int) -> Location:
    return Location(path, text.count("\n", 0, offset) + 1)
