"""Time and memory at the usual size and at ten times that. Linux only. Prints a Markdown table.

python -m benchmarks.scale
"""

import json
import os
import tempfile
from itertools import islice, product
from pathlib import Path

from benchmarks.processes import TOKCOMPAT, cost
from benchmarks.speed_parts.commits import repository, stage
from benchmarks.speed_parts.diffs import write_corpus
from tests import tiny
from tests.comparing import edited
from tests.formats.writers import gguf, gguf_keys

BPE = tiny.byte_bpe()
SWAPPED = tiny.swapped(BPE, "Ġcat", "Ġdog")


def vocabulary(folder, size):
    """Swapped IDs and a merge less, so that the library loads both sides."""
    words = ("".join(letters) for length in range(2, 6) for letters in product("bcdfghjklmnpqrstvwxz", repeat=length))
    fresh = list(islice(words, size - 256))
    vocab = {text: id for id, text in enumerate([*islice(BPE["model"]["vocab"], 256), *fresh])}
    merges = [f"{word[:-1]} {word[-1]}" for word in fresh]
    old = {**BPE, "added_tokens": [], "model": {**BPE["model"], "vocab": vocab, "merges": merges}}
    new = edited(tiny.swapped(old, "bc", "bd"), ("model", "merges", merges[:-1]))
    for name, document in (("old", old), ("new", new)):
        tiny.write(folder / name, {"tokenizer.json": json.dumps(document)})
    return ["diff", "old", "new"]


def manifest(folder, count):
    repository(folder, count, BPE)
    stage(folder, {f"t{index}/tokenizer.json": SWAPPED for index in range(count)})
    return ["check", "--staged"]


def corpus(folder, megabytes):
    tiny.write(folder, {"old/tokenizer.json": BPE, "new/tokenizer.json": SWAPPED})
    write_corpus(folder / "corpus.jsonl", 400, megabytes * 10**6)
    return ["diff", "old", "new", "--corpus", "corpus.jsonl"]


def tensors(folder, gigabytes):
    keys = gguf_keys(BPE)
    for name, each in (("old", keys), ("new", edited(keys, ("merges", keys["merges"][:-1])))):
        os.truncate(tiny.write(folder / name, gguf(each)) / "model.gguf", gigabytes * 10**9)
    return ["diff", "old", "new"]


ROWS = {
    "Tokens in a BPE tokenizer.json": (vocabulary, 200_000),
    "Tokenizers in a manifest, all changed": (manifest, 20),
    "MB of corpus": (corpus, 10),
    "GB of tensors in a GGUF file": (tensors, 4),
}


def main():
    os.environ.pop("GITHUB_ACTIONS", None)
    print("| Input | Size | Time | Memory | Size | Time | Memory |\n" + "|---" * 7 + "|")
    for name, (build, usual) in ROWS.items():
        cells = []
        for size in (usual, usual * 10):
            with tempfile.TemporaryDirectory() as scratch:
                seconds, memory = cost([*TOKCOMPAT, *build(Path(scratch), size)], scratch, 1)
            cells += [f"{size:,}", f"{seconds:.1f} s", f"{memory / 2**20:.0f} MiB"]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
