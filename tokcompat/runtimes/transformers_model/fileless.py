"""Tokenizers that have no vocabulary file: their IDs are bytes or code points, or custom code decides."""

from __future__ import annotations

from collections.abc import Mapping

from tokcompat.core.contract import TOKENIZERS, Algorithm, Contract, Spot, Stated
from tokcompat.core.json_types import Json
from tokcompat.formats.canonical import stand_ins
from tokcompat.formats.canonical.spelling import ALPHABET
from tokcompat.formats.side_files import CONFIG, MODEL_CONFIG, SideFiles, has_custom_code, text_of
from tokcompat.formats.vocab_files import UNSTATED
from tokcompat.runtimes.transformers_model import classes


def load(files: SideFiles, settings: Mapping[str, Stated]) -> Contract | None:
    name = classes.in_v5(files, byte_level=False)
    file = CONFIG if CONFIG in files else MODEL_CONFIG

    def contract(format: str, algorithm: Algorithm, vocab: dict[str, int], **rest: Json) -> Contract:
        return Contract(format, TOKENIZERS, file, algorithm, vocab, lambda _: Spot(file), **rest)

    if has_custom_code(files):
        return contract(
            "custom code",
            "WordLevel",
            {"": 0},
            options={"unk_token": ""},
            unknown=UNSTATED | {"vocabulary"},
            family="Custom",
        )
    if name == "ByT5Tokenizer":
        keys = ("pad_token", "eos_token", "unk_token")
        first = [(key in settings and text_of(settings[key].value)) or classes.defaults(name)[key] for key in keys]
        # The config's list of added tokens, where there is one, has the last word on these three IDs.
        listed = files.get(CONFIG, {}).get("added_tokens_decoder", {})
        first = [text_of(listed.get(str(id))) or text for id, text in enumerate(first)]
        stages = {**stand_ins.byte_level(), "pre_tokenizer": stand_ins.byte_level_step(use_regex=False)}
        vocab = {token: id for id, token in enumerate([*first, *ALPHABET])}
        return contract("bytes", "BPE", vocab, stages=stages, unknown=UNSTATED, family="Byte")
    if name == "CanineTokenizer":
        vocab = {chr(code): code for code in range(0x110000) if not 0xD800 <= code <= 0xDFFF}
        return contract(
            "code points",
            "WordLevel",
            vocab,
            options={"unk_token": "\0"},
            stages=stand_ins.characters(),
            unknown=UNSTATED,
            family="Character",
        )
    return None
