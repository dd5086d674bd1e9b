"""A contract to something that really encodes, in a child process that can be killed."""
