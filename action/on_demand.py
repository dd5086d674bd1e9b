"""Runs as the private environment's Python starts, and installs a group of locked packages when it is first imported.

Most pull requests touch no tokenizer, and need one small package. No import fails for want of a package, so the answer
is that of a full install.
"""

from __future__ import annotations

import json
import os
import sys
from hashlib import sha256

# The lock is complete, so there is nothing to resolve. Most modules are never imported, so none is compiled.
_FLAGS = ("--quiet", "--disable-pip-version-check", "--require-hashes", "--no-deps", "--no-compile")
# Collecting garbage is a tenth of so short a run.
_PIP = "import gc, runpy; gc.disable(); runpy.run_module('pip', run_name='__main__', alter_sys=True)"
# What a job may have set for its own installs.
_CALLERS_SETTINGS = ("PIP_CONSTRAINT", "PIP_PREFIX", "PIP_REQUIRE_VIRTUALENV", "PIP_ROOT", "PIP_USER")


class _Installer:
    """The last of the import system's finders, so it is asked only for what is not there."""

    def __init__(self, pip: str, groups: list[tuple[list[str], str]]) -> None:
        self.pip, self.groups = pip, groups
        home = os.path.abspath(
            os.path.join(os.path.expanduser(os.environ.get("TOKCOMPAT_CACHE") or sys.prefix), "packages")
        )
        names = (sha256(f"{sys.version} {sys.platform} {lock}".encode()).hexdigest()[:16] for _, lock in groups)
        self.folders = [os.path.join(home, name) for name in names]

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        from importlib.machinery import PathFinder

        wanted = next((at for at, (modules, _) in enumerate(self.groups) if name in modules), None)
        if wanted is None:
            return None
        for (_, lock), folder in zip(self.groups[: wanted + 1], self.folders, strict=False):
            if not os.path.isdir(folder):
                self._install(lock, folder)
            if folder not in sys.path:
                sys.path.append(folder)
        return PathFinder.find_spec(name)

    def _install(self, lock: str, folder: str) -> None:
        """The folder appears whole or not at all."""
        import subprocess
        import tempfile

        os.makedirs(os.path.dirname(folder), exist_ok=True)
        env = {name: value for name, value in os.environ.items() if name not in _CALLERS_SETTINGS}
        with tempfile.TemporaryDirectory(dir=os.path.dirname(folder)) as scratch:
            with open(os.path.join(scratch, "lock.txt"), "w", encoding="utf-8") as file:
                file.write(lock)
            # Away from the repository under review, whose programs pip might otherwise start.
            command = [self.pip, "-I", "-c", _PIP, "install", *_FLAGS, "--target=packages", "--requirement=lock.txt"]
            env["PIP_ROOT_USER_ACTION"] = "ignore"
            if subprocess.run(command, cwd=scratch, env=env, stdin=subprocess.DEVNULL, stdout=2).returncode:
                prefix = "::error::" if os.environ.get("GITHUB_ACTIONS") == "true" else ""
                print(
                    f"{prefix}tokcompat could not be installed: pip failed, as shown above.",
                    file=sys.stderr,
                    flush=True,
                )
                # An exception could be taken for a fault of the files, and the check go on without the package.
                os._exit(2)
            try:
                os.rename(os.path.join(scratch, "packages"), folder)
            except OSError:
                # Another process may have got there first.
                if not os.path.isdir(folder):
                    raise


def start() -> None:
    with open(os.path.join(os.path.dirname(__file__), "on_demand.json"), encoding="utf-8") as file:
        sys.meta_path.append(_Installer(**json.load(file)))  # type: ignore[arg-type]
