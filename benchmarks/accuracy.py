"""How often tokcompat is wrong on edits of real tokenizers. Run it as `python -m benchmarks.accuracy`."""

import argparse
import json
import math
import os
import re
import sys
from concurrent.futures import ProcessPoolExecutor

from benchmarks.accuracy_parts.measure import STORE, has_failed, measure
from benchmarks.accuracy_parts.real import SOURCES
from benchmarks.accuracy_parts.table import table


def main():
    arguments = _arguments()
    os.environ.update(TOKENIZERS_PARALLELISM="false", TRANSFORMERS_VERBOSITY="error")
    share = min(1, arguments.sample / sum(count for count, _ in SOURCES.values()))
    counts = {name: math.ceil(count * share) for name, (count, _) in SOURCES.items() if re.search(arguments.only, name)}
    with ProcessPoolExecutor(arguments.jobs) as pool:
        runs = [pool.submit(_run, name, count, arguments.seed, arguments.failed) for name, count in counts.items()]
        rows = [row for run in runs for row in run.result()]
    print(f"\n{table(rows)}")
    return int(any(row["faults"] for row in rows))


def _run(source, count, seed, only_failed):
    """Rows are saved by source, so that rerunning the failures still gives the whole table."""
    saved = STORE / "rows" / f"{source}-{seed}.json"
    rows = json.loads(saved.read_text()) if only_failed and saved.exists() else {}
    failed = {name for name, row in rows.items() if has_failed(row)}
    if failed or not only_failed:
        rows |= {row["name"]: row for row in measure(source, count, seed, failed or None)}
        saved.parent.mkdir(parents=True, exist_ok=True)
        saved.write_text(json.dumps(rows, indent=1))
        print(f"{source}: {len(rows)} pairs, {sum(map(has_failed, rows.values()))} failed", file=sys.stderr)
    return list(rows.values())


def _arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1, help="sources to run at once")
    parser.add_argument("--sample", type=int, default=sys.maxsize, metavar="N", help="about N pairs, from every source")
    parser.add_argument("--only", default="", metavar="REGEX", help=f"some of: {', '.join(SOURCES)}")
    parser.add_argument("--failed", action="store_true", help="rerun only the pairs that failed in the last run")
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


if __name__ == "__main__":
    sys.exit(main())
