"""Given the same change and target, the hook on a laptop and the Action on a test merge decide alike."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.gate.repos import CHAT, checkout, github

pytestmark = pytest.mark.slow

EDITS = {
    "swap": lambda repo: repo.swap(),
    "swap others": lambda repo: repo.swap("red", "blue"),
    "append": lambda repo: repo.append(f"new{len(repo.read(f'{CHAT}/tokenizer.json'))}"),
    "re-save": lambda repo: repo.resave(),
    "minor": lambda repo: repo.set(version="1.1.0"),
    "major": lambda repo: repo.set(version="2.0.0"),
    "floor": lambda repo: repo.set(policy={"floor": "CONDITIONALLY_COMPATIBLE"}),
    "no floor": lambda repo: repo.set(policy=None),
    "re-pin": lambda repo: repo.set(baseline={"git": repo.git("rev-parse", "main"), "path": CHAT}),
    "waive": lambda repo: repo.waive(*repo.fingerprints()),
    "unrelated": lambda repo: repo.write("README.md", repo.read("README.md") + "More\n"),
}
LAST_EDITS = {
    "nothing": lambda repo: None,
    "delete": lambda repo: repo.remove(CHAT),
    "corrupt": lambda repo: repo.write(f"{CHAT}/tokenizer.json", "{"),
    "drop": lambda repo: repo.drop(),
    "move": lambda repo: (repo.move(CHAT, "models/talk"), repo.set(path="models/talk")),
}
edits = st.sampled_from(sorted(EDITS))


def decision(report):
    return report.exit_status, [
        (
            outcome.name,
            outcome.passed,
            outcome.required_version,
            [
                (judged.against, [each.fingerprint for each in judged.comparison.findings])
                for judged in outcome.comparisons
            ],
        )
        for outcome in report.tokenizers
    ]


@settings(derandomize=True, database=None, deadline=None, max_examples=15, phases=[Phase.generate])
@given(
    on_main=st.lists(edits, max_size=2),
    committed=st.lists(edits, max_size=1),
    staged=st.lists(edits, min_size=1, max_size=3),
    last=st.just("nothing") | st.sampled_from(sorted(LAST_EDITS)),
)
def test_the_hook_and_the_action_agree(guarded, on_main, committed, staged, last):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        scratch = Path(folder)
        laptop = guarded.copy(scratch / "laptop")
        for name in on_main:
            EDITS[name](laptop)
        main = laptop.commit()
        laptop.branch()
        for name in committed:
            EDITS[name](laptop)
            laptop.commit()
        for name in staged:
            EDITS[name](laptop)
        LAST_EDITS[last](laptop)
        laptop.git("add", "--all")
        hook = laptop.check(staged=True)

        head = laptop.commit()
        test_merge = laptop.git("commit-tree", "HEAD^{tree}", "-p", main, "-p", head, "-m", "Test merge")
        laptop.git("update-ref", "refs/pull/1/merge", test_merge)
        event = github(scratch, "pull_request", test_merge, pull_request={"head": {"sha": head}})
        assert decision(checkout(laptop, test_merge, scratch).check(**event)) == decision(hook)
