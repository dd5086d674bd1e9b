"""Tokenizers written again in another format. GGUF files come from the gguf package."""

import base64
import tempfile
from pathlib import Path

import pytest

from tokcompat.formats.canonical import stand_ins
from tokcompat.formats.canonical.spelling import from_alphabet, in_alphabet


def tekken(document, pattern=stand_ins.GPT2, special=("<unk>", "<s>", "</s>", "[INST]")):
    """Its IDs are the document's ordinary ones, moved up past the special tokens."""
    added = {entry["content"] for entry in document["added_tokens"]}
    texts = [
        text for text in sorted(document["model"]["vocab"], key=document["model"]["vocab"].get) if text not in added
    ]
    return {
        "config": {
            "pattern": pattern,
            "default_vocab_size": len(texts) + len(special),
            "default_num_special_tokens": len(special),
            "version": "v7",
        },
        "vocab": [
            {"rank": rank, "token_bytes": base64.b64encode(from_alphabet(text)).decode()}
            for rank, text in enumerate(texts)
        ],
        "special_tokens": [{"rank": rank, "token_str": text, "is_control": True} for rank, text in enumerate(special)],
    }


def tekken_v3(document):
    """One that mistral-common loads. Without a list of its own, an early version gets that library's special tokens."""
    file = tekken(document, r" ?\S+|\s", [str(rank) for rank in range(30)])
    return {"config": file["config"] | {"version": "v3"}, "vocab": [row | {"token_str": None} for row in file["vocab"]]}


def gguf_keys(document):
    model = document["model"]
    listed = isinstance(model["vocab"], list)
    ids = {row[0]: id for id, row in enumerate(model["vocab"])} if listed else dict(model["vocab"])
    ids |= {entry["content"]: entry["id"] for entry in document["added_tokens"]}
    kinds = {entry["content"]: 3 if entry["special"] else 4 for entry in document["added_tokens"]} | {"<unk>": 2}
    tokens = sorted(ids, key=ids.get)
    keys = {"tokens": tokens, "token_type": [kinds.get(text, 6 if text.startswith("<0x") else 1) for text in tokens]}
    if listed:
        spaces = {"add_space_prefix": True, "remove_extra_whitespaces": True}
        return {"model": "t5", **spaces, **keys, "scores": [float(row[1]) for row in model["vocab"]]}
    if model.get("byte_fallback"):
        return {"model": "llama", **keys, "scores": [float(-id) for id in range(len(tokens))]}
    if "merges" in model:
        merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in model["merges"]]
        return {"model": "gpt2", "pre": "gpt-2", **keys, "merges": merges}
    marked = [
        text if text[0] + text[-1] == "[]" else text[2:] if text.startswith("##") else f"▁{text}" for text in tokens
    ]
    return {"model": "bert", **keys, "tokens": marked}


def gguf(keys, template=None, architecture="llama", **writer_options):
    """A key with no dot in it is one of the tokenizer's."""
    package = pytest.importorskip("gguf")
    with tempfile.TemporaryDirectory() as scratch:
        writer = package.GGUFWriter(Path(scratch, "model.gguf"), architecture, **writer_options)
        for key, value in keys.items():
            add = {str: writer.add_string, list: writer.add_array, bool: writer.add_bool, int: writer.add_uint32}
            add[type(value)](key if "." in key else f"tokenizer.ggml.{key}", value)
        if template:
            writer.add_chat_template(template)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.close()
        return {"model.gguf": Path(scratch, "model.gguf").read_bytes()}


def from_ranks(data, pattern):
    """A rank file as a byte-level tokenizer.json, as converters write it: every split of a token is a merge."""
    words = data.split()
    vocab = {
        in_alphabet(base64.b64decode(token)): int(rank) for token, rank in zip(words[::2], words[1::2], strict=True)
    }
    splits = ([text[:cut], text[cut:]] for text in vocab for cut in range(1, len(text)))
    merges = [pair for pair in splits if pair[0] in vocab and pair[1] in vocab]
    model = {"type": "BPE", "ignore_merges": True, "vocab": vocab, "merges": merges}
    return {"version": "1.0", "added_tokens": [], **stand_ins.byte_level(pattern=pattern), "model": model}
