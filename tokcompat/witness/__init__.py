"""Finding an input on which two tokenizers differ. Every search is bounded by counts, so all machines agree."""
