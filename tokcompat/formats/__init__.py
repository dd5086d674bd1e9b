"""Bytes to a contract, one module a format."""
