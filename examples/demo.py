"""In a scratch repository: guard a tokenizer, break it, be blocked, declare the break, and pass."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from swap_ids import swap_ids

TOKENIZER = Path(__file__).parent / "tokenizer"
# The scratch repository is no part of whichever repository or CI job this runs in.
ENV = {
    **{name: value for name, value in os.environ.items() if not name.startswith(("GIT", "CI_", "PRE_COMMIT"))},
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
}


def say(text: str) -> None:
    print(f"\n# {text}", flush=True)


def git(repository: Path, *args: str) -> None:
    identity = ("-c", "user.name=demo", "-c", "user.email=demo@example.invalid")
    subprocess.run(["git", *identity, *args], cwd=repository, env=ENV, check=True, stdout=subprocess.DEVNULL)


def commit(repository: Path, message: str) -> None:
    git(repository, "add", "--all")
    git(repository, "commit", "--message", message)


def tokcompat(repository: Path, *args: str, expect: int = 0) -> None:
    print("$ tokcompat", *args, flush=True)
    status = subprocess.run([sys.executable, "-m", "tokcompat", *args], cwd=repository, env=ENV).returncode
    print(f"(exit status {status})")
    if status != expect:
        sys.exit(f"The demo expected exit status {expect}.")


def demo(repository: Path) -> None:
    say("A repository holds a small tokenizer in models/chat. Pin it as what the weights were trained with.")
    shutil.copytree(TOKENIZER, repository / "models" / "chat")
    git(repository, "init", "--initial-branch=main")
    commit(repository, "Add the tokenizer")
    tokcompat(repository, "init")
    commit(repository, "Guard the tokenizer")

    say('On a branch, " cat" and " dog" swap IDs. Every library still loads the file.')
    git(repository, "switch", "--quiet", "--create", "swap")
    swap_ids(repository / "models" / "chat" / "tokenizer.json")
    tokcompat(repository, "check", expect=1)

    say("Suppose that it is meant, and that the embedding rows move too. Declare it with a major version.")
    tokcompat(repository, "bump")
    tokcompat(repository, "check")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        demo(Path(scratch))
