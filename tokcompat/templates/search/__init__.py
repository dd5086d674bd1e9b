"""Conversations that tell two templates apart. All but `seeds` runs in the child that has Jinja."""
