"""Seeded changes to tokenizers, and a judge that asks the real libraries what each one did."""
