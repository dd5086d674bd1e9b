"""Runs in the child: llama.cpp, vLLM and Ollama, each as a server of our own on loopback, with no real weights."""

from __future__ import annotations

import hashlib
import json
import os
import re
import secrets
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path

from tokcompat.core.contract import Program
from tokcompat.core.errors import Unavailable
from tokcompat.core.json_types import Json, JsonObject
from tokcompat.runtimes.rewrites import as_request
from tokcompat.runtimes.servers import Served, Server
from tokcompat.runtimes.worker import attempt
from tokcompat.sources.endpoint import Declined, Endpoint

_HOST, _MODEL = "127.0.0.1", "model"
_COMPLAINT = re.compile(
    r"(?:error loading model(?: vocabulary)?|parsing error|\n\w*Error|what\(\)): +(?!error loading)(.+)"
)


class Crashed(MemoryError):
    """Fails the whole request, as a crash of the worker itself would."""


def _start(
    program: str,
    command: Callable[[int], Sequence[str | Path]],
    folder: str,
    variables: Mapping[str, str],
    tries: int = 8,
) -> Server:
    """`command` is given the port. A variable's `{port}` and `{key}` are filled in."""
    with socket.create_server((_HOST, 0)) as free:
        port = free.getsockname()[1]
    # Other users of the machine can reach loopback too.
    endpoint = Endpoint(f"http://{_HOST}:{port}", secrets.token_hex())
    env = {name: value for name, value in os.environ.items() if not name.startswith(("LLAMA_", "VLLM_", "OLLAMA_"))}
    env |= {
        name: value.replace("{port}", str(port)).replace("{key}", endpoint.key) for name, value in variables.items()
    }
    log = Path(folder, f".{port}.log")
    with log.open("wb") as output:
        process = subprocess.Popen(
            command(port), stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=env, cwd=folder
        )
    while process.poll() is None:
        # llama-server answers 503 while it loads, and waiting that out as a guest would take longer than the loading.
        with suppress(Unavailable, Declined):
            endpoint.ask("/v1/models", is_patient=False)
            return Server(endpoint, Program(program), _MODEL)
        time.sleep(0.02)
    complaint = _COMPLAINT.search(log.read_text(errors="replace"))
    if not complaint and tries > 1:
        # Another process may have taken the port, and llama-server can exit before its log is written.
        return _start(program, command, folder, variables, tries - 1)
    raise Declined(500, complaint[1] if complaint else f"{program} stopped as it started")


def _each(ask: Callable[..., Json], inputs: Sequence[Json], *arguments: Json) -> list[Json]:
    def once(input: Json) -> Json:
        try:
            return ask(input, *arguments)
        except Unavailable:
            raise Crashed from None

    return [attempt(once, input) for input in inputs]


class _ServerRunner:
    """A server takes one template, as it starts. Each is kept with its server, or with that one's refusal to start."""

    def __init__(self, folder: str, file: str, setup: JsonObject) -> None:
        self.command: str = setup["command"]
        self.folder, self.file = folder, file
        self.server = self.start(None)
        self.by_template: dict[str | None, Json] = {None: self.server}

    def start(self, template: Path | None) -> Server:
        raise NotImplementedError

    def encode(self, texts: list[str], framed: bool) -> list[Json]:
        return _each(self.server.encode, texts, framed)

    def render(
        self, conversations: list[JsonObject], template: str | None, variables: dict[str, str], now: datetime
    ) -> list[Json]:
        """None stands for the model's own template. The server supplies its own `variables`, and its own clock."""
        if template not in self.by_template:
            file = Path(self.folder, f".{len(self.by_template)}.jinja")
            file.write_bytes(str(template).encode())
            self.by_template[template] = attempt(self.start, file)
        if not isinstance(server := self.by_template[template], Server):
            return [server] * len(conversations)
        return _each(partial(self.prompt, server), [{"add_generation_prompt": False, **each} for each in conversations])

    def prompt(self, server: Server, conversation: JsonObject) -> Served | str:
        return server.chat(conversation)


class LlamaCppRunner(_ServerRunner):
    def start(self, template: Path | None) -> Server:
        small = ("--ctx-size", "256", "--threads", "1", "--parallel", "1", "--no-warmup", "--no-webui", "--offline")
        # A template that llama.cpp cannot parse must not keep text from being tokenized.
        chat = (
            ("--jinja", "--chat-template-file", template) if template else ("--no-jinja", "--chat-template", "chatml")
        )
        flags = ("--model", self.file, "--host", _HOST, *small, *chat, "--no-prefill-assistant")
        return _start(
            "llama.cpp",
            lambda port: [self.command, *flags, "--port", str(port)],
            self.folder,
            {"LLAMA_API_KEY": "{key}"},
        )

    def decode(self, sequences: list[list[int]], skip_special: bool) -> list[Json]:
        """The server has no way to skip special tokens."""
        return _each(self._decode, sequences)

    def _decode(self, ids: list[int]) -> str:
        return str(self.server.post("/detokenize", tokens=ids)["content"])

    def prompt(self, server: Server, conversation: JsonObject) -> str:
        return str(server.post("/apply-template", **as_request(conversation))["prompt"]).join(self.frame)

    @cached_property
    def frame(self) -> list[str]:
        """The BOS and the EOS that the server adds in tokenizing a prompt. It has cut the template's own off."""
        framed, plain = self.server.encode("a", framed=True), self.server.encode("a")
        start = next(at for at in range(len(framed) + 1) if framed[at : at + len(plain)] == plain)
        return [self._decode(ids) for ids in (framed[:start], framed[start + len(plain) :])]


class VllmRunner(_ServerRunner):
    def start(self, template: Path | None) -> Server:
        verb = ["render"] if Path(self.command).stem == "vllm-rs" else ["launch", "render"]
        flags = [
            "--host",
            _HOST,
            "--served-model-name",
            _MODEL,
            *(["--chat-template", str(template)] if template else []),
        ]
        variables = {"VLLM_TARGET_DEVICE": "cpu", "CUDA_VISIBLE_DEVICES": "", "VLLM_API_KEY": "{key}"}
        variables |= {"VLLM_NO_USAGE_STATS": "1", "HF_HUB_OFFLINE": "1"}
        return _start(
            "vLLM", lambda port: [self.command, *verb, self.folder, *flags, "--port", str(port)], self.folder, variables
        )


class OllamaRunner(_ServerRunner):
    """The folder holds a GGUF, and as settings.json the rest of a request that creates a model."""

    def start(self, template: Path | None) -> Server:
        variables = {
            "HOME": self.folder,
            "USERPROFILE": self.folder,
            "OLLAMA_HOST": f"{_HOST}:{{port}}",
            "OLLAMA_NO_CLOUD": "1",
        }
        server = _start("Ollama", lambda _: [self.command, "serve"], self.folder, variables)
        data = Path(self.folder, self.file).read_bytes()
        digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
        Path(self.folder, ".ollama", "models", "blobs", digest.replace(":", "-")).write_bytes(data)
        settings = json.loads(Path(self.folder, "settings.json").read_bytes())
        server.post("/api/create", files={self.file: digest}, stream=False, **settings)
        return server
