"""Put this checkout into a private environment, and print that environment's Python.

Usage: python install.py FOLDER [MAJOR [PARQUET]]. MAJOR is the major version of tokenizers: 0 by default, or 1.
PARQUET is true to allow pyarrow too.

The environment installs its locked dependencies as they are first imported: see on_demand.py.
An old Python 3 must be able to parse this file, so that it can be told what is wrong.
"""

import json
import os
import re
import shutil
import sys
import venv
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LOCKS = ROOT / "requirements"
# Each run of pip costs more than a small package does, so packages come in groups. A group has the modules of ours that
# ask for it, and then what those need. The last group has every other package.
GROUPS = (
    ("yaml", "pyyaml"),
    (
        "jinja2 jsonschema msgspec packaging platformdirs tokenizers tomli tqdm wcmatch wcwidth",
        "attrs bracex colorama jsonschema-specifications markupsafe referencing rpds-py typing-extensions",
    ),
    ("filelock google huggingface_hub numpy pyarrow sentencepiece tiktoken urllib3 uv", ""),
)


def main(folder: Path, major: str = "", parquet: str = "") -> None:
    if sys.version_info < (3, 10):  # noqa: UP036
        raise OSError(f"it needs Python 3.10 or later, and {sys.executable} is {sys.version.split()[0]}")
    requirements = locked(major or "0", parquet.lower() or "false")
    # Giving the environment a pip of its own takes seconds, so the caller's is borrowed if there is one.
    borrow = find_spec("pip") is not None
    venv.create(folder, clear=True, symlinks=os.name != "nt", with_pip=not borrow)
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    packages = folder / "Lib/site-packages" if os.name == "nt" else next(folder.glob("lib/*/site-packages"))
    # Laid out as in the wheel. Building that would mean downloading a build system.
    shutil.copytree(ROOT / "tokcompat", packages / "tokcompat", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(ROOT / "schema", packages / "tokcompat" / "schema")
    shutil.copy(ROOT / "action" / "on_demand.py", packages)
    (packages / "on_demand.pth").write_text("import on_demand; on_demand.start()")
    plan = {"pip": sys.executable if borrow else str(python), "groups": grouped(requirements)}
    (packages / "on_demand.json").write_text(json.dumps(plan))
    print(python.as_posix())


def locked(major: str, parquet: str) -> "list[str]":
    """Release 0 is the default because release 1 refuses some files of format 1.0, which is what most teams have."""
    if major not in ("0", "1") or (major == "1" and sys.version_info < (3, 11)):
        raise OSError("the input tokenizers must be 0, or 1 with Python 3.11 or later")
    if parquet not in ("true", "false"):
        raise OSError("the input parquet must be true or false")

    def read(name: str) -> "list[str]":
        return re.split(r"\n(?=\S)", (LOCKS / name).read_text(encoding="utf-8"))

    found = [each for each in read("runtime.txt") if major == "0" or not each.startswith("tokenizers==")]
    return found + read("tokenizers-1.txt") * (major == "1") + read("parquet.txt") * (parquet == "true")


def grouped(requirements: "list[str]") -> "list[tuple[list[str], str]]":
    """Each group's modules, and its part of the lock."""
    place = {name: at for at, group in enumerate(GROUPS) for name in " ".join(group).split()}
    return [
        (modules.split(), "\n".join(each for each in requirements if place.get(each.split("==")[0], 2) == at))
        for at, (modules, _) in enumerate(GROUPS)
    ]


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]).absolute(), *sys.argv[2:4])
    except OSError as error:
        prefix = "::error::" if os.environ.get("GITHUB_ACTIONS") == "true" else ""
        print(f"{prefix}tokcompat could not be installed: {error}.", file=sys.stderr)
        sys.exit(2)
