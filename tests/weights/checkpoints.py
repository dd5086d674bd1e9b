"""Small checkpoints, written and read by the safetensors library."""

import copy
import json
import random

import numpy as np
import safetensors

from tests import tiny

WIDTH = 32
EMBEDDING, HEAD, OTHER = "model.embed_tokens.weight", "lm_head.weight", "model.layers.0.mlp.up_proj.weight"
_NUMPY = {"F32": "<f4", "F16": "<f2", "I64": "<i8", "I8": "i1"}


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def decoder(rows):
    return {
        EMBEDDING: normal(rows, WIDTH, seed=1),
        OTHER: normal(48, WIDTH, seed=2),
        HEAD: normal(rows, WIDTH, seed=3),
        "lm_head.bias": normal(rows, seed=4),
    }


def serialized(tensors, dtype="F32"):
    """By hand, since the library's numpy writer has no bfloat16. `load` holds the result to the library."""
    header, parts, offset = {"__metadata__": {"format": "pt"}}, [], 0
    for name, values in tensors.items():
        kind = dtype if values.dtype.kind == "f" else f"I{values.itemsize * 8}"
        stored = (
            (values.astype("<f4").view("<u4") >> 16).astype("<u2") if kind == "BF16" else values.astype(_NUMPY[kind])
        )
        header[name] = {"dtype": kind, "shape": values.shape, "data_offsets": [offset, offset + stored.nbytes]}
        parts.append(stored.tobytes())
        offset += stored.nbytes
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + b"".join(parts)


def weights(tensors, dtype="F32", sharded=False):
    if not sharded:
        return {"model.safetensors": serialized(tensors, dtype)}
    places = {name: f"model-{index + 1:05}-of-{len(tensors):05}.safetensors" for index, name in enumerate(tensors)}
    files = {place: serialized({name: tensors[name]}, dtype) for name, place in places.items()}
    size = sum(len(each["data"]) for data in files.values() for _, each in safetensors.deserialize(data))
    return {**files, "model.safetensors.index.json": {"metadata": {"total_size": size}, "weight_map": places}}


def load(folder):
    found = {}
    for path in folder.glob("*.safetensors"):
        for name, each in safetensors.deserialize(path.read_bytes()):
            if each["dtype"] == "BF16":
                values = (np.frombuffer(each["data"], "<u2").astype("<u4") << 16).view("<f4")
            else:
                values = np.frombuffer(each["data"], _NUMPY[each["dtype"]])
            found[name] = values.reshape(each["shape"])
    return found


def ids_of(document):
    vocab = document["model"]["vocab"]
    ids = dict(vocab) if isinstance(vocab, dict) else {row[0]: id for id, row in enumerate(vocab)}
    return ids | {entry["content"]: entry["id"] for entry in document["added_tokens"]}


def renumbered(document, order):
    """A tokenizer.json with these tokens, in this order. Merges of any other token go."""
    document, ids = copy.deepcopy(document), {token: id for id, token in enumerate(order)}
    model = document["model"]
    if isinstance(model["vocab"], list):
        scores = dict(model["vocab"])
        model["unk_id"] = ids[model["vocab"][model["unk_id"]][0]]
        model["vocab"] = [[token, scores[token]] for token in order]
    else:
        model["vocab"] = ids
    if "merges" in model:
        pairs = [merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"]]
        model["merges"] = [pair for pair in pairs if {*pair, "".join(pair)} <= ids.keys()]
    added = [{**entry, "id": ids[entry["content"]]} for entry in document["added_tokens"] if entry["content"] in ids]
    document["added_tokens"] = sorted(added, key=lambda entry: entry["id"])
    for special in (document["post_processor"] or {}).get("special_tokens", {}).values():
        special["ids"] = [ids[token] for token in special["tokens"]]
    return document


def shuffled(document, keep=0):
    """Every ID after the first `keep`, those of special tokens too."""
    ids = ids_of(document)
    order = sorted(ids, key=ids.get)
    return renumbered(document, order[:keep] + random.Random(0).sample(order[keep:], len(order) - keep))


def words(order):
    """A tokenizer of the words t0, t1 and so on, with IDs in this order."""
    vocab = {f"t{number}": id for id, number in enumerate(order)}
    return tiny.wordlevel() | {"added_tokens": [], "model": {"type": "WordLevel", "vocab": vocab, "unk_token": "t3"}}


def old_id_of(old, new):
    before, after = ids_of(old), ids_of(new)
    return [before[token] for token in sorted(after, key=after.get)]


BPE = tiny.byte_bpe()
SIZE = len(ids_of(BPE))
SHUFFLED = shuffled(BPE)
PRUNED = renumbered(BPE, [token for token in ids_of(BPE) if token not in ("Ġcat", "Ġdog")])


def model(folder, document, tensors, dtype="F32", sharded=False, files=None, **config):
    rows = max((max(values.shape) for values in tensors.values()), default=0)
    named = {"tokenizer.json": document, "config.json": {"vocab_size": rows, **config}}
    return tiny.write(folder, {**named, **weights(tensors, dtype, sharded), **(files or {})})
