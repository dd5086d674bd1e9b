"""uv and npm, run so that they take the user's index and nothing from the repository, and run no package's code."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from tokcompat.core import limits

# uv reads none of pip's settings by itself.
_FROM_PIP = {
    "index-url": "UV_DEFAULT_INDEX",
    "extra-index-url": "UV_INDEX",
    "find-links": "UV_FIND_LINKS",
    "cert": "SSL_CERT_FILE",
}
_UV_INDEXES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_CONFIG_FILE")
# These would lead back to a project's files, or change which releases are installed.
_PROJECT_SETTINGS = ("UV_PROJECT", "UV_WORKING_DIR", "UV_WORKING_DIRECTORY", "UV_CONSTRAINT", "UV_OVERRIDE")
_NO_NETWORK = re.compile("Failed to fetch|Request failed|error sending|network was disabled|ENOTFOUND|ECONN|EAI_AGAIN")


class InstallFailed(Exception):
    def __init__(self, cause: str, fix: str | None = None, without_wheel: str | None = None) -> None:
        super().__init__(cause, fix)
        self.cause, self.fix, self.without_wheel = cause, fix, without_wheel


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
    return _run([find_uv_bin(), "pip", *arguments, *flags, "--python", sys.executable], variables, stdin)


def install_npm(npm: str, packages: Sequence[str], into: Path) -> None:
    # With a prefix, npm reads the project settings of that folder alone.
    flags = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier", "--fetch-retries=0"]
    _run([npm, "install", "--prefix", into, "--loglevel=error", *flags, *packages], os.environ)


def _pip_settings() -> dict[str, str]:
    """From pip's config files where there is a pip to ask, and from its variables."""
    listed = subprocess.run(
        [sys.executable, "-I", "-m", "pip", "config", "list"], capture_output=True, text=True, cwd=_nowhere()
    )
    settings = dict(re.findall(r"^(?:global|install)\.([\w-]+)='(.*)'$", listed.stdout, re.M))
    for key in (*_FROM_PIP, "no-index"):
        if value := os.environ.get(f"PIP_{key.upper().replace('-', '_')}"):
            settings[key] = value
    return settings


def _as_uv_settings(pip: Mapping[str, str]) -> dict[str, str]:
    settings = {}
    for key, name in _FROM_PIP.items():
        if value := pip.get(key, "").replace("\\n", " ").strip():
            settings[name] = ",".join(value.split()) if key == "find-links" else value
    # pip looks for a release in every index, where uv stops at the first that has the package.
    return settings | ({"UV_INDEX_STRATEGY": "unsafe-first-match"} if "UV_INDEX" in settings else {})


def _nowhere() -> str:
    """Installers look for a project's settings in the working directory and above it."""
    return Path(sys.executable).anchor


def _run(command: Sequence[str | Path], variables: Mapping[str, str], stdin: str = "") -> str:
    try:
        done = subprocess.run(
            command,
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            cwd=_nowhere(),
            env=variables,
            timeout=limits.DOWNLOAD_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise InstallFailed(f"it took longer than {limits.DOWNLOAD_SECONDS} seconds") from None
    if done.returncode:
        raise _explained(done.stderr)
    return done.stdout


def _explained(output: str) -> InstallFailed:
    # An index's address may hold a password.
    said = re.sub(r"//[^/@\s]*@", "//", " ".join(re.sub("[×╰├│─▶]", " ", output).split()))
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
