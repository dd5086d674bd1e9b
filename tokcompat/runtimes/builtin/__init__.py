"""Each file's own library, and a model of what transformers makes of a folder."""
