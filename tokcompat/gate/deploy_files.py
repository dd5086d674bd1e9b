"""Reads a config in YAML, JSON or TOML as sections that know their keys and their lines.

Values stay text, so that a revision typed without quotes, such as 0123456 or 12e3456, is no number.
"""

from __future__ import annotations

import json
import re
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import islice, product
from typing import NamedTuple

import yaml

from tokcompat.core import limits
from tokcompat.core.errors import BrokenFile
from tokcompat.core.json_types import Json
from tokcompat.core.source import Given
from tokcompat.manifest import document
from tokcompat.manifest.document import Keys, pasting_fix, syntax_error
from tokcompat.manifest.paths import REVISION, parse_model
from tokcompat.sources.snapshot import Snapshot
from tokcompat.sources.tracked import file_at

# One step of `a.b[0]."c.d"`, or of `a.c\.d`.
_STEP = re.compile(r"""\"([^"]*)"|'([^']*)'|((?:\\\.|[^.\[\]])+)""")
# What precedes the value in a container's `--model=org/name` or `MODEL=org/name`.
_ASSIGNMENT = re.compile(r"^[\w-]+=")
# Finding a line in TOML takes one parse for each place where the same text is written.
_TOML_PLACES_TRIED = 20
_COMMAND_LINES = 200
# A file's documents, and `ConfigFile.line_of`.
_Parsed = tuple[Sequence[Json], Callable[[Json, Keys], int | None]]


@dataclass(frozen=True, eq=False)
class Section:
    """One value of a config: a YAML node, or plain data."""

    value: Json
    parent: Section | None = None
    # Its key in its parent, or its document's index.
    key: str | int = 0

    @cached_property
    def children(self) -> Mapping[str, Section]:
        is_list = isinstance(self.value, list | yaml.SequenceNode)
        return {
            name: Section(each, self, int(name) if is_list else name) for name, each in _children(self.value).items()
        }

    @property
    def items(self) -> list[Section]:
        return [each for each in self.children.values() if isinstance(each.key, int)]

    @property
    def text(self) -> str | None:
        """None for a list, a mapping or a null."""
        if isinstance(self.value, yaml.ScalarNode):
            return None if document.is_null(self.value) else str(self.value.value)
        if self.value is None or isinstance(self.value, dict | list | yaml.Node):
            return None
        return json.dumps(self.value) if isinstance(self.value, bool) else str(self.value)

    def items_at(self, key: str) -> list[Section]:
        return self.children[key].items if key in self.children else []

    def text_at(self, key: str, *further: str) -> str | None:
        child = self.children.get(key, Section(None))
        return child.text_at(*further) if further else child.text

    @property
    def is_list_or_text(self) -> bool:
        return self.text is not None or bool(self.items and all(each.text is not None for each in self.items))

    @property
    def path(self) -> list[Section]:
        """From its document down to itself."""
        return [*self.parent.path, self] if self.parent else [self]

    @property
    def name(self) -> str | None:
        """What an item of a list, or a Kubernetes object, calls itself."""
        named = self.children.get("metadata", self).children.get("name")
        return named.text if named and isinstance(self.key, int) else None

    def shortest_key(self, among: Sequence[Section]) -> str:
        """A dotted key that leads to it and to no other of these sections, with names in place of indexes."""

        def steps(section: Section) -> list[str]:
            has_one_document = len({id(each.path[0]) for each in among}) == 1
            return [each.name or str(each.key) for each in section.path[has_one_document:]]

        own, others = steps(self), [steps(each) for each in among if each is not self]
        apart = (at for at in range(1, len(own)) if others and all(own[:at] != each[:at] for each in others))
        length = next(apart, len(own))
        return ".".join(f'"{step}"' if "." in step else step for step in own[:length])


class ConfigFile(NamedTuple):
    path: str
    lines: Sequence[str]
    # One for each document.
    roots: Sequence[Section]
    # From a value and the keys that lead to it.
    line_of: Callable[[Json, Keys], int | None]

    def given(self, section: Section) -> Given:
        return Given(section.text or "", self.line_of(section.value, tuple(each.key for each in section.path[1:])))

    def line_with(self, word: str, start: int | None) -> int | None:
        """The first line from `start` on that holds the word."""
        numbers = range(start, min(start + _COMMAND_LINES, len(self.lines) + 1)) if start else ()
        return next((number for number in numbers if word in self.lines[number - 1]), start)


def read_config(snapshot: Snapshot, path: str) -> ConfigFile:
    return _parse(_content(snapshot, path), path)


def sections(root: Section) -> Iterator[Section]:
    """The root and all that it holds, outermost first."""
    waiting = deque([root])
    for _ in range(limits.MANIFEST_VALUES):
        if not waiting:
            return
        yield waiting[0]
        waiting += waiting.popleft().children.values()
    raise BrokenFile(
        f"With its aliases written out it has more than {limits.MANIFEST_VALUES:,} values.", "Remove some."
    )


def selected(config: ConfigFile, key: str) -> list[Section]:
    """What a dotted key leads to. Of several YAML documents, a leading index or name may choose one."""
    steps = [next(filter(None, groups), "").replace("\\.", ".") for groups in _STEP.findall(key)]
    found = [each for root in config.roots for each in _follow(root.children.values(), steps)]
    found += _follow(config.roots, steps) if len(config.roots) > 1 else ()
    if not found:
        raise _missing(key, steps, config.roots)
    return found


def by_keys(config: ConfigFile, name_key: str, revision_key: str | None) -> dict[str, Given]:
    """The settings of a file whose layout `hub_from` describes."""
    name = _value(config, name_key)
    if (model := parse_model(name.value)) is None:
        fix = "Point `hub_from.name` at a key whose value is ORG/NAME."
        raise BrokenFile(f"`{name_key}` is {_shown(name.value)}, which names no model on the Hub.", fix, line=name.line)
    if revision_key is None:
        return {"model": name}
    revision, line = given = _value(config, revision_key)
    if revision and not REVISION.fullmatch(revision):
        fix = "Point `hub_from.revision` at a key whose value is a commit id."
        raise BrokenFile(f"`{revision_key}` is {_shown(revision)}, which is no revision.", fix, line=line)
    if revision and model.revision not in (None, revision):
        raise BrokenFile(f"`{name_key}` and `{revision_key}` give different revisions.", "Keep one.", line=line)
    return {"model": name, "revision": given}


def _content(snapshot: Snapshot, path: str) -> bytes:
    file = file_at(snapshot, path)
    if file is None:
        raise BrokenFile("There is no such config.", "Correct its path, or `git add` it.")
    if file.size > limits.DEPLOY_FILE_BYTES:
        cause = f"It is larger than {limits.DEPLOY_FILE_BYTES // limits.MIB} MiB, the limit for a deploy file."
        raise BrokenFile(cause, "Check that this is the right file.")
    with file.open() as stream:
        return stream.read()


# Several entries often read one file.
@lru_cache(maxsize=8)
def _parse(content: bytes, path: str) -> ConfigFile:
    text = re.sub(r"\r\n?", "\n", document.decode(content, path))
    if not text.strip():
        raise BrokenFile("It is empty.", "Restore it, or correct its path in the manifest.")
    parse = {"json": _parse_json, "toml": _parse_toml}.get(path.rpartition(".")[2].lower(), _parse_yaml)
    try:
        documents, line_of = parse(text)
        return ConfigFile(
            path, text.split("\n"), [Section(each, None, at) for at, each in enumerate(documents)], line_of
        )
    except RecursionError:
        raise BrokenFile("It is nested too deeply to be read.", "Check that this is the right file.") from None


def _parse_yaml(text: str) -> _Parsed:
    try:
        documents = [node for node in yaml.compose_all(text, document.Composer) if not document.is_null(node)]
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        explained = syntax_error(error, text, "")
        if "{{" in text:
            explained.fix += " If it is a Helm or Jinja template, point the entry at the file with its values."
        raise explained from None
    return documents, lambda node, _: int(node.start_mark.line) + 1


def _parse_json(text: str) -> _Parsed:
    from tokcompat.formats.locate import locate

    try:
        data = json.loads(text, parse_int=str, parse_float=str)
    except json.JSONDecodeError as error:
        fix = pasting_fix(text, error.lineno) or "Correct it. JSON has no comments and no trailing commas."
        raise BrokenFile(f"It is not valid JSON: {error.msg}.", fix, line=error.lineno, column=error.colno) from None
    return [data], lambda _, keys: locate(text.encode(errors="replace"), keys).line


def _parse_toml(text: str) -> _Parsed:
    return [_toml(text)], partial(_toml_line, text)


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


def _value(config: ConfigFile, key: str) -> Given:
    lines: dict[str, int | None] = {}
    for section in selected(config, key):
        line = config.given(section).line
        lines.setdefault(_text(section, key, line), line)
    if len(lines) > 1:
        first, second, *_ = lines.values()
        fix = (
            'In `hub_from`, start the key with its document\'s index, as in `0.spec`, or quote its part, as in `"a.b"`.'
        )
        raise BrokenFile(f"`{key}` has different values on lines {first} and {second}.", fix, line=second)
    return Given(*lines.popitem())


def _follow(among: Iterable[Section], steps: Sequence[str]) -> Iterator[Section]:
    """Every section that the steps can mean, since a key may itself hold dots."""
    for section, count in product(among, range(1, len(steps) + 1)):
        if ".".join(steps[:count]) in (str(section.key), section.name):
            yield from _follow(section.children.values(), steps[count:]) if steps[count:] else [section]


def _children(value: Json) -> Mapping[str, Json]:
    if isinstance(value, yaml.MappingNode):
        return {name: node for name, (_, node) in document.pairs(value).items()}
    items = value.value if isinstance(value, yaml.SequenceNode) else value
    if isinstance(items, list):
        return {str(index): item for index, item in enumerate(items)}
    return value if isinstance(value, dict) else {}


def _text(section: Section, key: str, line: int | None) -> str:
    if isinstance(section.value, yaml.ScalarNode) and section.value.tag.startswith("!"):
        cause = f"`{key}` has the tag {section.value.tag}, whose meaning only its own tool knows."
        raise BrokenFile(cause, "Point `hub_from` at the key that holds the value itself.", line=line)
    if isinstance(section.value, dict | list | yaml.CollectionNode):
        fix = f"In `hub_from`, go on to one of its keys{_choices(section)}."
        raise BrokenFile(f"`{key}` holds several values, not one.", fix, line=line)
    return _ASSIGNMENT.sub("", (section.text or "").strip())


def _missing(key: str, steps: Sequence[str], roots: Sequence[Section]) -> BrokenFile:
    """Says how far the key leads, and what there is to choose from at that point."""
    fix = "Restore it, or correct the key in the manifest."
    for count in reversed(range(len(steps))):
        inner = [each for root in roots for each in root.children.values()]
        reached = _follow([*inner, *roots], steps[:count]) if count else roots
        if choices := next(filter(None, map(_choices, reached)), None):
            holder = f"`{'.'.join(steps[:count])}`" if count else "The file"
            return BrokenFile(f"There is no key `{key}`. {holder} has{choices}.", fix)
    return BrokenFile(f"There is no key `{key}`.", fix)


def _choices(section: Section) -> str:
    names = list(section.children)
    return f": {', '.join(names[:10])}{', …' if names[10:] else ''}" if names else ""


def _shown(text: str) -> str:
    return f"`{text[:60]}`" if text else "empty"
