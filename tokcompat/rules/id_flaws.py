"""Flaws in the IDs: those that have no row in the embedding, and those that two tokens share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from tokcompat.core.contract import Bundle, Contract, Spot, Stated
from tokcompat.core.fingerprints import KeyChanged
from tokcompat.core.phrasing import counted, quoted
from tokcompat.core.verdict import Verdict
from tokcompat.formats.canonical.framing import framing
from tokcompat.formats.canonical.spelling import display, is_reserved
from tokcompat.formats.fixes import Fix, SetKey
from tokcompat.formats.side_files import MODEL_CONFIG
from tokcompat.rules.rule import Cause, Draft, Flaw, Rule, data, distinct, draft_of, grouped, new_flaws, table, token
from tokcompat.runtimes.case import Case

IDS_EXCEED_EMBEDDING = Rule(
    "ids-exceed-embedding",
    Verdict.INCOMPATIBLE,
    summary="New flaw: there are IDs past the embedding's last row.",
    why="The first text that uses such a token crashes the model with an index error.",
    before='"vocab_size": 32000, and the highest ID is 31999',
    after='"vocab_size": 32000, and "<pad>" has ID 32000',
    action="Resize the embedding and commit the new vocab_size in config.json with the tokens.",
    defect=True,
)
ID_CONFLICT = Rule(
    "id-conflict",
    Verdict.INCOMPATIBLE,
    summary="New flaw: IDs collide, or the library would not assign them as declared.",
    why="Two tokens share a row, or the ID in the file is not the one that the model gets.",
    before='"<a>" has ID 500, and "<b>" 501',
    after='"<a>" and "<b>" both have ID 500',
    action="Give every token an ID of its own, and number added tokens in order from the end of the vocabulary.",
    defect=True,
    folds_into=Cause.MOVE | Cause.REMOVAL | Cause.REPLACEMENT | Cause.RETRAINING,
)
VOCAB_SIZE_MISMATCH = Rule(
    "vocab-size-mismatch",
    Verdict.INCOMPATIBLE,
    summary="New flaw: vocab_size in config.json is not the number of rows in the weights.",
    why="The model is built from the config, and then cannot load an embedding of another shape.",
    before='"vocab_size": 32000, and the weights have 32,000 rows',
    after='"vocab_size": 32064, and the weights still have 32,000 rows',
    action="Set vocab_size to the number of rows, or commit the resized weights with it.",
    defect=True,
)
RULES = (IDS_EXCEED_EMBEDDING, VOCAB_SIZE_MISMATCH, ID_CONFLICT)

_SOURCES = {"weights": "in the weights", "config": "that vocab_size gives"}
_ROWS_ARE_THERE = "The weights have the rows, so set vocab_size to their number. No version declares this defect."
_OTHER_MODALITIES = ("vision_config", "audio_config", "audio_encoder_config", "audio_encoder", "codec_config")


class _PastLastRow(NamedTuple):
    rows: int
    ids: list[int]


def check(case: Case) -> Iterator[Draft]:
    return brought_in(case.old, case.new)


def brought_in(old: Bundle | None, new: Bundle) -> Iterator[Draft]:
    """The drafts for the flaws that `new` has and `old` lacks."""
    if old is None:
        return drafts(new, flaws(new))
    # Where the old size is unknown, the old IDs are measured against the new size: they were no better off.
    sizes = {source: size for source, size in new.embedding.rows.items() if source not in old.embedding.rows}
    return drafts(new, new_flaws(chain(flaws(old, new), _past_last_row(old, sizes)), flaws(new, old)))


def flaws(side: Bundle, other: Bundle | None = None) -> Iterator[Flaw]:
    """`other` is the side that it is compared with, if there is one."""
    yield from _past_last_row(side, side.embedding.rows)
    yield from _size_mismatch(side, other)
    yield from distinct(_conflicts(side))


def drafts(side: Bundle, found: Iterable[Flaw]) -> Iterator[Draft]:
    """At most one draft about the embedding's size, since one edit mends it, and one about conflicts."""
    groups = grouped(found)
    if sizes := next((group for group in groups if group[0].rule is not ID_CONFLICT), None):
        yield _size_draft(side, sizes)
    for group in (group for group in groups if group[0].rule is ID_CONFLICT):
        rows = table(flaw.row for flaw in group)
        message = f"The library would give {counted(len(group), 'token')} a shared ID, or not the one declared."
        yield replace(draft_of(group), message=message, samples=rows, aside=f"IDs now conflict: {rows[0]}.")


def has_rows_in_weights(side: Bundle) -> bool:
    """Whether the weights themselves were seen to have a row for every ID."""
    return "weights" in side.embedding.rows and not _ids_from(side, side.embedding.rows["weights"].value)


def _size_draft(side: Bundle, group: list[Flaw]) -> Draft:
    first, sizes = group[0], {source: size.value for source, size in side.embedding.rows.items()}
    if first.rule is VOCAB_SIZE_MISMATCH:
        return Draft(first.rule, first.words, KeyChanged("vocab_size", sizes["config"], sizes["weights"]), first.spot)
    rows, description = sizes[first.part], _SOURCES[first.part]
    return Draft(
        first.rule,
        f"The model will crash on {counted(len(group), 'ID')} past the {rows:,} embedding rows {description}.",
        _PastLastRow(rows, [flaw.identity for flaw in group]),
        first.spot,
        samples=table(flaw.row for flaw in group),
        count=len(group),
        action=_ROWS_ARE_THERE if has_rows_in_weights(side) else None,
    )


def _views(side: Bundle) -> list[Contract]:
    return list(dict.fromkeys((side.own, side.effective)))


def _past_last_row(side: Bundle, sizes: Mapping[str, Stated]) -> Iterator[Flaw]:
    for source in (source for source in _SOURCES if source in sizes):
        rows, spot = sizes[source]
        for id, name in sorted(_ids_from(side, rows).items()):
            words = f"ID {id} of {name} is past the {rows:,} embedding rows {_SOURCES[source]}."
            fixes, text = _to_the_weights(side), side.effective.tokens.get(id)
            yield Flaw(IDS_EXCEED_EMBEDDING, id, words, spot, source, (name, f"ID {id}"), shown_by=text, fixes=fixes)


def _ids_from(side: Bundle, rows: int) -> dict[int, str]:
    """The IDs from `rows` up, each with its token in quotes, or with "framing" if only the post-processor has it."""
    found: dict[int, str] = {}
    for contract in _views(side):
        frame = framing(contract)
        found |= {
            item: "framing" for item, _ in (*frame["single"], *frame["pair"]) if isinstance(item, int) and item >= rows
        }
        if max(contract.ids.values(), default=0) >= rows:
            found |= {id: token(contract, text) for text, id in contract.ids.items() if id >= rows}
    return found


def _size_mismatch(side: Bundle, other: Bundle | None) -> Iterator[Flaw]:
    # A multimodal model may keep rows for its placeholders beyond vocab_size, so only a change in their number counts.
    is_multimodal = any(key in side.side_files.get(MODEL_CONFIG, {}) for key in _OTHER_MODALITIES)
    if (surplus := _surplus_rows(side)) and not (is_multimodal and (other is None or _surplus_rows(other) is None)):
        (stated, spot), (real, place) = side.embedding.rows["config"], side.embedding.rows["weights"]
        words = f"The model will not load: vocab_size is {stated:,}, and {data(place.file)} has {real:,} rows."
        yield Flaw(VOCAB_SIZE_MISMATCH, surplus, words, spot, fixes=_to_the_weights(side))


def _to_the_weights(side: Bundle) -> tuple[Fix, ...]:
    rows = side.embedding.rows
    return ((SetKey(rows["config"].spot, rows["weights"].value),),) if _surplus_rows(side) else ()


def _surplus_rows(side: Bundle) -> int | None:
    rows = side.embedding.rows
    return int(rows["weights"].value - rows["config"].value) if rows.keys() >= _SOURCES.keys() else None


def _conflicts(side: Bundle) -> Iterator[Flaw]:
    def conflict(text: str, kind: str, problem: str, spot: Spot) -> Flaw:
        words, row = f"{quoted(text)} {problem}.", (token(side.own, text), problem)
        return Flaw(ID_CONFLICT, (text, kind), words, spot, row=row, shown_by=display(side.own, text))

    for contract in _views(side):
        for each in contract.added:
            if each.declared_id is not None and each.declared_id != each.id:
                problem = f"is declared as {each.declared_id} but gets {each.id}"
                yield conflict(each.text, f"declared {each.declared_id - each.id:+}", problem, each.spot)
        if len(contract.tokens) < len(contract.ids):
            shared = {id for id, count in Counter(contract.ids.values()).items() if count > 1}
            for text, id in contract.ids.items():
                # A class in Python still lists the reserved piece that an added token has replaced.
                is_replaced = contract.shows_unstated and any(map(is_reserved, (text, contract.tokens[id])))
                if id in shared and contract.tokens[id] != text and not is_replaced:
                    first, second = sorted((text, contract.tokens[id]))
                    problem = f"shares ID {id} with {token(contract, second)}"
                    yield conflict(first, f"shares with {second}", problem, contract.spot(text))
