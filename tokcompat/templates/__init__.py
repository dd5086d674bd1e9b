"""A chat template's canonical form, and conversations that reach its branches."""
