"""`check --staged` on everyday commits, beside a Python that imports yaml."""

import json
import subprocess
import sys

from benchmarks.processes import TOKCOMPAT, cost, medians
from benchmarks.speed_parts import folders
from tests import tiny

_CHECK = [*TOKCOMPAT, "check", "--staged"]
# These runs are short, so each row takes more of them.
_MORE_RUNS = 7


def git(folder, *words):
    identity = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.org"]
    subprocess.run(["git", *identity, *words], cwd=folder, check=True)


def repository(folder, count, files):
    """`count` committed tokenizers, and a manifest that lists them."""
    for index in range(count):
        tiny.write(folder / f"t{index}", files)
    entries = "".join(f"  t{index}:\n    path: t{index}\n    version: 1.0.0\n" for index in range(count))
    return _started(folder, {"tokcompat.yaml": f"schema: 1\ntokenizers:\n{entries}"})


def stage(folder, files):
    tiny.write(folder, files)
    git(folder, "add", ".")


def commit_rows(scratch, runs, wanted):
    for index, name in enumerate(filter(wanted, _COMMITS)):
        folder = scratch / f"repository{index}"
        _COMMITS[name](folder)
        commands = [(_CHECK, folder, 0), ([sys.executable, "-c", "import yaml"], folder, 0)]
        ours, floor = (each.seconds for each in medians(commands, runs * _MORE_RUNS))
        yield name, f"{ours * 1000:.0f} ms", f"{floor * 1000:.0f} ms", f"**{ours / floor:.2f}**"


def _started(folder, files):
    git(tiny.write(folder, files), "init", "-qb", "main")
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "Start")
    return folder


def _nothing_guarded(folder, count):
    stage(repository(folder, count, {folders.JSON: json.dumps(folders.gpt2()[folders.JSON])}), {"notes.md": "Text"})


def _after_a_checked_change(folder, change):
    git(repository(folder, 1, folders.bpe()), "switch", "-qc", "work")
    stage(folder / "t0", change(folders.bpe()))
    cost([*TOKCOMPAT, "bump"], folder, 0)
    git(folder, "add", ".")
    cost(_CHECK, folder, 0)
    git(folder, "commit", "-qm", "Change the tokenizer")
    stage(folder, {"README.md": "Text"})


def _one_text_file(folder, count):
    _started(folder, {f"texts/{index}.txt": f"Text {index}\n" for index in range(count)})
    stage(folder, {"texts/0.txt": "Edited\n"})


_COMMITS = {
    "Nothing guarded": lambda folder: _nothing_guarded(folder, 1),
    "Nothing guarded, among 50 tokenizers": lambda folder: _nothing_guarded(folder, 50),
    "A README edit after a checked token": lambda folder: _after_a_checked_change(folder, folders.one_added_token),
    "A README edit after a checked template": lambda folder: _after_a_checked_change(folder, folders.a_template_edit),
    "One of 100 text files, with no manifest": lambda folder: _one_text_file(folder, 100),
    "One of 10,000 text files, with no manifest": lambda folder: _one_text_file(folder, 10_000),
}
