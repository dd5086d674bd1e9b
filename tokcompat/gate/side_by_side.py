"""Checks several tokenizers at once. Threads will do, since much of a check is waiting for a library in its child."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress

from tokcompat.core import limits
from tokcompat.gate.pairs import Pair
from tokcompat.gate.references import PairResult, compare
from tokcompat.runtimes.programs import Programs


def compare_all(pairs: Sequence[Pair], progress: Callable[[str], None] | None) -> dict[Pair, PairResult]:
    """In the order of `pairs`, whichever finishes first."""
    programs = {pair: Programs(pair.change.checkout.offline, progress) for pair in pairs}
    if len(pairs) == 1:
        return {pair: compare(pair, programs[pair], progress) for pair in pairs}
    results = {pair: Future[PairResult]() for pair in pairs}
    waiting = deque(pairs)

    def work() -> None:
        with suppress(IndexError):
            while pair := waiting.popleft():
                try:
                    results[pair].set_result(compare(pair, programs[pair], progress))
                except BaseException as error:
                    results[pair].set_exception(error)

    try:
        for _ in pairs[: limits.TOKENIZERS_AT_ONCE]:
            # An executor's threads would hold up an interrupt until their downloads had finished.
            threading.Thread(target=work, daemon=True).start()
        return {pair: result.result() for pair, result in results.items()}
    finally:
        waiting.clear()
        for each in programs.values():
            each.close()
