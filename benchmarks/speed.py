"""Time whole processes in turn, and print the tables of docs/speed.md.

    python -m benchmarks.speed [--runs N] [--only WORD...]

Needs Linux, act and the servers on PATH, and tokendrift 1.3.0 in this environment.
A whole run with `--runs 3` takes about 35 minutes on two cores.
"""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks.speed_parts.checks import check_rows
from benchmarks.speed_parts.commits import commit_rows
from benchmarks.speed_parts.diffs import change_rows, corpus_rows, training_rows
from benchmarks.speed_parts.servers import server_rows
from benchmarks.speed_parts.waiting import EARLIER, waiting_rows

TABLES = {
    change_rows: ("Tokenizer", "Change", "tokcompat", "tokendrift", "Ratio", "One load", "Memory", "Ratio"),
    corpus_rows: ("10 MB", "tokcompat", "The library", "Ratio", "Memory"),
    training_rows: ("10 MB", "`lint --corpus`", "transformers", "Ratio", "Memory"),
    check_rows: ("Change", "`check`", "Beside", "Its time", "Ratio"),
    waiting_rows: ("Work", EARLIER, "Now", "Ratio"),
    server_rows: ("Server", "`diff`"),
    commit_rows: ("Commit", "`check --staged`", "`import yaml`", "Ratio"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--only", nargs="+", default=[], metavar="WORD", help="the rows that hold all of these words")
    options = parser.parse_args()

    def wanted(row):
        return all(word.lower() in row.lower() for word in options.only)

    os.environ.pop("GITHUB_ACTIONS", None)
    with tempfile.TemporaryDirectory() as scratch:
        for rows, columns in TABLES.items():
            for index, cells in enumerate(rows(Path(scratch), options.runs, wanted)):
                if index == 0:
                    print(f"\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
