"""The child's side: load a runner and any variants of it, then call their methods as asked."""

from __future__ import annotations

import gc
import os
import pickle
import pkgutil
import re
import select
import signal
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

if TYPE_CHECKING:
    from tokcompat.core.json_types import Json, JsonObject
    from tokcompat.runtimes.interface import Refusal


Result = TypeVar("Result")
_PANIC = "the library failed internally"
SLOW_PATTERN = "a regular expression backtracks so much that the library gave up"
# What `describe` makes of a Rust panic.
PANICS = (_PANIC, SLOW_PATTERN)
# How the refusal of a folder begins if a failed import caused it.
MISSING_PACKAGE, BROKEN_MODULE = "missing package", "broken module"


class PastLimit(Exception):
    """Fails the whole request, where any other exception refuses one input."""


def serve() -> None:
    # Libraries print to stdout, so the answers get a descriptor of their own.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    if sys.platform != "win32":
        threading.Thread(target=_leave_with_parent, daemon=True).start()
    runners: dict[int, Any] = {}
    while True:
        try:
            seconds, variant, method, arguments = pickle.load(sys.stdin.buffer)
        except EOFError:
            _leave()
        _limit_cpu_time(seconds)
        try:
            if method == "load":
                runners[0], result = _load(*arguments), None
            elif method == "variant":
                runners[variant] = made = attempt(runners[0].variant, *arguments)
                result = made["error"] if isinstance(made, dict) else None
            elif method == "forget":
                runners, result = {0: runners[0]}, None
                gc.collect()
            elif ":" in method:
                result = pkgutil.resolve_name(method)(runners[variant], *arguments)
            else:
                result = getattr(runners[variant], method)(*arguments)
            answer = True, result
        except MemoryError:
            os._exit(1)
        except BaseException as error:
            answer = False, describe(error)
        _limit_cpu_time(0)
        pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()


def _leave_with_parent() -> None:
    """A parent that is killed outright only closes the pipe, which a worker in the middle of a call would not see."""
    hang_up = select.poll()
    hang_up.register(0, select.POLLHUP)
    hang_up.poll()
    _leave()


def _leave() -> NoReturn:
    # A server that the runner started must not outlive it.
    if sys.platform != "win32" and os.getpgrp() == os.getpid():
        os.killpg(0, signal.SIGKILL)
    os._exit(0)


def attempt(call: Callable[..., Result], *arguments: object) -> Result | Refusal:
    """A call's result, or a Refusal. A Rust panic is no Exception."""
    try:
        return call(*arguments)
    except (MemoryError, KeyboardInterrupt, PastLimit):
        raise
    except BaseException as error:
        return {"error": describe(error)}


def describe(error: BaseException) -> str:
    if type(error).__name__ == "PanicException":
        return SLOW_PATTERN if re.search("retry-limit|BacktrackLimit", str(error)) else _PANIC
    text = re.sub(
        r"\S+\.cc\(\d+\) (\[.*?\] )?|^(INTERNAL|Internal|Cannot instantiate Tokenizer from buffer): ",
        "",
        str(error).partition("\n")[0],
    )
    return text[:300].strip() or type(error).__name__


def _load(runner_class: str, memory: int | None, setup: object) -> object:
    # node and llama-server reserve far more addresses than they use, so they get no limit.
    if sys.platform == "linux" and memory:
        import resource

        for limit, value in ((resource.RLIMIT_AS, memory), (resource.RLIMIT_CORE, 0)):
            hard = resource.getrlimit(limit)[1]
            resource.setrlimit(limit, (value if hard == resource.RLIM_INFINITY else min(value, hard), hard))
    runner = pkgutil.resolve_name(runner_class)(setup)
    gc.freeze()
    return runner


def _limit_cpu_time(seconds: float) -> None:
    """With no handler the signal ends even native code, and does so after the parent was killed too. 0 is no limit."""
    if sys.platform != "win32":
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_PROF, seconds)


class FolderOpener:
    """The runner of a real program's child. Each variant is the program's own runner, for one folder."""

    def __init__(self, setup: JsonObject) -> None:
        sys.modules.update(dict.fromkeys(setup["hidden"]))
        self.setup, self.runner = setup, pkgutil.resolve_name(setup["runner"])

    def variant(self, place: JsonObject) -> object:
        try:
            return self.runner(place["folder"], place["file"], self.setup)
        except Exception as error:
            # Libraries import most of their modules late. A failure there is no fault of the files.
            if cause := _failed_import(error):
                kind = MISSING_PACKAGE if "install" in str(cause) else BROKEN_MODULE
                raise ValueError(f"{kind}: {' '.join(str(cause).split())}") from None
            raise


def if_offered(runner: object, inputs: list[Json], method: str, *arguments: Json) -> Json:
    """The outputs of a real program's runner, which refuses every input of a method that it lacks."""
    call = getattr(runner, method, None)
    return call(inputs, *arguments) if call else [{"error": "the program has no such call"}] * len(inputs)


def _failed_import(error: BaseException | None) -> BaseException | None:
    """The error, or the one that it was raised for, if that came from importing a module."""
    from traceback import extract_tb

    while error:
        frames = extract_tb(error.__traceback__)
        if isinstance(error, ImportError) or any(frame.name in ("<module>", "import_module") for frame in frames):
            return error
        error = error.__cause__
    return None
