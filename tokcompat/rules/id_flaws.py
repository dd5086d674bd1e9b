"""Flaws in the IDs. Like every flaw, they count only where the old tokenizer did not have them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from tokcompat.core.contract import Bundle, Contract, Spot
from tokcompat.core.fingerprints import KeyChanged
from tokcompat.core.phrasing import counted
from tokcompat.core.verdict import Verdict
from tokcompat.formats.canonical.framing import framing
from tokcompat.formats.canonical.spelling import is_reserved
from tokcompat.formats.side_files import MODEL_CONFIG
from tokcompat.rules.rule import Cause, Draft, Rule, data, table, token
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

_SOURCES = {"weights": "in the weights", "config": "that vocab_size gives"}
_ROWS_ARE_THERE = "The weights have the rows, so set vocab_size to their number. No version declares this defect."
_OTHER_MODALITIES = ("vision_config", "audio_config", "audio_encoder_config", "audio_encoder", "codec_config")


class _PastLastRow(NamedTuple):
    rows: int
    ids: list[int]


def check(case: Case) -> Iterator[Draft]:
    return brought_in(case.old, case.new)


def brought_in(old: Bundle | None, new: Bundle) -> Iterator[Draft]:
    """With no old tokenizer, every flaw is new."""
    yield from list(_past_last_row(old, new)) or _size_mismatch(old, new)
    known = conflicts(old) if old else {}
    if fresh := {key: conflict for key, conflict in conflicts(new).items() if key not in known}:
        rows = table((token(new.own, text), what) for (text, _), (what, _) in fresh.items())
        message = f"The library would give {counted(len(fresh), 'token')} a shared ID, or not the one declared."
        yield Draft(
            ID_CONFLICT,
            message,
            sorted(fresh),
            next(iter(fresh.values()))[1],
            samples=rows,
            count=len(fresh),
            aside=f"IDs now conflict: {rows[0]}.",
        )


def _views(bundle: Bundle) -> list[Contract]:
    return list(dict.fromkeys((bundle.own, bundle.effective)))


def _past_last_row(old: Bundle | None, new: Bundle) -> Iterator[Draft]:
    for source, description in _SOURCES.items():
        if source not in new.embedding.rows:
            continue
        rows, spot = new.embedding.rows[source]
        past = ids_from(new, rows)
        old_rows = old.embedding.rows.get(source) if old else None
        # Where the old size is unknown, the old IDs are measured against the new size: they were no better off.
        known = ids_from(old, old_rows.value if old_rows else rows) if old and past else {}
        if fresh := past.keys() - known.keys():
            message = (
                f"The model will crash on {counted(len(fresh), 'ID')} past the {rows:,} embedding rows {description}."
            )
            samples = table((past[id], f"ID {id}") for id in sorted(fresh))
            yield Draft(
                IDS_EXCEED_EMBEDDING,
                message,
                _PastLastRow(rows, sorted(fresh)),
                spot,
                samples=samples,
                count=len(fresh),
                action=_ROWS_ARE_THERE if has_rows_in_weights(new) else None,
            )
            return


def _size_mismatch(old: Bundle | None, new: Bundle) -> Iterator[Draft]:
    surplus, before = _surplus_rows(new), _surplus_rows(old) if old else None
    # A multimodal model may keep rows for its placeholders beyond vocab_size.
    by_design = before is None and any(key in new.side_files.get(MODEL_CONFIG, {}) for key in _OTHER_MODALITIES)
    if surplus and surplus != before and not by_design:
        (stated, spot), (real, place) = new.embedding.rows["config"], new.embedding.rows["weights"]
        message = f"The model will not load: vocab_size is {stated:,}, and {data(place.file)} has {real:,} rows."
        yield Draft(VOCAB_SIZE_MISMATCH, message, KeyChanged("vocab_size", stated, real), spot)


def _surplus_rows(bundle: Bundle) -> int | None:
    rows = bundle.embedding.rows
    return int(rows["weights"].value - rows["config"].value) if rows.keys() >= _SOURCES.keys() else None


def has_rows_in_weights(bundle: Bundle) -> bool:
    """Whether the weights themselves were seen to have a row for every ID."""
    return "weights" in bundle.embedding.rows and not ids_from(bundle, bundle.embedding.rows["weights"].value)


def ids_from(bundle: Bundle, rows: int) -> dict[int, str]:
    found: dict[int, str] = {}
    for contract in _views(bundle):
        frame = framing(contract)
        found |= {
            item: "framing" for item, _ in (*frame["single"], *frame["pair"]) if isinstance(item, int) and item >= rows
        }
        if max(contract.ids.values(), default=0) >= rows:
            found |= {id: token(contract, text) for text, id in contract.ids.items() if id >= rows}
    return found


def conflicts(bundle: Bundle) -> dict[tuple[str, str], tuple[str, Spot]]:
    """By token and kind: what is wrong, and where."""
    found = {}
    for contract in _views(bundle):
        for each in contract.added:
            if each.declared_id is not None and each.declared_id != each.id:
                found[each.text, f"declared {each.declared_id - each.id:+}"] = (
                    f"is declared as {each.declared_id} but gets {each.id}",
                    each.spot,
                )
        if len(contract.tokens) < len(contract.ids):
            shared = {id for id, count in Counter(contract.ids.values()).items() if count > 1}
            for text, id in contract.ids.items():
                # A class in Python still lists the reserved piece that an added token has replaced.
                is_replaced = contract.shows_unstated and any(map(is_reserved, (text, contract.tokens[id])))
                if id in shared and contract.tokens[id] != text and not is_replaced:
                    first, second = sorted((text, contract.tokens[id]))
                    found[first, f"shares with {second}"] = (
                        f"shares ID {id} with {token(contract, second)}",
                        contract.spot(text),
                    )
    return found
