"""Two loaded tokenizers side by side, in each of the ways that their readers see them."""
