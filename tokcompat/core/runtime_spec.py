"""A runtime as users name it: `auto`, `transformers==4.57.6`, `python:PATH`."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatch
from typing import NamedTuple

from tokcompat.core.errors import BrokenFile, TokcompatError
from tokcompat.core.findings import Location


class Traits(NamedTuple):
    """How one real program differs from the others."""

    # The class that drives it in a child, as "module:Class" under runtimes/runners/.
    runner: str
    # It reads a tokenizer that has a file with one of these names, or any tokenizer if none is listed.
    reads: tuple[str, ...] = ()
    # For a Python package: the release that runs when none is named, and the oldest that can run.
    locked: str | None = None
    oldest: str = "0"
    # What the package leaves optional, though some tokenizers need it.
    extras: tuple[str, ...] = ()
    # Packages that change what the program does, so that their pins are followed with its own.
    companions: tuple[str, ...] = ()
    # The first release that renders conversations. None if none does.
    renders_since: str | None = "0"
    # Whether it is a template engine, which leaves the cutting of text to another program.
    only_renders: bool = False
    # False where the server around the program takes its template from tokenizer_config.json alone.
    finds_template_files: bool = True
    # Whether it rewrites a conversation before rendering it, and always tells the template the real date.
    rewrites_requests: bool = False
    # Whether it renders nothing but the prompt for an answer, and finds the model's template itself.
    only_prompts: bool = False
    # For a program that must be on PATH: its names, the preferred one first.
    commands: tuple[str, ...] = ()


TRAITS = {
    "transformers": Traits(
        "run_transformers:TransformersRunner",
        ("*tokenizer.json", "tokenizer_config.json", "config.json"),
        locked="5.27.1",
        # Jinja's sandbox had holes before this release.
        extras=("Jinja2>=3.1.6", "protobuf", "sentencepiece", "tiktoken", "sacremoses", "rjieba"),
        # With mistral-common beside it, it reads a Mistral model's tekken.json.
        companions=("tokenizers", "mistral-common"),
        renders_since="4.34",
    ),
    "tokenizers": Traits(
        "run_tokenizers:TokenizersFileRunner", ("*tokenizer.json",), locked="0.23.3", oldest="0.21", renders_since=None
    ),
    "mistral-common": Traits(
        "run_mistral_common:MistralCommonRunner",
        ("*tekken*.json", "*.model", "*.model.*"),
        locked="1.13.1",
        oldest="1.5",
        extras=("sentencepiece",),
    ),
    "minijinja": Traits(
        "run_minijinja:MinijinjaRunner", locked="3.1.0", oldest="2.9", only_renders=True, finds_template_files=False
    ),
    "transformers.js": Traits("run_transformers_js:TransformersJsRunner", ("*tokenizer.json",)),
    "llama.cpp": Traits("run_servers:LlamaCppRunner", ("*.gguf",), rewrites_requests=True, commands=("llama-server",)),
    "vllm": Traits(
        "run_servers:VllmRunner",
        ("*tokenizer.json",),
        rewrites_requests=True,
        only_prompts=True,
        commands=("vllm", "vllm-rs"),
    ),
    "ollama": Traits(
        "run_servers:OllamaRunner",
        ("*.gguf",),
        only_renders=True,
        rewrites_requests=True,
        only_prompts=True,
        commands=("ollama",),
    ),
}
LOCKED = {name: traits.locked for name, traits in TRAITS.items() if traits.locked}
if sys.version_info < (3, 11):
    # The last that run there.
    LOCKED |= {"transformers": "5.20.2", "mistral-common": "1.12.0"}
LAST_TRANSFORMERS_4 = "4.57.6"
# An older release of transformers is run too, if it installs.
OLDEST_TRANSFORMERS = "4.45"
NAMES = ("auto", "builtin", *TRAITS)
# A public release in its normal form. Nothing else is ever handed to an installer.
RELEASE = re.compile(r"[0-9]{1,9}(\.[0-9]{1,9}){0,5}((a|b|rc)[0-9]{1,9})?(\.post[0-9]{1,9})?(\.dev[0-9]{1,14})?")


@dataclass(frozen=True)
class RuntimeSpec:
    name: str
    version: str | None = None
    # Of the program's `Traits.companions`, those that a dependency file pins, each with its release.
    companions: tuple[tuple[str, str], ...] = ()
    # An existing interpreter, whose transformers is used whatever its release.
    python: str | None = None
    # The line that chose this release. Findings that it causes point there.
    origin: Location | None = None

    def __str__(self) -> str:
        if self.python:
            return f"python:{self.python}"
        return f"{self.name}=={self.version}" if self.version else self.name

    @property
    def is_real(self) -> bool:
        """Whether a real program is named, which is then the only reader that counts."""
        return self.name not in ("auto", "builtin")

    @property
    def packages(self) -> dict[str, str]:
        """Each package that it installs, with its release."""
        return dict(((self.name, self.version), *self.companions)) if self.version else {}

    @property
    def place(self) -> tuple[str | None, int | None]:
        return (self.origin.path, self.origin.line) if self.origin else (None, None)

    def reads_any(self, file_names: Iterable[str]) -> bool:
        patterns = TRAITS[self.name].reads if self.is_real else None
        return not patterns or any(fnmatch(name, pattern) for name in file_names for pattern in patterns)

    def same_program(self, other: RuntimeSpec) -> bool:
        return (str(self), self.companions) == (str(other), other.companions)


AUTO = RuntimeSpec("auto")
BUILTIN = RuntimeSpec("builtin")
OLLAMA = RuntimeSpec("ollama")
TRANSFORMERS = RuntimeSpec("transformers", LOCKED["transformers"])


def parse_runtime(text: str, *, allow_python: bool = True) -> RuntimeSpec:
    """Parses a runtime's name. A manifest must not `allow_python`, since a change could then run its own program."""
    if text.startswith("python:"):
        return _interpreter(text.removeprefix("python:"), allow_python)
    name, separator, version = (part.strip() for part in text.partition("=="))
    name = name.lower().replace("_", "-")
    if name not in NAMES:
        raise _unknown(text, name)
    if not separator:
        return RuntimeSpec(name, LOCKED.get(name))
    if name not in LOCKED:
        raise TokcompatError(f"The runtime {name} takes no version.", f"Write `{name}` alone.")
    return RuntimeSpec(name, supported_release(name, version))


def supported_release(package: str, version: str, path: str | None = None, line: int | None = None) -> str:
    if not RELEASE.fullmatch(version):
        cause = f"{version[:60]!r} is not the number of a published release of {package}."
        raise BrokenFile(cause, f"Name one release, such as {package}=={LOCKED[package]}.", path, line)
    if release_numbers(version) < release_numbers(oldest := TRAITS[package].oldest):
        cause = f"{package} {version} is older than {oldest}, the oldest that tokcompat can run."
        raise BrokenFile(cause, "Name a later release, or use the runtime `builtin`.", path, line)
    return version


def release_numbers(version: str) -> tuple[int, ...]:
    return (*map(int, re.findall(r"\d+", version)), 0, 0)[:3]


def _interpreter(path: str, allowed: bool) -> RuntimeSpec:
    if not allowed:
        cause = "The manifest cannot name an interpreter, because a change could then run a program of its own."
        raise TokcompatError(cause, "Name a release or a lock file here, or pass python:PATH with --runtime.")
    if not path:
        raise TokcompatError("`python:` names no interpreter.", "Write its path, as in python:.venv/bin/python.")
    return RuntimeSpec("transformers", python=path)


def _unknown(text: str, name: str) -> TokcompatError:
    from difflib import get_close_matches

    package = re.split(r"[\s<>~!=@\[]", name)[0]
    if package in LOCKED:
        fix = f"Name one release with ==, such as {package}=={LOCKED[package]}."
    elif name.endswith((".lock", ".toml", ".txt", ".in")):
        fix = "Only the manifest's `runtime` follows a file. Here, name its release, as in transformers==VERSION."
    elif close := get_close_matches(name, NAMES, n=1):
        fix = f"Did you mean {close[0]}?"
    else:
        fix = f"Use one of {', '.join(NAMES)}."
    return TokcompatError(f"There is no runtime {text[:80]!r}.", fix)
