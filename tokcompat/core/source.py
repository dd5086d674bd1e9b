"""The files of one tokenizer, wherever they come from."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import IO, NamedTuple

from tokcompat.core.json_types import Json, JsonObject

# The name of a config among the files of the side that it makes. No library looks for it there.
SETUP = "setup/config"


@dataclass(frozen=True)
class File:
    """One file, not yet read."""

    # As reports show it: from the repository's root, or as the user typed it. Always with forward slashes.
    path: str
    # Of the real content, not of an LFS pointer.
    size: int
    # A stream of the real content, to be read forwards only. It may download, and raises TokcompatError if it cannot.
    open: Callable[[], IO[bytes]]
    # True when `open` would download.
    remote: bool = False
    # The SHA-256 in its pointer, for a file in Git LFS.
    lfs_oid: str | None = None

    @property
    def header_in_reach(self) -> bool:
        """For weights: whether their start can be read without downloading the rest."""
        return not self.remote or self.lfs_oid is not None


@dataclass(frozen=True)
class RankSettings:
    """What a rank file cannot say about itself. None means unknown, not absent."""

    pattern: str | None = None
    special_tokens: tuple[tuple[str, int], ...] | None = None
    # A named OpenAI encoding, which supplies whichever of the other two is missing.
    encoding: str | None = None


class Given(NamedTuple):
    """A value of a config, and its line."""

    value: Json
    line: int | None


@dataclass(frozen=True)
class Setup:
    """What a config does to its model's tokenizer."""

    path: str
    # The server that it is for, if it says.
    program: str | None
    # A chat template that it holds itself, and what it passes to whichever template is used.
    template: str | None
    variables: JsonObject
    # Settings on the text's path whose effect is unknown, so that only their values can be compared.
    unmodelled: Mapping[str, Given]

    @property
    def effect(self) -> tuple[Json, ...]:
        """Equal for two configs that do the same, however they are laid out."""
        return self.template, self.variables, {name: each.value for name, each in self.unmodelled.items()}


@dataclass(frozen=True)
class Source:
    """The files of one tokenizer at one revision."""

    # The folder or the file, as reports show it.
    path: str
    # By name within the folder: those directly in it and in additional_chat_templates/ that pass `names.may_matter`.
    files: Mapping[str, File]
    # When the path is one file: its name. `files` then holds that file alone, or with its other half if it is a
    # vocab.json or merges.txt.
    only: str | None = None
    # For messages, such as "3f2a9c1". None for files on disk or in the index.
    revision: str | None = None
    ranks: RankSettings = RankSettings()
    # A template that overrides the tokenizer's own.
    chat_template: File | None = None
    # True if the other side of the comparison has one. A format that cannot hold a template is then known to have none.
    takes_override: bool = False
    # Files that may be part of it, unseen: offline, a cache that lacks them does not always say whether they exist.
    uncached: tuple[str, ...] = ()
    # The repository on the Hub, as ORG/NAME. transformers picks the tokenizer's class by some names.
    hub_name: str | None = None
    # Whether `path` is the address of a running server, which has no files.
    is_server: bool = False
    setup: Setup | None = None
