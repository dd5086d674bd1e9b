"""Running one source's pairs. What does not depend on tokcompat is cached by the content of the pair."""

import hashlib
import json
import shutil
import tempfile
from functools import cache
from importlib.metadata import version
from itertools import islice
from pathlib import Path

from benchmarks.accuracy_parts import rival
from benchmarks.accuracy_parts.real import SOURCES
from tests.downloads import CACHE
from tests.mutation import trial
from tests.mutation.judge import HARMLESS, Difference

STORE = CACHE / "accuracy"
_JUDGE_MODULES = ("conversions", "judge", "loading", "probes", "readers", "replay", "spelling")
_LIBRARIES = ("tokenizers", "transformers", "sentencepiece", "tiktoken", "tokendrift")


def measure(source, count, seed, wanted=None):
    """A row for each of the source's first pairs, or for those of them that are named in `wanted`."""
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for pair in islice(SOURCES[source][1](source, Path(scratch), seed), count):
            if wanted is None or pair.name in wanted:
                rows.append(_row(pair))
                _keep_if_failed(pair, rows[-1])
            shutil.rmtree(pair.new.folder)
    return rows


def has_failed(row):
    return bool(row["faults"]) or (row["showable"] and not row["witnessed"] and not row["error"])


def _row(pair):
    key = _digest(pair)
    judged = _cached([key, "judge"], lambda: trial.ask_judge(pair))
    difference = judged and Difference(*judged)
    answer = trial.ask_analyzer(pair.old, pair.new)
    witnesses = [finding.witness for finding in answer.findings if finding.witness]
    replays = [_cached([key, repr(each)], lambda each=each: trial.replay_on(pair, each)) for each in witnesses]
    witnessed = None in replays
    blocking = [finding for finding in answer.findings if finding.verdict]
    return {
        "name": pair.name,
        "harmless": pair.edit.ceiling == HARMLESS,
        "judge": difference and difference.what,
        # A witness that replays is the libraries' word too, even where the judge's own texts showed nothing.
        "visible": bool(difference) or witnessed,
        # The judge alone decides this. A change that is known only by its witness could not fail to have one.
        "showable": bool(difference and difference.showable),
        "witnesses": len(replays) - replays.count(trial.UNCHECKED),
        "witnessed": witnessed,
        "blocked": answer.severity > HARMLESS,
        "unproven": bool(blocking) and all(finding.unproven for finding in blocking),
        "error": bool(answer.error),
        "emep": not answer.comparison or bool(answer.comparison.emep.verdict),
        "tokendrift": _cached([key, "tokendrift"], lambda: rival.tokendrift_blocks(pair)),
        "faults": trial.faults(pair, difference, answer, replays),
        "answer": str(answer),
    }


def _keep_if_failed(pair, row):
    kept = STORE / "failed" / pair.name.replace("/", "-")
    shutil.rmtree(kept, ignore_errors=True)
    if has_failed(row):
        shutil.copytree(pair.old.folder, kept / "old")
        shutil.copytree(pair.new.folder, kept / "new")
        print(f"{pair.name}: {row['faults'] or 'no witness: ' + row['judge']}\n  got {row['answer']}", flush=True)


def _cached(key, compute):
    path = STORE / "answers" / hashlib.sha256(repr(key).encode()).hexdigest()
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        partial.write_text(json.dumps(compute()))
        partial.replace(path)
    return json.loads(path.read_text())


def _digest(pair):
    digest = hashlib.sha256(
        repr((_judge_version(), pair.name, pair.aimed, pair.old.pattern, pair.new.pattern)).encode()
    )
    for side in (pair.old, pair.new):
        for path in sorted(each for each in side.folder.rglob("*") if each.is_file()):
            digest.update(path.name.encode() + path.read_bytes())
    return digest.hexdigest()


@cache
def _judge_version():
    code = [Path(rival.__file__), *(Path(trial.__file__).with_stem(name) for name in _JUDGE_MODULES)]
    return [hashlib.sha256(path.read_bytes()).hexdigest() for path in code] + [version(name) for name in _LIBRARIES]
