"""Comparisons and versions to a decision. Everything here is a pure function."""
