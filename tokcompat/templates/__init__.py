"""Chat templates: the conversations that they are tried on, what changed between two, and their flaws."""
