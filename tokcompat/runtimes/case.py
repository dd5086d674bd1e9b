"""Two tokenizers side by side, in each of the ways that their readers see them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

from tokcompat.core.contract import Bundle, Contract, IdChanges, Spot, id_changes
from tokcompat.core.fingerprints import KeyChanged
from tokcompat.core.json_types import Json, JsonObject
from tokcompat.core.options import Options
from tokcompat.formats import ranks
from tokcompat.formats.canonical import pipeline
from tokcompat.formats.canonical.pipeline import is_byte_level
from tokcompat.formats.canonical.spelling import speller
from tokcompat.formats.gguf import as_meant, has_known_pattern
from tokcompat.formats.side_files import CONFIG
from tokcompat.runtimes.interface import ConfigReading, Encoded, Engine, Text
from tokcompat.runtimes.pool import Pool
from tokcompat.runtimes.transformers_model import config_readings, refusals

Output = TypeVar("Output")

_STAGES_OF = {
    "normalizer": ("version", "normalizer"),
    "pre_tokenizer": ("version", "pre_tokenizer", "piece_normalizer"),
    "decoder": ("decoder",),
}
CUTTING_PARTS = frozenset({"normalizer", "pre_tokenizer", "options", "merges"})


@dataclass(frozen=True, eq=False)
class View:
    """The old and the new tokenizer as one reader sees them."""

    old: Contract
    new: Contract

    @cached_property
    def tokens(self) -> TokenDiff:
        return diff_tokens(self.old, self.new)

    @cached_property
    def same_merges(self) -> bool:
        return self.old.has_merges_of(self.new)

    @property
    def across(self) -> bool:
        """Whether the two are so unlike that their stages cannot be compared one by one."""
        return self.old.library != self.new.library or (self.old.format == "GGUF") != (self.new.format == "GGUF")

    @property
    def same_format(self) -> bool:
        """Both versions of tokenizer.json count as one format."""
        return self.old.format.removesuffix(" 2.0") == self.new.format.removesuffix(" 2.0")

    def states(self, part: str) -> bool:
        # Two GGUF files have the same stand-ins unless their own keys differ.
        alike = self.old.format == self.new.format == "GGUF" and not self.shows_unstated
        return part not in self.old.unknown | self.new.unknown or alike

    @property
    def can_run(self) -> bool:
        """False for a view that only says what a past release takes from the settings. It can give no witness."""
        return not (self.new.reader and self.new.reader.is_past)

    @property
    def same_reader(self) -> bool:
        return self.old.reader_name == self.new.reader_name

    @property
    def same_program(self) -> bool:
        """Whether one release of one runtime gives the outputs of both sides."""
        return self.old.run_by == self.new.run_by

    @property
    def shows_unstated(self) -> bool:
        """Whether the outputs of either side also show the parts that its files do not state."""
        return self.old.shows_unstated or self.new.shows_unstated


@dataclass(frozen=True, eq=False)
class Case:
    old: Bundle
    new: Bundle
    options: Options
    pool: Pool

    @property
    def has_one_reader(self) -> bool:
        return self.old.has_one_reader or self.new.has_one_reader

    @cached_property
    def own(self) -> View:
        """Each file as its own library runs it, or as the side's named runtime does."""
        if self.has_one_reader:
            return View(self.old.effective, self.new.effective)
        old, new = self.old.own, self.new.own
        if old.library != new.library:
            old, new = _as_numbered_by_class(self.old), _as_numbered_by_class(self.new)
        return aligned(old, new)

    @cached_property
    def resolved(self) -> View | None:
        """Both folders as transformers 5 resolves them. Without side files, a folder in another format says nothing."""
        old, new = self.old, self.new
        configured = bool(old.side_files) + bool(new.side_files)
        if old.resolved and new.resolved and configured >= (1 if old.own.format == new.own.format else 2):
            return self.own if self.has_one_reader else aligned(old.resolved, new.resolved)
        return None

    @cached_property
    def views(self) -> tuple[View, ...]:
        if self.resolved is None or self.has_one_reader:
            return (self.own,)
        old, new = self.old.legacy, self.new.legacy
        older = [aligned(old, new)] if old and new else []
        return self.own, self.resolved, *older

    @cached_property
    def changed_variables(self) -> list[KeyChanged]:
        """Of those that the sides' servers pass to their templates."""
        old, new = map(self.pool.variables_of, (self.old, self.new))
        return [
            KeyChanged(name, old.get(name), new.get(name))
            for name in sorted({*old, *new})
            if old.get(name) != new.get(name)
        ]

    def encode(self, view: View, texts: Sequence[str], framed: bool = False) -> list[tuple[Encoded, Encoded]]:
        return self.outputs(view, lambda engine: engine.encode(texts, framed))

    def decode(self, view: View, sequences: Sequence[Sequence[int]], skip_special: bool) -> list[tuple[Text, Text]]:
        return self.outputs(view, lambda engine: engine.decode(sequences, skip_special))

    def outputs(self, view: View, call: Callable[[Engine], list[Output]]) -> list[tuple[Output, Output]]:
        """For each input of the call, the old side's output and the new side's."""
        answers = self.pool.at_once(call, list(dict.fromkeys(self.engines_of(view))))
        return list(zip(answers[0], answers[-1], strict=True))

    def engines_of(self, view: View) -> tuple[Engine, Engine]:
        return self.pool.engine(view.old), self.pool.engine(view.new)

    def changed_settings(self, keys: Iterable[str]) -> list[tuple[str, Json, Json]]:
        before, after = ({key: stated.value for key, stated in side.settings.items()} for side in (self.old, self.new))
        return [(key, before.get(key), after.get(key)) for key in keys if before.get(key) != after.get(key)]

    def config_readings(self) -> Iterator[ConfigReading]:
        """What each reader of the configs around the tokenizer finds on the two sides."""
        return config_readings.readings(self.old, self.new)

    def configs_left_out(self) -> list[str]:
        """The configs that only one side has, where that is not taken for a change."""
        return config_readings.left_out(self.old, self.new)

    def reject_new_refusals(self) -> None:
        """Raises BrokenFile for a value that transformers fails on, unless it failed on the old side's too."""
        refusals.reject_new_refusals(self.old, self.new)

    def setting_spot(self, key: str) -> Spot:
        return setting_spot(self.new, key)

    def progress(self, step: str) -> None:
        if self.options.progress:
            self.options.progress(step)


def setting_spot(side: Bundle, key: str) -> Spot:
    """Where the side states a setting, or else the file in which it would."""
    if key in side.settings:
        return side.settings[key].spot
    return Spot(CONFIG if CONFIG in side.source.files else side.own.file)


def aligned(old: Contract, new: Contract) -> View:
    """The view of two contracts. Each borrows the parts that it does not state, so that those show no difference."""
    if old.run_by or new.run_by:
        return View(old, new)
    if old.format == new.format == "GGUF":
        return _by_names(old, new)
    new = _borrowing(new, old, new.unknown)
    return View(_borrowing(old, new, old.unknown - new.unknown), new)


def is_unchanged(old: Contract, new: Contract) -> bool:
    return (
        bool(old.data)
        and old.data == new.data
        and View(old, new).same_merges
        and old.stages == new.stages
        and old.added == new.added
    )


def with_stages_of(base: Contract, donor: Contract, parts: Iterable[str]) -> Contract:
    stages = {stage: donor.stages.get(stage) for part in parts for stage in _STAGES_OF[part]}
    options: JsonObject = base.options
    if "pre_tokenizer" in stages and base.library.has_stages:
        options = {key: value for key, value in options.items() if key != "byte_level"}
        options = {**options, "byte_level": donor.options["byte_level"]} if "byte_level" in donor.options else options
    if stages.get("version", base.stages.get("version")) != base.stages.get("version"):
        # The two versions of tokenizer.json spell the post-processor differently.
        stages["post_processor"] = donor.stages.get("post_processor")
    return base.edited(stages={**base.stages, **stages}, options=options)


def can_lend(borrower: Contract, lender: Contract) -> bool:
    if borrower.library.has_one_pattern:
        return lone_pattern(lender) is not None
    return borrower.library == lender.library and borrower.algorithm[-3:] == lender.algorithm[-3:]


def _by_names(old: Contract, new: Contract) -> View:
    """The view of two GGUF files. If one names a pattern that is not known, both run with the other's."""
    if not old.algorithm == new.algorithm == "BPE" or (has_known_pattern(old) and has_known_pattern(new)):
        return View(old, new)
    donor = new if has_known_pattern(new) else old
    return View(
        *(replace(with_stages_of(side, donor, ["pre_tokenizer"]), options=donor.options) for side in (old, new))
    )


def _names_another_pattern(gguf: Contract, other: Contract) -> bool:
    comparable = has_known_pattern(gguf) and "pre_tokenizer" not in other.unknown
    return comparable and pipeline.pre_tokenizer(as_meant(gguf)) != pipeline.pre_tokenizer(other)


def _borrowing(borrower: Contract, lender: Contract, parts: frozenset[str]) -> Contract:
    if not parts & CUTTING_PARTS or not can_lend(borrower, lender) or _names_another_pattern(borrower, lender):
        return borrower
    if borrower.library.has_one_pattern:
        stages = ranks.stages(lone_pattern(lender) or "")
        return borrower if stages == borrower.stages else borrower.edited(stages=stages)
    borrower = with_stages_of(borrower, lender, parts & _STAGES_OF.keys())
    if "options" in parts and lender.options.get("unk_token") in (
        None,
        *borrower.vocab.keys() & {lender.options.get("unk_token")},
    ):
        by_name = {"ignore_merges": borrower.options["ignore_merges"]} if has_known_pattern(borrower) else {}
        borrower = replace(borrower, options={**lender.options, **by_name})
    return borrower


def lone_pattern(contract: Contract) -> str | None:
    steps = pipeline.pre_tokenizer(contract)
    if [step["type"] for step in steps] != ["Split", "ByteLevel"]:
        return None
    pattern = steps[0]["pattern"].get("Regex") if isinstance(steps[0]["pattern"], dict) else None
    return pattern if isinstance(pattern, str) else None


def _as_numbered_by_class(bundle: Bundle) -> Contract:
    """The contract with the IDs that the weights saw. XLM-R's class shifts its SentencePiece model's own IDs."""
    shifted = bundle.own.library.has_typed_pieces and bundle.tokenizer_class == "XLMRobertaTokenizer"
    return bundle.effective if shifted else bundle.own


@dataclass(frozen=True)
class TokenDiff(IdChanges):
    """Tokens that both sides have go by the new side's spelling."""

    def follow(self, id: Json) -> Json:
        return self.new_id_of.get(id, id) if isinstance(id, int) else id

    def cut_differently(self, old: Encoded, new: Encoded) -> bool:
        """Whether two encodings of a text differ for a reason other than this diff. Either may be a refusal."""
        if isinstance(old, dict) or isinstance(new, dict):
            return isinstance(old, dict) != isinstance(new, dict)
        if (old if not self.moved else [self.follow(id) for id in old]) == new:
            return False
        return self.gone_ids.isdisjoint(old) and self._fresh_ids.isdisjoint(new)

    @cached_property
    def gone_ids(self) -> frozenset[int]:
        return frozenset(self.gone.values())

    @cached_property
    def _fresh_ids(self) -> frozenset[int]:
        return frozenset(self.fresh.values())


def diff_tokens(old: Contract, new: Contract) -> TokenDiff:
    before, added = respelled_ids(old, new), [*old.added_ids, *new.added_ids]
    if before is old.ids and all(side.vocab.keys().isdisjoint(added) for side in (old, new)):
        # Views differ in their added tokens, and have the comparison of the vocabularies in common.
        in_vocab, beyond = old.numbering.changes_to(new.numbering), id_changes(old.added_ids, new.added_ids)
        moved = {**in_vocab.moved, **beyond.moved} if beyond.moved else in_vocab.moved
        changes = IdChanges(moved, {**in_vocab.gone, **beyond.gone}, {**in_vocab.fresh, **beyond.fresh})
    else:
        changes = id_changes(before, new.ids)
    return TokenDiff(changes.moved, _stated(changes.gone, old, new), _stated(changes.fresh, new, old))


def respelled_ids(old: Contract, new: Contract) -> Mapping[str, int]:
    """The old IDs, under the new side's spelling of each token where the two spell bytes differently."""
    if old.vocab is new.vocab or is_byte_level(old) == is_byte_level(new):
        return old.ids
    spell_old, spell_new = speller(old), speller(new)
    by_bytes = {spell_new(token): token for token in new.vocab}
    respelled = {by_bytes.get(spell_old(token), token): id for token, id in old.ids.items()}
    # If only the pipeline was swapped, the vocabulary is still spelled as it was.
    return max(old.ids, respelled, key=lambda ids: len(ids.keys() & new.ids.keys()))


def states_added_tokens(contract: Contract, other: Contract) -> bool:
    """Whether it lists its added tokens. SentencePiece cannot list those that another format adds after its own."""
    return "added" not in contract.unknown and (not contract.library.has_typed_pieces or other.library.has_typed_pieces)


def _stated(tokens: Mapping[str, int], holder: Contract, other: Contract) -> Mapping[str, int]:
    """The tokens less the added ones that the other side has no way to list, since unknown is not absent."""
    if not tokens or states_added_tokens(other, holder):
        return tokens
    return {token: id for token, id in tokens.items() if token not in holder.added_by_text or id in other.tokens}
