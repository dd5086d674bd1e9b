"""Proofs that two templates render alike. This runs in the child that has Jinja."""
