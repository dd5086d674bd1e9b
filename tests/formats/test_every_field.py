"""Changes every decoded field of a small file in each format. What a real reader notices must not pass.

The fields come from the file itself, from SentencePiece's descriptor and from the gguf package's list of keys.
"""

import copy
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from tests import tiny
from tests.comparing import GONE, another, compared, edited, in_folder, vocab_and_merges, vocab_txt
from tests.formats.writers import gguf, gguf_keys, tekken
from tests.runtimes.programs import runtime
from tokcompat.analysis.cache_key import cache_key
from tokcompat.core.errors import TokcompatError
from tokcompat.core.verdict import Verdict
from tokcompat.runtimes.environments import provide
from tokcompat.sources.folder import from_path

pytestmark = pytest.mark.exhaustive

CONFIG = "tokenizer_config.json"
BPE, LLAMA, BERT, T5, WORDS = (build() for build in tiny.FAMILIES.values())
MARKERS = "<s> a</s>b <unk> [MASK] <|end|> <x> a<x>b ＜s＞ ＜/s＞ [INST] [PAD331] <pad> [unused0]"
TEXTS = [
    tiny.TEXT,
    "",
    "  the  Cat\n",
    "ёж 😀 \0",
    "a . b 's",
    "lllll ssss 1000",
    MARKERS,
    *sorted(set(tiny.TEXT.split())),
]
# Field 99, a number, which no message of SentencePiece has.
UNKNOWN_FIELD = b"\x98\x06\x01"


def named(name, **settings):
    return {CONFIG: {"tokenizer_class": name, **settings}}


def pieces(kind, **options):
    model = tiny.sentencepiece(kind, user_defined_symbols=["<x>"], **options)
    model.pieces[-40].type = ModelProto.SentencePiece.UNUSED
    return model


def tekken_file():
    document = tekken(BPE)
    document["vocab"] = [entry | {"token_str": None} for entry in document["vocab"]]
    document["config"] |= {"num_vocab_tokens": len(document["vocab"]), "default_vocab_size": 300}
    return document | {"version": 1, "type": "Tekken"}


def gguf_file(document, **keys):
    found = gguf_keys(document) | {"general.name": "tiny", "llama.context_length": 64}
    size = len(found["tokens"])
    found["tokens"], found["token_type"] = [*found["tokens"], "<x>", f"[PAD{size + 1}]"], [*found["token_type"], 4, 5]
    return found | {"scores": [*found.get("scores", [0.0] * size), 0.0, 0.0]} | keys


def configured():
    marker = {"content": "<x>", **dict.fromkeys(("lstrip", "rstrip", "normalized", "single_word"), False)}
    roles = {
        "eos_token": {"__type": "AddedToken", **marker, "content": "<|end|>"},
        "additional_special_tokens": ["<x>"],
    }
    return marker, {
        "chat_template": [{"name": "default", "template": tiny.CHAT_TEMPLATE}],
        "model_max_length": 32,
        **roles,
    }


MARKER, SETTINGS = configured()
GENERIC = "PreTrainedTokenizerFast"
LIMITS = {
    "truncation": {"direction": "Right", "max_length": 200, "strategy": "LongestFirst", "stride": 0},
    "padding": {"strategy": {"Fixed": 8}, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "[UNK]"},
}
LETTERS = {text: id for id, text in enumerate(["<pad>", "<s>", "</s>", "<unk>", *"|thecadog"])}
BOTH = ("transformers 5", "transformers 4")
SLOW = ("slow transformers 4",)
# The file that is edited comes first. Then the rest of its folder, and its readers.
SPECIMENS = {
    "byte-level BPE": lambda: (in_folder(BPE) | named("GPT2Tokenizer"), ("tokenizers", *BOTH)),
    "BPE over ▁": lambda: (in_folder(LLAMA) | named(GENERIC), ("tokenizers", *BOTH)),
    "WordPiece": lambda: (in_folder(BERT) | named("BertTokenizer"), ("tokenizers", *BOTH)),
    "Unigram": lambda: (in_folder(T5) | named("T5Tokenizer", extra_ids=0), ("tokenizers", *BOTH)),
    "WordLevel": lambda: ({"tokenizer.json": WORDS | LIMITS}, ("tokenizers",)),
    "SentencePiece Unigram": lambda: (
        {"spiece.model": pieces("unigram"), **named("T5Tokenizer", extra_ids=0)},
        ("sentencepiece", *BOTH),
    ),
    "SentencePiece BPE": lambda: (
        {"tokenizer.model": pieces("bpe", byte_fallback=True), **named("LlamaTokenizer")},
        ("sentencepiece", *BOTH),
    ),
    "SentencePiece, generic class": lambda: ({"tokenizer.model": pieces("bpe"), **named(GENERIC)}, BOTH[:1]),
    "SentencePiece words": lambda: ({"a.model": tiny.sentencepiece("word")}, ("sentencepiece",)),
    "SentencePiece as a companion": lambda: (
        {"spiece.model": pieces("unigram"), "tokenizer.json": T5, **named("T5Tokenizer", extra_ids=0, from_slow=True)},
        ("transformers 4",),
    ),
    "ranks": lambda: ({"tokenizer.model": tiny.ranks().decode()}, ("tiktoken",)),
    "tekken": lambda: ({"tekken.json": tekken_file(), **named(GENERIC)}, ("mistral-common", *BOTH)),
    "vocab.txt": lambda: ({"vocab.txt": vocab_txt(BERT), **named("BertTokenizer")}, BOTH),
    "vocab.txt as a companion": lambda: (
        {"vocab.txt": vocab_txt(BERT), **in_folder(BERT), **named("BertTokenizer")},
        SLOW,
    ),
    "vocab.json": lambda: (vocab_and_merges(BPE) | named("GPT2Tokenizer"), BOTH),
    "merges.txt": lambda: ({"merges.txt": "", **vocab_and_merges(BPE), **named("GPT2Tokenizer")}, BOTH),
    "merges.txt as a companion": lambda: (
        {"merges.txt": "", **vocab_and_merges(BPE), **in_folder(BPE), **named("GPT2Tokenizer")},
        SLOW,
    ),
    "vocab.json by language": lambda: (
        {"vocab.json": {"en": LETTERS, "fr": LETTERS}, **named("Wav2Vec2CTCTokenizer", target_lang="en")},
        ("every language",),
    ),
    "tokenizer_config.json": lambda: (
        {
            **named(GENERIC, **SETTINGS, added_tokens_decoder={"320": MARKER | {"special": True}}),
            "tokenizer.json": tiny.appended(BPE, "<x>"),
        },
        BOTH,
    ),
    "special_tokens_map.json": lambda: (
        {
            "special_tokens_map.json": {"pad_token": MARKER, "additional_special_tokens": ["<s>"]},
            **in_folder(BPE),
            **named("GPT2Tokenizer"),
        },
        BOTH,
    ),
    "added_tokens.json": lambda: (
        {"added_tokens.json": {"<x>": 320, "<s>": 321}, **vocab_and_merges(BPE), **named("GPT2Tokenizer")},
        BOTH,
    ),
    "GGUF gpt2": lambda: ({"model.gguf": gguf_file(BPE, eos_token_id=319)}, ("llama.cpp",)),
    "GGUF llama": lambda: ({"model.gguf": gguf_file(LLAMA)}, ("llama.cpp",)),
    "GGUF t5": lambda: ({"model.gguf": gguf_file(T5)}, ("llama.cpp",)),
    "GGUF bert": lambda: ({"model.gguf": gguf_file(BERT, bos_token_id=2, seperator_token_id=3)}, ("llama.cpp",)),
    "GGUF plamo2": lambda: ({"model.gguf": gguf_file(LLAMA, model="plamo2")}, ("llama.cpp",)),
    "GGUF as a companion": lambda: (
        {"model.gguf": gguf_file(LLAMA, model="plamo2"), "tokenizer.json": LLAMA},
        ("llama.cpp",),
    ),
}


def sampled(items):
    """Of a vocabulary or the like, the ends and a few from between."""
    items = list(items)
    return items if len(items) < 16 else [items[at] for at in (0, 2, len(items) * 5 // 6, -2, -1)]


def json_edits(document, *keys):
    holder = document
    for key in keys:
        holder = holder[key]
    if isinstance(holder, dict):
        yield f"{keys} gains a key", edited(document, (*keys, "novel", 1))
    for key in sampled(holder if isinstance(holder, dict) else range(len(holder))):
        yield f"{(*keys, key)} removed", edited(document, (*keys, key, GONE))
        if isinstance(holder[key], dict | list):
            yield from json_edits(document, *keys, key)
        else:
            yield f"{(*keys, key)} changed", edited(document, (*keys, key, another))


def line_edits(text):
    lines = text.splitlines()
    yield "no final newline", text[:-1]
    for at in sampled(range(len(lines))):
        line = lines[at]
        for how, instead in {
            "removed": [],
            "doubled": [line] * 2,
            "spaced": [f"{line} "],
            "changed": [f"{line}1"],
        }.items():
            yield f"line {at} {how}", "".join(f"{each}\n" for each in (*lines[:at], *instead, *lines[at + 1 :]))


def proto_edits(model):
    by_type = {piece.type: id for id, piece in reversed(list(enumerate(model.pieces)))}
    places = {"model": lambda each: each} | {
        f"piece {id}": lambda each, id=id: each.pieces[id] for id in by_type.values()
    }
    specs = [field.name for field in model.DESCRIPTOR.fields if field.name != "pieces"]
    places |= {name: lambda each, name=name: getattr(each, name) for name in specs}
    for place, find in places.items():
        find(changed := copy.deepcopy(model)).MergeFromString(UNKNOWN_FIELD)
        yield f"{place} gains a field", changed
        for field in (field for field in find(model).DESCRIPTOR.fields if not field.message_type):
            for value in other_values(field, getattr(find(model), field.name)):
                find(changed := copy.deepcopy(model)).MergeFrom(type(find(model))(**{field.name: value}))
                yield f"{place}.{field.name} = {value!r}", changed


def other_values(field, value):
    if field.enum_type:
        return [number for number in field.enum_type.values_by_number if number != value]
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int | float):
        return [value + 5, *([-30] if field.type in (field.TYPE_INT32, field.TYPE_FLOAT) else [])]
    return ["a", "</s>"] if isinstance(value, str) else [b""] if isinstance(value, bytes) else [["a"]]


def gguf_edits(keys):
    names = pytest.importorskip("gguf").Keys.Tokenizer
    known = {value.removeprefix("tokenizer.ggml.") for name, value in vars(names).items() if name.isupper()}
    for key in sorted(known - keys.keys()):
        values = [7] if key.endswith(("_id", "_count")) else [True, False, "jina-v2-de"]
        yield from ((f"{key} = {value}", keys | {key: value}) for value in values)
    yield from json_edits(keys)
    yield "scores reversed", edited(keys, ("scores", lambda scores: scores[::-1]))
    for id in {kind: id for id, kind in enumerate(keys["token_type"])}.values():
        yield f"score {id}", edited(keys, ("scores", id, -99.0))
        yield from ((f"type {id} = {kind}", edited(keys, ("token_type", id, kind))) for kind in range(7))


def edits(name, content):
    if name.endswith(".gguf"):
        return ((what, gguf(keys)[name]) for what, keys in gguf_edits(content))
    return (line_edits if isinstance(content, str) else proto_edits if name.endswith(".model") else json_edits)(content)


def answers(reader, folders):
    python, packages = sys.executable, []
    if reader.endswith("4") and not (python := os.environ.get("TOKCOMPAT_TRANSFORMERS4_PYTHON")):
        pytest.skip("TOKCOMPAT_TRANSFORMERS4_PYTHON does not name an interpreter with transformers 4")
    elif reader == "mistral-common":
        installed = provide(runtime(reader))
        python, packages = installed.python or python, [installed.packages] if installed.packages else []
    elif reader == "llama.cpp" and not shutil.which("llama-tokenize"):
        pytest.skip("llama-tokenize is not on PATH")
    function = reader.rstrip(" 45").translate(str.maketrans(" -.", "___"))
    request = json.dumps({"reader": function, "folders": folders, "texts": TEXTS, "packages": packages}, default=str)
    script = Path(__file__).with_name("field_readers.py")
    done = subprocess.run([python, "-I", script], input=request, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def passes(old, new, reader):
    try:
        oldest = "4.57" if reader.endswith("4") else "5.0"
        return compared(old, new, oldest_transformers=oldest).verdict == Verdict.COMPATIBLE
    except TokcompatError:
        return False


def key_of(folder):
    try:
        return cache_key(from_path(folder))
    except TokcompatError:
        return None


@pytest.mark.parametrize("specimen", SPECIMENS)
def test_no_edit_that_a_reader_notices_passes_or_keeps_the_key(specimen, tmp_path):
    files, readers = SPECIMENS[specimen]()
    name, content = next(iter(files.items()))
    old = tiny.write(tmp_path / "old", files | (gguf(content) if name.endswith(".gguf") else {}))
    copies = {
        what: tiny.write(tmp_path / str(index), files | {name: changed})
        for index, (what, changed) in enumerate(edits(name, content))
    }
    noticed, recut = {}, set()
    for reader in readers:
        before, *after = answers(reader, [old, *copies.values()])
        assert before != "refused", reader
        for what, answer in zip(copies, after, strict=True):
            if answer != before:
                noticed.setdefault(what, f"refused by {reader}" if answer == "refused" else reader)
            if answer != "refused" and answer[0] != before[0]:
                recut.add(what)
    print(f"{specimen}: {len(copies)} edits, {len(noticed)} noticed")
    assert recut
    key = key_of(old)
    faults = [f"passes: {what} ({reader})" for what, reader in noticed.items() if passes(old, copies[what], reader)]
    faults += [f"keeps the key: {what}" for what in sorted(recut) if key_of(copies[what]) == key]
    assert not faults, "\n".join(faults)
