"""The two ways in which an entry names a model on the Hub: `path: hf:ORG/NAME@REVISION`, and `hub_from`."""

from __future__ import annotations

import re
from typing import NamedTuple

from tokcompat.core.json_types import Json
from tokcompat.manifest import paths

PREFIX = "hf:"
NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
REVISION = re.compile(r"(?!.*\.\.)\w[\w./+-]*")


class HubModel(NamedTuple):
    name: str
    revision: str | None = None

    def __str__(self) -> str:
        return f"{PREFIX}{self.name}@{self.revision}" if self.revision else f"{PREFIX}{self.name}"


class HubFrom(NamedTuple):
    """A deploy file, and the keys in it that hold a model's name and revision."""

    file: str
    name: str
    revision: str | None = None

    def __str__(self) -> str:
        return f"{self.file}#{self.name}@{self.revision}" if self.revision else f"{self.file}#{self.name}"


def parse_model(text: str) -> HubModel | None:
    """ORG/NAME[@REVISION], with or without `hf:` or `hf://`. None for anything else."""
    name, at, revision = re.sub(r"^hf:(//)?\s*", "", text.strip()).partition("@")
    is_sound = NAME.fullmatch(name) and (not at or REVISION.fullmatch(revision))
    return HubModel(name, revision or None) if is_sound else None


def model_at(path: str) -> HubModel | None:
    return parse_model(path) if path.startswith(PREFIX) else None


def normal_path(path: str) -> str:
    return str(model_at(path) or paths.normal(path))


def hub_from_of(entry: Json) -> HubFrom | None:
    keys = entry.get("hub_from")
    return HubFrom(paths.normal(keys["file"]), keys["name"], keys.get("revision")) if keys else None


def path_of(entry: Json) -> str:
    """With `hub_from` there is no path, so the file and its keys stand in for one."""
    return str(hub_from_of(entry) or normal_path(entry["path"]))
