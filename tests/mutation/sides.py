"""One side of a comparison on disk, and a copy of it to edit."""

import json
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from sentencepiece.sentencepiece_model_pb2 import ModelProto

from tests.mutation import gguf_files

# The file that stands for each format. The other formats are whole folders.
ENTRY = {
    "json": "tokenizer.json",
    "pieces": "spiece.model",
    "ranks": "ranks.tiktoken",
    "tekken": "tekken.json",
    "gguf": "model.gguf",
    "lines": "vocab.txt",
    "merges": "vocab.json",
}


@dataclass(frozen=True)
class Side:
    folder: Path
    format: str
    # A rank file does not hold its own.
    pattern: str | None = None
    # In a folder: the file beside tokenizer.json that edits change, such as vocab.txt.
    companion: str | None = None

    @property
    def path(self):
        return self.folder / ENTRY.get(self.format, "")


class NotApplicable(Exception):
    """The tokenizer lacks the part that an edit changes."""


def require(condition):
    if not condition:
        raise NotApplicable
    return condition


class Copy:
    """Parses a file when an edit first asks for it. Files that no edit touches keep their bytes."""

    def __init__(self, side, random):
        self.side, self.random, self.pattern = side, random, side.pattern
        self.files = {}
        self.layout = {"indent": None, "ensure_ascii": False}

    def __contains__(self, name):
        return self.files[name] is not None if name in self.files else (self.side.folder / name).exists()

    def __getitem__(self, name):
        require(name in self)
        if name not in self.files:
            self.files[name] = _parse(self.side.folder / name)
        return self.files[name]

    def __setitem__(self, name, content):
        self.files[name] = content

    def __delitem__(self, name):
        require(name in self)
        self.files[name] = None

    @property
    def main(self):
        return self[self.side.companion or ENTRY.get(self.side.format, "tokenizer.json")]

    @property
    def config(self):
        return self["tokenizer_config.json"]

    def pick(self, choices):
        return self.random.choice(require(list(choices)))

    def pick_two(self, choices):
        require(len(choices) > 1)
        return self.random.sample(choices, 2)

    def save(self, folder):
        shutil.copytree(self.side.folder, folder)
        write(folder, self.files, self.layout)
        return replace(self.side, folder=folder, pattern=self.pattern)


def write(folder, files, layout=None):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            path.unlink(missing_ok=True)
        elif path.suffix == ".gguf":
            gguf_files.write(path, content)
        else:
            path.write_bytes(_serialize(content, layout or {"ensure_ascii": False}))
    return folder


def _serialize(content, layout):
    if isinstance(content, ModelProto):
        return content.SerializeToString()
    if isinstance(content, bytes):
        return content
    return (content if isinstance(content, str) else json.dumps(content, **layout)).encode()


def _parse(path):
    if path.suffix == ".gguf":
        return gguf_files.metadata(path)
    parse = {".json": json.loads, ".model": ModelProto.FromString}.get(path.suffix, bytes.decode)
    return parse(path.read_bytes())
