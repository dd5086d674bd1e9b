"""A chat template that stands alone, with no vocabulary beside it."""

from __future__ import annotations

import json
from functools import partial
from io import BytesIO

from tokcompat.core.contract import ROLES, TOKENIZERS, Bundle, Contract, Spot
from tokcompat.core.names import is_template_name
from tokcompat.core.runtime_spec import RuntimeSpec
from tokcompat.core.source import File, Source
from tokcompat.formats import gguf
from tokcompat.formats.canonical import stand_ins
from tokcompat.formats.canonical.spelling import ALPHABET
from tokcompat.formats.gguf_container import without_tensors
from tokcompat.formats.side_files import CONFIG, template_file

FORMAT = "chat template"
STAND_INS = {role: f"<{role.upper()}>" for role in ROLES}


def is_lone_template(source: Source) -> bool:
    return source.only is not None and is_template_name(source.only)


def load(source: Source) -> Bundle:
    name = source.only or ""
    contract = Contract(FORMAT, TOKENIZERS, name, "WordLevel", {}, lambda _: Spot(name), roles=STAND_INS)
    return Bundle(source, contract, templates={"default": template_file(source, name)})


def stand_in_tokenizer(source: Source, spec: RuntimeSpec) -> Source:
    """A real runtime renders only for a tokenizer that it has loaded. This one holds the stand-ins and bytes."""
    vocab = {text: id for id, text in enumerate((*STAND_INS.values(), *ALPHABET))}
    model = {"type": "BPE", "vocab": vocab, "merges": []}
    stages = {"normalizer": None, "post_processor": None, **stand_ins.byte_level()}
    documents = {
        "tokenizer.json": {"version": "1.0", "added_tokens": [], **stages, "model": model},
        CONFIG: {"tokenizer_class": "PreTrainedTokenizerFast", **load(source).template_variables},
    }
    contents = {name: json.dumps(document).encode() for name, document in documents.items()}
    if not spec.reads_any(contents):
        contents = {"model.gguf": _stand_in_gguf()}
    files = {name: File(source.path, len(data), partial(BytesIO, data)) for name, data in contents.items()}
    return Source(source.path, files, revision=source.revision)


def _stand_in_gguf() -> bytes:
    types = dict.fromkeys(STAND_INS.values(), gguf.CONTROL) | {f"<0x{byte:02X}>": gguf.BYTE for byte in range(256)}
    roles = {"bos_token_id": 0, "eos_token_id": 1, "unknown_token_id": 2, "add_bos_token": False}
    keys = {"model": "llama", "tokens": list(types), "token_type": list(types.values()), **roles}
    return without_tensors({f"tokenizer.ggml.{key}": value for key, value in keys.items()})
