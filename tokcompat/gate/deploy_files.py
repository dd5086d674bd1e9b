"""Reads a model's name and revision out of a deploy file in YAML, JSON or TOML.

Values stay text, so that a revision typed without quotes, such as 0123456 or 12e3456, is no number.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import islice
from typing import NamedTuple

import yaml

from tokcompat.core import limits
from tokcompat.core.errors import BrokenFile, NoTokenizer
from tokcompat.core.findings import Location
from tokcompat.core.json_types import Json
from tokcompat.manifest import document
from tokcompat.manifest.document import Keys, pasting_fix, syntax_error
from tokcompat.manifest.paths import REVISION, HubFrom, HubModel, parse_model
from tokcompat.sources.snapshot import Snapshot
from tokcompat.sources.tracked import file_at

# One step of `a.b[0]."c.d"`, or of `a.c\.d`.
_STEP = re.compile(r"""\"([^"]*)"|'([^']*)'|((?:\\\.|[^.\[\]])+)""")
# What precedes the value in a container's `--model=org/name` or `MODEL=org/name`.
_ASSIGNMENT = re.compile(r"^[\w-]+=")
# Finding a line in TOML takes one parse for each place where the same text is written.
_TOML_PLACES_TRIED = 20


class Deployed(NamedTuple):
    model: HubModel
    name_at: Location
    # The name's place, if there is no key for the revision.
    revision_at: Location


class _DeployFile(NamedTuple):
    # YAML's nodes, or plain data.
    documents: Sequence[Json]
    # From a value and the keys that lead to it.
    line_of: Callable[[Json, Keys], int | None]


def deployed(snapshot: Snapshot, keys: HubFrom) -> Deployed:
    """Raises NoTokenizer unless the file names a model under those keys."""
    try:
        return _deployed(_parse(_content(snapshot, keys.file), keys.file), keys)
    except BrokenFile as error:
        unnamed = NoTokenizer(error.cause, error.fix, keys.file, error.line, error.column)
        raise unnamed.but(revision=snapshot.revision) from None


def _deployed(parsed: _DeployFile, keys: HubFrom) -> Deployed:
    name, name_line = _value(parsed, keys.name)
    model, name_at = parse_model(name), Location(keys.file, name_line)
    if model is None:
        fix = "Point `hub_from.name` at a key whose value is ORG/NAME."
        raise BrokenFile(f"`{keys.name}` is {_shown(name)}, which names no model on the Hub.", fix, line=name_line)
    if keys.revision is None:
        return Deployed(model, name_at, name_at)
    revision, line = _value(parsed, keys.revision)
    if revision and not REVISION.fullmatch(revision):
        fix = "Point `hub_from.revision` at a key whose value is a commit id."
        raise BrokenFile(f"`{keys.revision}` is {_shown(revision)}, which is no revision.", fix, line=line)
    if revision and model.revision not in (None, revision):
        raise BrokenFile(f"`{keys.name}` and `{keys.revision}` give different revisions.", "Keep one.", line=line)
    return Deployed(HubModel(model.name, revision or model.revision), name_at, Location(keys.file, line))


def _content(snapshot: Snapshot, path: str) -> bytes:
    file = file_at(snapshot, path)
    if file is None:
        raise BrokenFile("There is no such deploy file.", "Correct `hub_from.file` in the manifest, or `git add` it.")
    if file.size > limits.DEPLOY_FILE_BYTES:
        cause = f"It is larger than {limits.DEPLOY_FILE_BYTES // limits.MIB} MiB, the limit for a deploy file."
        raise BrokenFile(cause, "Check that this is the right file.")
    with file.open() as stream:
        return stream.read()


# Several entries often read one file.
@lru_cache(maxsize=8)
def _parse(content: bytes, path: str) -> _DeployFile:
    text = re.sub(r"\r\n?", "\n", document.decode(content, path))
    if not text.strip():
        raise BrokenFile("It is empty.", "Restore it, or correct `hub_from.file` in the manifest.")
    parse = {"json": _parse_json, "toml": _parse_toml}.get(path.rpartition(".")[2].lower(), _parse_yaml)
    try:
        return parse(text)
    except RecursionError:
        raise BrokenFile("It is nested too deeply to be read.", "Check that this is the right file.") from None


def _parse_yaml(text: str) -> _DeployFile:
    try:
        documents = [node for node in yaml.compose_all(text, document.Composer) if not document.is_null(node)]
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        explained = syntax_error(error, text, "")
        if "{{" in text:
            explained.fix += " If it is a Helm or Jinja template, point `hub_from.file` at the file with its values."
        raise explained from None
    return _DeployFile(documents, lambda node, _: int(node.start_mark.line) + 1)


def _parse_json(text: str) -> _DeployFile:
    import json

    from tokcompat.formats.locate import locate

    try:
        data = json.loads(text, parse_int=str, parse_float=str)
    except json.JSONDecodeError as error:
        fix = pasting_fix(text, error.lineno) or "Correct it. JSON has no comments and no trailing commas."
        raise BrokenFile(f"It is not valid JSON: {error.msg}.", fix, line=error.lineno, column=error.colno) from None
    return _DeployFile([data], lambda _, keys: locate(text.encode(errors="replace"), keys).line)


def _parse_toml(text: str) -> _DeployFile:
    return _DeployFile([_toml(text)], partial(_toml_line, text))


def _toml(text: str) -> Json:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    try:
        return tomllib.loads(text, parse_float=str)
    except ValueError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = int(place[1]) if place else text.count("\n") + 1
        fix = pasting_fix(text, line) or "Correct it, and put names and revisions in quotes."
        raise BrokenFile(f"It is not valid TOML: {error}.", fix, line=line) from None


def _toml_line(text: str, value: Json, keys: Keys) -> int | None:
    """tomllib keeps no positions, so this finds the place where an edit changes the value."""
    written = re.escape(str(value)) if value else """(?<=["'])(?=["'])"""
    for match in islice(re.finditer(written, text), _TOML_PLACES_TRIED):
        try:
            edited = _toml(f"{text[: match.start()]}-1{text[match.end() :]}")
            for key in keys:
                edited = edited[key]
        except (BrokenFile, LookupError):
            continue
        if edited != value:
            return text.count("\n", 0, match.start()) + 1
    return None


def _value(parsed: _DeployFile, key: str) -> tuple[str, int | None]:
    """The text under a dotted key, and its line. Of several YAML documents, a leading index may choose one."""
    steps = [next(filter(None, groups), "").replace("\\.", ".") for groups in _STEP.findall(key)]
    roots = [*parsed.documents, list(parsed.documents)] if len(parsed.documents) > 1 else parsed.documents
    found = [each for root in roots for each in _follow(root, steps, ())]
    if not found:
        raise _missing(key, steps, roots)
    lines: dict[str, int | None] = {}
    for value, keys in found:
        line = parsed.line_of(value, keys)
        lines.setdefault(_text(value, key, line), line)
    if len(lines) > 1:
        first, second, *_ = lines.values()
        fix = (
            'In `hub_from`, start the key with its document\'s index, as in `0.spec`, or quote its part, as in `"a.b"`.'
        )
        raise BrokenFile(f"`{key}` has different values on lines {first} and {second}.", fix, line=second)
    return lines.popitem()


def _follow(value: Json, steps: Sequence[str], keys: Keys) -> Iterator[tuple[Json, Keys]]:
    """Every value that the steps can mean, since a key may itself hold dots."""
    if not steps:
        yield value, keys
        return
    children = _children(value)
    for count in range(1, len(steps) + 1):
        if (name := ".".join(steps[:count])) in children:
            key = int(name) if isinstance(value, list) else name
            yield from _follow(children[name], steps[count:], (*keys, key))


def _children(value: Json) -> Mapping[str, Json]:
    if isinstance(value, yaml.MappingNode):
        return {name: node for name, (_, node) in document.pairs(value).items()}
    items = value.value if isinstance(value, yaml.SequenceNode) else value
    if isinstance(items, list):
        return {str(index): item for index, item in enumerate(items)}
    return value if isinstance(value, dict) else {}


def _text(value: Json, key: str, line: int | None) -> str:
    if isinstance(value, yaml.ScalarNode):
        if value.tag.startswith("!"):
            fix = "Point `hub_from` at the key that holds the value itself."
            raise BrokenFile(f"`{key}` has the tag {value.tag}, whose meaning only its own tool knows.", fix, line=line)
        value = None if document.is_null(value) else value.value
    if isinstance(value, (dict, list, yaml.Node)):
        fix = f"In `hub_from`, go on to one of its keys{_choices(value)}."
        raise BrokenFile(f"`{key}` holds several values, not one.", fix, line=line)
    return "" if value is None else _ASSIGNMENT.sub("", str(value).strip())


def _missing(key: str, steps: Sequence[str], roots: Sequence[Json]) -> BrokenFile:
    """Says how far the key leads, and what there is to choose from at that point."""
    fix = "Restore it, or correct `hub_from` in the manifest."
    for count in reversed(range(len(steps))):
        reached = (value for root in roots for value, _ in _follow(root, steps[:count], ()))
        if choices := next(filter(None, map(_choices, reached)), None):
            holder = f"`{'.'.join(steps[:count])}`" if count else "The file"
            return BrokenFile(f"There is no key `{key}`. {holder} has{choices}.", fix)
    return BrokenFile(f"There is no key `{key}`.", fix)


def _choices(value: Json) -> str:
    names = list(_children(value))
    return f": {', '.join(names[:10])}{', …' if names[10:] else ''}" if names else ""


def _shown(text: str) -> str:
    return f"`{text[:60]}`" if text else "empty"
