"""Runs in the child: llama.cpp, through a llama-server of our own on loopback."""

from __future__ import annotations

import http.client
import json
import os
import re
import secrets
import socket
import subprocess
import time
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from pathlib import Path

from tokcompat.core.json_types import Json, JsonObject
from tokcompat.runtimes.worker import attempt

_SMALL = ("--ctx-size", "256", "--threads", "1", "--parallel", "1", "--no-warmup", "--no-webui", "--offline")
_COMPLAINT = re.compile(
    r"(?:error loading model(?: vocabulary)?|parsing error|\nError|what\(\)): +(?!error loading)(.+)"
)


class Refused(Exception):
    """The server would not start, or would not answer a request."""


class Crashed(MemoryError):
    """Fails the whole request, as a crash of the worker itself would."""


class Server:
    def __init__(self, command: str, model: Path, *flags: str) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        # Other users of the machine can reach loopback too.
        key = secrets.token_hex()
        self.headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        variables = {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_")}
        log = model.with_name(f"{port}.log")
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                [command, "--model", model, "--host", "127.0.0.1", "--port", str(port), *_SMALL, *flags],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=variables | {"LLAMA_API_KEY": key},
            )
        self.connection = http.client.HTTPConnection("127.0.0.1", port)
        while not self._is_ready():
            if self.process.poll() is not None:
                complaint = _COMPLAINT.search(log.read_text(errors="replace"))
                raise Refused(complaint[1] if complaint else "llama-server stopped as it started")
            time.sleep(0.02)

    def _is_ready(self) -> bool:
        with suppress(OSError, http.client.HTTPException):
            return self._request("GET", "/health", None)[0] == 200
        return False

    def post(self, path: str, **body: Json) -> Json:
        try:
            status, answer = self._request("POST", path, json.dumps(body).encode())
        except (OSError, http.client.HTTPException):
            raise Crashed from None
        if status != 200:
            raise Refused(" ".join(answer["error"]["message"].split()))
        return answer

    def _request(self, method: str, path: str, body: bytes | None) -> tuple[int, Json]:
        # On a connection that is kept, each answer waits for a delayed acknowledgement.
        try:
            self.connection.request(method, path, body, self.headers)
            response = self.connection.getresponse()
            return response.status, json.loads(response.read().decode(errors="replace"))
        finally:
            self.connection.close()


class LlamaCppRunner:
    def __init__(self, folder: str, file: str, setup: JsonObject) -> None:
        self.command: str = setup["command"]
        self.model = Path(folder, file)
        # A template that llama.cpp cannot parse must not keep text from being tokenized.
        self.server = Server(self.command, self.model, "--no-jinja", "--chat-template", "chatml")
        # A server takes one template, as it starts. Each is kept with the server, or with its refusal to start.
        self.chat: dict[str, Json] = {}

    def encode(self, texts: list[str], framed: bool) -> list[Json]:
        return [attempt(self._encode, text, framed) for text in texts]

    def _encode(self, text: str, framed: bool) -> list[int]:
        return list(self.server.post("/tokenize", content=text, add_special=framed, parse_special=True)["tokens"])

    def decode(self, sequences: list[list[int]], skip_special: bool) -> list[Json]:
        """The server has no way to skip special tokens."""
        return [attempt(lambda ids: self.server.post("/detokenize", tokens=ids)["content"], ids) for ids in sequences]

    def render(
        self, conversations: list[JsonObject], template: str, variables: dict[str, str], now: datetime
    ) -> list[Json]:
        """The server supplies its own `variables`, and its own clock."""
        if template not in self.chat:
            file = self.model.with_name(f"{len(self.chat)}.jinja")
            file.write_bytes(template.encode())
            flags = ("--jinja", "--chat-template-file", str(file), "--no-prefill-assistant")
            self.chat[template] = attempt(Server, self.command, self.model, *flags)
        server = self.chat[template]
        if not isinstance(server, Server):
            return [server] * len(conversations)
        return [attempt(self._prompt, server, conversation) for conversation in conversations]

    def _prompt(self, server: Server, conversation: JsonObject) -> str:
        known = ("messages", "tools", "add_generation_prompt")
        request = {"add_generation_prompt": False} | {key: conversation[key] for key in known if key in conversation}
        others = {key: value for key, value in conversation.items() if key not in known}
        prompt = server.post("/apply-template", **request, chat_template_kwargs=others)["prompt"]
        return str(prompt).join(self.frame)

    @cached_property
    def frame(self) -> list[str]:
        """The BOS and the EOS that the server adds in tokenizing a prompt. It has cut the template's own off."""
        framed, plain = self._encode("a", framed=True), self._encode("a", framed=False)
        start = next(at for at in range(len(framed) + 1) if framed[at : at + len(plain)] == plain)
        ends = framed[:start], framed[start + len(plain) :]
        return [self.server.post("/detokenize", tokens=ids)["content"] for ids in ends]
