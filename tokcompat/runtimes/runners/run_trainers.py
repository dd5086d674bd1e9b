"""Runs in the child: a trainer's steps, applied by transformers to the tokenizer of a base model."""

from __future__ import annotations

import json
import os
from itertools import count
from pathlib import Path

import transformers
from transformers import AddedToken, AutoTokenizer

from tokcompat.core.json_types import Json, JsonObject
from tokcompat.runtimes.runners.run_transformers import TransformersRunner, refuse_outside_paths
from tokcompat.runtimes.worker import attempt

_NO_CODE = {"trust_remote_code": False, "local_files_only": True}
_ROWS_A_BLOCK = 64


def train(runner: TransformersRunner, steps: list[tuple[str, Json]]) -> Json:
    """The saved files, the base's vocabulary, and the IDs that the model's configs get. Or a refusal."""
    os.chdir(runner.folder)
    return attempt(_Trainer(runner.name, runner.tokenizer).run, steps)


def _as_typed(text: str) -> AddedToken:
    return AddedToken(text, rstrip=False, lstrip=False, normalized=False)


class _Trainer:
    """Each step is a method."""

    def __init__(self, name: str, tokenizer: Json) -> None:
        self.name, self.tokenizer = name, tokenizer
        self.turn_ends: list[int] = []

    def run(self, steps: list[tuple[str, Json]]) -> JsonObject:
        base, eos = self.tokenizer.get_vocab(), self.tokenizer.eos_token_id
        for step, value in steps:
            getattr(self, step)(value)
        saved = Path(".saved")
        self.tokenizer.save_pretrained(str(saved))
        return {
            "files": {path.relative_to(saved).as_posix(): path.read_bytes() for path in saved.rglob("*.*")},
            "base": base,
            "size": len(self.tokenizer),
            "ids": {key: getattr(self.tokenizer, key) for key in ("bos_token_id", "eos_token_id", "pad_token_id")},
            "has_new_eos": self.tokenizer.eos_token_id != eos,
            "turn_ends": self.turn_ends,
        }

    def rename(self, names: dict[str, str]) -> None:
        old = {str(id): token.content for id, token in self.tokenizer.added_tokens_decoder.items()}
        if missing := names.keys() - old.keys():
            raise ValueError(f"ID {min(missing)} is no added token, so it cannot be renamed")
        self.name = ".renamed"
        self.tokenizer.save_pretrained(self.name)
        for path in Path(self.name).glob("tokenizer*.json"):
            document = json.loads(path.read_bytes())
            entries = {str(each["id"]): each for each in document.get("added_tokens", ())}
            entries |= document.get("added_tokens_decoder", {})
            vocab = document.get("model", {}).get("vocab", {})
            for id in names.keys() & entries.keys():
                entries[id]["content"] = names[id]
                if isinstance(vocab, dict) and old[id] in vocab:
                    vocab[names[id]] = vocab.pop(old[id])
            path.write_text(json.dumps(document))

    def load(self, arguments: dict[str, Json]) -> None:
        name = arguments.pop("class") or "AutoTokenizer"
        if not name.endswith(("Tokenizer", "TokenizerFast", "Backend")):
            raise ValueError(f"{name} is no tokenizer class")
        self.tokenizer = getattr(transformers, name).from_pretrained(self.name, **arguments, **_NO_CODE)

    def pad_by_class(self, _: bool) -> None:
        name = type(self.tokenizer).__name__
        if name.startswith(("LlamaTokenizer", "CodeLlamaTokenizer")) and not self.tokenizer.pad_token:
            self.tokenizer.pad_token = "</s>"
        if name == "GPTNeoXTokenizerFast":
            self.tokenizer.add_special_tokens({"pad_token": "[PAD]"})

    def stop(self, reason: str) -> None:
        raise ValueError(reason)

    def pad_with_eos(self, _: bool) -> None:
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token

    def add_role(self, pair: list[str]) -> None:
        self.tokenizer.add_special_tokens({pair[0]: _as_typed(pair[1])})

    def set_role(self, pair: list[str]) -> None:
        self._id(pair[1])
        setattr(self.tokenizer, *pair)

    def add(self, texts: list[str]) -> None:
        self.tokenizer.add_tokens(texts)

    def add_unnormalized(self, texts: list[str]) -> None:
        self.tokenizer.add_tokens(list(map(_as_typed, texts)))

    def add_special(self, texts: list[str]) -> None:
        self.tokenizer.add_tokens(texts, special_tokens=True)

    def list_special(self, texts: list[str]) -> None:
        self.tokenizer.add_special_tokens({"additional_special_tokens": texts})

    def end_turns(self, texts: list[str]) -> None:
        self.turn_ends = list(map(self._id, texts))

    def copy_chat_tokens(self, _: bool) -> None:
        folder = Path(self.name, ".chat").resolve()
        refuse_outside_paths(folder)
        source, known = AutoTokenizer.from_pretrained(str(folder), **_NO_CODE), self.tokenizer.get_vocab()
        self.tokenizer.chat_template = source.get_chat_template()
        self.tokenizer.add_tokens([each for each in source.added_tokens_decoder.values() if each.content not in known])
        self.tokenizer.eos_token = source.eos_token
        # The embedding is padded to whole blocks, and these tokens take its spare rows.
        fillers = (AddedToken(f"<extra_id_{number}>") for number in count())
        while len(self.tokenizer) % _ROWS_A_BLOCK:
            self.tokenizer.add_tokens(next(fillers))

    def _id(self, text: str) -> int:
        id: int | None = self.tokenizer.get_vocab().get(text)
        if id is None:
            raise ValueError(f"{json.dumps(text, ensure_ascii=False)} is not in the vocabulary")
        return id
