"""Why a library refused a file that parsed. Its own message often names neither the place nor the cause."""

from __future__ import annotations

import base64
import binascii
from collections.abc import Iterator, Mapping

from tokcompat.core.contract import Contract, Spot
from tokcompat.core.errors import BrokenFile
from tokcompat.core.json_types import Json
from tokcompat.core.phrasing import quoted, shorten
from tokcompat.formats.canonical.pipeline import Step, flatten
from tokcompat.formats.canonical.spelling import ALPHABET, TEXT_BYTES
from tokcompat.formats.canonical.tables import joined
from tokcompat.formats.locate import broken_at

_TYPES = {
    "normalizer": "BertNormalizer ByteLevel Lowercase NFC NFD NFKC NFKD Nmt Precompiled "
    "Prepend Replace Strip StripAccents",
    "pre_tokenizer": "BertPreTokenizer ByteLevel CharDelimiterSplit Digits FixedLength Metaspace Punctuation "
    "Split UnicodeScripts Whitespace WhitespaceSplit",
    "post_processor": "BertProcessing ByteLevel RobertaProcessing TemplateProcessing",
    "decoder": "BPEDecoder ByteFallback ByteLevel CTC Fuse Metaspace Replace Strip WordPiece",
}
_LONGEST_PADDING = 10_000_000

# A cause, its fix and its place.
Fault = tuple[str, str, Spot]


def diagnose(contract: Contract, path: str) -> BrokenFile | None:
    faults = (
        _rank_faults(contract)
        if contract.library.has_one_pattern
        else _faults(contract)
        if contract.library.has_stages
        else iter(())
    )
    for cause, fix, spot in faults:
        if spot.keys and contract.format.startswith("tokenizer.json"):
            return broken_at(cause, fix, path, contract.data, spot.keys)
        return BrokenFile(cause, fix, path.removesuffix(contract.file) + spot.file, spot.line)
    return None


def _rank_faults(contract: Contract) -> Iterator[Fault]:
    for byte in TEXT_BYTES:
        if ALPHABET[byte] not in contract.vocab:
            yield (
                f"The byte 0x{byte:02X} has no rank, so tiktoken crashes on text that holds it.",
                "Restore its line.",
                Spot(contract.file),
            )


def _faults(contract: Contract) -> Iterator[Fault]:
    def at(*keys: str) -> Spot:
        return Spot(contract.file, keys)

    if contract.stages.get("version") not in (None, "1.0", "2.0"):
        yield (
            f"The format version {_quote(contract.stages['version'])} is not 1.0 or 2.0.",
            "Correct it.",
            at("version"),
        )
    for stage, types in _TYPES.items():
        for step in flatten(contract.stages.get(stage)):
            if step["type"] not in (*types.split(), "None", "Sequence"):
                yield (
                    f"The {stage} has the unknown type {_quote(step['type'])}.",
                    f"Use one of {', '.join(types.split())}.",
                    at(stage),
                )
            if step["type"] == "Precompiled" and not _is_charsmap(step.get("precompiled_charsmap")):
                yield (
                    "The precompiled_charsmap is empty or damaged.",
                    "Convert the SentencePiece model again.",
                    at(stage),
                )
            if missing := _undefined_token(step):
                yield (
                    f"The post-processor uses {_quote(missing)}, which its special_tokens do not define.",
                    "Define it.",
                    at(stage),
                )
    prefix = contract.options.get("continuing_subword_prefix") or ""
    for index, pair in enumerate(contract.merges.pairs if contract.merges else ()):
        absent = [text for text in (*pair, joined(contract, pair)) if text not in contract.vocab]
        if contract.merges and (absent or len(pair[1]) < len(prefix)):
            what = (
                f"needs {_quote(absent[0])}, which is not in the vocabulary"
                if absent
                else "has a second part without the subword prefix"
            )
            yield (
                f"The merge of {_quote(pair[0])} and {_quote(pair[1])} {what}.",
                "Restore the token, or remove the merge.",
                contract.merges.spot(index),
            )
    truncation, padding = contract.stage("truncation"), contract.stage("padding")
    stride, longest = truncation.get("stride"), truncation.get("max_length")
    if isinstance(stride, int) and isinstance(longest, int) and 0 < longest <= stride:
        yield (
            "The truncation's stride is not less than its max_length.",
            "Lower the stride.",
            at("truncation", "stride"),
        )
    if (
        isinstance(strategy := padding.get("strategy"), Mapping)
        and isinstance(length := strategy.get("Fixed"), int)
        and length > _LONGEST_PADDING
    ):
        yield f"Every input is padded to {length:,} tokens.", "Remove the padding, or shorten it.", at("padding")
    unknown = contract.options.get("unk_token")
    if unknown is not None and unknown not in contract.vocab:
        yield (
            f"The unknown token {_quote(unknown)} is not in the vocabulary, so unknown text cannot be encoded.",
            "Add it, or name another.",
            at("model", "unk_token"),
        )
    if unknown is None and contract.algorithm == "Unigram":
        yield (
            "The Unigram model has no valid unk_id, so unknown text cannot be encoded.",
            "Set it to the unknown piece's ID.",
            at("model", "unk_id"),
        )


def _is_charsmap(encoded: Json) -> bool:
    try:
        blob = base64.b64decode(encoded, validate=True)
    except (binascii.Error, TypeError, ValueError):
        return False
    # Its trie comes in blocks of 1,024 bytes.
    return 1024 <= int.from_bytes(blob[:4], "little") <= len(blob) - 4


def _undefined_token(step: Step) -> object:
    defined = step.get("special_tokens")
    pieces = [piece for key in ("single", "pair") if isinstance(step.get(key), list) for piece in step[key]]
    names = [
        token.get("id")
        for piece in pieces
        if isinstance(piece, Mapping) and isinstance(token := piece.get("SpecialToken"), Mapping)
    ]
    return next((name for name in names if isinstance(defined, Mapping) and str(name) not in defined), None)


def _quote(value: object) -> str:
    return quoted(shorten(str(value), 60))
