"""Runs in the child: the tokenizer and the template engine of transformers.js, under node."""

from __future__ import annotations

import json
import subprocess
from datetime import datetime
from pathlib import Path

from tokcompat.core.json_types import Json, JsonObject


class TransformersJsRunner:
    def __init__(self, folder: str, file: str, setup: JsonObject) -> None:
        script = Path(__file__).with_name("transformers_js.cjs")
        self.node = subprocess.Popen(
            [setup["command"], script, setup["modules"]], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        if refusal := self._ask("open", folder, file):
            raise ValueError(refusal["error"])

    def encode(self, texts: list[str], framed: bool) -> Json:
        return self._ask("encode", texts, framed)

    def encode_pairs(self, pairs: list[tuple[str, str]]) -> Json:
        return self._ask("encode_pairs", pairs)

    def decode(self, sequences: list[list[int]], skip_special: bool) -> Json:
        return self._ask("decode", sequences, skip_special)

    def render(self, conversations: list[JsonObject], template: str, variables: dict[str, str], now: datetime) -> Json:
        """The tokenizer supplies its own `variables`."""
        given = {"tools": None, "documents": None, "add_generation_prompt": False}
        return self._ask("render", template, [{**given, **each} for each in conversations], now.isoformat())

    def _ask(self, *request: Json) -> Json:
        assert self.node.stdin and self.node.stdout
        self.node.stdin.write(json.dumps(request).encode() + b"\n")
        self.node.stdin.flush()
        answer = self.node.stdout.readline()
        if not answer:
            raise RuntimeError("node crashed or ran out of memory")
        return json.loads(answer)
