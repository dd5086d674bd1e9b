"""The one search for disagreements, on sides that are plain functions."""

from dataclasses import replace

from tokcompat.core.findings import Witness
from tokcompat.witness.search import Question, disagreements, find


def question(old, new, asked=None):
    def ask(texts):
        if asked is not None:
            asked.extend(texts)
        return [(old(text), new(text)) for text in texts]

    return Question(ask, lambda *shown: Witness("encode", "test", *shown))


def dropping(letters):
    return lambda text: "".join(each for each in text if each not in letters)


def test_a_witness_is_shrunk_and_has_both_outputs():
    witness = find(question(str, str.lower), ["fine", "not Quite"])
    assert (witness.input, witness.old, witness.new) == ("Q", "Q", "q")


def test_an_earlier_disagreement_is_left_out_and_hides_no_new_one():
    earlier = question(str, dropping("a"))
    assert find(earlier, ["cat", "dog"], earlier=earlier) is None
    assert find(question(str, dropping("ao")), ["cat", "dog"], earlier=earlier).input == "o"


def test_a_question_can_tell_two_disagreements_on_one_input_apart():
    now = replace(question(str, dropping("at")), shrinks=False)
    earlier = question(str, dropping("a"))
    assert find(now, ["cat"], earlier=earlier) is None
    by_outputs = replace(now, is_known=lambda one, other: one == other)
    assert [each.input for each in disagreements(by_outputs, ["cab", "cat"], earlier=earlier)] == ["cat"]


def test_shrinking_keeps_to_the_inputs_that_pass_the_tests():
    witness = find(question(str, str.lower), ["A", "a long Word"], lambda texts: [len(text) > 2 for text in texts])
    assert len(witness.input) == 3 and "W" in witness.input


def test_the_earlier_pair_is_asked_only_about_what_differs_now():
    asked = []
    find(replace(question(str, str.lower), shrinks=False), ["a", "B", "c"], earlier=question(str, str, asked))
    assert asked == ["B"]
