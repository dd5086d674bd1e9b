"""Private, cached installations of the programs that tokcompat runs but does not depend on."""

from __future__ import annotations

import json
import logging
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from tokcompat.core import limits
from tokcompat.core.contract import Program
from tokcompat.core.errors import NoWheels, Unavailable
from tokcompat.core.processes import find_program
from tokcompat.core.runtime_spec import RuntimeSpec
from tokcompat.core.scratch import scratch_folder, sweep
from tokcompat.runtimes import installers

Progress = Callable[[str], None]

NPM_PACKAGES = {"@huggingface/tokenizers": "0.2.0", "@huggingface/jinja": "0.5.13"}
# Lists each file of an environment with its size.
_CONTENTS = "tokcompat-contents.json"
_FINDS_TRANSFORMERS = "import importlib.metadata as m; print(m.version('transformers'))"


@dataclass(frozen=True)
class Environment:
    """Where a runtime is installed."""

    program: Program
    # The interpreter for the worker. None is the one that runs tokcompat, with its own packages.
    python: str | None = None
    # A folder of packages, which then stand in place of the interpreter's own.
    packages: Path | None = None
    # What the worker starts and drives, and the folder that it finds its modules in.
    command: str | None = None
    modules: Path | None = None
    # Modules that the interpreter may have, and that would change what the program does.
    hidden: tuple[str, ...] = ()

    @property
    def place(self) -> str:
        return str(self.packages or self.modules or self.command or self.python or sys.executable)


def cache_folder() -> Path:
    if chosen := os.environ.get("TOKCOMPAT_CACHE"):
        return Path(os.path.expanduser(chosen)).absolute() / "runtimes"
    import platformdirs

    return platformdirs.user_cache_path("tokcompat", appauthor=False) / "runtimes"


def provide(spec: RuntimeSpec, *, offline: bool = False, progress: Progress | None = None) -> Environment:
    """Find a real runtime, or install it. Raises Unavailable, with the command that would install it."""
    if spec.python:
        return _existing_interpreter(spec.python)
    if spec.name == "llama.cpp":
        fix = "Install llama.cpp, as with `conda install -c conda-forge llama.cpp` or `brew install llama.cpp`."
        return Environment(Program(spec.name), command=_on_path("llama-server", fix))
    if spec.name == "transformers.js":
        return _node_modules(spec, offline, progress)
    releases, program = spec.packages, Program(spec.name, spec.version, spec.companions)
    if all(_is_installed(*release) for release in releases.items()):
        # A companion that is here by chance must play no part, but transformers cannot run without tokenizers.
        unpinned = {*program.traits.companions} - {*releases, "tokenizers"}
        return Environment(program, hidden=tuple(package.replace("-", "_") for package in unpinned))
    required, extras = [f"{name}=={version}" for name, version in releases.items()], program.traits.extras
    folder = cache_folder() / _folder_name(releases, f"{sys.implementation.cache_tag}-{sysconfig.get_platform()}")
    by_hand = f"pip install {shlex.join(required)}"
    _build(folder, spec, offline, progress, lambda into: _install_with_extras(required, extras, into), by_hand)
    return Environment(program, sys.executable, folder)


def _install_with_extras(required: Sequence[str], extras: Sequence[str], into: Path) -> None:
    """An extra with no wheel for this Python is left out. The tokenizers that need it then fail to load, and say so."""
    try:
        installers.install_wheels([*required, *extras], into)
    except installers.InstallFailed as failure:
        rest = [extra for extra in extras if extra != failure.without_wheel]
        if len(rest) == len(extras):
            raise
        _install_with_extras(required, rest, into)


def _node_modules(spec: RuntimeSpec, offline: bool, progress: Progress | None) -> Environment:
    fix = "Install Node.js 20 or later. In a workflow, add actions/setup-node before this step."
    node = _on_path("node", fix)
    packages = [f"{name}@{version}" for name, version in NPM_PACKAGES.items()]
    folder = cache_folder() / _folder_name(NPM_PACKAGES, "node")
    _build(folder, spec, offline, progress, lambda into: installers.install_npm(_on_path("npm", fix), packages, into))
    return Environment(Program(spec.name), command=node, modules=folder)


def _build(
    folder: Path,
    spec: RuntimeSpec,
    offline: bool,
    progress: Progress | None,
    install: Callable[[Path], None],
    by_hand: str | None = None,
) -> None:
    """Installs into the folder unless it is intact. The folder appears whole or not at all."""
    sweep(folder.parent)
    if not (fault := _fault(folder)):
        return
    place = (spec.origin.path, spec.origin.line) if spec.origin else ()
    # With no name, the command installs what the manifest needs.
    command = f"Run `tokcompat runtimes{'' if spec.origin else f' {spec}'}` where there is a network"
    command += f", or `{by_hand}` beside tokcompat." if by_hand else "."
    if offline:
        raise Unavailable(f"{spec} {fault}, and this run is offline.", command, *place)
    from filelock import FileLock

    # With no terminal to draw on, a line in the log says why this run takes longer.
    why = f"which {fault}" if folder.is_dir() else f"which is then kept in {folder.parent}"
    (progress or logging.getLogger("tokcompat").warning)(f"Installing {spec}, {why}")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if _fault(folder):
                _install_whole(folder, install)
    except OSError as error:
        cause = f"{spec} cannot be installed in {folder.parent}: {error.strerror or error}."
        raise Unavailable(cause, "Set TOKCOMPAT_CACHE to a folder that can be written to.", *place) from None
    except installers.InstallFailed as failure:
        # Only a failure that no network would mend has a fix of its own.
        kind = NoWheels if failure.fix else Unavailable
        raise kind(f"{spec} cannot be installed: {failure.cause}.", failure.fix or command, *place) from None


def _install_whole(folder: Path, install: Callable[[Path], None]) -> None:
    with scratch_folder(folder.parent) as scratch:
        partial = scratch / "packages"
        partial.mkdir()
        install(partial)
        files = (path for path in partial.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
        sizes = {path.relative_to(partial).as_posix(): path.stat().st_size for path in files}
        (partial / _CONTENTS).write_text(json.dumps(sizes), "ascii")
        if folder.exists():
            folder.rename(scratch / "damaged")
        partial.rename(folder)


def _fault(folder: Path) -> str | None:
    """Why the folder cannot be used. A library that lacks a module may fail late, or quietly do something else."""
    if not os.path.isdir(folder):
        return "is not installed"
    name = _CONTENTS
    with suppress(OSError, ValueError):
        for name, size in json.loads((folder / _CONTENTS).read_bytes()).items():
            if os.path.getsize(os.path.join(folder, name)) != size:
                break
        else:
            return None
    return f"is damaged ({folder / name} is missing or changed)"


def _folder_name(releases: Mapping[str, str], platform: str) -> str:
    names = (f"{name.rpartition('/')[2]}-{version}" for name, version in releases.items())
    return "-".join((*names, platform))


def _is_installed(package: str, version: str) -> bool:
    def plain(release: str) -> str:
        return re.sub(r"(\.0)+$", "", release)

    try:
        return plain(metadata.version(package)) == plain(version)
    except metadata.PackageNotFoundError:
        return False


def _on_path(program: str, fix: str) -> str:
    if not (found := find_program(program)):
        raise Unavailable(f"There is no {program} on PATH.", fix)
    return found


def _existing_interpreter(path: str) -> Environment:
    found = shutil.which(os.path.expanduser(path)) if os.path.dirname(path) else find_program(path.removesuffix(".exe"))
    if found is None:
        raise Unavailable("There is no such interpreter.", "Name the python program itself, not its folder.", path)
    python = os.path.abspath(found)
    try:
        asked = subprocess.run(
            [python, "-I", "-c", _FINDS_TRANSFORMERS],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=limits.LOAD_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired):
        raise Unavailable("The interpreter does not run.", "Name another one.", path) from None
    version = asked.stdout.decode(errors="replace").strip()
    if asked.returncode or not version:
        raise Unavailable("The interpreter has no transformers.", f"Run `{path} -m pip install transformers`.", path)
    return Environment(Program("transformers", version), python)
