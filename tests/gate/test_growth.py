"""`max_token_growth` in the manifest."""

from tests.gate.repos import codes, expect


def test_a_limit_with_no_corpus_is_warned_of_by_name(origin):
    origin.set(policy={"max_token_growth": "2%"})
    origin.commit()
    origin.branch()
    origin.resave()
    expect(origin.check(), 0, "`max_token_growth` is not checked for chat")
    origin.write("eval.txt", "the cat\n")
    origin.set(corpus="eval.txt")
    assert "growth-not-checked" not in codes(origin.check())
