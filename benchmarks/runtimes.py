"""How often tokcompat is wrong about the real transformers. Run it as `python -m benchmarks.runtimes`."""

import argparse
import os
import re
import shutil
import sys
import tempfile
import traceback
from collections import Counter
from itertools import pairwise
from pathlib import Path

from benchmarks.runtime_parts.judge import FOR_RELEASE_4, Oracle, Side, faults, shown_verdict
from tests.downloads import HUB, fetch
from tokcompat.analysis import compare
from tokcompat.core.errors import TokcompatError
from tokcompat.core.options import Options
from tokcompat.core.runtime_spec import TRANSFORMERS, parse_runtime
from tokcompat.core.verdict import Verdict
from tokcompat.runtimes.child import Children
from tokcompat.sources.folder import from_path

RELEASES = ("4.45.2", "4.57.6", "5.3.0", "5.27.1")
_FAULTS = ("miss", "too mild", "false alarm", "no witness", "witness does not replay", "needless error", "crash")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help="some classes or folders, by name")
    wanted = re.compile(parser.parse_args().only).search
    os.environ.update(TOKENIZERS_PARALLELISM="false", TRANSFORMERS_VERBOSITY="error")
    with Children() as programs, tempfile.TemporaryDirectory() as scratch:
        columns = {
            "Every class, under `auto`": sum(_every_class(programs, Path(scratch), wanted), Counter()),
            "Upgrades of real folders": sum(_upgrades(programs, wanted), Counter()),
        }
    print(f"\n| | {' | '.join(columns)} |\n|---|---|---|")
    for row in ("tokenizers", "pairs", "changes", "witnesses", FOR_RELEASE_4, *_FAULTS):
        print(f"| {row.capitalize()} | {' | '.join(str(counts[row]) for counts in columns.values())} |")
    return int(any(counts[fault] for counts in columns.values() for fault in _FAULTS))


def _every_class(programs, scratch, wanted):
    from benchmarks.runtime_parts import classes

    oracle = Oracle(programs.provide(TRANSFORMERS))
    for name in filter(wanted, classes.names()):
        old = Side(oracle, scratch / name)
        if (tokenizer := classes.build(name, old.folder)) is None:
            print(f"{name}: not built", file=sys.stderr)
            continue
        yield Counter(tokenizers=1)
        readers = ["transformers", *["tokenizers"] * (old.folder / "tokenizer.json").exists()]
        for edit, apply in classes.edits(tokenizer).items():
            new = Side(oracle, shutil.copytree(old.folder, scratch / f"{name} {edit}"))
            try:
                apply(new.folder)
            except Exception:
                # The edit does not fit this class.
                continue
            yield _row(f"{name}, {edit}", old, new, readers, Options(), programs)


def _upgrades(programs, wanted):
    folders = list(filter(wanted, HUB))
    specs = [parse_runtime(f"transformers=={release}") for release in RELEASES if folders]
    oracles = {spec: Oracle(programs.provide(spec)) for spec in specs}
    for name in folders:
        yield Counter(tokenizers=1)
        for before, after in (*pairwise(specs), (specs[1], specs[-1])):
            old, new = Side(oracles[before], fetch(name)), Side(oracles[after], fetch(name))
            options = Options(old_runtime=before, new_runtime=after)
            yield _row(f"{name}, {before.version} to {after.version}", old, new, ["transformers"], options, programs)


def _row(name, old, new, readers, options, programs):
    shown = shown_verdict(old, new, readers)
    try:
        comparison = compare(from_path(old.folder), from_path(new.folder), options, programs)
    except TokcompatError as error:
        found, witnesses, said = ["needless error"] * (old.loads and new.loads), 0, str(error)
    except Exception:
        found, witnesses, said = ["crash"], 0, traceback.format_exc()
    else:
        found, witnesses = faults(comparison, shown, old, new)
        said = [f"{each.rule}: {each.message} {each.samples} {each.witness}"[:700] for each in comparison.findings]
    if set(found) - {FOR_RELEASE_4}:
        print(f"{name}: {', '.join(found)}; the libraries show {shown}, and tokcompat said {said}", flush=True)
    return Counter(found, pairs=1, changes=int(shown is not Verdict.COMPATIBLE), witnesses=witnesses)


if __name__ == "__main__":
    sys.exit(main())
