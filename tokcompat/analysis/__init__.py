"""Two tokenizers to a comparison."""

from tokcompat.analysis.comparison import compare, validate

__all__ = ["compare", "validate"]
