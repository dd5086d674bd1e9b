"""The real programs: for each, a worker that needs only the standard library and that program."""
