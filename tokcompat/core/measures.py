"""What a tokenizer costs on text, and what a change to it costs."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Usage:
    """Totals for one tokenizer on one set of texts."""

    texts: int = 0
    bytes: int = 0
    # Runs of non-whitespace.
    words: int = 0
    tokens: int = 0
    unknown_tokens: int = 0
    fallback_tokens: int = 0
    round_trip_failures: int = 0
    # Texts longer than the maximum length; 0 where none is stated.
    too_long: int = 0


@dataclass(frozen=True)
class ImpactRow:
    """One set of texts under both tokenizers."""

    name: str
    # Built-in samples are model-written; the other rows are files of the user's corpus.
    built_in: bool
    old: Usage
    new: Usage
    changed_texts: int
    newly_too_long: int
    # A sentence for each way in which texts could not be measured as they are.
    gaps: tuple[str, ...] = ()

    @property
    def growth(self) -> float:
        return self.new.tokens / self.old.tokens - 1 if self.old.tokens else 0.0


@dataclass(frozen=True)
class EmbeddingCost:
    """The embedding rows that a change needs beyond those that the old model has."""

    rows: int
    width: int
    tied: bool
    parameters: int
    bytes: int
    dtype: str


@dataclass(frozen=True)
class Impact:
    rows: tuple[ImpactRow, ...]
    embedding: EmbeddingCost | None = None
    # What ran the old side and the new one. Under another reader the figures may differ.
    readers: tuple[str, ...] = ()
