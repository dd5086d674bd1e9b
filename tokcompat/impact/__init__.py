"""What a tokenizer costs on text, and its health."""
