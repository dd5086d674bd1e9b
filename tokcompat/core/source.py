"""The files of one tokenizer, wherever they come from."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from io import BytesIO
from typing import IO, NamedTuple

from tokcompat.core.json_types import Json, JsonObject

# The name of a config among the files of the side that it makes. No library looks for it there.
SETUP = "setup/config"
# The name there of a template that overrides the tokenizer's own.
OVERRIDE = "override/chat_template.jinja"
# The usual names of the modules that token IDs index.
INPUT_LAYER = "embed_tokens|wte|word_embeddings|shared|embed_in|tok_embeddings|token_embedding"
OUTPUT_LAYER = "lm_head|embed_out"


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

    @classmethod
    def holding(cls, path: str, content: bytes) -> File:
        return cls(path, len(content), partial(BytesIO, content))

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


class Adapter(NamedTuple):
    """Which of its base model's token rows an adapter trains."""

    trains_inputs: bool
    trains_outputs: bool
    # Single rows of the embedding, and of the output layer.
    input_ids: frozenset[int]
    output_ids: frozenset[int]

    @classmethod
    def of(cls, modules: Iterable[str], token_indices: Json) -> Adapter:
        """`token_indices` is a list for the embedding, or one for each of several modules."""
        names = " ".join(modules)
        inputs, outputs = set[int](), set[int]()
        for module, ids in (token_indices if isinstance(token_indices, dict) else {"": token_indices}).items():
            rows = outputs if re.search(OUTPUT_LAYER, module) else inputs
            rows.update(int(id) for id in (ids if isinstance(ids, list) else ()) if str(id).isdecimal())
        whole = re.search(rf"{INPUT_LAYER}|\bembeddings", names), re.search(OUTPUT_LAYER, names)
        return cls(bool(whole[0]), bool(whole[1]), frozenset(inputs), frozenset(outputs))


@dataclass(frozen=True)
class Training:
    """What a trainer does with a tokenizer."""

    # Each is a method of the trainers' runner, with its argument.
    steps: tuple[tuple[str, Json], ...]
    # None where every row is trained.
    adapter: Adapter | None
    max_length: int | None
    # The config's line for each token and role that it names, and for "adapter".
    lines: Mapping[str, int | None] = field(compare=False)

    def line_of(self, words: Iterable[object]) -> int | None:
        return next(filter(None, (self.lines.get(str(word)) for word in words)), None)


@dataclass(frozen=True)
class Setup:
    """What a config does to its model's tokenizer."""

    path: str
    # The server or the trainer that it is for, if it says.
    program: str | None
    # A chat template that it holds itself, and what it passes to whichever template is used.
    template: str | None
    variables: JsonObject
    # Settings on the text's path whose effect is unknown, so that only their values can be compared.
    unmodelled: Mapping[str, Given]
    training: Training | None = None
    # The file whose ConfigMap holds `template`.
    config_map: str | None = None

    @property
    def effect(self) -> tuple[Json, ...]:
        """Equal for two configs that do the same, however they are laid out."""
        values = {name: each.value for name, each in self.unmodelled.items()}
        return self.template, self.variables, values, self.training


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
    # For a config that was named as a side: that name.
    label: str | None = None
    # The tokenizer that a trainer copies a chat template and its tokens from.
    chat_tokenizer: Source | None = None
    # For an adapter: the tokens of its base model, if that is in reach.
    base_vocabulary: Callable[[], Mapping[str, int]] | None = None

    @property
    def names_its_format(self) -> bool:
        """Whether its config chooses a chat format that only a trainer or a server holds."""
        return bool(self.setup and "chat template" in self.setup.unmodelled)

    @property
    def training(self) -> Training | None:
        return self.setup.training if self.setup else None
