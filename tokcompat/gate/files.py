"""A tokenizer's files at one revision. They are known by object ids, and opened only when that is needed."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from functools import cached_property, partial

from tokcompat.core.errors import BrokenFile, NoTokenizer, NotOnHub, TokcompatError
from tokcompat.core.runtime_spec import AUTO, RuntimeSpec
from tokcompat.core.source import RankSettings, Source
from tokcompat.formats import embedding, inventory
from tokcompat.gate.dependencies import Dependencies, Moves, moves
from tokcompat.manifest.hub_models import HubModel
from tokcompat.sources.members import Member, Members, differing, members
from tokcompat.sources.names import is_template_name, is_usual_member
from tokcompat.sources.snapshot import Snapshot
from tokcompat.sources.tracked import from_snapshot

# A program reads a tokenizer that has one of these files. Those that are not listed read any.
_READS = {
    "transformers": ("*tokenizer.json", "tokenizer_config.json", "config.json"),
    "tokenizers": ("*tokenizer.json",),
    "transformers.js": ("*tokenizer.json",),
    "mistral-common": ("*tekken*.json", "*.model", "*.model.*"),
    "llama.cpp": ("*.gguf",),
}


@dataclass(frozen=True, eq=False)
class TokenizerFiles:
    path: str
    # As a reader knows it, such as "3f2a9c1" or "released/chat".
    label: str
    ranks: RankSettings
    load: Callable[[], Source]
    # None for files that are not in the repository, or whose path cannot be followed.
    members: Members | None = None
    # The program that reads them.
    runtime: RuntimeSpec = AUTO
    # The dependency files of the same revision, where it is known which those are.
    dependencies: Dependencies | None = None
    # Set for a whole repository on the Hub, which is known by its name and revision.
    model: HubModel | None = None
    # True if a deploy file fails to name the model. `members` is then that file.
    is_unnamed: bool = False
    # The template that replaces the tokenizer's own.
    override: TokenizerFiles | None = None

    @cached_property
    def source(self) -> Source:
        if self.override is None:
            return self.load()
        if self.override.only is None:
            fix = "Correct `chat_template` in the manifest, or `git add` the file."
            raise NoTokenizer("There is no such chat template.", fix, self.override.path)
        return replace(self.load(), chat_template=self.override.source.files[self.override.only])

    @property
    def by_name(self) -> Mapping[str, Member]:
        return self.members.by_name if self.members else {}

    @property
    def real_paths(self) -> set[str]:
        return {member.real_path for member in self.by_name.values()}

    @property
    def only(self) -> str | None:
        return self.members.only if self.members else None

    @property
    def is_template(self) -> bool:
        return is_template_name(self.only or "")

    @property
    def is_empty(self) -> bool:
        return self.members is not None and not self.by_name and not self.is_unnamed

    @cached_property
    def holds_tokenizer(self) -> bool:
        """Files that cannot be read may be one, so they count, and comparing them then reports why."""
        if self.override:
            return replace(self, override=None).holds_tokenizer
        try:
            return not self.is_empty and inventory.holds_tokenizer(self.source)
        except TokcompatError as error:
            return not isinstance(error, (NoTokenizer, NotOnHub))

    def without_missing_override(self) -> TokenizerFiles:
        return replace(self, override=None) if self.override and self.override.is_empty else self

    @cached_property
    def vocabularies(self) -> tuple[str, ...]:
        with suppress(TokcompatError):
            return inventory.vocabulary_files(self.source)
        return ()

    @property
    def needs_download(self) -> bool:
        return any(file.remote and (self.only or is_usual_member(name)) for name, file in self.source.files.items())

    def differing(self, other: TokenizerFiles) -> set[str]:
        if self.members and other.members:
            return differing(self.members, other.members)
        return self.by_name.keys() | other.by_name.keys()

    def same_as(self, other: TokenizerFiles) -> bool:
        """True only where object ids prove it. A file that is no part of the tokenizer may differ."""
        if self.ranks != other.ranks or not _same_override(self.override, other.override):
            return False
        if self.members is None or other.members is None:
            return self.model is not None and self.model == other.model
        if (self.is_unnamed or other.is_unnamed) and self.path != other.path:
            return False
        names = self.differing(other)
        if not names:
            return True
        if self.only or other.only or any(map(is_usual_member, names)):
            return False
        with suppress(TokcompatError):
            weights = {name for name in names if name.endswith(".safetensors")}
            if weights and embedding.has_same_rows(self.source, other.source):
                names -= weights
            return not self._reads_any(names) and not other._reads_any(names)
        return False

    def is_read_by(self, spec: RuntimeSpec) -> bool:
        """By names alone. A model on the Hub is taken to have the usual format, and a template is run with one."""
        names = list(self.by_name) if self.members and not self.is_template else ["tokenizer.json"]
        if any(name.endswith(".gguf") for name in names):
            # A folder of GGUF files often keeps the original's config.json beside them.
            names = [name for name in names if name != "config.json"]
        return spec.name not in _READS or any(fnmatch(name, each) for name in names for each in _READS[spec.name])

    def without(self, names: Container[str]) -> TokenizerFiles:
        rest = {name: member for name, member in self.by_name.items() if name not in names}
        load = partial(self._narrowed, lambda name: name not in names)
        return replace(self, load=load, members=self.members and self.members._replace(by_name=rest))

    def _reads_any(self, names: set[str]) -> bool:
        # Only these, and what decides whether custom code is loaded: looking at the rest could mean a download.
        source = self._narrowed(lambda name: name in names or name == "tokenizer_config.json" or name.endswith(".py"))
        return not names.isdisjoint(inventory.tokenizer_files(source))

    def _narrowed(self, keep: Callable[[str], bool]) -> Source:
        return replace(self.source, files={name: file for name, file in self.source.files.items() if keep(name)})


def moves_between(old: TokenizerFiles, new: TokenizerFiles) -> Moves:
    """With those upgrades alone that read both sides."""
    if old.dependencies is None or new.dependencies is None:
        return Moves()
    found = moves(old.dependencies, new.dependencies)
    return found._replace(
        upgrades=[each for each in found.upgrades if old.is_read_by(each.old) and new.is_read_by(each.new)]
    )


def _same_override(one: TokenizerFiles | None, other: TokenizerFiles | None) -> bool:
    return one.same_as(other) if one and other else one is other


def files_at(
    snapshot: Snapshot, path: str, ranks: RankSettings | None = None, label: str | None = None
) -> TokenizerFiles:
    found = None
    # Loading raises this again, at a point where it is known whose fault it is.
    with suppress(BrokenFile):
        found = members(snapshot, path)
    load = partial(from_snapshot, snapshot, path, ranks)
    return TokenizerFiles(path, label or snapshot.revision or path, ranks or RankSettings(), load, found)
