"""The analyzer's promises, held against the real libraries on tiny tokenizers.

TOKCOMPAT_MUTATIONS raises the number of edits for each tokenizer, and TOKCOMPAT_MUTATION_SEED picks other ones.
"""

import os
from itertools import islice

import pytest

from tests.mutation import trial
from tests.mutation.specimens import TINY, missing_library

# What tokenizers 1.x recommends instead does not exist in 0.x.
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:`get_added_tokens_decoder:DeprecationWarning")]

EDITS = int(os.environ.get("TOKCOMPAT_MUTATIONS", "2"))
SEED = int(os.environ.get("TOKCOMPAT_MUTATION_SEED", "0"))


@pytest.fixture(params=TINY)
def specimen(request, tmp_path):
    if library := missing_library(request.param):
        pytest.skip(f"needs {library}")
    return TINY[request.param](request.param, tmp_path)


def test_verdicts_and_witnesses_agree_with_the_libraries(specimen, tmp_path):
    faults = []
    for pair in islice(trial.pairs(specimen, tmp_path, SEED), EDITS):
        answer = trial.ask_analyzer(pair.old, pair.new)
        replays = [trial.replay_on(pair, each.witness) for each in answer.findings if each.witness]
        found = trial.faults(pair, trial.ask_judge(pair), answer, replays)
        faults += [f"{pair.name}: {kind}: {detail}\n  got {answer}" for kind, detail in found.items()]
    assert not faults, "\n".join(faults)


def test_an_edited_tokenizer_compared_with_itself_is_silent(specimen, tmp_path):
    # Edited, so that flaws which were already there are covered too.
    loadable = (pair for pair in trial.pairs(specimen, tmp_path, SEED + 1) if trial.loads(pair.new))
    for pair in islice(loadable, max(1, EDITS // 10)):
        answer = trial.ask_analyzer(pair.new, pair.new)
        assert answer.comparison and not answer.findings, f"{pair.name}: {answer}"
