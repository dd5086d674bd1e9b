"""A contract as its library takes it. An edited contract is written out again; any other goes in as the file itself."""

from __future__ import annotations

import base64

import msgspec

from tokcompat.core.contract import Contract
from tokcompat.core.json_types import Json
from tokcompat.formats.canonical.pipeline import flatten
from tokcompat.formats.canonical.spelling import from_alphabet
from tokcompat.formats.canonical.tables import FLAGS, merge_pairs
from tokcompat.formats.sentencepiece_model import SPACE_OPTIONS


def program(contract: Contract) -> dict[str, Json]:
    if contract.library.has_typed_pieces:
        return {"proto": contract.data if contract.verbatim else _proto(contract)}
    if contract.library.has_one_pattern:
        return {
            "pattern": contract.stages["pre_tokenizer"]["pattern"]["Regex"],
            "ranks": {from_alphabet(token): rank for token, rank in contract.vocab.items()},
            "matched": {token.text: token.id for token in contract.added if token.matched},
            "added": {token.id: token.text for token in contract.added},
        }
    data = (
        contract.data if contract.verbatim else msgspec.json.encode({**_pipeline(contract), "model": _model(contract)})
    )
    return {"json": data, **_around_the_library(contract)}


def program_without_model(contract: Contract) -> dict[str, Json]:
    """For tokenizers to put around a model that it has loaded."""
    pipeline = contract.around_model if contract.verbatim else _pipeline(contract)
    return {"pipeline": pipeline, **_around_the_library(contract)}


def _around_the_library(contract: Contract) -> dict[str, Json]:
    return {"upper_case": contract.upper_case, "clean_up": contract.clean_up, "split_special": contract.split_special}


def _pipeline(contract: Contract) -> dict[str, Json]:
    stages = {stage: value for stage, value in contract.stages.items() if value is not None}
    flags = [flag for flag in FLAGS if flag != "control" or stages.get("version") == "2.0"]
    added = [
        {"id": token.id, "content": token.text} | {flag: getattr(token, flag) for flag in flags}
        for token in contract.added
    ]
    return {"version": "1.0", **stages, "added_tokens": added}


def _model(contract: Contract) -> dict[str, Json]:
    options = {key: value for key, value in contract.options.items() if key != "dropout"}
    if contract.algorithm == "Unigram":
        texts = {id: token for token, id in contract.vocab.items()}
        # A piece that is listed twice leaves its first ID without a text.
        rows = [(texts.get(id, f"\0{id}"), score) for id, score in enumerate(contract.scores or ())]
        unk_id = contract.vocab.get(options.pop("unk_token", None) or "")
        return {"type": "Unigram", **options, "unk_id": unk_id, "vocab": rows}
    if not contract.algorithm.endswith("BPE"):
        return {"type": contract.algorithm, **options, "vocab": contract.vocab}
    in_json = contract.merges is not None and contract.format.startswith("tokenizer.json")
    merges = msgspec.Raw(contract.merges.raw) if in_json and contract.merges else merge_pairs(contract)
    return {"type": "BPE", **options, "vocab": contract.vocab, "merges": merges}


def _proto(contract: Contract) -> bytes:
    from sentencepiece import sentencepiece_model_pb2

    model = sentencepiece_model_pb2.ModelProto.FromString(contract.data)
    steps = {step["type"]: step for step in flatten(contract.stages["normalizer"])}
    model.normalizer_spec.precompiled_charsmap = base64.b64decode(
        steps.get("Precompiled", {}).get("precompiled_charsmap", "")
    )
    model.trainer_spec.treat_whitespace_as_suffix = steps["Spaces"]["treat_whitespace_as_suffix"]
    for option in SPACE_OPTIONS:
        setattr(model.normalizer_spec, option, steps["Spaces"][option])
    return bytes(model.SerializeToString())
