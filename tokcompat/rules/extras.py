"""What a vocabulary file holds beside its tokens and pipeline. A key is harmless only if its reader ignores it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from tokcompat.core.contract import Contract, Spot
from tokcompat.core.json_types import Json, JsonObject
from tokcompat.formats import gguf
from tokcompat.rules.decoding import DECODER_CHANGED
from tokcompat.rules.evidence import KeyChanged
from tokcompat.rules.framing import FRAMING_CHANGED
from tokcompat.rules.leftovers import is_harmless
from tokcompat.rules.model import MODEL_CHANGED
from tokcompat.rules.roles import ROLE_CHANGED, STOP_IDS_CHANGED
from tokcompat.rules.rule import UNPROVEN_CHANGE, Draft, Rule, changes
from tokcompat.rules.stages import NORMALIZER_CHANGED, PRE_TOKENIZER_CHANGED
from tokcompat.rules.templates import CHAT_TEMPLATE_CHANGED
from tokcompat.runtimes.case import Case, View


class _Meaning(NamedTuple):
    keys: str
    rule: Rule
    message: str


_UNKNOWN = _Meaning(".*", UNPROVEN_CHANGE, "Parts of the file changed whose effect tokcompat cannot work out.")
_PATTERN_NAME = _Meaning(
    "pre",
    PRE_TOKENIZER_CHANGED,
    "The name by which llama.cpp picks its split pattern changed, so it may cut text differently.",
)
# By format, the gravest first.
_MEANINGS = {
    "GGUF": (
        _Meaning("model", MODEL_CHANGED, "llama.cpp runs the vocabulary with another algorithm."),
        _Meaning(
            "remove_extra_whitespaces",
            NORMALIZER_CHANGED,
            "llama.cpp treats runs of spaces differently, so text that has them gets other IDs.",
        ),
        _Meaning(r"normalizer\..*", NORMALIZER_CHANGED, "llama.cpp is told to normalize text differently."),
        _PATTERN_NAME,
        _Meaning(
            "(eot|eom|fim_pad|fim_rep|fim_sep)_token_id",
            STOP_IDS_CHANGED,
            "A token at which llama.cpp ends generation changed, so it may run on or stop too early.",
        ),
        _Meaning(
            "(fim_pre|fim_suf|fim_mid|prefix|suffix|middle)_token_id",
            ROLE_CHANGED,
            "llama.cpp builds fill-in-the-middle prompts from other tokens.",
        ),
        _Meaning("add_sep_token", FRAMING_CHANGED, "llama.cpp joins the two texts of a pair differently."),
        _Meaning("add_space_prefix", DECODER_CHANGED, "llama.cpp treats a leading space differently in decoding."),
    ),
    "tekken.json": (
        _Meaning(
            r"config\.version|model_settings_builder",
            CHAT_TEMPLATE_CHANGED,
            "The settings by which mistral-common lays out a conversation changed, so prompts may differ.",
        ),
        _Meaning(
            "image|multimodal|audio",
            FRAMING_CHANGED,
            "The settings changed by which mistral-common turns an image or a sound into placeholder tokens.",
        ),
    ),
}
_PREFIX = "tokenizer.ggml."
_OLDER_KEYS = {
    "prefix_token_id": "fim_pre_token_id",
    "suffix_token_id": "fim_suf_token_id",
    "middle_token_id": "fim_mid_token_id",
}


def check(case: Case) -> Iterator[Draft]:
    view = case.own
    if not view.same_format:
        # Without a name, llama.cpp splits byte-level text by a pattern of its own choosing.
        if view.new.format == "GGUF" and view.new.algorithm == "BPE" and gguf.KEY not in view.new.extras:
            rows = [KeyChanged(gguf.KEY, "stated in the file", None)]
            yield _draft(view.new, rows, rows)
        return
    stated = _differences(view, view.old.extras, view.new.extras)
    obeyed = _differences(view, obeyed_by_reader(view.old), obeyed_by_reader(view.new))
    if stated and obeyed:
        yield _draft(view.new, obeyed, stated)


def _differences(view: View, old: JsonObject, new: JsonObject) -> list[KeyChanged]:
    # Other rules compare what two known names stand for.
    understood = {gguf.KEY} if all(map(gguf.has_known_pattern, (view.old, view.new))) else set()
    keys = sorted((old.keys() | new.keys()) - understood)
    return [KeyChanged(key, old.get(key), new.get(key)) for key in keys if old.get(key) != new.get(key)]


def obeyed_by_reader(contract: Contract) -> dict[str, Json]:
    """Without the keys that the file's reader ignores, or that spell out its default."""
    keys = {key: value for key, value in contract.extras.items() if not is_harmless(contract, key)}
    if contract.format != "GGUF":
        return keys
    keys = {key.removeprefix(_PREFIX): value for key, value in keys.items()}
    for older, newer in _OLDER_KEYS.items():
        if older in keys:
            keys[newer] = keys.pop(older)
    defaults = {"pre": "default", "add_space_prefix": False, "remove_extra_whitespaces": False}
    # The default of add_sep_token goes by the pre-tokenizer's name.
    if contract.algorithm != "BPE" or gguf.has_known_pattern(contract):
        defaults["add_sep_token"] = keys["model"] == "bert"
    return {_PREFIX + key: value for key, value in keys.items() if value != defaults.get(key)}


def _draft(new: Contract, obeyed: list[KeyChanged], stated: list[KeyChanged]) -> Draft:
    meaning, key = next(
        (meaning, key)
        for meaning in (*_MEANINGS.get(new.format, ()), _UNKNOWN)
        for key, _, _ in obeyed
        if re.fullmatch(meaning.keys, key.removeprefix(_PREFIX), re.S)
    )
    names_pattern = any(row.key == gguf.KEY for row in stated)
    return Draft(
        meaning.rule,
        meaning.message,
        stated,
        Spot(new.file, tuple(key.split(".")) if new.file.endswith(".json") else ()),
        samples=changes(stated),
        count=len(stated),
        unproven=meaning in (_UNKNOWN, _PATTERN_NAME),
        apart=meaning not in (_UNKNOWN, _PATTERN_NAME),
        fingerprint_rule=(_PATTERN_NAME if names_pattern else _UNKNOWN).rule,
    )
