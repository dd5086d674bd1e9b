"""Private, cached installations of the programs that tokcompat runs but does not depend on.

uv and npm are run so that they take the user's index and nothing from the repository, and run no package's code.
"""

from __future__ import annotations

import configparser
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

import platformdirs

from tokcompat.core import limits, processes
from tokcompat.core.contract import Program
from tokcompat.core.errors import NoWheels, Unavailable
from tokcompat.core.processes import find_program
from tokcompat.core.runtime_spec import RuntimeSpec
from tokcompat.core.scratch import scratch_folder, sweep

Progress = Callable[[str], None]

NPM_PACKAGES = {"@huggingface/tokenizers": "0.2.0", "@huggingface/jinja": "0.5.13"}
# Lists each file of an environment with its size.
_CONTENTS = "tokcompat-contents.json"
_FINDS_TRANSFORMERS = "import importlib.metadata as m; print(m.version('transformers'))"


# uv reads none of pip's settings by itself.
_FROM_PIP = {
    "index-url": "UV_DEFAULT_INDEX",
    "extra-index-url": "UV_INDEX",
    "find-links": "UV_FIND_LINKS",
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
    "trusted-host": "UV_INSECURE_HOST",
    "proxy": "ALL_PROXY",
}
_UV_INDEXES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_CONFIG_FILE")
# These would lead back to a project's files, or change which releases are installed.
_PROJECT_SETTINGS = ("UV_PROJECT", "UV_WORKING_DIR", "UV_WORKING_DIRECTORY", "UV_CONSTRAINT", "UV_OVERRIDE")
_NO_NETWORK = re.compile("Failed to fetch|Request failed|error sending|network was disabled|ENOTFOUND|ECONN|EAI_AGAIN")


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
    return platformdirs.user_cache_path("tokcompat", appauthor=False) / "runtimes"


def provide(spec: RuntimeSpec, *, offline: bool = False, progress: Progress | None = None) -> Environment:
    """Find a real runtime, or install it. Raises Unavailable, with the command that would install it."""
    if spec.python:
        return _existing_interpreter(spec.python)
    if commands := Program(spec.name).traits.commands:
        fix = (
            "Run `pip install vllm`."
            if spec.name == "vllm"
            else f"Install it, as with `conda install -c conda-forge {spec.name}` or `brew install {spec.name}`."
        )
        return Environment(Program(spec.name), command=_on_path(next(filter(find_program, commands), commands[0]), fix))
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
        _install_wheels([*required, *extras], into)
    except InstallFailed as failure:
        rest = [extra for extra in extras if extra != failure.without_wheel]
        if len(rest) == len(extras):
            raise
        _install_with_extras(required, rest, into)


def _node_modules(spec: RuntimeSpec, offline: bool, progress: Progress | None) -> Environment:
    fix = "Install Node.js 20 or later. In a workflow, add actions/setup-node before this step."
    node = _on_path("node", fix)
    packages = [f"{name}@{version}" for name, version in NPM_PACKAGES.items()]
    folder = cache_folder() / _folder_name(NPM_PACKAGES, "node")
    _build(folder, spec, offline, progress, lambda into: _install_npm(_on_path("npm", fix), packages, into))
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
    except InstallFailed as failure:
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


class InstallFailed(Exception):
    def __init__(self, cause: str, fix: str | None = None, without_wheel: str | None = None) -> None:
        super().__init__(cause, fix)
        self.cause, self.fix, self.without_wheel = cause, fix, without_wheel


class _NoCache(InstallFailed):
    """uv cannot use its cache, as when HOME cannot be written to."""


def _install_wheels(requirements: Sequence[str], into: Path) -> None:
    # With links, damage to the folder would reach uv's cache, and so the folder that is built to replace it.
    uv_pip("install", "--link-mode=copy", "--target", into, *requirements)


def uv_pip(*arguments: str | Path, stdin: str = "") -> str:
    """Runs `uv pip ARGUMENTS` on wheels for this Python, from the user's index. Returns its output."""
    from uv import find_uv_bin

    variables = {name: value for name, value in os.environ.items() if name not in _PROJECT_SETTINGS}
    flags = ["--quiet", "--color=never", "--only-binary=:all:", "--no-sources", "--no-python-downloads"]
    if variables.keys().isdisjoint(_UV_INDEXES):
        pip = _pip_settings()
        variables = _as_uv_settings(pip) | variables
        flags += ["--no-index"] if pip.get("no-index", "").lower() in ("1", "true", "yes", "on") else []
    command = [find_uv_bin(), "pip", *arguments, *flags, "--python", sys.executable]
    # A relative cache lies in the checkout, where a change could have put code.
    if "UV_CACHE_DIR" not in variables or os.path.isabs(variables["UV_CACHE_DIR"]):
        with suppress(_NoCache):
            return _run(command, variables, stdin)
    with scratch_folder() as cache:
        return _run(command, variables | {"UV_CACHE_DIR": str(cache)}, stdin)


def _install_npm(npm: str, packages: Sequence[str], into: Path) -> None:
    # With a prefix, npm reads the project settings of that folder alone.
    flags = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier", "--fetch-retries=0"]
    # Its usual cache is in HOME, which may not be writable.
    with scratch_folder() as cache:
        _run([npm, "install", "--prefix", into, "--cache", cache, "--loglevel=error", *flags, *packages], os.environ)


def _pip_files() -> list[Path]:
    """Where pip looks for its settings. A later file overrides an earlier one."""
    name, chosen = "pip.ini" if sys.platform == "win32" else "pip.conf", os.environ.get("PIP_CONFIG_FILE", "")
    if chosen == os.devnull:
        return []
    folders = [*platformdirs.site_config_dir("pip", False, multipath=True).split(os.pathsep), "/etc"]
    if not os.path.exists(chosen):
        in_home = ("~/pip",) if sys.platform == "win32" else ("~/.pip", "~/.config/pip")
        folders += [*map(os.path.expanduser, in_home), platformdirs.user_config_dir("pip", False, roaming=True)]
    # A relative path would lead into the checkout.
    return [
        path for path in (*(Path(each, name) for each in (*folders, sys.prefix)), Path(chosen)) if path.is_absolute()
    ]


def _pip_settings() -> dict[str, str]:
    """pip's settings, from its config files and its variables. There may be no pip to ask."""
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in _pip_files():
        config = configparser.RawConfigParser()
        try:
            config.read(path)
        except (configparser.Error, UnicodeError):
            raise InstallFailed(f"pip's config file {path} cannot be parsed", "Correct that file.") from None
        for section in sections.keys() & config.sections():
            sections[section] |= {key.replace("_", "-"): value for key, value in config.items(section)}
    settings = sections["global"] | sections["install"]
    for key in (*_FROM_PIP, "no-index"):
        if value := os.environ.get(f"PIP_{key.upper().replace('-', '_')}"):
            settings[key] = value
    return settings


def _as_uv_settings(pip: Mapping[str, str]) -> dict[str, str]:
    settings = {}
    for key, name in _FROM_PIP.items():
        if value := pip.get(key, "").strip():
            settings[name] = ("," if key == "find-links" else " ").join(value.split())
    # pip looks for a release in every index, where uv stops at the first that has the package.
    return settings | ({"UV_INDEX_STRATEGY": "unsafe-best-match"} if "UV_INDEX" in settings else {})


def _nowhere() -> str:
    """A working directory in which an installer finds no project's settings, there or above."""
    return Path(sys.executable).anchor


def _run(command: Sequence[str | Path], variables: Mapping[str, str], stdin: str = "") -> str:
    try:
        done = processes.run(command, _nowhere(), variables, stdin.encode(), limits.DOWNLOAD_SECONDS)
    except subprocess.TimeoutExpired:
        raise InstallFailed(f"it took longer than {limits.DOWNLOAD_SECONDS} seconds") from None
    if done.returncode:
        raise _explained(done.stderr.decode(errors="replace"))
    return done.stdout.decode()


def _explained(output: str) -> InstallFailed:
    # An index's address may hold a password.
    said = re.sub(r"//[^/@\s]*@", "//", " ".join(re.sub("[×╰├│─▶]", " ", output).split()))
    if "Failed to initialize cache" in said:
        return _NoCache(said[:400])
    if _NO_NETWORK.search(said):
        return InstallFailed("the package index does not answer")
    if missing := re.search(r"there is no version of ([\w.-]+)==([\w.]+)", said):
        return InstallFailed(f"the package index has no release {missing[2]} of {missing[1]}", "Check the version.")
    if "No solution found" in said:
        reason = said.partition("Because ")[2].partition(" hint:")[0][:400].rstrip(".")
        fix = "Name releases that go together and have wheels for this Python, or run tokcompat under another Python."
        if lacking := re.search(r"([\w.-]+)\S* has no (usable )?wheels", said):
            return InstallFailed(f"{lacking[0].partition(' ')[0]} has no wheels for this Python", fix, lacking[1])
        return InstallFailed(reason or "no set of wheels fits", fix)
    return InstallFailed(said[:400].rstrip(".") or "the installer failed")
