"""What a change costs on the built-in samples and the user's corpus."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, compress, groupby
from operator import lt, ne
from typing import NamedTuple

from tokcompat.core.contract import Bundle
from tokcompat.core.findings import Witness
from tokcompat.core.measures import EmbeddingCost, Impact, ImpactRow, Usage
from tokcompat.core.phrasing import counted
from tokcompat.formats.corpus import Conversation
from tokcompat.impact import metering
from tokcompat.impact.metering import Meter, Reading
from tokcompat.runtimes.case import Case, View

# As config.json and safetensors name them. Anything else is counted as float32.
_BYTES_A_VALUE = {"bfloat16": 2, "float16": 2, "float64": 8, "BF16": 2, "F16": 2, "F64": 8, "F8_E4M3": 1, "I8": 1}


class _Gap(NamedTuple):
    """A way in which a text could not be measured as it is."""

    noun: str
    fate: str


@dataclass
class Tally:
    """Running totals for one set of texts."""

    name: str
    built_in: bool
    old: Usage = field(default_factory=Usage)
    new: Usage = field(default_factory=Usage)
    changed: int = 0
    newly_too_long: int = 0
    # Tokens in the main content of every record, with none left out.
    old_main: int = 0
    new_main: int = 0
    gaps: Counter[_Gap] = field(default_factory=Counter)
    first_of_gap: dict[_Gap, str] = field(default_factory=dict)

    def add(self, meters: tuple[Meter, Meter], old: Reading, new: Reading) -> None:
        is_main = [record.main for record in old.records]
        self.old_main += sum(map(len, filter(None, compress(old.ids, is_main))))
        self.new_main += sum(map(len, filter(None, compress(new.ids, is_main))))
        self._note_gaps(old, new, has_template=any(meter.bundle.templates for meter in meters))
        comparable = _fail_alike(old, new)
        if left_out := comparable.count(False):
            old, new = old.only(comparable), new.only(comparable)
        self.old = metering.total(replace(self.old, texts=self.old.texts + left_out), meters[0], old)
        self.new = metering.total(replace(self.new, texts=self.new.texts + left_out), meters[1], new)
        self.changed += left_out + sum(map(ne, old.ids, new.ids))
        self.newly_too_long += sum(map(lt, old.too_long, new.too_long))

    def _note_gaps(self, old: Reading, new: Reading, has_template: bool) -> None:
        rows = zip(old.records, old.failures, new.failures, old.unrendered, strict=True)
        for record, before, after, unrendered in rows:
            if before or after or (unrendered and has_template):
                gap = _gap(bool(before), bool(after), unrendered)
                self.gaps[gap] += 1
                reason = after or before or "one side has no chat template for it"
                where = "" if self.built_in else f"line {record.line}: "
                self.first_of_gap.setdefault(gap, where + reason.rstrip("."))

    def row(self) -> ImpactRow:
        gaps = tuple(
            f"{self.name} has {counted(count, gap.noun)} {gap.fate} ({self.first_of_gap[gap]})."
            for gap, count in self.gaps.items()
        )
        return ImpactRow(self.name, self.built_in, self.old, self.new, self.changed, self.newly_too_long, gaps)


def measure(case: Case, witnesses: Iterable[Witness]) -> tuple[Impact, list[Tally]]:
    """The impact, and the totals behind it. `witnesses` are those of the findings."""
    view = _view_that_shows(case, witnesses)
    tallies = list(_tallies(case, view))
    rows = tuple(tally.row() for tally in tallies)
    return Impact(rows, _embedding_cost(case.old, case.new), (view.old.reader_label, view.new.reader_label)), tallies


def _view_that_shows(case: Case, witnesses: Iterable[Witness]) -> View:
    """The view to measure in: the file's own, unless only another reader sees the change, as with one to a config."""
    texts = [each.input for each in witnesses if each.kind == "encode" and each.reader != case.own.new.reader_name]
    if texts and case.resolved and any(old != new for old, new in case.encode(case.resolved, texts)):
        return case.resolved
    return case.own


def _tallies(case: Case, view: View) -> Iterator[Tally]:
    # Past this size, a second load takes less time than the two sides lose by taking turns in one child.
    if sum(file.size for file in case.options.corpus) > len(view.new.data):
        # The new side moves, since only its file is known to load.
        case.pool.separate(view.new, view.old)
    meters = metering.meter(case.old, view.old, case.pool), metering.meter(case.new, view.new, case.pool)
    portions = metering.read_all(meters, case.options.corpus, case.pool, case.options.corpus_field)
    reframed = bool(case.options.on_changed_row) and _is_reframed(case)
    for (name, built_in), of_one_set in groupby(portions, key=lambda portion: portion[:2]):
        tally = Tally(name, built_in)
        last_changed = 0
        for _, _, (old, new) in of_one_set:
            tally.add(meters, old, new)
            if case.options.on_changed_row and not built_in:
                # One line may hold several texts, which may fall into two batches.
                prompts = {
                    record.line: {"old_prompt": before, "new_prompt": after}
                    for record, before, after, is_plain in zip(
                        new.records, old.texts, new.texts, new.unrendered, strict=True
                    )
                    if record.main and isinstance(record.content, Conversation) and not is_plain
                }
                for line in sorted(_changed_lines(old, new, reframed) - {last_changed}):
                    case.options.on_changed_row({"file": name, "line": line, **prompts.get(line, {})})
                    last_changed = line
            case.progress(f"Measuring {name}: {tally.new.texts:,} texts")
        yield tally


def _is_reframed(case: Case) -> bool:
    """Whether other tokens are put around every text. Measures leave those out, but a cache holds them."""
    return any(old != new for view in case.views for old, new in case.encode(view, [""], framed=True))


def _fail_alike(old: Reading, new: Reading) -> list[bool]:
    return [bool(before) == bool(after) for before, after in zip(old.failures, new.failures, strict=True)]


def _changed_lines(old: Reading, new: Reading, reframed: bool) -> set[int]:
    changed = set()
    for at, (record, fails_alike) in enumerate(zip(old.records, _fail_alike(old, new), strict=True)):
        # A template writes a conversation's frame itself.
        is_framed = old.unrendered[at] or (record.main and isinstance(record.content, str))
        if old.ids[at] != new.ids[at] or not fails_alike or (reframed and is_framed):
            changed.add(record.line)
    return changed


def _gap(old_fails: bool, new_fails: bool, unrendered: bool) -> _Gap:
    noun, verb = ("conversation", "render") if unrendered else ("text", "encode")
    if old_fails != new_fails:
        return _Gap(noun, f"that the {'old' if old_fails else 'new'} side cannot {verb}, left out of the token counts")
    if unrendered:
        return _Gap(noun, "that cannot be rendered, measured as plain text")
    return _Gap(noun, "that neither side can encode")


def _embedding_cost(old: Bundle, new: Bundle) -> EmbeddingCost | None:
    """The rows that the embedding must gain for the new IDs, if its width is known."""
    model = new.embedding if new.embedding.width else old.embedding
    # With another width it is another model, and no rows carry over.
    if not model.width or old.embedding.width not in (None, model.width):
        return None
    needed, used = _rows_used(new), _rows_used(old)
    if needed <= used:
        return None
    # Matrices are often padded, and a new token can take a spare row.
    stated = old.embedding.rows.get("weights") or old.embedding.rows.get("config")
    there = [each.value for each in (stated, new.embedding.rows.get("weights")) if each]
    rows = max(0, needed - max([used, *there]))
    parameters, dtype = rows * model.width * (1 if model.tied else 2), model.dtype or "float32"
    return EmbeddingCost(rows, model.width, model.tied, parameters, parameters * _BYTES_A_VALUE.get(dtype, 4), dtype)


def _rows_used(bundle: Bundle) -> int:
    added = (token.id for contract in (bundle.own, bundle.effective) for token in contract.added)
    return max(chain(bundle.effective.vocab.values(), added), default=-1) + 1
