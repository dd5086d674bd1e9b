"""A model's options in canonical form: without defaults, and without those that cannot matter in its pipeline."""

from __future__ import annotations

from tokcompat.core.contract import Contract
from tokcompat.core.json_types import Json
from tokcompat.formats.canonical import pipeline
from tokcompat.formats.canonical.spelling import ALPHABET, TEXT_BYTES

_FALLBACK_TOKENS = [f"<0x{byte:02X}>" for byte in TEXT_BYTES]


def effective_options(contract: Contract) -> dict[str, Json]:
    options = {
        key: value for key, value in contract.options.items() if value not in (None, False, "") and key != "byte_level"
    }
    if not contract.library.has_stages:
        return options
    if contract.algorithm == "WordPiece":
        # Unlike the other options, these two are not off when they are empty or zero.
        return options | {
            key: contract.options.get(key) for key in ("continuing_subword_prefix", "max_input_chars_per_word")
        }
    if not any(text in contract.vocab for text in _FALLBACK_TOKENS) or _has_every_byte(contract):
        options.pop("byte_fallback", None)
    if not can_meet_unknown(contract):
        options.pop("unk_token", None)
    if "unk_token" not in options:
        options.pop("fuse_unk", None)
    return options


def can_meet_unknown(contract: Contract) -> bool:
    if not contract.library.has_stages or not contract.algorithm.endswith("BPE"):
        return True
    falls_back = contract.options.get("byte_fallback") and all(text in contract.vocab for text in _FALLBACK_TOKENS)
    return not (falls_back or _has_every_byte(contract))


def is_affixed(contract: Contract) -> bool:
    return bool(contract.options.get("continuing_subword_prefix") or contract.options.get("end_of_word_suffix"))


def _has_every_byte(contract: Contract) -> bool:
    """Whether every character that reaches the model is in the vocabulary."""
    last = pipeline.pre_tokenizer(contract)[-1:]
    return (
        last == [{"type": "ByteLevel"}]
        and not is_affixed(contract)
        and all(ALPHABET[byte] in contract.vocab for byte in TEXT_BYTES)
    )
