"""Put this checkout and its locked dependencies into a private environment, and print that environment's Python.

Usage: python install.py FOLDER [MAJOR [PARQUET]]. MAJOR is the major version of tokenizers: 0 by default, or 1.
PARQUET is true to install pyarrow too.

An old Python 3 must be able to parse this file, so that it can be told what is wrong.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LOCKS = ROOT / "requirements"
# The lock is complete, so there is nothing to resolve. Most modules are never imported, so none is compiled.
PIP_INSTALL = (
    "pip",
    "install",
    "--quiet",
    "--disable-pip-version-check",
    "--require-hashes",
    "--no-deps",
    "--no-compile",
)
# What a job may have set for its own installs.
CALLERS_SETTINGS = ("PIP_CONSTRAINT", "PIP_PREFIX", "PIP_REQUIRE_VIRTUALENV", "PIP_ROOT", "PIP_USER")


def main(folder: Path, major: str = "", parquet: str = "") -> None:
    if sys.version_info < (3, 10):  # noqa: UP036
        raise OSError(f"it needs Python 3.10 or later, and {sys.executable} is {sys.version.split()[0]}")
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    requirements = locked(major or "0")
    if parquet.lower() not in ("", "true", "false"):
        raise OSError("the input parquet must be true or false")
    if parquet.lower() == "true":
        requirements.append((LOCKS / "parquet.txt").read_text(encoding="utf-8"))
    stamp, wanted = folder / "installed", "\n".join([sys.executable, sys.version, *requirements]).encode()
    if not stamp.exists() or stamp.read_bytes() != wanted:
        # Giving the environment a pip of its own takes seconds, so the caller's is borrowed if there is one.
        borrow = find_spec("pip") is not None
        run(sys.executable, "venv", "--clear", *["--without-pip"] * borrow, str(folder))
        install_dependencies(sys.executable if borrow else str(python), folder, requirements)
        stamp.write_bytes(wanted)
    # Laid out as in the wheel. Building that would mean downloading a build system.
    package = site_packages(folder) / "tokcompat"
    shutil.rmtree(package, ignore_errors=True)
    shutil.copytree(ROOT / "tokcompat", package, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(ROOT / "schema", package / "schema")
    print(python.as_posix())


def locked(major: str) -> "list[str]":
    """Release 0 is the default because release 1 refuses some files of format 1.0, which is what most teams have."""
    if major not in ("0", "1") or (major == "1" and sys.version_info < (3, 11)):
        raise OSError("the input tokenizers must be 0, or 1 with Python 3.11 or later")
    requirements = re.split(r"\n(?=\S)", (LOCKS / "runtime.txt").read_text(encoding="utf-8"))
    if major == "0":
        return requirements
    others = [each for each in requirements if not each.startswith("tokenizers==")]
    return [*others, (LOCKS / "tokenizers-1.txt").read_text(encoding="utf-8")]


def site_packages(folder: Path) -> Path:
    return folder / "Lib/site-packages" if os.name == "nt" else next(folder.glob("lib/*/site-packages"))


def install_dependencies(python: str, folder: Path, requirements: "list[str]") -> None:
    """pip spends its time reading the index, on one core. So each core gets a pip, a share and a folder."""
    workers = min(os.cpu_count() or 1, 4)
    shares = ["\n".join(requirements[first::workers]) for first in range(workers)]
    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(partial(install_share, python, folder), shares))


def install_share(python: str, folder: Path, requirements: str) -> None:
    packages, scripts = site_packages(folder), folder / ("Scripts" if os.name == "nt" else "bin")
    with tempfile.TemporaryDirectory(dir=packages.parent) as scratch:
        listed, target = Path(scratch, "requirements.txt"), Path(scratch, "packages")
        listed.write_text(requirements, encoding="utf-8")
        run(python, *PIP_INSTALL, "--no-warn-script-location", "--target", str(target), "--requirement", str(listed))
        for entry in target.iterdir():
            if entry.name not in ("bin", "Scripts", "__pycache__"):
                entry.rename(packages / entry.name)
        # uv's module looks for its program among the environment's scripts.
        for program in (*target.glob("*/uv"), *target.glob("*/uv.exe")):
            program.rename(scripts / program.name)


def run(python: str, module: str, *args: str) -> None:
    env = {name: value for name, value in os.environ.items() if name not in CALLERS_SETTINGS}
    env["PIP_ROOT_USER_ACTION"] = "ignore"
    # pip starts programs such as rustc by name, which Windows looks for in the working directory first.
    cwd = ROOT if os.name == "nt" else None
    # -I, or a pip.py in the repository under review would be run.
    if subprocess.run([python, "-I", "-m", module, *args], cwd=cwd, env=env, stdout=sys.stderr).returncode:
        raise OSError(f"{module} failed, as shown above")


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]).absolute(), *sys.argv[2:4])
    except OSError as error:
        prefix = "::error::" if os.environ.get("GITHUB_ACTIONS") == "true" else ""
        print(f"{prefix}tokcompat could not be installed: {error}.", file=sys.stderr)
        sys.exit(2)
