"""Frozen, typed data that every other part shares; errors and limits."""
