"""Ollama's Modelfile: a GGUF with a Go template, a system message and stop strings. Only Ollama runs the template."""

from __future__ import annotations

import json

from tokcompat.core import limits
from tokcompat.core.contract import Bundle, Spot, Stated, Template
from tokcompat.core.errors import BrokenFile
from tokcompat.core.json_types import Json
from tokcompat.core.names import modelfile_commands
from tokcompat.core.source import Source
from tokcompat.formats import gguf
from tokcompat.formats.documents import read

_KNOWN = ("FROM", "TEMPLATE", "SYSTEM", "PARAMETER", "MESSAGE", "RENDERER", "PARSER", "ADAPTER", "LICENSE", "REQUIRES")


def load(source: Source) -> Bundle:
    """The source's other file is the GGUF that FROM names. `opaque` holds the settings as Ollama's API takes them."""
    name = source.only or ""
    file = source.files[name]
    commands = modelfile_commands(read(file, limits.TEMPLATE_BYTES))
    settings: dict[str, Json] = {}
    lines = {command: line for command, _, line in commands}
    stops = []
    for command, value, line in commands:
        if command not in _KNOWN:
            cause = f"`{command[:40]}` is no command of a Modelfile."
            raise BrokenFile(cause, 'Correct it, or put a value of several lines in """.', file.path, line)
        if command in ("TEMPLATE", "SYSTEM", "RENDERER", "PARSER"):
            settings[command.lower()] = value
        elif command == "MESSAGE":
            role, _, content = value.partition(" ")
            settings.setdefault("messages", []).append({"role": role.lower(), "content": content})
        elif command == "PARAMETER" and value.startswith("stop "):
            stops.append(Stated(value.removeprefix("stop "), Spot(name, line=line)))
    model = next((each for each in source.files if each != name), None)
    if model is None:
        fix = "Point FROM at a GGUF file by a relative path. A model is never pulled from a registry."
        raise BrokenFile("FROM names no GGUF file that is at hand.", fix, file.path, lines.get("FROM"))
    own = gguf.load(model, gguf.read(source.files[model]), source.files[model].path)
    template = Template("", Spot(name, line=lines.get("TEMPLATE") or lines.get("SYSTEM") or lines["FROM"]))
    opaque = {name: json.dumps(settings, sort_keys=True).encode()}
    return Bundle(source, own, templates={"default": template}, opaque=opaque, stop_strings=tuple(stops))
