"""Chat templates, measured on those that TRL ships: python -m benchmarks.templates [--every N]

Each comparison goes through the Python interface, as a user's would. transformers renders every witness again.
"""

import argparse
import os
import random
import statistics
import sys
import tempfile
from collections import Counter
from itertools import islice
from pathlib import Path

from transformers.utils.chat_template_utils import render_jinja_template

from tests.downloads import fetch
from tests.templates import rewrites
from tests.templates.spelling import source_of
from tokcompat import Verdict, compare
from tokcompat.formats.lone_template import STAND_INS
from tokcompat.runtimes.runners.run_jinja import new_environment
from tokcompat.templates.equivalence.form import unset_names
from tokcompat.templates.search.seeds import seeds
from tokcompat.templates.search.steering import Coverage
from tokcompat.templates.search.tracing import TracedTemplate
from tokcompat.templates.search.walk import Search

TOKENS = {f"{role}_token": text for role, text in STAND_INS.items()}
FLAWS = ("template-fails", "prompt-prefix-broken", "prompt-drops-content", "prompt-leaks-repr", "markers-unbalanced")
# Changes the form, and no prompt that a search can find.
NEVER = "{% if messages | length * 7 == 9000003 %}x{% endif %}"


def by_transformers(template, conversation):
    """The prompt, or the exception."""
    messages = [{key: value for key, value in each.items() if value is not None} for each in conversation["messages"]]
    settings = {key: value for key, value in conversation.items() if key != "messages"}
    try:
        return render_jinja_template([messages], chat_template=template, **(TOKENS | settings))[0][0]
    except Exception as error:
        return error


def differ(old, new):
    """Whether transformers treats any of the starting conversations differently."""
    pairs = ((by_transformers(old, each), by_transformers(new, each)) for each in seeds())
    return any(one != other and (isinstance(one, str) or isinstance(other, str)) for one, other in pairs)


def compared(old, new):
    """The comparison, and the CPU seconds that it took, those of its child included."""
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "old.jinja"), Path(folder, "new.jinja")
        for path, text in zip(paths, (old, new), strict=True):
            path.write_text(text, encoding="utf-8")
        before = sum(os.times()[:4])
        return compare(*paths), sum(os.times()[:4]) - before


def replays(finding, old, new):
    """Whether transformers gives what each of the finding's witnesses says."""

    def agrees(template, conversation, output):
        theirs = by_transformers(template, conversation)
        if isinstance(output, str):
            # A template may print the time of day.
            return theirs == output or ("%M" in template and isinstance(theirs, str))
        return isinstance(theirs, Exception) and output["error"] in str(theirs)

    if finding.rule == "prompt-prefix-broken":
        return any(
            _breaks_prefix(new, *turn) and not _breaks_prefix(old, *turn) for turn in _turns(finding.witness.input)
        )
    return all(agrees(old, each.input, each.old) and agrees(new, each.input, each.new) for each in finding.witnesses)


def _turns(later):
    for count in range(1, len(later["messages"])):
        asks = later["messages"][count - 1]["role"] != "assistant"
        yield {**later, "messages": later["messages"][:count], "add_generation_prompt": asks}, later


def _breaks_prefix(template, earlier, later):
    before, after = by_transformers(template, earlier), by_transformers(template, later)
    return isinstance(before, str) and isinstance(after, str) and not after.startswith(before)


def branches(template):
    """How many blocks run only sometimes, and how many of them one search reaches that is aimed at all at once."""
    names = sorted(unset_names(new_environment().parse(template)))
    empty, whole = Coverage(TracedTemplate("", TOKENS), ()), Coverage(TracedTemplate(template, TOKENS), names)
    search = Search(empty, whole)
    search.changed = {}
    for _ in (*search.at_the_changes(), *search.everywhere()):
        pass
    return len(whole.probes.branches), sum(map(whole.has_passed, whole.probes.branches))


def judge(name, old, new, counts, group):
    comparison, seconds = compared(old, new)
    passed = comparison.verdict is Verdict.COMPATIBLE
    shown = any(finding.witness for finding in comparison.findings)
    counts[group, "passed" if passed else "shown" if shown else "unproven"] += 1
    if not shown and differ(old, new):
        counts[group, "missed"] += 1
        print(f"missed: {name}")
    for finding in comparison.findings:
        counts[group, finding.rule] += 1
        if not replays(finding, old, new):
            counts[group, "unconfirmed"] += 1
            print(f"not confirmed: {name}, {finding.rule}")
    return passed, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=1, help="compare every Nth template; branches count for all")
    paths = [path for path in sorted(fetch("templates").glob("*.jinja")) if not path.stem.endswith("_training")]
    every, counts, times = parser.parse_args().every, Counter(), []
    for path in paths:
        total, reached = branches(path.read_text(encoding="utf-8"))
        counts.update({"templates": 1, "branches": total, "reached": reached})
    paths = paths[::every]
    for path in paths:
        template, chance = path.read_text(encoding="utf-8"), random.Random(path.name)
        if (training := path.with_stem(f"{path.stem}_training")).exists():
            judge(training.name, template, training.read_text(encoding="utf-8"), counts, "training variants")
        for name, edited in islice(rewrites.variants(template, rewrites.EDITS, chance), 1):
            judge(f"{path.name}, {name}", template, edited, counts, "edits")
        tidy = [*islice(rewrites.variants(template, rewrites.HARMLESS, chance), 2)]
        for name, tidied in (*tidy, *rewrites.variants(template, rewrites.OF_CALLS, chance)):
            if not judge(f"{path.name}, {name}", template, tidied, counts, "rewrites")[0]:
                print(f"blocked: {path.name}, {name}")
        times.append(compared(template, source_of(new_environment().parse(template).body) + NEVER)[1])
    return report(len(paths), counts, times)


def report(templates, counts, times):
    groups = ("training variants", "edits", "rewrites")
    print(f"\n{counts['templates']} templates with {counts['branches']:,} branches, of which {templates} were compared")
    for group in groups:
        columns = ("passed", "shown", "unproven", "missed", "unconfirmed", *FLAWS)
        print(f"{group}: " + ", ".join(f"{counts[group, column]} {column}" for column in columns))
    rewritten = sum(counts["rewrites", column] for column in ("passed", "shown", "unproven"))
    reached, passed = counts["reached"] / counts["branches"], counts["rewrites", "passed"] / rewritten
    wrong = {column: sum(counts[group, column] for group in groups) for column in ("missed", "unconfirmed")}
    targets = {
        f"branches reached: {reached:.1%} (at least 97%)": reached >= 0.97,
        f"misses: {wrong['missed']} (none)": not wrong["missed"],
        f"findings that transformers does not confirm: {wrong['unconfirmed']} (none)": not wrong["unconfirmed"],
        f"rewrites passed: {passed:.1%} (at least 95%)": passed >= 0.95,
        f"no witness, median: {statistics.median(times):.1f} CPU s (under 2)": statistics.median(times) < 2,
        f"no witness, worst: {max(times):.1f} CPU s (under 5)": max(times) < 5,
    }
    for line, met in targets.items():
        print(f"{'met   ' if met else 'MISSED'} {line}")
    return not all(targets.values())


if __name__ == "__main__":
    sys.exit(main())
