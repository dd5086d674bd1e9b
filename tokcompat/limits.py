"""Bounds on input, each well above real use. Past one comes a refusal, never a guess."""

MIB = 1 << 20

FILE_BYTES = 512 * MIB
SIDE_FILE_BYTES = 64 * MIB
TEMPLATE_BYTES = 1 * MIB
VOCABULARY_SIZE = 5_000_000
HIGHEST_ID = 20_000_000
JSON_DEPTH = 64

# For the child process that runs the real libraries.
LOAD_SECONDS = 120
CALL_SECONDS = 30
RENDER_SECONDS = 10
CHILD_MEMORY_BYTES = 4096 * MIB
PROMPT_CHARACTERS = 4 * MIB
