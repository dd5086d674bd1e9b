"""What an upgrade check of SmolLM2 costs beside loading it under both releases. Run `python -m benchmarks.upgrade`."""

import sys
from statistics import median

from benchmarks.processes import cost
from tests.downloads import fetch
from tokcompat.core.runtime_spec import parse_runtime
from tokcompat.runtimes.environments import provide

OLD, NEW = "transformers==4.57.6", "transformers==5.27.1"
RUNS, LIMIT = 5, 1.5
_LOAD = "import sys; sys.path += sys.argv[1:]; import transformers; transformers.AutoTokenizer.from_pretrained('.')"


def main():
    folder = fetch("smollm2")
    loads = [_load_command(provide(parse_runtime(name)).packages) for name in (OLD, NEW)]
    check = [sys.executable, "-m", "tokcompat", "diff", ".", ".", "--old-runtime", OLD, "--new-runtime", NEW]
    runs = [
        (cost(check, folder, 1).seconds, sum(cost(load, folder, 0).seconds for load in loads)) for _ in range(1 + RUNS)
    ]
    # The first run compiles the libraries' modules.
    checking, loading = (median(times) for times in zip(*runs[1:], strict=True))
    print("| The check | Loading under each release in turn | Ratio |\n|---|---|---|")
    print(f"| {checking:.1f} s | {loading:.1f} s | **{checking / loading:.2f}** |")
    return int(checking > LIMIT * loading)


def _load_command(packages):
    return [sys.executable, "-I", *(["-S", "-c", _LOAD, packages] if packages else ["-c", _LOAD])]


if __name__ == "__main__":
    sys.exit(main())
