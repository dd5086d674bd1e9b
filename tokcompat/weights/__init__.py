"""Checkpoints: moving their rows to a new vocabulary's IDs, and telling whether that was done."""
