"""Bounds on input, each well above real use. Past one comes a refusal, never a guess."""

MIB = 1 << 20

FILE_BYTES = 512 * MIB
SIDE_FILE_BYTES = 64 * MIB
TEMPLATE_BYTES = 1 * MIB
VOCABULARY_SIZE = 5_000_000
HIGHEST_ID = 20_000_000
TOKEN_CHARACTERS = 16_384
JSON_DEPTH = 64
CORPUS_LINE_CHARACTERS = 16 * MIB

# For the child process that runs the real libraries. Its seconds are CPU time.
CALL_SECONDS = 10
CALL_SECONDS_PER_MIB = 20
LOAD_SECONDS = 20
LOAD_SECONDS_PER_MIB = 2
# Behind those, for a child that waits instead of working.
WALL_SECONDS_PER_CPU_SECOND = 30
CHILD_MEMORY_BYTES = 2048 * MIB
CHILD_MEMORY_PER_FILE_BYTE = 100
# A real runtime starts before its files are read, so it gets the time and memory for files of this size.
REAL_RUNTIME_FILE_BYTES = 64 * MIB
# For `loss`, to load a model or to score one row.
MODEL_SECONDS = 36_000
PROMPT_CHARACTERS = 4 * MIB

# For the manifest. Values are counted with every alias written out.
MANIFEST_BYTES = 4 * MIB
MANIFEST_DEPTH = 16
MANIFEST_VALUES = 500_000
LOCK_FILE_BYTES = 64 * MIB
INCLUDED_FILES = 100
DEPLOY_FILE_BYTES = 4 * MIB
LINK_HOPS = 40
LFS_POINTER_BYTES = 1024
# How many of a tokenizer's past changes are retraced to find the waivers that accepted its drift.
RETRACED_CHANGES = 25

# For git remotes, LFS servers and the Hugging Face Hub.
REMOTE_ANSWER_SECONDS = 15
DOWNLOAD_SECONDS = 600
SLOWEST_BYTES_PER_SECOND = 100_000
# For the Hub and GitHub's API. The wait doubles each time, unless the server names one.
RETRIES = 3
FIRST_RETRY_SECONDS = 0.5
RETRY_AFTER_SECONDS = 60

# For a running model server.
SERVER_REQUESTS = 400
SERVER_REQUESTS_AT_ONCE = 4
SERVER_ANSWER_SECONDS = 30
SERVER_ANSWER_BYTES = 64 * MIB
# A shorter key is a placeholder, and hiding it would garble the answers.
SHORTEST_SECRET = 6

# The hook's memory of earlier checks, for each repository.
REMEMBERED_REPORTS = 16
REMEMBERED_REPORT_BYTES = 4 * MIB

# Each one more adds its memory to the peak, and their Python code shares one core.
TOKENIZERS_AT_ONCE = 2
