"""Post-processors in one form: the IDs and type IDs put around one text and around a pair."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tokcompat.core.contract import Contract
from tokcompat.core.json_types import Json, JsonObject
from tokcompat.formats.canonical.pipeline import Step, flatten

# An ID, or "A" or "B" for a text, with its type ID.
Slot = tuple[int | str, int]
Frame = dict[str, Json]

_KNOWN_FIELDS = {
    "type",
    "single",
    "pair",
    "special_tokens",
    "sep",
    "cls",
    "trim_offsets",
    "add_prefix_space",
    "use_regex",
}


def framing(contract: Contract) -> Frame:
    """{"single": slots, "pair": slots}, and under "other" whatever could not be put that way."""
    steps = list(flatten(contract.stages.get("post_processor")))
    framers = [step for step in steps if step["type"] != "ByteLevel"]
    frame = _frame(framers[0]) if len(framers) == 1 else None
    other = [] if frame else framers
    other = other + [{key: step[key]} for step in steps for key in sorted(step.keys() - _KNOWN_FIELDS)]
    single, pair = frame or ([("A", 0)], [("A", 0), ("B", 1)])
    return {"single": single, "pair": pair, "other": other}


def offset_trimming(contract: Contract) -> list[bool]:
    """For each step that trims whitespace from offsets, whether it spares a prefix space."""
    steps = flatten(contract.stages.get("post_processor"))
    return [bool(step.get("add_prefix_space")) for step in steps if step.get("trim_offsets")]


def template(single: Sequence[Slot], pair: Sequence[Slot]) -> Step:
    """The post-processor of format 1.0 that frames text in this way."""

    def pieces(slots: Sequence[Slot]) -> list[Step]:
        return [
            {"Sequence" if isinstance(item, str) else "SpecialToken": {"id": str(item), "type_id": type_id}}
            for item, type_id in slots
        ]

    ids = {str(item): item for item, _ in (*single, *pair) if isinstance(item, int)}
    special = {name: {"id": name, "ids": [id], "tokens": [name]} for name, id in ids.items()}
    return {"type": "TemplateProcessing", "single": pieces(single), "pair": pieces(pair), "special_tokens": special}


def around(before: Sequence[int], after: Sequence[int]) -> tuple[list[Slot], list[Slot]]:
    """The same tokens around each text."""
    first: list[Slot] = [*((id, 0) for id in before), ("A", 0), *((id, 0) for id in after)]
    return first, [*first, *(("B" if item == "A" else item, 1) for item, _ in first)]


def added_bos_and_eos(values: JsonObject, ids: Mapping[str, int]) -> Step:
    before, after = ([ids[role]] if values.get(f"add_{role}_token") and role in ids else [] for role in ("bos", "eos"))
    return template(*around(before, after))


def like_bert(cls: int, sep: int) -> tuple[list[Slot], list[Slot]]:
    single: list[Slot] = [(cls, 0), ("A", 0), (sep, 0)]
    return single, [*single, ("B", 1), (sep, 1)]


def like_roberta(cls: int, sep: int) -> tuple[list[Slot], list[Slot]]:
    single: list[Slot] = [(cls, 0), ("A", 0), (sep, 0)]
    return single, [*single, (sep, 0), ("B", 0), (sep, 0)]


def _frame(step: Step) -> tuple[list[Slot], list[Slot]] | None:
    try:
        if step["type"] == "BertProcessing":
            return like_bert(int(step["cls"][1]), int(step["sep"][1]))
        if step["type"] == "RobertaProcessing":
            return like_roberta(int(step["cls"][1]), int(step["sep"][1]))
        if step["type"] == "TemplateProcessing":
            return _slots(step, "single"), _slots(step, "pair")
    except (LookupError, TypeError, ValueError, AttributeError):
        # Malformed: it is compared as data, and the library has the last word on whether it runs.
        pass
    return None


def _slots(step: Step, which: str) -> list[Slot]:
    slots: list[Slot] = []
    for piece in step[which]:
        if "Sequence" in piece:
            slots.append((str(piece["Sequence"]["id"]), piece["Sequence"]["type_id"]))
        elif "SpecialToken" in piece:
            token = piece["SpecialToken"]
            slots += [(int(id), token["type_id"]) for id in step["special_tokens"][token["id"]]["ids"]]
        else:
            items = [str(piece["seq"])] if "seq" in piece else [int(id) for id in piece["ids"]]
            slots += [(item, piece.get("type_id", 0)) for item in items]
    return slots
