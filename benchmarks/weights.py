"""`remap --apply` beside `cp`, on a synthetic checkpoint in bfloat16. Linux only. Prints a Markdown table.

python -m benchmarks.weights [GIGABYTES]

It needs twice that much room in the temporary folder.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.processes import TOKCOMPAT, cost
from tests import tiny
from tests.downloads import fetch
from tests.weights.checkpoints import ids_of, shuffled

WIDTH = 4096
LAYER_ROWS = 14336
LAYERS_IN_A_SHARD = 20
RUNS = 3


def write_shard(path, rows_by_name):
    header, offset = {}, 0
    for name, rows in rows_by_name.items():
        header[name] = {"dtype": "BF16", "shape": [rows, WIDTH], "data_offsets": [offset, offset + rows * WIDTH * 2]}
        offset += rows * WIDTH * 2
    text, block = json.dumps(header).encode(), os.urandom(1 << 24)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for start in range(0, offset, len(block)):
            file.write(block[: offset - start])


def build(folder, gigabytes):
    """SmolLM2's tokenizer and the same with every ID shuffled. The output layer is untied."""
    document = json.loads((fetch("smollm2") / "tokenizer.json").read_bytes())
    size = len(ids_of(document))
    count = round((gigabytes * 1e9 / WIDTH / 2 - 2 * size) / LAYER_ROWS)
    shards = [{} for _ in range(0, count, LAYERS_IN_A_SHARD)]
    for layer in range(count):
        shards[layer // LAYERS_IN_A_SHARD][f"model.layers.{layer}.mlp.up_proj.weight"] = LAYER_ROWS
    shards[0]["model.embed_tokens.weight"] = shards[-1]["lm_head.weight"] = size
    places = {name: f"model-{index}.safetensors" for index, shard in enumerate(shards) for name in shard}
    index = {"model.safetensors.index.json": {"weight_map": places}}
    tiny.write(folder / "old", {"tokenizer.json": document, "config.json": {"vocab_size": size}, **index})
    tiny.write(folder / "new", shuffled(document))
    for index, shard in enumerate(shards):
        write_shard(folder / "old" / f"model-{index}.safetensors", shard)
    return size * WIDTH * 2


def fresh(folder):
    """So that no run pays for writing the last one's pages to disk."""
    shutil.rmtree(folder / "out", ignore_errors=True)
    os.sync()
    return folder


def main():
    gigabytes = float(sys.argv[1]) if sys.argv[1:] else 10
    apply = [*TOKCOMPAT, "remap", "old", "new", "--apply", "out"]
    copy = ["cp", "--recursive", "--reflink=never", "old", "out"]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        embedding = build(folder, gigabytes)
        runs = [[cost(command, fresh(folder), 0).seconds for command in (apply, copy)] for _ in range(RUNS)]
        memory = cost(apply, fresh(folder), 0).memory
    ours, theirs = map(median, zip(*runs, strict=True))
    print("Each run, in seconds:", [[round(each, 1) for each in run] for run in runs], file=sys.stderr)
    print("| Checkpoint | `remap --apply` | `cp` | Ratio | Memory | One embedding |\n" + "|---" * 6 + "|")
    print(
        f"| {gigabytes:g} GB | {ours:.1f} s | {theirs:.1f} s | **{ours / theirs:.2f}** "
        f"| {memory / 2**20:.0f} MiB | {embedding / 2**20:.0f} MiB |"
    )


if __name__ == "__main__":
    main()
