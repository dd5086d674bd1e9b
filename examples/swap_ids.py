"""Break a BPE tokenizer.json in the smallest way: swap the IDs of " cat" and " dog".

Usage: python swap_ids.py TOKENIZER_JSON
"""

import json
import sys
from pathlib import Path


def swap_ids(path: Path) -> None:
    tokenizer = json.loads(path.read_bytes())
    vocab = tokenizer["model"]["vocab"]
    vocab["Ġcat"], vocab["Ġdog"] = vocab["Ġdog"], vocab["Ġcat"]
    path.write_bytes(json.dumps(tokenizer, ensure_ascii=False, indent=2).encode() + b"\n")


if __name__ == "__main__":
    swap_ids(Path(sys.argv[1]))
