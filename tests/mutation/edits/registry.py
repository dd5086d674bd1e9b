"""An edit changes a `Copy` in place, and returns texts aimed at what it changed.

Its ceiling is the worst verdict that such a change may get. The least is for the judge to say.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from tests.mutation.judge import BREAKING, CONDITIONAL, HARMLESS


class Edit(NamedTuple):
    name: str
    apply: Callable
    ceiling: int
    # False for an edit that makes no choices, so that a second run would give the same pair.
    repeats: bool = True


GROUPS = defaultdict(list)


def _registering(ceiling):
    def for_groups(*groups, once=False):
        def register(function):
            for group in groups:
                GROUPS[group].append(Edit(function.__name__, function, ceiling, not once))
            return function

        return register

    return for_groups


breaking, conditional, respelling = map(_registering, (BREAKING, CONDITIONAL, HARMLESS))
