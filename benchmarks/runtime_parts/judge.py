"""What the real libraries make of a pair of sides, and whether tokcompat said so."""

import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from tests.mutation import probes
from tokcompat.core.verdict import Verdict

TEXTS = [*probes.PROSE, *probes.ODDITIES, "The cat, the Dog and 2024 Tests .", "the cat the dog", " a  b ", "x  1"]
FOR_RELEASE_4 = "blocked for a setting that only transformers 4 obeys"
CHATS = [{"messages": [{"role": "user", "content": "Hi  1"}], "add_generation_prompt": True}]


class Oracle:
    """One release of transformers, from the environment that tokcompat has for it."""

    def __init__(self, environment):
        packages = ["-S"] * bool(environment.packages), [environment.packages] * bool(environment.packages)
        command = [sys.executable, "-I", *packages[0], Path(__file__).with_name("oracle.py"), *packages[1]]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(command, text=True, **pipes)

    def ask(self, reader, folder, kind, inputs, **options):
        calls = [[reader, str(folder), kind, each, options] for each in inputs]
        print(json.dumps(calls), file=self.process.stdin, flush=True)
        return [None if _is_refusal(kind, each) else each for each in self._read()]

    def _read(self):
        return json.loads(self.process.stdout.readline())


def _is_refusal(kind, output):
    """Some classes give None for a token that they lack, where others raise."""
    return "error" in output if isinstance(output, dict) else kind == "encode" and None in output


class Side(NamedTuple):
    oracle: Oracle
    folder: Path

    def ask(self, reader, kind, inputs, **options):
        return self.oracle.ask(reader, self.folder, kind, inputs, **options)

    @property
    def loads(self):
        return self.ask("transformers", "settings", [None]) != [None]


def shown_verdict(old, new, readers):
    """The worst that the readers show on the judge's texts."""

    def differ(reader, kind, inputs, **options):
        return old.ask(reader, kind, inputs, **options) != new.ask(reader, kind, inputs, **options)

    ordinary = [text for text in TEXTS if not any(mark in text for mark in "<[|")]
    if any(differ(reader, "encode", ordinary, add_special_tokens=False) for reader in readers):
        return Verdict.INCOMPATIBLE
    sequences = [ids for ids in old.ask("transformers", "encode", TEXTS, add_special_tokens=True) if ids]
    calls = [
        ("encode", TEXTS, {"add_special_tokens": True}),
        ("encode", ["the cat"], {"text_target": True}),
        ("pair", [["the cat", "a dog"]], {}),
        *(("decode", sequences, {"skip_special_tokens": skip}) for skip in (False, True)),
        ("chat", CHATS, {}),
        ("settings", [None], {}),
    ]
    changed = any(differ("transformers", kind, inputs, **options) for kind, inputs, options in calls)
    return Verdict.CONDITIONALLY_COMPATIBLE if changed else Verdict.COMPATIBLE


def replays(witness, old, new):
    sides = ((old, witness.old_reader or witness.reader, witness.old), (new, witness.reader, witness.new))
    return all(
        side.ask(reader, witness.kind, [witness.input], **dict(witness.options))
        == [None if isinstance(output, dict) and "error" in output else output]
        for side, reader, output in sides
    )


def faults(comparison, shown, old, new):
    """A witness that replays is the libraries' word too, even where the judge's own texts showed nothing."""
    # A witness between two files of one folder names no side.
    witnesses = [each.witness for each in comparison.findings if each.witness and each.witness.labels == ("old", "new")]
    replayed = [replays(witness, old, new) for witness in witnesses]
    is_blocked = comparison.verdict is not Verdict.COMPATIBLE
    is_unshown = is_blocked and shown is Verdict.COMPATIBLE and not any(replayed)
    is_for_4 = all(each.message.startswith("Only transformers 4") for each in comparison.findings if each.verdict)
    found = {
        FOR_RELEASE_4: is_unshown and is_for_4,
        "miss": shown is not Verdict.COMPATIBLE and not is_blocked,
        "too mild": is_blocked and comparison.verdict < shown,
        "false alarm": is_unshown and not is_for_4,
        "no witness": shown is Verdict.INCOMPATIBLE and is_blocked and not witnesses and new.loads,
        "witness does not replay": not all(replayed),
    }
    return [fault for fault, is_there in found.items() if is_there], len(witnesses)
