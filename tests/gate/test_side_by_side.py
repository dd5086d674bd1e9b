"""Several changed tokenizers in one check."""

import threading

import pytest

from tests.gate.repos import CHAT, checkout, expect
from tokcompat.core import limits
from tokcompat.gate import checks

NAMES = ("a", "b", "c")


@pytest.fixture
def several(bare):
    """Each is pinned to a commit of its own. The branch breaks a, damages b and re-saves c."""
    for name in NAMES:
        bare.add_tokenizer(f"{CHAT}-{name}")
        bare.set(name, path=f"{CHAT}-{name}", baseline={"git": bare.commit(), "version": "1.0.0"})
    bare.commit()
    bare.branch()
    bare.swap(folder=f"{CHAT}-a")
    bare.write(f"{CHAT}-b/tokenizer.json", "{")
    bare.resave(f"{CHAT}-c")
    return bare


def summary(report):
    return [(each.name, each.passed, each.comparisons, str(each.error)) for each in report.tokenizers]


def test_two_run_at_once_and_give_what_they_give_in_turn(several, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(limits, "TOKENIZERS_AT_ONCE", 1)
        in_turn = expect(several.check(), 2, "token-moved")
    both_started, compare = threading.Barrier(2, timeout=60), checks.check_pair

    def meeting(pair, *rest):
        if pair.name != "c":
            both_started.wait()
        return compare(pair, *rest)

    monkeypatch.setattr(checks, "check_pair", meeting)
    assert summary(several.check()) == summary(in_turn)


def test_a_shallow_clone_fetches_each_pin(several, tmp_path):
    clone = checkout(several, several.commit(), tmp_path)
    assert summary(clone.check(target="main")) == summary(several.check())


def test_a_bug_in_one_check_is_raised(several, monkeypatch):
    monkeypatch.setattr(checks, "check_pair", lambda *_: [][0])
    with pytest.raises(IndexError):
        several.check()
