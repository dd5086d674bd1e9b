"""Embedding rows, and how they follow their tokens."""
