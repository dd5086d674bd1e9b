"""Runs in the child: a folder as AutoTokenizer loads it."""

from __future__ import annotations

import inspect
import json
import os
import re
import sys
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

from tokcompat.core.json_types import Json, JsonObject
from tokcompat.runtimes.worker import attempt

_FLAGS = ("special", "lstrip", "rstrip", "single_word", "normalized")
_SETTINGS = ("model_max_length", "padding_side", "truncation_side", "model_input_names", "split_special_tokens")
# Switches that a class takes without naming them as parameters.
_UNNAMED_SWITCHES = ("fix_mistral_regex", "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output")


# An existing interpreter may have these, which take long to import and play no part in tokenizing.
sys.modules.update(dict.fromkeys(("torch", "tensorflow", "jax", "flax")))  # type: ignore[arg-type]
os.environ.update(HF_HUB_OFFLINE="1", TRANSFORMERS_VERBOSITY="error", USE_TORCH="0", USE_TF="0", USE_FLAX="0")

# Only now, since transformers looks for those packages as it is imported.
from transformers import AutoTokenizer  # noqa: E402


def _description(tokenizer: Json) -> JsonObject:
    """What the class really built. A class that is written in Python alone has no `pipeline`, only a `vocab`."""
    pipeline = attempt(lambda: tokenizer.backend_tokenizer.to_str().encode())
    described = isinstance(pipeline, bytes)
    named = dict(_stated_roles(tokenizer)) | tokenizer.special_tokens_map
    added = attempt(lambda: sorted(tokenizer.added_tokens_decoder.items()))
    return {
        "class": type(tokenizer).__name__,
        "pipeline": pipeline if described else None,
        "vocab": None if described else {str(text): int(id) for text, id in tokenizer.get_vocab().items()},
        "added": [
            {"id": id, "content": token.content} | {flag: getattr(token, flag) for flag in _FLAGS}
            for id, token in (added if isinstance(added, list) else ())
        ],
        "roles": {key.removesuffix("_token"): text for key, text in named.items() if isinstance(text, str)},
        "special": [str(text) for text in tokenizer.all_special_tokens],
        "settings": {key: getattr(tokenizer, key, None) for key in _SETTINGS},
        "switches": [*_switches(tokenizer), *_UNNAMED_SWITCHES],
        "attributes": dir(tokenizer),
        "cleans_up": _cleans_up(tokenizer),
        "templates": getattr(tokenizer, "chat_template", None),
    }


def _stated_roles(tokenizer: Json) -> Iterator[tuple[str, str]]:
    """Only release 5 lists a role such as image_token, though a token of the vocabulary plays it in either."""
    for key, token in getattr(tokenizer, "init_kwargs", {}).items():
        text = getattr(token, "content", token)
        is_unlisted = key.endswith("_token") and key not in tokenizer.special_tokens_map
        if is_unlisted and isinstance(text, str) and text in tokenizer.get_vocab():
            yield key, text


def _switches(tokenizer: Json) -> Iterator[str]:
    """The class's parameters that act on plain text, so that a description and a sweep show all that they do."""
    for base in type(tokenizer).__mro__:
        for name, parameter in inspect.signature(vars(base).get("__init__", lambda: None)).parameters.items():
            values = (parameter.default, getattr(tokenizer, "init_kwargs", {}).get(name))
            if name.endswith(("_token", "_lang")) or any(isinstance(value, bool) for value in values):
                yield name


def _cleans_up(tokenizer: Json) -> bool:
    """Releases differ on when they obey the setting, so this watches for the call."""
    calls: list[str] = []

    def watch(text: str) -> str:
        calls.append(text)
        return text

    tokenizer.clean_up_tokenization = watch
    attempt(tokenizer.decode, [0, 1])
    del tokenizer.clean_up_tokenization
    return bool(calls)


class TransformersRunner:
    def __init__(self, folder: str, name: str, setup: JsonObject) -> None:
        self.folder, self.name = folder, name
        os.chdir(folder)
        refuse_outside_paths(Path(name).resolve())
        try:
            self.tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False, local_files_only=True)
        except Exception as error:
            raise ValueError(f"{type(error).__name__}: {' '.join(str(error).split())}") from error
        # Classes for scanned pages and tables want boxes or cells with a text, but can still cut one.
        self.takes_text = isinstance(attempt(lambda: list(self.tokenizer("a")["input_ids"])), list)
        # Set by the class that hands all its work to mistral-common.
        self.mistral_file: Path | None = vars(self.tokenizer).get("_tokenizer_path")

    def describe(self) -> JsonObject:
        return {"mistral_file": self.mistral_file.name} if self.mistral_file else _description(self.tokenizer)

    def encode(self, texts: list[str], framed: bool) -> list[Json]:
        def ids(some: list[str]) -> list[list[int]]:
            plain = {"return_attention_mask": False, "return_token_type_ids": False}
            outputs = self.tokenizer(some, add_special_tokens=framed, **plain)["input_ids"]
            # A class may take a list for the words of one text.
            return list(map(_ids, outputs)) if len(outputs) == len(some) else []

        whole = attempt(ids, texts) if self.takes_text else None
        return whole if whole and isinstance(whole, list) else [attempt(self._encode, text, framed) for text in texts]

    def _encode(self, text: str, framed: bool) -> list[int]:
        if self.takes_text:
            return _ids(self.tokenizer(text, add_special_tokens=framed)["input_ids"])
        return _ids(self.tokenizer.convert_tokens_to_ids(self.tokenizer.tokenize(text, add_special_tokens=framed)))

    def encode_as_stored(self, texts: list[str]) -> list[Json]:
        """transformers discards the truncation and padding that a file stores."""
        return self.encode(texts, True)

    def encode_targets(self, texts: list[str]) -> list[Json]:
        """As the labels of a translation or a summary."""
        return [attempt(lambda text: _ids(self.tokenizer(text_target=text)["input_ids"]), text) for text in texts]

    def encode_pairs(self, pairs: list[tuple[str, str]]) -> list[Json]:
        def encode(pair: tuple[str, str]) -> dict[str, list[int]]:
            encoding = self.tokenizer(*pair, return_token_type_ids=True)
            return {"ids": _ids(encoding["input_ids"]), "type_ids": list(encoding["token_type_ids"])}

        return [attempt(encode, pair) for pair in pairs]

    def decode(self, sequences: list[list[int]], skip_special: bool) -> list[Json]:
        return [
            attempt(lambda ids: self.tokenizer.decode(ids, skip_special_tokens=skip_special), ids) for ids in sequences
        ]

    def render(
        self, conversations: list[JsonObject], template: str, variables: dict[str, str], now: datetime
    ) -> list[Json]:
        """The tokenizer supplies its own `variables`."""
        # Early releases have neither this module nor a clock.
        if chat_template_utils := sys.modules.get("transformers.utils.chat_template_utils"):
            vars(chat_template_utils)["datetime"] = SimpleNamespace(now=lambda: now)

        def prompt(conversation: JsonObject) -> Json:
            options = {key: value for key, value in conversation.items() if key != "messages"}
            options |= {} if self.mistral_file else {"chat_template": template}
            return self.tokenizer.apply_chat_template(conversation["messages"], tokenize=False, **options)

        return [attempt(prompt, conversation) for conversation in conversations]


def _ids(output: Json) -> list[int]:
    """Raises unless they are all numbers: a token that the vocabulary lacks can come back as None."""
    return list(map(int, output))


def refuse_outside_paths(folder: Path) -> None:
    """Some releases open a path in the config wherever it leads, and a witness would then quote that file."""
    for config in (folder / "tokenizer_config.json", folder / "special_tokens_map.json"):
        for text in _strings(json.loads(config.read_bytes()) if config.exists() else {}):
            if os.path.exists(text) and not os.path.isdir(text) and folder not in Path(text).resolve().parents:
                raise ValueError(f"{config.name} names {text}, a file outside the folder")


def _strings(value: Json) -> Iterator[str]:
    """Those that are not tokens."""
    if isinstance(value, dict):
        value = [each for key, each in value.items() if not re.search(r"_tokens?(_decoder)?$", key)]
    if isinstance(value, list):
        for each in value:
            yield from _strings(each)
    elif isinstance(value, str):
        yield value
