"""What a tokenizer promises to the weights, whatever format it came in."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, compress, repeat, starmap, zip_longest
from operator import add, eq, ne
from typing import Literal, NamedTuple

from tokcompat.core.errors import Unavailable
from tokcompat.core.json_types import Json, JsonObject
from tokcompat.core.limits import MIB
from tokcompat.core.runtime_spec import TRAITS, Traits, release_numbers
from tokcompat.core.source import Adapter, Source

_ABSENT = -(2**63)


# RankedBPE joins the pair whose result has the lowest ID, and ScoredBPE the one whose result has the highest score.
Algorithm = Literal["BPE", "RankedBPE", "ScoredBPE", "Unigram", "WordPiece", "WordLevel"]
Pair = tuple[str, str]

ROLES = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")
# The class of transformers 5 that runs a tokenizer.json as it is, and a name for it that every release knows.
GENERIC_CLASS = "TokenizersBackend"
GENERIC_IN_ANY_RELEASE = "PreTrainedTokenizerFast"


@dataclass(frozen=True)
class IdChanges:
    moved: Mapping[str, tuple[int, int]]
    gone: Mapping[str, int]
    fresh: Mapping[str, int]

    def __bool__(self) -> bool:
        return bool(self.moved or self.gone or self.fresh)

    @cached_property
    def new_id_of(self) -> Mapping[int, int]:
        """The new ID for each old one that moved."""
        return dict(self.moved.values())


class Numbering:
    def __init__(self, ids: Mapping[str, int]) -> None:
        self.ids = ids
        self._extended: dict[tuple[tuple[str, int], ...], Numbering] = {}
        self._changes: dict[Numbering, IdChanges] = {}
        self._rescored: dict[tuple[Numbering, int, int], tuple[list[int], object]] = {}

    @cached_property
    def tokens(self) -> Mapping[int, str]:
        return dict(zip(self.ids.values(), self.ids, strict=True))

    def extended(self, added: Mapping[str, int]) -> Numbering:
        if not added:
            return self
        key = tuple(added.items())
        if key not in self._extended:
            self._extended[key] = Numbering({**self.ids, **added})
        return self._extended[key]

    def changes_to(self, other: Numbering) -> IdChanges:
        if other is self:
            return IdChanges({}, {}, {})
        if other not in self._changes:
            self._changes[other] = id_changes(self.ids, other.ids)
        return self._changes[other]

    def rescored(self, other: Numbering, before: Sequence[object], after: Sequence[object]) -> list[int]:
        """Our IDs whose score is another in `after`, wherever their token has moved to."""
        if not self.changes_to(other).moved and before == after:
            return []
        if (key := (other, id(before), id(after))) not in self._rescored:
            ids = range(len(before))
            new_ids = map(self.changes_to(other).new_id_of.get, ids, ids)
            padded = [*after, *repeat(None, len(before) - len(after))]
            # The scores are kept, so that no other list gets their id().
            self._rescored[key] = (
                list(compress(ids, map(ne, before, map(padded.__getitem__, new_ids)))),
                (before, after),
            )
        return self._rescored[key][0]


def id_changes(before: Mapping[str, int], after: Mapping[str, int]) -> IdChanges:
    """The tokens that moved, went or came. It has no loops, because a large vocabulary spends most time here."""
    tokens, ids = _out_of_step(before, after)
    # Adding 0 copies each integer. After a shuffle the originals lie scattered in memory, which slows every later pass.
    now = list(map(add, map(after.get, tokens, repeat(_ABSENT)), repeat(0)))
    pairs = zip(tokens, zip(ids, now, strict=True), strict=True)
    moved = dict(compress(pairs, map(ne, ids, now)))
    gone = {token: pair[0] for token, pair in moved.items() if pair[1] == _ABSENT} if _ABSENT in now else {}
    for token in gone:
        del moved[token]
    all_kept = len(before) - len(gone) == len(after)
    suspects = () if all_kept else _out_of_step(after, before)[0]
    return IdChanges(moved, gone, {token: after[token] for token in suspects if token not in before})


def _out_of_step(ours: Mapping[str, int], theirs: Mapping[str, int]) -> tuple[list[str], list[int]]:
    """Our tokens and IDs, but for those that they list in the same place. That is far faster than looking each up."""
    differs = list(map(ne, ours.items(), chain(theirs.items(), repeat(None))))
    return list(compress(ours, differs)), list(compress(ours.values(), differs))


@dataclass(frozen=True)
class Library:
    """What cuts the text, and how it differs from the others in ways that an argument or a search must allow for."""

    name: str
    # It runs stages as tokenizer.json spells them, so one side's can be tried in the other. It also frames pairs.
    has_stages: bool = False
    # Its pieces have types. Only ordinary ones are scored, control pieces are never matched in text, and there is no
    # place for the tokens that another format adds after them.
    has_typed_pieces: bool = False
    # One pattern is its whole pipeline, and it looks each match up whole before it merges.
    has_one_pattern: bool = False


TOKENIZERS = Library("tokenizers", has_stages=True)
SENTENCEPIECE = Library("sentencepiece", has_typed_pieces=True)
TIKTOKEN = Library("tiktoken", has_one_pattern=True)


@dataclass(frozen=True)
class Reader:
    """A program that builds on a library, and obeys a folder's class and configs."""

    name: str
    # Set where the program itself might not give these outputs: how a sentence that quotes them must begin.
    caveat: str | None = None
    # A past release, of which only the settings that it obeys are known.
    is_past: bool = False


class Program(NamedTuple):
    """A real runtime as it was found or installed: its name, its release, and those of the packages pinned with it."""

    name: str
    version: str | None = None
    companions: tuple[tuple[str, str], ...] = ()

    @property
    def traits(self) -> Traits:
        return TRAITS[self.name]

    @property
    def renders(self) -> bool:
        since = self.traits.renders_since
        return since is not None and release_numbers(self.version or "0") >= release_numbers(since)

    def __str__(self) -> str:
        return f"{self.name} {self.version}" if self.version else self.name


class Spot(NamedTuple):
    """A place in a file, named by the keys that lead to it in JSON, or by its line."""

    file: str
    keys: tuple[str | int, ...] = ()
    line: int | None = None


@dataclass(frozen=True)
class Added:
    """A token that stands outside the model's algorithm. `id` is the one that the library assigns."""

    text: str
    id: int
    spot: Spot
    special: bool = False
    lstrip: bool = False
    rstrip: bool = False
    single_word: bool = False
    normalized: bool = False
    control: bool = False
    # False where only code can put the token in a sequence, and its text is cut like any other.
    matched: bool = True
    declared_id: int | None = None

    def unplaced(self) -> Added:
        """The token with its text and flags alone, for comparing two that stand in different places."""
        return replace(self, id=-1, spot=Spot(""), declared_id=None)


@dataclass(frozen=True, eq=False)
class Merges:
    """A BPE merge list. It is parsed only if needed, since equal bytes usually settle the matter."""

    raw: bytes | memoryview
    parse: Callable[[], Iterable[Pair]]
    spot: Callable[[int], Spot]
    _compared: dict[Merges, bool] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def pairs(self) -> list[Pair]:
        return list(self.parse())

    def same_as(self, other: Merges) -> bool:
        if other not in self._compared:
            self._compared[other] = _are_equal(self.raw, other.raw) or self._has_pairs_of(other)
        return self._compared[other]

    def _has_pairs_of(self, other: Merges) -> bool:
        """Keeps none of them. They take several times the file's size, and are not needed again if they are equal."""
        return all(starmap(eq, zip_longest(self.parse(), other.parse())))


def _are_equal(one: bytes | memoryview, other: bytes | memoryview) -> bool:
    """A part at a time: memoryviews compare slowly, and a whole copy is tens of megabytes."""
    parts = (slice(start, start + MIB) for start in range(0, len(one), MIB))
    return len(one) == len(other) and all(bytes(one[part]) == bytes(other[part]) for part in parts)


class ByToken(dict[str, Json]):
    """A value that a file gives for each of its tokens."""


@dataclass(frozen=True, eq=False)
class Contract:
    """One reader's view of a tokenizer."""

    format: str
    library: Library
    file: str
    algorithm: Algorithm
    # In the file's own spelling, except that rank files are spelled in the byte-level alphabet.
    vocab: Mapping[str, int]
    token_spot: Callable[[str], Spot]
    added: tuple[Added, ...] = ()
    merges: Merges | None = None
    # By ID.
    scores: Sequence[float] | None = None
    # The same as the file spells them, where tokenizers parses that spelling itself. Its parser rounds in its own way.
    score_digits: Callable[[], Sequence[str]] = tuple
    # SentencePiece's BYTE and UNUSED pieces, by text.
    piece_types: Mapping[str, str] = field(default_factory=dict)
    # The model's options, and the stages around it, both under their names in tokenizer.json.
    options: JsonObject = field(default_factory=dict)
    stages: JsonObject = field(default_factory=dict)
    # A role that is stated to have no token maps to None; one that is not stated is left out.
    roles: Mapping[str, str | None] = field(default_factory=dict)
    # The tokens that transformers lists as special without a role.
    extra_special: frozenset[str] = frozenset()
    # Parts that the format does not state. A stand-in fills each, so that the contract still runs.
    unknown: frozenset[str] = frozenset()
    # Whatever else the file holds that might matter, to be compared as data.
    extras: JsonObject = field(default_factory=dict)
    # By name, every value of the file that no other field here holds. Decoded only if the file has changed.
    leftovers: Callable[[], JsonObject] = dict
    # A GGUF's whole header. llama.cpp also obeys keys that are not the tokenizer's own.
    metadata: JsonObject = field(default_factory=dict)
    # By name, in a format that holds its own.
    templates: Mapping[str, Template] | None = None
    # Set where the family does not follow from the algorithm.
    family: str | None = None
    # Whose view this is. None for the file as its own library runs it.
    reader: Reader | None = None
    # Set where that very program has the files open and gives the outputs. Any other reader's view is a model.
    run_by: Program | None = None
    # What that reader does around the library.
    upper_case: bool = False
    clean_up: bool = False
    split_special: bool = False
    # All of a tokenizer.json but its model, as written.
    around_model: JsonObject = field(default_factory=dict)
    # The file's bytes, and whether the library can still be given them as they are.
    data: bytes = b""
    verbatim: bool = False
    # By the vocabulary's identity. Copies of a contract share this cache, and most of them its vocabulary.
    numberings: dict[int, Numbering] = field(default_factory=dict, repr=False)

    @property
    def shows_unstated(self) -> bool:
        """Whether its outputs also show the parts in `unknown`, because a real program gives them and no stand-in."""
        return self.run_by is not None

    @property
    def is_modelled(self) -> bool:
        """Whether its outputs come from tokcompat's model of its reader."""
        return bool(self.reader and not self.run_by)

    @property
    def reader_release(self) -> str | None:
        return self.run_by.version if self.run_by else None

    @property
    def reader_label(self) -> str:
        """As reports name it: "tiktoken", "transformers (modelled)" or "transformers 4.57.6"."""
        return f"{self.reader_name} (modelled)" if self.is_modelled else str(self.run_by or self.reader_name)

    @property
    def reader_name(self) -> str:
        return (self.run_by or self.reader or self.library).name

    @cached_property
    def numbering(self) -> Numbering:
        """The IDs of the vocabulary alone."""
        return self.numberings.setdefault(id(self.vocab), Numbering(self.vocab))

    @cached_property
    def added_ids(self) -> Mapping[str, int]:
        """The IDs of the added tokens that the vocabulary does not give."""
        return {token.text: token.id for token in self.added if self.vocab.get(token.text) != token.id}

    @cached_property
    def ids(self) -> Mapping[str, int]:
        """Every token's ID, added ones included."""
        return self.numbering.extended(self.added_ids).ids

    @cached_property
    def tokens(self) -> Mapping[int, str]:
        return self.numbering.extended(self.added_ids).tokens

    @cached_property
    def added_by_text(self) -> Mapping[str, Added]:
        return {token.text: token for token in self.added}

    @cached_property
    def role_ids(self) -> Mapping[str, int]:
        return {role: self.ids[text] for role, text in self.roles.items() if text is not None and text in self.ids}

    def has_merges_of(self, other: Contract) -> bool:
        """Whether the merges that are listed are the same."""
        ours, theirs = self.merges, other.merges
        return ours is theirs or (ours is not None and theirs is not None and ours.same_as(theirs))

    def is_renumbering_of(self, other: Contract) -> bool:
        """Whether the two vocabularies hold the same tokens with the same scores, whatever their IDs."""
        changes = self.numbering.changes_to(other.numbering)
        before, after = self.scores or (), other.scores or ()
        is_same_size = not (changes.gone or changes.fresh) and len(before) == len(after)
        return is_same_size and not (before and self.numbering.rescored(other.numbering, before, after))

    def stage(self, name: str) -> JsonObject:
        """Empty if the stage is absent or malformed."""
        value = self.stages.get(name)
        return value if isinstance(value, Mapping) else {}

    def spot(self, token: str) -> Spot:
        return self.token_spot(token) if token in self.vocab else self.added_by_text[token].spot

    def added_spot(self, token: str) -> Spot:
        return self.added_by_text[token].spot if token in self.added_by_text else self.token_spot(token)

    def edited(self, **changes: Json) -> Contract:
        """A copy with changes. It is in no file, so only its own library can run it."""
        return replace(self, **changes, verbatim=False, run_by=None)


class Template(NamedTuple):
    text: str
    spot: Spot


class Stated(NamedTuple):
    """A value, and where it was read."""

    value: Json
    spot: Spot


@dataclass(frozen=True)
class Embedding:
    """What is known of the matrix that the IDs index. Rows are kept by source: "config" and "weights"."""

    rows: Mapping[str, Stated] = field(default_factory=dict)
    width: int | None = None
    tied: bool = True
    dtype: str | None = None
    # The safetensors files whose header could not be read.
    unread: tuple[str, ...] = ()
    adapter: Adapter | None = None
    adapter_spot: Spot = field(default_factory=lambda: Spot(""))


@dataclass(frozen=True, eq=False)
class FolderLoader:
    """How transformers loads a folder. A lone file has the defaults."""

    # The class that release 5 picks, the one that release 4 picks, and the one that the configs name.
    name: str | None = None
    name_in_v4: str = GENERIC_CLASS
    declared: str | None = None
    # The value of each setting that the folder leaves out.
    defaults: JsonObject = field(default_factory=dict)
    # Whether the folder brings its own code (auto_map), which tokcompat never runs.
    is_custom: bool = False
    # Whether builtin knows the pipeline that the class builds.
    is_modelled: bool = False
    # Whether the class would open the main vocabulary file, and as the format that it is in.
    finds_vocabulary: bool = False
    # The files that the class may not load without, and those whose names may lead it to another vocabulary.
    needed_files: frozenset[str] = frozenset()
    decoys: frozenset[str] = frozenset()

    @property
    def is_generic(self) -> bool:
        return self.name == GENERIC_CLASS


@dataclass(frozen=True, eq=False)
class Bundle:
    """Everything that one source holds."""

    source: Source
    own: Contract
    # The folder with its class and configs applied, by today's reader and by the one before it, where that can load
    # it. A lone file has neither.
    resolved: Contract | None = None
    legacy: Contract | None = None
    # The folder's other vocabulary files, by name.
    companions: Mapping[str, Contract] = field(default_factory=dict)
    # GGUF files that would be among them if their header could be read. Each has the error, if that was tried.
    unread: Mapping[str, Unavailable | None] = field(default_factory=dict)
    loader: FolderLoader = FolderLoader()
    # The tokenizer's settings after precedence between side files, without class defaults.
    settings: Mapping[str, Stated] = field(default_factory=dict)
    # By name. None where the source cannot hold any.
    templates: Mapping[str, Template] | None = None
    # Keys such as eos_token_id, as generation obeys them.
    model_ids: Mapping[str, Stated] = field(default_factory=dict)
    embedding: Embedding = Embedding()
    # Side files as parsed, and files that can only be compared as bytes, such as custom code.
    side_files: Mapping[str, JsonObject] = field(default_factory=dict)
    opaque: Mapping[str, bytes] = field(default_factory=dict)
    # The configs of processors and of sentence-transformers, as parsed.
    configs: JsonObject = field(default_factory=dict)

    # Texts at which a Modelfile ends generation.
    stop_strings: tuple[Stated, ...] = ()

    # The runtime that was named for this side. What it makes of the files is all that counts.
    runtime: Program | None = None
    # For a chat template that stands alone: the tokenizer that its runtime has open to render it with.
    rendered_with: Bundle | None = None
    # Keys of `settings` whose whole effect shows in `resolved` and its outputs, and keys that its runtime never reads.
    shown_settings: frozenset[str] = frozenset()
    unread_settings: frozenset[str] = frozenset()

    @property
    def has_one_reader(self) -> bool:
        """Whether a named runtime gives `resolved`, so that no other reader of the files counts."""
        return bool(self.runtime and self.resolved and self.resolved.run_by)

    @property
    def runtime_name(self) -> str:
        """The runtime that gives the outputs of `effective`, with its release."""
        return str(self.runtime or self.effective.run_by or "builtin")

    @property
    def rendered_by(self) -> Program | None:
        """The program that renders the templates, where builtin does not."""
        return self.runtime if self.runtime and self.runtime.renders else None

    @property
    def tokenizer_class(self) -> str | None:
        return self.loader.name

    @property
    def has_known_pipeline(self) -> bool:
        """Whether the outputs of `effective` show all that the folder's class does."""
        return self.effective.shows_unstated or self.loader.is_modelled

    @property
    def has_unmodelled_class(self) -> bool:
        """Whether transformers has a class of its own for the folder, and `resolved` only guesses what it builds."""
        view = self.resolved
        is_guess = view and view.reader and view.reader.caveat and view.format != "GGUF"
        return bool(is_guess and self.side_files and not self.loader.is_generic and not self.loader.is_custom)

    @property
    def effective(self) -> Contract:
        """The view that most users get."""
        return self.resolved if self.resolved and (self.side_files or self.resolved.run_by) else self.own

    @property
    def contracts(self) -> list[Contract]:
        return [each for each in (self.own, self.resolved, self.legacy, *self.companions.values()) if each]

    def setting(self, key: str, default: Json = None) -> Json:
        return self.settings[key].value if key in self.settings else default

    def path_of(self, contract: Contract) -> str:
        return self.source.files[contract.file].path

    @property
    def template_variables(self) -> dict[str, str]:
        return {f"{role}_token": text for role, text in self.effective.roles.items() if text is not None}
