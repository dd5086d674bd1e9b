"""Two large tokenizers as the files of a folder, and the changes that people make to them."""

import json
import random
from functools import cache

from tests import tiny
from tests.downloads import fetch
from tests.formats.writers import from_ranks
from tokcompat.formats.canonical import stand_ins

JSON, TEMPLATE = "tokenizer.json", "chat_template.jinja"
# No search finds a conversation that takes this branch, so the whole of it runs.
_UNREACHED = "{%- if (messages | tojson | length) % 99991 == 99990 %}!{% endif %}"


@cache
def bpe():
    document = from_ranks(fetch("llama4").read_bytes(), stand_ins.O200K)
    for text in ("<|endoftext|>", "<|im_start|>", "<|im_end|>"):
        document = _with_token(document, text)
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|im_end|>", "pad_token": "<|endoftext|>"}
    return {JSON: document, "tokenizer_config.json": config, TEMPLATE: _template()}


@cache
def xlmr():
    files = {name: json.loads((fetch("xlmr") / name).read_bytes()) for name in (JSON, "tokenizer_config.json")}
    files["tokenizer_config.json"]["tokenizer_class"] = "XLMRobertaTokenizer"
    return {**files, TEMPLATE: _template()}


def gpt2():
    return {JSON: json.loads((fetch("gpt2") / JSON).read_bytes())}


def one_added_token(files):
    return {JSON: _with_token(files[JSON], "<|new|>")}


def a_normalizer_step(files):
    steps = [*filter(None, [files[JSON]["normalizer"]]), {"type": "Lowercase"}]
    return {JSON: {**files[JSON], "normalizer": {"type": "Sequence", "normalizers": steps}}}


def a_re_save(files):
    return {JSON: json.dumps(files[JSON], separators=(",", ":"))}


def a_template_edit(files):
    return {TEMPLATE: files[TEMPLATE].replace("You are a helpful assistant.", "Be brief.")}


def an_edit_with_no_witness(files):
    return {TEMPLATE: _UNREACHED + files[TEMPLATE]}


def two_swapped_ids(files):
    space = "Ġ" if isinstance(files[JSON]["model"]["vocab"], dict) else "▁"
    vocab = files[JSON]["model"]["vocab"]
    swapped = tiny.swapped({"model": {"vocab": vocab}}, f"{space}cat", f"{space}dog")
    return _with_vocab(files, swapped["model"]["vocab"])


def a_shuffle(files):
    vocab, shuffle = files[JSON]["model"]["vocab"], random.Random(0).sample
    if isinstance(vocab, dict):
        return _with_vocab(files, dict(zip(vocab, shuffle(list(vocab.values()), len(vocab)), strict=True)))
    # XLM-R's special tokens are its first four and its last.
    return _with_vocab(files, [*vocab[:4], *shuffle(vocab[4:-1], len(vocab) - 5), vocab[-1]])


TOKENIZERS = {"200,000-token BPE": bpe, "XLM-R": xlmr}
# The files that each change rewrites, and the exit status of `diff`.
CHANGES = {
    "One added token": (one_added_token, 1),
    "A normalizer step": (a_normalizer_step, 1),
    "A re-save": (a_re_save, 0),
    "A template edit": (a_template_edit, 1),
    "A template edit with no witness": (an_edit_with_no_witness, 1),
    "Two swapped IDs": (two_swapped_ids, 1),
    "A shuffle": (a_shuffle, 1),
}


def _template():
    return (fetch("templates") / "qwen2_5.jinja").read_text()


def _with_token(document, text):
    id = max([len(document["model"]["vocab"]), *(entry["id"] + 1 for entry in document["added_tokens"])])
    return {**document, "added_tokens": [*document["added_tokens"], tiny.added(text, id)]}


def _with_vocab(files, vocab):
    return {JSON: {**files[JSON], "model": {**files[JSON]["model"], "vocab": vocab}}}
