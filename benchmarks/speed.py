"""Time whole processes in turn, beside tokendrift and beside a Python that only loads the two files.

    python -m benchmarks.speed [--runs N] [--only WORD]

Needs Linux, tokenizers 0.23 and tokendrift 1.3.0 in this environment. Prints a Markdown table.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.processes import peak_memory, seconds
from tests import tiny
from tests.downloads import fetch
from tests.formats.writers import from_ranks
from tokcompat.canonical import patterns

SCRIPTS = Path(sys.executable).parent
TOKCOMPAT = [SCRIPTS / "tokcompat"] if (SCRIPTS / "tokcompat").exists() else [sys.executable, "-m", "tokcompat"]
LOAD_ONLY = "import sys, tokenizers; kept = [tokenizers.Tokenizer.from_file(path) for path in sys.argv[1:]]"
GIT = ["git", "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.org"]


def real(name):
    return json.loads((fetch(name) / "tokenizer.json").read_bytes())


def llama4():
    return from_ranks(fetch("llama4").read_bytes(), patterns.O200K)


def shuffled(document):
    vocab = document["model"]["vocab"]
    ids = list(vocab.values())
    random.Random(0).shuffle(ids)
    return {**document, "model": {**document["model"], "vocab": dict(zip(vocab, ids, strict=True))}}


DIFFS = {
    "GPT-2, two IDs swapped": (lambda: real("gpt2"), lambda old: tiny.swapped(old, "Ġcat", "Ġdog")),
    "200,000-token BPE, two IDs swapped": (llama4, lambda old: tiny.swapped(old, "Ġcat", "Ġdog")),
    "200,000-token BPE, all IDs shuffled": (llama4, shuffled),
    "XLM-R, two rows swapped": (lambda: real("xlmr"), lambda old: tiny.swapped(old, "▁cat", "▁dog")),
}


def medians(commands, runs):
    """Each command is (words, folder, expected status). They take turns, so that drift reaches all alike."""
    rounds = [[seconds(*command) for command in commands] for _ in range(runs + 1)]
    return [statistics.median(column) for column in zip(*rounds[1:], strict=True)]


def diff_row(name, scratch, runs):
    build, change = DIFFS[name]
    old = build()
    paths = [tiny.write(scratch / side, each) / "tokenizer.json" for side, each in (("old", old), ("new", change(old)))]
    commands = [
        ([*TOKCOMPAT, "diff", *paths], scratch, 1),
        ([SCRIPTS / "tokendrift", "diff", *paths, "--text", "The cat sat with the dog."], scratch, 0),
        ([sys.executable, "-c", LOAD_ONLY, *paths], scratch, 0),
    ]
    ours, theirs, load = medians(commands, runs)
    memory = [peak_memory(*command) / 2**20 for command in commands]
    return (
        f"| {name} | {ours:.2f} s | {theirs:.2f} s | **{ours / theirs:.2f}** | {load:.2f} s "
        f"| {memory[0]:.0f} MiB | {memory[1]:.0f} MiB | **{memory[0] / memory[1]:.2f}** |"
    )


def repository(folder, count, document):
    """`count` committed tokenizers, and a manifest that lists them."""
    for index in range(count):
        tiny.write(folder / f"t{index}", document)
    entries = "".join(f"  t{index}:\n    path: t{index}\n    version: 1.0.0\n" for index in range(count))
    tiny.write(folder, {"tokcompat.yaml": f"schema: 1\ntokenizers:\n{entries}"})
    for words in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "Start"]):
        subprocess.run([*GIT, *words], cwd=folder, check=True)
    return folder


def stage(folder, files):
    tiny.write(folder, files)
    subprocess.run([*GIT, "add", "."], cwd=folder, check=True)


def hook_rows(scratch, runs):
    check, document = [*TOKCOMPAT, "check", "--staged"], real("gpt2")
    one, fifty = (repository(scratch / str(count), count, document) for count in (1, 50))
    large = repository(scratch / "large", 1, llama4())
    for name, folder in (("GPT-2", one), ("200,000 tokens", large), ("50 tokenizers", fifty)):
        stage(folder, {"notes.md": "Text"})
        ours, floor = medians([(check, folder, 0), ([sys.executable, "-c", "import yaml"], folder, 0)], runs * 5)
        times = f"{ours * 1000:.0f} ms | `import yaml`, {floor * 1000:.0f} ms"
        yield f"| No tokenizer touched; {name} | {times} | **{ours / floor:.2f}** |"
    for folder in (one, fifty):
        stage(folder / "t0", tiny.swapped(document, "Ġcat", "Ġdog"))
    among, alone = medians([(check, fifty, 1), (check, one, 1)], runs)
    yield f"| One GPT-2 changed among 50 | {among:.2f} s | alone, {alone:.2f} s | **{among / alone:.2f}** |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--only", default="", help="a word of a row's name, or `check`")
    options = parser.parse_args()
    os.environ.pop("GITHUB_ACTIONS", None)
    with tempfile.TemporaryDirectory() as scratch:
        print(
            "| `diff` | tokcompat | tokendrift | Ratio | Loading only | tokcompat | tokendrift | Ratio |\n"
            + "|---" * 8
            + "|"
        )
        for name in (name for name in DIFFS if options.only in name):
            print(diff_row(name, Path(scratch), options.runs), flush=True)
        if options.only in "check":
            print("\n| `check --staged` | tokcompat | Beside | Ratio |\n" + "|---" * 4 + "|")
            print(*hook_rows(Path(scratch), options.runs), sep="\n")


if __name__ == "__main__":
    main()
