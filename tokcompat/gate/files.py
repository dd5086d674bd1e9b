"""An entry's files at one revision: its tokenizer, its baseline and its corpus. They are opened only when needed."""

from __future__ import annotations

import posixpath
from collections import deque
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from itertools import starmap
from pathlib import Path, PurePosixPath

from tokcompat.core.errors import BrokenFile, NoTokenizer, NotOnHub, TokcompatError
from tokcompat.core.names import is_template_name, is_the_models, is_usual_member
from tokcompat.core.runtime_spec import AUTO, RuntimeSpec
from tokcompat.core.source import File, RankSettings, Source
from tokcompat.formats import embedding, inventory
from tokcompat.gate.change import Change
from tokcompat.gate.configs import Configured, Place, configured
from tokcompat.gate.dependencies import Dependencies, Moves, moves
from tokcompat.manifest.contents import Entry, Manifest, Pin
from tokcompat.manifest.paths import HubFrom, HubModel, flaw, model_at, normal
from tokcompat.sources.git import Repository
from tokcompat.sources.history import find_commit, is_ancestor, is_full_id, is_id, is_tag, short
from tokcompat.sources.members import Member, Members, differing, files_under, followed, members
from tokcompat.sources.snapshot import Disk, Snapshot, join
from tokcompat.sources.spec import in_repository
from tokcompat.sources.tracked import file_at, from_snapshot

# Entries usually share a pin, so each is looked for once.
_commit = lru_cache(find_commit)
_snapshot = lru_cache(Snapshot)
_is_tag = lru_cache(is_tag)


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
    # Set for any files on the Hub.
    hub_revision: str | None = None
    # True if a deploy file fails to name the model. `members` is then that file.
    is_unnamed: bool = False
    # The template that replaces the tokenizer's own.
    override: TokenizerFiles | None = None
    # The config that makes the tokenizer of these files, and the model that it pairs them with, if that is another.
    config: Configured | None = None
    paired_with: TokenizerFiles | None = None
    chat_tokenizer: TokenizerFiles | None = None

    @cached_property
    def source(self) -> Source:
        source = replace(self.load(), setup=self.config.setup if self.config else None)
        if self.chat_tokenizer:
            source = replace(source, chat_tokenizer=self.chat_tokenizer.source)
        if self.paired_with:
            own = {name: file for name, file in source.files.items() if not is_the_models(name)}
            theirs = {name: file for name, file in self.paired_with.source.files.items() if is_the_models(name)}
            source = replace(source, files=own | theirs)
        if self.override is None:
            return source
        if self.override.only is None:
            fix = "Correct `chat_template` in the manifest, or `git add` the file."
            raise NoTokenizer("There is no such chat template.", fix, self.override.path)
        return replace(source, chat_template=self.override.source.files[self.override.only])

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
        parts = zip(*((each.override, each.paired_with, each.chat_tokenizer) for each in (self, other)), strict=True)
        if self.ranks != other.ranks or _edits(self) != _edits(other) or not all(starmap(_are_same, parts)):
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
        """By names alone. A model on the Hub is taken to have the usual format, and a template is run with any."""
        names = list(self.by_name) if self.members and not self.is_template else ["tokenizer.json"]
        names += ["model.gguf"] * self.is_template
        if any(name.endswith(".gguf") for name in names):
            # A folder of GGUF files often keeps the original's config.json beside them.
            names = [name for name in names if name != "config.json"]
        return spec.reads_any(names)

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


def _edits(files: TokenizerFiles) -> object:
    return files.config.setup.effect if files.config and any(files.config.setup.effect) else None


def _are_same(one: TokenizerFiles | None, other: TokenizerFiles | None) -> bool:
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


def files_of(snapshot: Snapshot, entry: Entry | Pin, label: str | None = None, offline: bool = False) -> TokenizerFiles:
    """Nothing is asked of the Hub until the files are loaded."""
    if entry.hub_from:
        files = _deployed_files(snapshot, entry.hub_from, entry.ranks, offline)
    elif model := model_at(entry.path):
        files = hub_files(model, entry.ranks, offline)
    else:
        files = files_at(snapshot, entry.path, entry.ranks, label)
    return replace(files, override=files_at(snapshot, entry.chat_template)) if entry.chat_template else files


def hub_files(model: HubModel, ranks: RankSettings, offline: bool) -> TokenizerFiles:
    revision = model.revision or "main"
    label = f"{model.name}@{short(revision)}"
    return TokenizerFiles(
        str(model), label, ranks, partial(_whole_model, model, ranks, offline), model=model, hub_revision=revision
    )


def _whole_model(model: HubModel, ranks: RankSettings, offline: bool) -> Source:
    from tokcompat.sources.hub import from_hub

    return replace(from_hub(model.name, model.revision, offline=offline), ranks=ranks)


def _deployed_files(snapshot: Snapshot, keys: HubFrom, ranks: RankSettings, offline: bool) -> TokenizerFiles:
    def at(place: Place) -> TokenizerFiles:
        return files_at(snapshot, place, ranks) if isinstance(place, str) else hub_files(place, ranks, offline)

    with suppress(NoTokenizer):
        config = configured(snapshot, keys)
        override = files_at(snapshot, config.template) if config.template else None
        model = at(config.model) if config.tokenizer else None
        files = replace(at(config.tokenizer or config.model), override=override, config=config, paired_with=model)
        return replace(files, chat_tokenizer=at(config.chat_tokenizer) if config.chat_tokenizer else None)

    def load() -> Source:
        # This raises again, at a point where it is known whose fault it is.
        return at(configured(snapshot, keys).model).source

    # With the deploy file standing for the model, any edit to it counts as a change, and nothing else does.
    return replace(files_at(snapshot, keys.file, ranks), path=str(keys), load=load, is_unnamed=True)


def folder_in(snapshot: Snapshot, path: str) -> Source | None:
    return None if flaw(path) or not snapshot.resolve(normal(path)) else files_at(snapshot, normal(path)).source


def config_source(spec: str, offline: bool) -> Source:
    """The tokenizer that a config on the command line makes. The paths in it are read as its program would."""
    snapshot, path = in_repository(spec) if spec.startswith("git:") else (Disk(Path(spec).parent), normal(spec))
    source = _deployed_files(snapshot, HubFrom(path), RankSettings(), offline).source
    return replace(source, label=f"{path} at {snapshot.revision}" if snapshot.revision else path)


def pinned_files(pin: Pin, entry: TokenizerFiles, holder: Snapshot, offline: bool = False) -> TokenizerFiles:
    """`holder` is where a `dir` is read. An entry that is one file is compared with the file of that name."""
    if pin.kind == "hub":
        whole = hub_files(HubModel(pin.name, pin.revision), pin.ranks, offline)
        is_whole = pin.path == "." and not entry.only
        return whole if is_whole else replace(whole, load=lambda: _from_hub(pin, entry, offline), model=None)
    snapshot, label = pinned_snapshot(pin, holder), short(pin.name) if pin.kind == "git" else pin.name
    files = files_of(snapshot, pin, label, offline)
    if entry.only and not files.only and entry.only in files.by_name:
        files = files_of(snapshot, replace(pin, path=join(pin.path, entry.only)), label)
    # An override that is only the entry's may be younger than the pin.
    return files if pin.states_path else files.without_missing_override()


def pinned_snapshot(pin: Pin, holder: Snapshot) -> Snapshot:
    return _snapshot(holder.repository, _commit(holder.repository, pin.name)) if pin.kind == "git" else holder


def can_move(repository: Repository, pin: Pin, entry_path: str) -> bool:
    if pin.kind == "hub":
        return not is_full_id(pin.revision or "")
    if pin.kind == "dir":
        return pin.path == entry_path
    if (model := model_at(pin.path)) and not is_full_id(model.revision or ""):
        return True
    is_commit_id = is_id(pin.name) and _commit(repository, pin.name).startswith(pin.name.lower())
    return not is_commit_id and not _is_tag(repository, pin.name)


def is_unmerged(pin: Pin, target: Snapshot) -> bool:
    commit = _commit(target.repository, pin.name) if pin.kind == "git" else target.commit
    return commit != target.commit and not is_ancestor(target.repository, commit or "", target.commit or "")


def _from_hub(pin: Pin, entry: TokenizerFiles, offline: bool) -> Source:
    from tokcompat.sources.hub import from_hub

    source = from_hub(pin.name, pin.revision, pin.path, offline)
    if not source.files and pin.path == entry.path:
        # A `path` that merely repeats the entry's says nothing about the Hub repository's layout.
        pin = replace(pin, path=".")
        source = from_hub(pin.name, pin.revision, offline=offline)
    if entry.only and not source.only and entry.only in source.files:
        source = from_hub(pin.name, pin.revision, posixpath.normpath(join(pin.path, entry.only)), offline)
    return replace(source, ranks=pin.ranks)


def corpus_files(snapshot: Snapshot, entry: Entry, manifest: Manifest) -> tuple[File, ...]:
    """A glob that matches nothing is an error: a limit on token growth would otherwise go unchecked."""
    files: dict[str, File] = {}
    for index, pattern in enumerate(entry.corpus):
        paths = sorted(_corpus_paths(snapshot, pattern))
        found = {path: file for path in paths if (file := file_at(snapshot, path))}
        if not found:
            place = manifest.locate("tokenizers", entry.name, "corpus", index)
            cause = f"The corpus `{pattern}` of {entry.name} matches no file."
            error = BrokenFile(cause, "Correct it, or commit the files.", place.path, place.line, place.column)
            raise error.but(revision=snapshot.revision)
        files |= found
    return tuple(files.values())


def edits_corpus(change: Change, patterns: Sequence[str]) -> bool:
    def items(snapshot: Snapshot) -> object:
        with suppress(BrokenFile):
            return {path: followed(snapshot, path) for pattern in patterns for path in _corpus_paths(snapshot, pattern)}
        return None

    return items(change.target) != items(change.candidate)


def require_readable_corpus(change: Change, corpus: Sequence[File], field: str | None) -> None:
    """A bad line that was merged would stop the next change to the tokenizer."""
    from tokcompat.formats.corpus import records

    for file in corpus:
        if change.target.resolve(file.path) != change.candidate.resolve(file.path):
            deque(records(file, field), maxlen=0)


def _corpus_paths(snapshot: Snapshot, pattern: str) -> list[str]:
    from wcmatch import glob

    # The part that exists means itself, even with brackets in its name.
    whole = PurePosixPath(pattern)
    start = next(path for path in (whole, *whole.parents) if snapshot.resolve(str(path)))
    paths = [str(start), *files_under(snapshot, str(start))]
    if "**" not in whole.parts:
        # As in a shell, `*` goes through a link to a folder and `**` does not.
        paths += [behind for path in paths[1:] for behind in files_under(snapshot, path)]
    wanted = glob.escape(str(start), unix=True) / whole.relative_to(start)
    # A folder that is named stands for the files in it.
    is_named = start == whole or not glob.is_magic(whole.name)
    patterns = [str(wanted), str(wanted / "*")] if is_named else [str(wanted)]
    return glob.globfilter(paths, patterns, flags=glob.GLOBSTAR | glob.FORCEUNIX)
