"""SentencePiece models."""

from __future__ import annotations

import base64
from collections.abc import Iterable, Mapping
from functools import cache, partial
from typing import TYPE_CHECKING, cast

from tokcompat.core.contract import SENTENCEPIECE, Added, Algorithm, Contract, Spot
from tokcompat.core.errors import BrokenFile
from tokcompat.core.json_types import JsonObject
from tokcompat.formats.canonical.pipeline import Step
from tokcompat.formats.documents import RESAVE, check_size

if TYPE_CHECKING:
    from google.protobuf.internal.containers import UnknownFieldRef as UnknownField
    from google.protobuf.message import Message
    from sentencepiece.sentencepiece_model_pb2 import ModelProto, NormalizerSpec

_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED, _UNUSED, _BYTE = range(1, 7)
_MODEL_TYPES: dict[int, tuple[Algorithm, str | None]] = {
    1: ("Unigram", None),
    2: ("ScoredBPE", None),
    3: ("WordLevel", "WordLevel"),
    4: ("WordLevel", "Character"),
}
SPACE_OPTIONS = ("add_dummy_prefix", "remove_extra_whitespaces", "escape_whitespaces")
# The fields of the three specs that the contract holds.
_HELD = {
    *(*SPACE_OPTIONS, "precompiled_charsmap", "treat_whitespace_as_suffix", "model_type", "byte_fallback"),
    *("unk_surface", "unk_piece", "bos_piece", "eos_piece", "pad_piece", "unk_id", "bos_id", "eos_id"),
}


def load(name: str, data: bytes, path: str) -> Contract:
    model = _parse(data, path)
    trainer = model.trainer_spec
    texts = [piece.piece for piece in model.pieces]
    if not all(isinstance(text, str) for text in texts):
        raise BrokenFile("A piece is not valid UTF-8.", RESAVE, path)
    check_size(len(texts), 0, len(texts), path)
    vocab = {text: id for id, text in enumerate(texts)}
    if len(vocab) < len(texts):
        twice = next(text for id, text in enumerate(texts) if vocab[text] != id)
        raise BrokenFile(f"The piece {twice!r} is listed twice, which sentencepiece refuses.", "Remove one.", path)
    types = {id: piece.type for id, piece in enumerate(model.pieces) if piece.type != _NORMAL}
    control = {texts[id] for id, kind in types.items() if kind == _CONTROL}
    unknown = next((texts[id] for id, kind in types.items() if kind == _UNKNOWN), None)
    # The library finds these by their text among the control pieces, and ignores the trainer's IDs.
    named = {"bos": trainer.bos_piece or "<s>", "eos": trainer.eos_piece or "</s>", "pad": trainer.pad_piece or "<pad>"}
    roles = {"unk": unknown} | {role: text if text in control else None for role, text in named.items()}
    algorithm, family = _MODEL_TYPES[trainer.model_type]
    return Contract(
        format="SentencePiece",
        library=SENTENCEPIECE,
        file=name,
        algorithm=algorithm,
        vocab=vocab,
        token_spot=lambda _: Spot(name),
        added=tuple(
            Added(texts[id], id, Spot(name), special=kind != _USER_DEFINED, matched=kind == _USER_DEFINED)
            for id, kind in types.items()
            if kind in (_UNKNOWN, _CONTROL, _USER_DEFINED)
        ),
        scores=[piece.score for piece in model.pieces],
        piece_types={texts[id]: "BYTE" if kind == _BYTE else "UNUSED" for id, kind in types.items() if kind >= _UNUSED},
        options={"unk_token": unknown, "byte_fallback": trainer.byte_fallback, "model_type": trainer.model_type},
        stages={
            "normalizer": _normalizer(model.normalizer_spec, suffix=trainer.treat_whitespace_as_suffix),
            "decoder": {
                "type": "Sequence",
                "decoders": [
                    {"type": "SentencePiece", "unk_surface": str(trainer.unk_surface)},
                    # Without rules the denormalizer does not run at all.
                    *([_normalizer(model.denormalizer_spec)] if model.denormalizer_spec.precompiled_charsmap else []),
                ],
            },
        },
        roles=roles,
        unknown=frozenset({"framing", "length"}),
        extras={
            f"{part} field {field.field_number}": repr(field.data)
            for part, message in (("model", model), ("normalizer_spec", model.normalizer_spec))
            for field in _unknown_fields(message)
        },
        leftovers=cache(partial(_leftovers, data, path, roles)),
        family=family or "SentencePiece",
        data=data,
        verbatim=True,
    )


def _parse(data: bytes, path: str) -> ModelProto:
    from google.protobuf.message import DecodeError
    from sentencepiece import sentencepiece_model_pb2

    model = sentencepiece_model_pb2.ModelProto()
    try:
        model.ParseFromString(data)
    except (DecodeError, UnicodeDecodeError):
        cause = "The SentencePiece model is damaged or cut off."
        fix = "Download it again, and mark it `binary` in .gitattributes so that git leaves its line ends alone."
        raise BrokenFile(cause, fix, path) from None
    if not model.HasField("trainer_spec") and not model.HasField("normalizer_spec"):
        cause = "The SentencePiece model ends after its pieces, as after a cut-off download."
        raise BrokenFile(cause, "Download or save it again.", path)
    return model


def _normalizer(spec: NormalizerSpec, suffix: bool = False) -> Step:
    """The rule's name and source are training notes: only the compiled map acts on text."""
    charsmap = base64.b64encode(spec.precompiled_charsmap).decode()
    rules = [{"type": "Precompiled", "precompiled_charsmap": charsmap}] if charsmap else []
    spaces = {"type": "Spaces", "treat_whitespace_as_suffix": suffix} | {
        key: getattr(spec, key) for key in SPACE_OPTIONS
    }
    return {"type": "Sequence", "normalizers": [*rules, spaces]}


def _unknown_fields(message: Message) -> list[UnknownField]:
    """Fields from a newer release than the installed one."""
    from google.protobuf.unknown_fields import UnknownFieldSet

    return list(cast("Iterable[UnknownField]", UnknownFieldSet(message)))


def _leftovers(data: bytes, path: str, roles: Mapping[str, str | None]) -> JsonObject:
    model = _parse(data, path)
    trainer = model.trainer_spec
    specs = {field.name: spec for field, spec in model.ListFields() if field.name != "pieces"}
    found = {
        f"{part}.{field.name}": str(value)
        for part, spec in specs.items()
        for field, value in spec.ListFields()
        if field.name not in _HELD and value != field.default_value
    }
    # sentencepiece finds a role by its piece, and transformers by these fields. They count where the two disagree.
    named = {
        "unk_id": model.pieces[trainer.unk_id].piece if 0 <= trainer.unk_id < len(model.pieces) else None,
        "unk_piece": trainer.unk_piece or "<unk>",
        "bos_id": (trainer.bos_piece or "<s>") if trainer.bos_id >= 0 else None,
        "eos_id": (trainer.eos_piece or "</s>") if trainer.eos_id >= 0 else None,
    }
    found |= {
        f"trainer_spec.{key}": f"names {text or 'no piece'}" for key, text in named.items() if text != roles[key[:3]]
    }
    known = _parse(data, path)
    known.DiscardUnknownFields()
    # Two sizes tell far sooner than a look at each piece that there is no unknown field.
    if known.ByteSize() < model.ByteSize():
        for part, message in (*specs.items(), *((piece.piece, piece) for piece in model.pieces)):
            if part != "normalizer_spec" and (fields := _unknown_fields(message)):
                found[f"unknown fields of {part}"] = str([(field.field_number, field.data) for field in fields])
    return found
