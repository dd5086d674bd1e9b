"""`check` on a change that takes several comparisons."""

import sys

from benchmarks.processes import TOKCOMPAT, cost, medians
from benchmarks.speed_parts import folders
from benchmarks.speed_parts.commits import git, repository, stage
from benchmarks.speed_parts.diffs import times

# Without --staged, so that no report is remembered.
_CHECK = [*TOKCOMPAT, "check"]
_ONE_AT_A_TIME = """
from tokcompat.cli import main
from tokcompat.core import limits
limits.TOKENIZERS_AT_ONCE = 1
exit(main())
"""


def check_rows(scratch, runs, wanted):
    for index, name in enumerate(filter(wanted, _CHECKS)):
        beside, commands = _CHECKS[name](scratch / f"check{index}")
        ours, other, ratio = times(*medians(commands, runs))
        yield name, ours, beside, other, ratio


def _several_tokenizers(folder, count=8):
    repository(folder, count, folders.gpt2())
    for index in range(count):
        stage(folder / f"t{index}", folders.one_added_token(folders.gpt2()))
    return "One at a time", [(_CHECK, folder, 1), ([sys.executable, "-c", _ONE_AT_A_TIME, "check"], folder, 1)]


def _two_references(folder):
    pinned, unpinned = (repository(folder / name, 1, folders.bpe()) for name in ("pinned", "unpinned"))
    cost([*TOKCOMPAT, "pin", "t0"], pinned, 0)
    for each in (pinned, unpinned):
        stage(each / "t0", folders.one_added_token(folders.bpe()))
        cost([*TOKCOMPAT, "bump"], each, 0)
        git(each, "commit", "-qam", "Add a token")
        stage(each / "t0", folders.a_template_edit(folders.bpe()))
    return "With no baseline", [(_CHECK, pinned, 1), (_CHECK, unpinned, 1)]


_CHECKS = {
    "A token added to each of 8 copies of GPT-2": _several_tokenizers,
    "A template edit to the BPE, whose baseline has a token less than the target": _two_references,
}
