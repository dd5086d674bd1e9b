"""The real libraries behind the same few methods. A method's keywords are those that a witness may name."""

import base64
import json
import re
from datetime import datetime
from types import SimpleNamespace
from unittest.mock import patch

import sentencepiece
import tiktoken
import tokenizers
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from tests.mutation.spelling import spell

# Templates that print the time are told the same one on both sides.
TODAY = datetime.now()
COMPILES = hasattr(tokenizers.Tokenizer, "compile")
REFUSED = "refused by the library"


def attempt(call, *arguments, **options):
    try:
        return call(*arguments, **options)
    except KeyboardInterrupt:
        raise
    except BaseException:  # A Rust panic is no Exception.
        return REFUSED


class Tokenizers:
    library = "tokenizers"

    def __init__(self, text):
        self.text = text
        self.plain = self.stored = tokenizers.Tokenizer.from_str(text)
        self.unlimited = {"padding": None, "truncation": None} if COMPILES else {}
        if COMPILES:
            self.plain = self.stored = self.stored.compile()
        elif self.stored.truncation or self.stored.padding:
            self.plain = tokenizers.Tokenizer.from_str(text)
            self.plain.no_truncation()
            self.plain.no_padding()
        self.vocabulary = self.plain.get_vocab()
        self.added = {token.content for token in self.plain.get_added_tokens_decoder().values()}

    def encode(self, text, add_special_tokens=False, stored_lengths=False):
        if stored_lengths:
            return self.stored.encode(text, add_special_tokens=add_special_tokens).ids
        return self.plain.encode(text, add_special_tokens=add_special_tokens, **self.unlimited).ids

    def decode(self, ids, skip_special_tokens=False):
        return self.plain.decode(ids, skip_special_tokens=skip_special_tokens)

    def pair(self, texts):
        encoding = self.plain.encode(tuple(texts), **self.unlimited) if COMPILES else self.plain.encode(*texts)
        return {"ids": encoding.ids, "type_ids": encoding.type_ids}


class SentencePiece:
    library = "sentencepiece"

    def __init__(self, data):
        self.processor = sentencepiece.SentencePieceProcessor(model_proto=data)
        pieces = ModelProto.FromString(data).pieces
        self.vocabulary = {each.piece: id for id, each in enumerate(pieces)}
        self.added = {each.piece for each in pieces if each.type in (each.UNKNOWN, each.CONTROL, each.USER_DEFINED)}

    def encode(self, text, add_special_tokens=False, stored_lengths=False):
        return self.processor.encode(text)

    def decode(self, ids, skip_special_tokens=False):
        return self.processor.decode(ids) if ids else ""

    def settings(self):
        return {role: getattr(self.processor, f"{role}_id")() for role in ("bos", "eos", "pad", "unk")}


class Tiktoken:
    library = "tiktoken"

    def __init__(self, ranks, pattern, control=()):
        """Control tokens come first, as in tekken.json, and are never matched in text."""
        shifted = {token: rank + len(control) for token, rank in ranks.items()}
        self.encoding = tiktoken.Encoding("", pat_str=pattern, mergeable_ranks=shifted, special_tokens={})
        self.control, self.added = control, set(control)
        self.vocabulary = {spell(token): id for token, id in shifted.items()}
        self.vocabulary |= {text: id for id, text in enumerate(control)}

    def encode(self, text, add_special_tokens=False, stored_lengths=False):
        return self.encoding.encode_ordinary(text)

    def decode(self, ids, skip_special_tokens=False):
        control = [b"" if skip_special_tokens else text.encode() for text in self.control]
        parts = (control[id] if id < len(control) else self.encoding.decode_single_token_bytes(id) for id in ids)
        return b"".join(parts).decode(errors="replace")


class Transformers:
    library = "transformers"

    def __init__(self, folder):
        from transformers import AutoTokenizer

        self.folder = folder
        self.tokenizer = AutoTokenizer.from_pretrained(folder, local_files_only=True)
        self.vocabulary = self.tokenizer.get_vocab()
        self.added = {token.content for token in self.tokenizer.added_tokens_decoder.values()}

    def encode(self, text, add_special_tokens=False, stored_lengths=False):
        return self.tokenizer.encode(text, add_special_tokens=add_special_tokens, verbose=False)

    def decode(self, ids, skip_special_tokens=False):
        return self.tokenizer.decode(ids, skip_special_tokens=skip_special_tokens)

    def pair(self, texts):
        encoding = self.tokenizer([texts[0]], [texts[1]], return_token_type_ids=True)
        return {"ids": encoding["input_ids"][0], "type_ids": encoding["token_type_ids"][0]}

    def chat(self, conversation, **options):
        variables = {key: value for key, value in conversation.items() if key != "messages"}
        with patch("transformers.utils.chat_template_utils.datetime", SimpleNamespace(now=lambda: TODAY)):
            return self.tokenizer.apply_chat_template(conversation["messages"], tokenize=False, **variables, **options)

    def template_names(self):
        return list(self.tokenizer.chat_template) if isinstance(self.tokenizer.chat_template, dict) else []

    def settings(self):
        roles = [f"{role}_token" for role in ("bos", "eos", "unk", "pad", "cls", "sep", "mask")]
        found = {key: getattr(self.tokenizer, key) for key in (*roles, "padding_side", "truncation_side")}
        stop = (self._read("generation_config.json") or self._read("config.json")).get("eos_token_id")
        limit = min(self.tokenizer.model_max_length, 1e20)
        return found | {"limit": limit, "stop": set(stop) if isinstance(stop, list) else {stop}}

    def overflows(self):
        return max(self.vocabulary.values()) >= self._read("config.json").get("vocab_size", float("inf"))

    def _read(self, name):
        return json.loads((self.folder / name).read_bytes()) if (self.folder / name).exists() else {}


def parse_ranks(text):
    return {base64.b64decode(token): int(rank) for token, rank in re.findall(r"(\S+) (\d+)", text)}
