"""What a rule is. Each is declared in the module that holds its logic."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Flag, auto

from tokcompat.core.verdict import Verdict


class Cause(Flag):
    """A kind of change that can set off other rules too. One rule reports each, and the others' echoes fold into it."""

    NONE = 0
    MOVE = auto()
    REMOVAL = auto()
    REPLACEMENT = auto()
    RETRAINING = auto()
    RENAMED_SLOT = auto()
    ADDITION = auto()
    MERGES = auto()
    SCORES = auto()
    MODEL = auto()
    NORMALIZER = auto()
    PRE_TOKENIZER = auto()
    WORD_MATCHING = auto()
    CONVERSION = auto()
    ROLE = auto()
    STOP_IDS = auto()
    FLAGS = auto()
    DECODER = auto()
    CLASS = auto()
    STRAY_MARKER = auto()

    OLD_TOKENS = MOVE | REMOVAL | REPLACEMENT | RETRAINING | RENAMED_SLOT
    VOCABULARY = OLD_TOKENS | ADDITION
    CUTTING = MERGES | SCORES | MODEL | NORMALIZER | PRE_TOKENIZER | WORD_MATCHING | CONVERSION


@dataclass(frozen=True)
class Rule:
    id: str
    verdict: Verdict
    # What changed, why it matters, an example, and what to do.
    summary: str
    why: str
    before: str
    after: str
    action: str
    # A flaw that fails for certain. No version declares it: it is fixed or waived.
    defect: bool = False
    reports: Cause = Cause.NONE
    # Where a finding that is at least as severe reports one of these, this rule's becomes part of it.
    folds_into: Cause = Cause.NONE
    # Whether it adds no evidence to the finding that it folds into.
    only_restates: bool = False
