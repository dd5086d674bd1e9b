"""Blocks commits and pull requests that break a tokenizer, and shows proof."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tokcompat.api import assert_compatible, compare, inspect, lint, remap
    from tokcompat.core.errors import TokcompatError
    from tokcompat.core.findings import Comparison, Finding, Witness
    from tokcompat.core.verdict import Verdict
    from tokcompat.core.version import __version__

__all__ = [
    "Comparison",
    "Finding",
    "TokcompatError",
    "Verdict",
    "Witness",
    "__version__",
    "assert_compatible",
    "compare",
    "inspect",
    "lint",
    "remap",
]

_MODULES = {
    "api": ("assert_compatible", "compare", "inspect", "lint", "remap"),
    "core.errors": ("TokcompatError",),
    "core.findings": ("Comparison", "Finding", "Witness"),
    "core.verdict": ("Verdict",),
    "core.version": ("__version__",),
}

# Hidden from type checkers, which would otherwise accept any name.
if not TYPE_CHECKING:

    def __getattr__(name):
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"tokcompat.{module}"), name)
        raise AttributeError(f"module 'tokcompat' has no attribute {name!r}")
