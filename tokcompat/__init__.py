"""Blocks commits and pull requests that break a tokenizer, and shows proof."""
