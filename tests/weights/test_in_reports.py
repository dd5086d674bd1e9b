"""What `diff` and `check` say of the weights."""

import pytest

import tokcompat
from tests import tiny
from tests.comparing import rules
from tests.gate.repos import Repo, expect
from tests.weights.checkpoints import BPE, EMBEDDING, PRUNED, SIZE, WIDTH, model, normal, old_id_of
from tokcompat.reports import markdown

ROWS = normal(SIZE + 1, WIDTH)
GROWN = tiny.appended(BPE, "<new>")


def compared(tmp_path, document, rows, old_size=SIZE, **config):
    old = model(tmp_path / "old", BPE, {EMBEDDING: ROWS[:SIZE]}, vocab_size=old_size)
    return tokcompat.compare(old, model(tmp_path / "new", document, {EMBEDDING: rows}, **config))


def test_a_truncated_checkpoint_differs_from_a_correct_one_in_the_remark_alone(tmp_path):
    right, wrong = (compared(tmp_path, PRUNED, rows) for rows in (ROWS[old_id_of(BPE, PRUNED)], ROWS[: SIZE - 2]))
    assert right.findings == wrong.findings
    assert right.weights == (f"The embedding {EMBEDDING} followed its {SIZE - 2} tokens.",)
    assert wrong.weights[0].startswith(f"The embedding {EMBEDDING} did not follow 43 tokens: ")


def test_check_reads_the_old_weights_from_git(tmp_path):
    repo = Repo.create(tmp_path / "repo")
    model(repo.root / "chat", BPE, {"first": ROWS[:3], EMBEDDING: ROWS[:SIZE]})
    repo.commit()
    model(repo.root / "chat", PRUNED, {"first": ROWS[:3], EMBEDDING: ROWS[: SIZE - 2]})
    assert "did not follow 43 tokens" in markdown.render(expect(repo.check(), 1, "did not follow 43 tokens"))


def test_weights_that_cannot_be_read_stop_nothing(tmp_path):
    old = model(tmp_path / "old", BPE, {EMBEDDING: ROWS[:SIZE]})
    comparison = tokcompat.compare(
        old, tiny.write(tmp_path / "new", {"tokenizer.json": PRUNED, "model.safetensors": "x"})
    )
    assert comparison.weights == ("The weights were not checked. The file does not start with a safetensors header.",)


@pytest.mark.parametrize(("old_size", "expected"), [(SIZE, ["vocab-size-mismatch"]), (SIZE + 8, [])])
def test_only_a_new_mismatch_is_reported(tmp_path, old_size, expected):
    assert rules(compared(tmp_path, BPE, ROWS[:SIZE], old_size, vocab_size=SIZE + 8)) == expected


def test_the_advice_to_add_rows_stops_once_they_are_there(tmp_path):
    lacking = compared(tmp_path, GROWN, ROWS[:SIZE])
    assert (rules(lacking), lacking.impact.embedding.rows) == (["ids-exceed-embedding", "token-added"], 1)
    assert "Give each new ID an embedding row" in lacking.findings[1].action
    stale_config = compared(tmp_path, GROWN, ROWS, vocab_size=SIZE)
    assert stale_config.findings[0].action.startswith("The weights have the rows, so set vocab_size")
    done = compared(tmp_path, GROWN, ROWS)
    assert (rules(done), done.impact.embedding.rows, done.weights) == (["token-added"], 0, ())
    assert done.findings[0].action.startswith("The weights have their rows.")
    assert done.findings[0].fingerprint == lacking.findings[1].fingerprint
