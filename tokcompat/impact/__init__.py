"""What a tokenizer, or a change to one, costs on text."""
