"""uv and npm, run so that they take the user's index and nothing from the repository, and run no package's code."""

from __future__ import annotations

import configparser
import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import platformdirs

from tokcompat.core import limits, processes
from tokcompat.core.scratch import scratch_folder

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


class InstallFailed(Exception):
    def __init__(self, cause: str, fix: str | None = None, without_wheel: str | None = None) -> None:
        super().__init__(cause, fix)
        self.cause, self.fix, self.without_wheel = cause, fix, without_wheel


class _NoCache(InstallFailed):
    """uv cannot use its cache, as when HOME cannot be written to."""


def install_wheels(requirements: Sequence[str], into: Path) -> None:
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


def install_npm(npm: str, packages: Sequence[str], into: Path) -> None:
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
