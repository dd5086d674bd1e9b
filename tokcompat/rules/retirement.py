"""A tokenizer, or its entry, that is gone. The gate reports these, since there is nothing left to compare."""

from __future__ import annotations

from tokcompat.core.verdict import Verdict
from tokcompat.rules.rule import Rule

TOKENIZER_DELETED = Rule(
    "tokenizer-deleted",
    Verdict.INCOMPATIBLE,
    summary="The tokenizer's files are gone.",
    why="Weights cannot be used without the tokenizer that they were trained with.",
    before="models/chat holds tokenizer.json",
    after="models/chat holds no tokenizer, and its entry is still there",
    action="Restore the files. To retire the tokenizer, drop its manifest entry too and waive that finding.",
)
ENTRY_DROPPED = Rule(
    "entry-dropped",
    Verdict.INCOMPATIBLE,
    summary="A tokenizer's entry, or the whole manifest, is gone.",
    why="Without its entry a tokenizer is no longer guarded, so dropping one must be a visible decision.",
    before="tokcompat.yaml lists chat and search",
    after="tokcompat.yaml lists only search",
    action="Restore the entry, or retire the tokenizer with a waiver for this finding.",
)
