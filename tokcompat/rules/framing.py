"""What is put around a text or a pair, and how the result is truncated and padded."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

from tokcompat.core.contract import Bundle, Contract, Spot
from tokcompat.core.findings import Witness
from tokcompat.core.fingerprints import KeyChanged
from tokcompat.core.json_types import Json
from tokcompat.core.verdict import Verdict
from tokcompat.formats.canonical.framing import Frame, framing, offset_trimming
from tokcompat.formats.side_files import model_max_length
from tokcompat.rules.rule import Cause, Draft, Rule, changes, token
from tokcompat.rules.stages import Difference, Stage, changes_in, shown, stage_draft
from tokcompat.runtimes.case import Case, View
from tokcompat.witness import search
from tokcompat.witness.texts import PAIR

FRAMING_CHANGED = Rule(
    "framing-changed",
    Verdict.CONDITIONALLY_COMPATIBLE,
    summary="The tokens, type IDs or prompt put around an input changed, in the post-processor, a GGUF key, or a "
    "generation, processor or sentence-transformers config.",
    why="Every input starts, ends or is segmented differently from those that the model was trained on.",
    before='"Hi" is encoded as <s>, Hi',
    after='"Hi" is encoded as <s>, Hi, </s>',
    action="Restore the post-processor, or make callers add the right tokens and declare it (tokcompat bump).",
)
OFFSETS_CHANGED = Rule(
    "offsets-changed",
    Verdict.COMPATIBLE,
    summary="Only character offsets move.",
    why="IDs and text stay the same. Code that maps tokens back to spans, as for entities or answers, may notice.",
    before='"trim_offsets": false, and " cat" spans characters 0 to 4',
    after='"trim_offsets": true, and it spans 1 to 4',
    action="Check code that uses offset mappings.",
)
LENGTH_CHANGED = Rule(
    "length-changed",
    Verdict.CONDITIONALLY_COMPATIBLE,
    summary="Truncation, padding, their side or the maximum length changed, in the tokenizer or a sentence- "
    "transformers config.",
    why="Long inputs are cut, or batches padded, differently. Saving after a truncating call stores this by accident.",
    before='"truncation": null',
    after='"truncation": {"max_length": 128}',
    action="Restore the setting, or check it against the model's context length and declare it (tokcompat bump).",
)

_OF_A_PROMPT = ("language", "task", "predict_timestamps")
_POST_PROCESSOR = Stage(
    FRAMING_CHANGED,
    ("post_processor",),
    ("add_bos_token", "add_eos_token", *_OF_A_PROMPT, "cls_token", "sep_token", "bos_token", "eos_token"),
    "Other tokens or type IDs are put around the text, so every input differs from those seen in training.",
    "The post-processor changed, and no text was found that shows it.",
)
_LENGTH_SETTINGS = ("model_max_length", "max_len", "padding_side", "truncation_side")
_STORED_DEFAULTS: dict[str, dict[str, Json]] = {
    "truncation": {"direction": "Right", "stride": 0, "strategy": "LongestFirst"},
    "padding": {"pad_to_multiple_of": None},
}
_LONGEST_WITNESS = 20_000


def check(case: Case) -> Iterator[Draft]:
    differences = changes_in(case, "framing", framing) + _converted_to_gguf(case)
    differences = [
        change for change in differences if _followed(change.old, change.view.tokens.new_id_of) != change.new
    ]
    if differences:
        change, witness = shown(differences, partial(_witness, case))
        draft = stage_draft(case, _POST_PROCESSOR, differences, change, witness, _rows(change))
        yield replace(draft, caused_by=Cause.ROLE) if all(map(_follows_roles, differences)) else draft
    elif trimmed := [
        change.evidence
        for change in changes_in(case, "framing", offset_trimming)
        if change.view.old.format == change.view.new.format
    ]:
        message = "The post-processor trims whitespace from offsets differently. IDs and text stay the same."
        yield Draft(OFFSETS_CHANGED, message, trimmed, Spot(case.own.new.file, _POST_PROCESSOR.keys))
    yield from _input_names(case)


def _converted_to_gguf(case: Case) -> list[Difference]:
    """A GGUF says only whether BOS and EOS are added to a single text."""
    old, new = case.old.effective, case.new.effective
    view = View(old, new)
    if not (
        view.across
        and view.states("framing")
        and old.library == new.library
        and "WordPiece" not in (old.algorithm, new.algorithm)
    ):
        return []
    before, after = ({"single": framing(side)["single"]} for side in (old, new))
    return [Difference(view, before, after)] if before != after else []


def _followed(frame: Frame, moves: Mapping[int, int]) -> Frame:
    return {
        key: slots if key == "other" else [(moves.get(item, item), kind) for item, kind in slots]
        for key, slots in frame.items()
    }


def _follows_roles(change: Difference) -> bool:
    """Whether a class frames the text as it did, but with the tokens that now have the roles."""
    old, new = change.view.old.role_ids, change.view.new.role_ids
    moves = {id: new[role] for role, id in old.items() if new.get(role, id) != id}
    return bool(change.view.new.reader) and _followed(change.old, moves) == change.new


def _witness(case: Case, change: Difference) -> Witness | None:
    view = change.view
    if not search.runs(case, view):
        return None
    single = search.encoding(case, view, PAIR[0], framed=True)
    if change.old["single"] != change.new["single"] and single.old != single.new:
        return single
    if not view.old.library.has_stages or not view.new.library.has_stages:
        return None
    ((old, new),) = case.outputs(view, lambda engine: engine.encode_pairs([PAIR]))
    return search.witness(view, "pair", list(PAIR), old, new) if old != new else None


def _rows(change: Difference) -> tuple[str, ...]:
    def name(contract: Contract, item: int | str) -> str:
        if isinstance(item, str):
            return f"${item}"
        return token(contract, contract.tokens[item]) if item in contract.tokens else str(item)

    def spelled(contract: Contract, slots: list[tuple[int | str, int]]) -> str:
        return " ".join(name(contract, item) + (f":{kind}" if kind else "") for item, kind in slots[:12])

    keys = [key for key in ("single", "pair") if change.old.get(key) != change.new.get(key)]
    rows = [
        f"{key:<6}  {spelled(change.view.old, change.old[key])} → {spelled(change.view.new, change.new[key])}"
        for key in keys
    ]
    return tuple(rows) or changes([("other", change.old.get("other"), change.new.get("other"))])


def _input_names(case: Case) -> Iterator[Draft]:
    """transformers gives the model type IDs only if model_input_names asks for them."""
    key = "model_input_names"
    if case.resolved is None or not case.changed_settings([key]):
        return
    usual = ["input_ids", "attention_mask"]
    old, new = (side.setting(key, side.loader.defaults.get(key, usual)) for side in (case.old, case.new))
    are_lists = isinstance(old, list) and isinstance(new, list)
    if not (are_lists and old[:1] == new[:1] and set(map(str, old)) == set(map(str, new))):
        message = "transformers hands the model other inputs, such as type IDs or the attention mask."
        row = KeyChanged(key, old, new)
        yield Draft(FRAMING_CHANGED, message, row, case.setting_spot(key), samples=changes([row]))


def check_length(case: Case) -> Iterator[Draft]:
    view = case.own
    stored = _changed_keys(stored_in(view.old), stored_in(view.new)) if view.states("length") else []
    # A pad_id that follows its token to another ID has not changed.
    stored = [
        row
        for row in stored
        if not (row.old and {**row.old, "pad_id": view.tokens.follow(row.old.get("pad_id"))} == row.new)
    ]
    settings = _changed_keys(limits_of(case.old), limits_of(case.new)) if case.resolved else []
    evidence, samples = (stored, settings), changes(stored + settings)
    message = f"{' and '.join(row.key for row in stored or settings)} changed, so inputs are cut or padded differently."
    if stored:
        spot = Spot(view.new.file, (stored[0].key,))
        yield Draft(LENGTH_CHANGED, f"The stored {message}", evidence, spot, _length_witness(case, stored), samples)
    elif settings:
        cause = Cause.NONE if case.changed_settings(_LENGTH_SETTINGS) else Cause.CLASS
        spot = case.setting_spot(settings[0].key)
        yield Draft(LENGTH_CHANGED, message, evidence, spot, samples=samples, caused_by=cause)


def _changed_keys(old: Mapping[str, Json], new: Mapping[str, Json]) -> list[KeyChanged]:
    return [KeyChanged(key, old[key], new[key]) for key in old if old[key] != new[key]]


def stored_in(contract: Contract) -> dict[str, Json]:
    """The truncation and padding that a tokenizer.json stores, with their defaults filled in."""
    return {stage: _stored(contract, stage) for stage in _STORED_DEFAULTS}


def _stored(contract: Contract, stage: str) -> dict[str, Json] | None:
    return {**_STORED_DEFAULTS[stage], **value} if (value := contract.stage(stage)) else None


def limits_of(bundle: Bundle) -> dict[str, Json]:
    """The maximum length, and the ends at which transformers cuts and pads."""
    found = {"model_max_length": model_max_length(bundle)}
    for stage in _STORED_DEFAULTS:
        key, stored = f"{stage}_side", _stored(bundle.own, stage)
        default = str(stored.get("direction")).lower() if stored else bundle.loader.defaults.get(key, "right")
        found[key] = bundle.setting(key, default)
    return found


def _length_witness(case: Case, stored: list[KeyChanged]) -> Witness | None:
    limits = sorted(
        side["max_length"] for _, *sides in stored for side in sides if side and type(side.get("max_length")) is int
    )
    candidates = ["a", *("b " + "a " * limit for limit in limits if limit <= _LONGEST_WITNESS)]
    for text, (old, new) in zip(
        candidates, case.outputs(case.own, lambda engine: engine.encode_as_stored(candidates)), strict=True
    ):
        if old != new and len(old) + len(new) < 4 * _LONGEST_WITNESS:
            return search.witness(case.own, "encode", text, old, new, add_special_tokens=True, stored_lengths=True)
    return None
