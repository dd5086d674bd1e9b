"""Put this checkout and its locked dependencies into a private environment, and print that environment's Python.

Usage: python install.py FOLDER

Any Python 3 must be able to parse this file, so that an old one is told what is wrong.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LOCK = ROOT / "requirements" / "runtime.txt"


def main(folder: Path) -> None:
    if sys.version_info < (3, 10):  # noqa: UP036
        raise OSError(f"it needs Python 3.10 or later, and {sys.executable} is {sys.version.split()[0]}")
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    stamp, wanted = folder / "installed", f"{sys.executable}\n{sys.version}\n".encode() + LOCK.read_bytes()
    if not stamp.exists() or stamp.read_bytes() != wanted:
        install_dependencies(folder, python)
        stamp.write_bytes(wanted)
    copy_package(python)
    print(python.as_posix())


def install_dependencies(folder: Path, python: Path) -> None:
    # Giving the environment a pip of its own takes seconds. From 22.3 on, the caller's pip can install into it.
    borrowed = [sys.executable, "-I", "-m", "pip", "--python", str(python)]
    run(sys.executable, "-I", "-m", "venv", "--clear", "--without-pip", str(folder))
    if not caller_has_recent_pip():
        run(str(python), "-I", "-m", "ensurepip")
        borrowed = [str(python), "-I", "-m", "pip"]
    # The lock is complete, so there is nothing to resolve, and most modules are never imported, so none is compiled.
    flags = ["--quiet", "--disable-pip-version-check", "--require-hashes", "--no-deps", "--no-compile"]
    run(*borrowed, "install", *flags, "--no-warn-script-location", "--requirement", str(LOCK))


def caller_has_recent_pip() -> bool:
    from importlib import metadata

    try:
        return int(metadata.version("pip").split(".")[0]) >= 23
    except metadata.PackageNotFoundError:
        return False


def copy_package(python: Path) -> None:
    """Lay the files out as the wheel does. Building that would mean downloading a build system."""
    ask = "import os, sys, sysconfig; sys.stdout.buffer.write(os.fsencode(sysconfig.get_path('purelib')))"
    package = Path(os.fsdecode(subprocess.check_output([str(python), "-I", "-c", ask])), "tokcompat")
    shutil.rmtree(package, ignore_errors=True)
    shutil.copytree(ROOT / "tokcompat", package, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(ROOT / "schema", package / "schema")


def run(*command: str) -> None:
    # A job may have pointed its own installs elsewhere, or capped their versions.
    overrides = ("PIP_CONSTRAINT", "PIP_PREFIX", "PIP_ROOT", "PIP_TARGET", "PIP_USER", "PYTHONPATH")
    env = {name: value for name, value in os.environ.items() if name not in overrides}
    if subprocess.run(command, stdout=sys.stderr, env=env).returncode:
        raise OSError(f"`python -m {command[3]}` failed, as shown above")


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]).absolute())
    except OSError as error:
        prefix = "::error::" if os.environ.get("GITHUB_ACTIONS") == "true" else ""
        print(f"{prefix}tokcompat could not be installed: {error}.", file=sys.stderr)
        sys.exit(2)
