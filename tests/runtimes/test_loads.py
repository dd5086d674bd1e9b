"""How often the library loads a file. That is most of what a comparison costs."""

import sys

import pytest

from tests import tiny
from tests.comparing import compared, edited, encoded, needs_tokenizers_0, rules
from tests.scratch import EXAMPLE, NO_COVERAGE, run
from tokcompat.api import corpus_files
from tokcompat.core.errors import BrokenFile
from tokcompat.runtimes.child import Children

BPE = tiny.byte_bpe()
SWAPPED = tiny.swapped(BPE, "Ġcat", "Ġdog")
LOWERCASING = edited(BPE, ("normalizer", {"type": "Lowercase"}))
_PRINTS_RULES_AT_EACH_START = """
import subprocess, sys
sys.addaudithook(lambda event, _: event == "subprocess.Popen" and print("tokcompat.rules" in sys.modules))
from tokcompat.cli import main
main()
"""


@pytest.fixture
def started(monkeypatch):
    """The runner of each child, such as "Jinja"."""
    runners, start = [], Children.start

    def noting(children, runner, *arguments):
        runners.append(runner.partition(":")[2].removesuffix("Runner"))
        return start(children, runner, *arguments)

    monkeypatch.setattr(Children, "start", noting)
    return runners


def test_the_library_starts_before_the_rules_are_imported():
    done = run(sys.executable, "-c", _PRINTS_RULES_AT_EACH_START, "diff", EXAMPLE, EXAMPLE, **NO_COVERAGE)
    assert done.stdout.splitlines()[0] == "False"


def test_a_rank_file_that_both_sides_have_is_loaded_once(started):
    files = {"tokenizer.model": tiny.ranks()}
    assert rules(compared(files, files)) == []
    assert started == ["Tiktoken"]


@needs_tokenizers_0
def test_a_candidate_is_loaded_once_for_all_of_its_references(started):
    candidate = tiny.chat_folder("Hello" + tiny.CHAT_TEMPLATE)
    references = tiny.chat_folder(), tiny.chat_folder("Goodbye" + tiny.CHAT_TEMPLATE)
    with Children() as programs:
        found = [rules(compared(each, candidate, programs=programs)) for each in references]
    assert found == [["chat-template-changed"]] * 2
    assert started == ["Tokenizers", "Jinja"]


def test_another_candidate_is_not_run_as_the_one_that_is_kept():
    with Children() as programs:
        compared(BPE, BPE, programs=programs)
        (finding,) = compared(BPE, LOWERCASING, programs=programs).findings
    assert [finding.witness.new] == encoded(LOWERCASING, [finding.witness.input])


def test_a_child_that_one_reference_broke_is_not_kept_for_the_next():
    endless = tiny.chat_folder("{% for _ in range(9999) %}{{ 'x' * 9999 }}{% endfor %}")
    candidate = tiny.chat_folder("Hello" + tiny.CHAT_TEMPLATE)
    with Children() as programs:
        with pytest.raises(BrokenFile) as error:
            compared(endless, candidate, programs=programs)
        assert error.value.side == "old"
        assert rules(compared(tiny.chat_folder(), candidate, programs=programs)) == ["chat-template-changed"]


@needs_tokenizers_0
@pytest.mark.parametrize("lengths", [(512.0, 512), (512, 512.0)])
def test_each_reference_is_loaded_or_refused_on_its_own(lengths):
    truncation = {"direction": "Right", "strategy": "LongestFirst", "stride": 0}
    with Children() as programs:
        for length in lengths:
            reference = edited(BPE, ("truncation", {**truncation, "max_length": length}))
            if isinstance(length, float):
                with pytest.raises(BrokenFile, match="floating point"):
                    compared(reference, SWAPPED, programs=programs)
            else:
                assert "token-moved" in rules(compared(reference, SWAPPED, programs=programs))


@needs_tokenizers_0
def test_the_size_of_the_corpus_does_not_decide_whether_a_reference_runs(tmp_path):
    old, new = edited(tiny.unigram(), ("model", "byte_fallback", None)), tiny.swapped(tiny.unigram(), "▁cat", "▁the")
    for lines in (1, 5000):
        corpus = tiny.write(tmp_path, {"corpus.txt": "the cat sat\n" * lines}) / "corpus.txt"
        assert rules(compared(old, new, corpus=corpus_files(corpus))) == ["token-moved"]


@needs_tokenizers_0
@pytest.mark.parametrize(
    ("new", "lines", "loads"),
    [(LOWERCASING, 10, 1), (LOWERCASING, 3000, 2), (SWAPPED, 10, 1), (SWAPPED, 3000, 2), (BPE, 3000, 1)],
)
def test_two_sides_get_a_child_each_only_for_a_large_corpus(started, tmp_path, new, lines, loads):
    texts = [f"The cat sat with {count} dogs." for count in range(lines)]
    corpus = tiny.write(tmp_path, {"corpus.txt": "\n".join(texts)}) / "corpus.txt"
    row = compared(BPE, new, corpus=corpus_files(corpus)).impact.rows[-1]
    before, after = encoded(BPE, texts), encoded(new, texts)
    assert (row.old.tokens, row.new.tokens) == (sum(map(len, before)), sum(map(len, after)))
    assert row.changed_texts == sum(one != other for one, other in zip(before, after, strict=True))
    assert started == ["Tokenizers"] * loads
