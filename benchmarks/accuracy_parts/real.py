"""The real tokenizers, and how many pairs each gives. The smaller ones give more, because they cost less."""

import json
from itertools import islice

from sentencepiece.sentencepiece_model_pb2 import ModelProto

from tests import tiny
from tests.downloads import fetch
from tests.mutation import conversions, trial
from tests.mutation.edits import Edit
from tests.mutation.judge import BREAKING, CONDITIONAL
from tests.mutation.specimens import converted, folder, ranks_as_json, single

_QWEN_PATTERN = conversions.LLAMA3_PATTERN.replace("{1,3}", "")
_EDITS_A_TEMPLATE = 2


def _files(name, *only):
    return {path.name: path.read_bytes() for path in fetch(name).iterdir() if not only or path.name in only}


def _document(name):
    return json.loads((fetch(name) / "tokenizer.json").read_bytes())


def _json(name):
    return single("json", lambda: (fetch(name) / "tokenizer.json").read_bytes())


def _packaged(format, name, pattern=None):
    return single(format, lambda: fetch(name).read_bytes(), pattern)


def _folder(name, *groups, companion=None):
    return folder(lambda: _files(name), *groups, companion=companion)


def _mistral():
    return ModelProto.FromString(fetch("mistral-v1").read_bytes())


def _llama4():
    """Its pattern is tekken's with contractions, and with digits in threes."""
    contraction = "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    upper, lower = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
    words = [rf"[^\r\n\p{{L}}\p{{N}}]?{body}{contraction}" for body in (f"{upper}*{lower}+", f"{upper}+{lower}*")]
    rest = [r"\p{N}{1,3}", r" ?[^\s\p{L}\p{N}]+[\r\n/]*", r"\s*[\r\n]+", r"\s+(?!\S)", r"\s+"]
    return _packaged("ranks", "llama4", "|".join(words + rest))


def _edits(recipe):
    return lambda name, root, seed: trial.pairs(recipe(name, root), root, seed)


def _with_template(path):
    files = tiny.chat_folder(None, bos_token="<|start|>") | {"chat_template.jinja": path.read_bytes()}
    del files["tokenizer_config.json"]["chat_template"]
    return folder(lambda: files, "template")


def _templates():
    # In the order of a hash, so that a sample is not all of one maker.
    return sorted(fetch("templates").glob("*.jinja"), key=lambda path: trial.seeded_order(path.name))


def _template_edits(name, root, seed):
    for path in _templates():
        yield from islice(_edits(_with_template(path))(f"{name}/{path.stem}", root, seed), _EDITS_A_TEMPLATE)


def _replacing(name, content, ceiling):
    def apply(copy):
        copy[name] = content

    return Edit("published_change", apply, ceiling)


def _training_variants(name, root, seed):
    for path in _templates():
        if (variant := path.with_stem(f"{path.stem}_training")).exists():
            edit = _replacing("chat_template.jinja", variant.read_bytes(), CONDITIONAL)
            yield trial.make_pair(_with_template(path)(f"{name}/{path.stem}", root), edit, seed, root)


def _mistral_releases(name, root, seed):
    for old, new in (("v1", "v2"), ("v2", "v3"), ("v3", "v7")):
        edit = _replacing("spiece.model", fetch(f"mistral-{new}").read_bytes(), BREAKING)
        yield trial.make_pair(_packaged("pieces", f"mistral-{old}")(f"{name}/{old}", root), edit, seed, root)


_BERT_LINES = single("lines", lambda: _files("bert", "vocab.txt"))
_GPT2_MERGES = single("merges", lambda: _files("gpt2", "vocab.json", "merges.txt"))
_LLAMA3 = _packaged("ranks", "llama3", conversions.LLAMA3_PATTERN)
_MISTRAL = _packaged("pieces", "mistral-v1")
_EDITED = {
    "bert": (110, _json("bert")),
    "gpt2": (55, _json("gpt2")),
    "roberta": (20, _json("roberta")),
    "smollm2": (50, _json("smollm2")),
    "t5": (60, _json("t5")),
    "whisper": (15, _json("whisper")),
    "xlmr": (4, _json("xlmr")),
    "folder_bert": (45, _folder("bert", "json", "folder")),
    "folder_gpt2": (15, _folder("gpt2", "folder")),
    "folder_roberta": (12, _folder("roberta", "folder")),
    "folder_smollm2": (32, _folder("smollm2", "folder", "template")),
    "folder_t5": (20, _folder("t5", "folder")),
    "folder_whisper": (5, _folder("whisper", "folder")),
    "folder_xlmr": (1, _folder("xlmr", "folder")),
    "folder_wav2vec2": (50, _folder("wav2vec2", "characters", "folder")),
    "beside_bert": (6, _folder("bert", "lines", companion="vocab.txt")),
    "beside_smollm2": (4, _folder("smollm2", "merges", companion="merges.txt")),
    "beside_t5": (6, _folder("t5", "pieces", companion="spiece.model")),
    "pieces_mistral_v1": (40, _MISTRAL),
    "pieces_mistral_v3": (40, _packaged("pieces", "mistral-v3")),
    "pieces_t5": (40, single("pieces", lambda: _files("t5", "spiece.model")["spiece.model"])),
    "ranks_llama3": (10, _LLAMA3),
    "ranks_llama4": (3, _llama4()),
    "ranks_qwen": (5, _packaged("ranks", "qwen", _QWEN_PATTERN)),
    "tekken": (6, _packaged("tekken", "tekken")),
    "gguf_gpt2": (11, single("gguf", lambda: conversions.document_to_gguf(_document("gpt2")))),
    "gguf_mistral": (10, single("gguf", lambda: conversions.pieces_to_gguf(_mistral()))),
    "lines_bert": (30, _BERT_LINES),
    "merges_gpt2": (12, _GPT2_MERGES),
    "bert_lines_to_json": (6, converted(_BERT_LINES, "json", lambda _: _document("bert"))),
    "gpt2_merges_to_json": (5, converted(_GPT2_MERGES, "json", lambda _: _document("gpt2"))),
    "gpt2_to_gguf": (4, converted(_json("gpt2"), "gguf", lambda _: conversions.document_to_gguf(_document("gpt2")))),
    "mistral_to_json": (5, converted(_MISTRAL, "json", lambda _: conversions.pieces_to_document(_mistral()))),
    "llama3_to_json": (3, converted(_LLAMA3, "json", ranks_as_json)),
}
# By name: how many pairs, and what makes them.
SOURCES = {
    **{name: (count, _edits(recipe)) for name, (count, recipe) in _EDITED.items()},
    "mistral_releases": (3, _mistral_releases),
    "templates": (270, _template_edits),
    "training_templates": (25, _training_variants),
}
