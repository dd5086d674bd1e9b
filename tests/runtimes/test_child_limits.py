"""The bounds on the processes that run the libraries, and what is said when one is passed."""

import signal
import sys
import threading

import pytest

from tests import tiny
from tests.comparing import compared, edited, needs_tokenizers_0
from tokcompat.core import limits
from tokcompat.core.errors import BrokenFile
from tokcompat.runtimes.child import ChildFailed
from tokcompat.runtimes.pool import Pool

needs_signals = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
ENDLESS = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"


@pytest.fixture
def jinja(monkeypatch):
    monkeypatch.setattr(limits, "CALL_SECONDS", 1)
    with Pool() as pool:
        pool.builtin.jinja.wait_until_loaded()
        yield pool.builtin.jinja


def render(engine, template):
    return engine.call("render", template, [{"messages": []}], {})


@needs_signals
def test_time_in_which_the_machine_runs_something_else_does_not_count(jinja):
    process = jinja._process
    process.send_signal(signal.SIGSTOP)
    threading.Timer(1.5, process.send_signal, [signal.SIGCONT]).start()
    assert render(jinja, "{{ 1 + 1 }}") == ["2"]


@needs_signals
def test_an_endless_loop_is_ended_by_its_cpu_time(jinja):
    with pytest.raises(ChildFailed, match="1 seconds of CPU time"):
        render(jinja, ENDLESS)


@needs_signals
def test_a_child_that_never_runs_is_ended_by_the_clock(jinja, monkeypatch):
    monkeypatch.setattr(limits, "WALL_SECONDS_PER_CPU_SECOND", 1)
    jinja._process.send_signal(signal.SIGSTOP)
    with pytest.raises(ChildFailed, match=r"did not finish within 1 seconds$"):
        render(jinja, "text")


def test_a_prompt_past_the_limit_is_named_as_that():
    template = "{% for each in range(5000) %}{{ messages[0].role * 1000 }}{% endfor %}"
    with pytest.raises(BrokenFile, match="a prompt is longer than the limit of 4,194,304 characters"):
        compared(tiny.chat_folder(), tiny.chat_folder(template))


@needs_tokenizers_0
def test_a_pattern_that_backtracks_is_named_as_that():
    slow = {"type": "Replace", "pattern": {"Regex": r"(.+)+\d{9}x"}, "content": ""}
    with pytest.raises(BrokenFile, match=r"a regular expression backtracks.*Rewrite the pattern"):
        compared(tiny.byte_bpe(), edited(tiny.byte_bpe(), ("normalizer", slow)))
