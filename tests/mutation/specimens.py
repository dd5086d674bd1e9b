"""Tokenizers to edit, and the tiny ones of every family and format."""

import base64
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import product
from random import Random

import tokenizers

from tests import tiny
from tests.mutation import conversions
from tests.mutation.readers import COMPILES, attempt, parse_ranks
from tests.mutation.sides import ENTRY, Side, write

_LIKE_LLAMA = {"normalization_rule_name": "identity", "remove_extra_whitespaces": False, "byte_fallback": True}
_TOOL_TEMPLATE = """\
{%- if tools %}{{ '<|start|>tools\\n' + tools | tojson + '<|end|>' }}{% endif %}
{%- for message in messages %}
    {%- if message.role == 'system' and not loop.first %}{{ raise_exception('Too late') }}{% endif %}
    {{- '<|start|>' + message.role + '\\n' }}
    {%- if message.reasoning_content and loop.last %}{{ '(' + message.reasoning_content | trim + ')' }}{% endif %}
    {%- if message.content is string %}{{ message.content | trim }}
    {%- else %}{% for part in message.content %}{{ part.text if part.type == 'text' else '[picture]' }}{% endfor %}
    {%- endif %}
    {%- for call in message.tool_calls or [] %}call {{ call.function | tojson }}{% endfor %}
    {{- eos_token }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|start|>assistant\\n' }}{% endif %}"""


@dataclass(frozen=True)
class Specimen:
    name: str
    old: Side
    # What edits start from: the old side, or a faithful conversion of it.
    base: Side
    # The groups of edits that apply.
    groups: tuple[str, ...]
    finish: Callable[[Side], Side] = lambda side: side
    # For the judge, whatever the edit.
    texts: tuple[str, ...] = ()


def single(format, content, pattern=None):
    """A recipe for a tokenizer of one format. `content` makes its file, or its files by name."""

    def build(name, root):
        side = _side(root / name / "original", format, content(), pattern)
        return Specimen(name, side, side, (format,))

    return build


def folder(files, *groups, companion=None):
    def build(name, root):
        side = Side(write(root / name / "original", files()), "folder", companion=companion)
        return Specimen(name, side, side, groups)

    return build


def converted(source, format, convert, *arguments):
    def build(name, root):
        old = source(name, root).old
        base = _side(root / name / "converted", format, convert(old, *arguments))
        # Lists of tokens and merges state no pipeline, so a change to one has nothing to differ from.
        return Specimen(name, old, base, ("json_lists" if old.format in ("lines", "merges") else format,))

    return build


def upgraded(source, both):
    """Edits are made in format 1.0, and tokenizers 1.x then saves the result as 2.0."""

    def build(name, root):
        base = source(name, root).old
        old = _upgrade(_side(root / name / "upgraded", "json", base.path.read_bytes())) if both else base
        return Specimen(name, old, base, ("json",), _upgrade)

    return build


def ranks_as_json(side):
    return conversions.ranks_to_document(parse_ranks(side.path.read_text()), side.pattern)


def missing_library(name):
    """What a recipe needs and this environment lacks."""
    if name.startswith("folder") and not find_spec("transformers"):
        return "transformers"
    if "gguf" in name and not find_spec("gguf"):
        return "gguf"
    if "2.0" in name and not COMPILES:
        return "tokenizers 1.x"
    if ("vocab.txt" in name or "merges.txt" in name) and not hasattr(tokenizers.models.BPE, "read_file"):
        return "tokenizers 0.x"
    return None


def _side(where, format, content, pattern=None):
    files = content if format in ("lines", "merges") else {ENTRY[format]: content}
    return Side(write(where, files), format, pattern)


def _upgrade(side):
    # A file that the library refuses stays as it is.
    attempt(lambda: side.path.write_bytes(tokenizers.Tokenizer.from_file(str(side.path)).to_str().encode()))
    return side


def _with_pattern():
    return tiny.byte_bpe() | {"pre_tokenizer": conversions.split_then_bytes(conversions.LLAMA3_PATTERN)}


def with_character_map():
    rules = base64.b64encode(tiny.sentencepiece().normalizer_spec.precompiled_charsmap).decode()
    return tiny.unigram() | {"normalizer": {"type": "Precompiled", "precompiled_charsmap": rules}}


def _of_class(name, document, lists=False, **config):
    files = {"tokenizer.json": document, "tokenizer_config.json": {"tokenizer_class": name, **config}}
    return files | (conversions.document_to_lists(document) if lists else {})


def _without_json(name, document):
    return _of_class(name, document, lists=True) | {"tokenizer.json": None}


def _like_llama_with_pieces():
    proto = _plain_pieces("bpe")
    return _of_class("LlamaTokenizer", conversions.pieces_to_document(proto)) | {"tokenizer.model": proto}


def _like_albert():
    document = tiny.unigram()
    document["model"]["vocab"] += [["[CLS]", 0.0], ["[SEP]", 0.0], ["[MASK]", 0.0]]
    return _of_class("AlbertTokenizer", tiny.appended(document, "<sep>"))


def _crowded():
    """Two letters and many ways to build each token, so that nearly every merge competes with another."""
    random, tokens, merges = Random(0), ["a", "b"], []
    while len(merges) < 30:
        pair = random.choice(tokens), random.choice(tokens)
        if pair not in merges and len(joined := "".join(pair)) <= 5:
            merges.append(pair)
            tokens += [joined] * (joined not in tokens)
    return conversions.byte_level_document({token: id for id, token in enumerate(tokens)}, merges)


def _exhaustively(name, root):
    texts = tuple("".join(each) for size in range(1, 12) for each in product("ab", repeat=size))
    return replace(single("json", _crowded)(name, root), groups=("json_lists",), texts=texts)


def _characters():
    tokens = ["<pad>", "<s>", "</s>", "<unk>", "|", *"ETAONIHSRDLUMWCFGYPBVK'XJQZ"]
    config = {"tokenizer_class": "Wav2Vec2CTCTokenizer", "do_lower_case": False}
    return {"vocab.json": {token: id for id, token in enumerate(tokens)}, "tokenizer_config.json": config}


def _plain_pieces(model_type):
    return tiny.sentencepiece(model_type, **_LIKE_LLAMA)


_JSON = {name: single("json", make) for name, make in tiny.FAMILIES.items()}
_RANKS = single("ranks", tiny.ranks, conversions.LLAMA3_PATTERN)
_LINES = single("lines", lambda: conversions.document_to_lists(tiny.wordpiece()))
_MERGES = single("merges", lambda: conversions.document_to_lists(tiny.byte_bpe()))
_PIECES = {kind: single("pieces", lambda kind=kind: _plain_pieces(kind)) for kind in ("bpe", "unigram")}

TINY = {
    **_JSON,
    "split_bpe": single("json", _with_pattern),
    "crowded_bpe": _exhaustively,
    "mapped_unigram": single("json", with_character_map),
    "pieces_unigram": single("pieces", lambda: tiny.sentencepiece(user_defined_symbols=["<sep>"])),
    "pieces_bpe": _PIECES["bpe"],
    "ranks": _RANKS,
    "tekken": single("tekken", lambda: conversions.document_to_tekken(tiny.byte_bpe())),
    "gguf_bpe": single("gguf", lambda: conversions.document_to_gguf(tiny.byte_bpe())),
    "gguf_pieces": single("gguf", lambda: conversions.pieces_to_gguf(_plain_pieces("bpe"))),
    "vocab.txt": _LINES,
    "merges.txt": _MERGES,
    "folder_chat": folder(tiny.chat_folder, "json", "folder", "template"),
    "folder_tools": folder(lambda: tiny.chat_folder(_TOOL_TEMPLATE), "template"),
    "folder_bert": folder(lambda: _of_class("BertTokenizer", tiny.wordpiece(), lists=True), "json", "folder"),
    "folder_gpt2": folder(lambda: _of_class("GPT2Tokenizer", tiny.byte_bpe(), lists=True), "json", "folder"),
    "folder_llama": folder(lambda: _of_class("LlamaTokenizer", tiny.metaspace_bpe()), "json", "folder"),
    "folder_t5": folder(lambda: _of_class("T5Tokenizer", with_character_map(), extra_ids=0), "json", "folder"),
    # A class whose pipeline tokcompat does not rebuild.
    "folder_albert": folder(_like_albert, "json", "folder"),
    "folder_bert_lines": folder(lambda: _without_json("BertTokenizer", tiny.wordpiece()), "lines", "folder"),
    "folder_beside_lines": folder(
        lambda: _of_class("BertTokenizer", tiny.wordpiece(), lists=True), "lines", companion="vocab.txt"
    ),
    "folder_beside_merges": folder(
        lambda: _of_class("GPT2Tokenizer", tiny.byte_bpe(), lists=True), "merges", companion="merges.txt"
    ),
    "folder_beside_pieces": folder(_like_llama_with_pieces, "pieces", companion="tokenizer.model"),
    "folder_characters": folder(_characters, "characters", "folder"),
    "ranks_to_json": converted(_RANKS, "json", ranks_as_json),
    "vocab.txt_to_json": converted(_LINES, "json", lambda _: tiny.wordpiece()),
    "merges.txt_to_json": converted(_MERGES, "json", lambda _: tiny.byte_bpe() | {"added_tokens": []}),
    "json_to_gguf": converted(_JSON["byte_bpe"], "gguf", lambda _: conversions.document_to_gguf(tiny.byte_bpe())),
    **{
        f"pieces_{kind}_to_json": converted(
            source, "json", lambda _, kind: conversions.pieces_to_document(_plain_pieces(kind)), kind
        )
        for kind, source in _PIECES.items()
    },
    **{f"{name}_2.0": upgraded(source, both=True) for name, source in _JSON.items()},
    **{f"{name}_to_2.0": upgraded(source, both=False) for name, source in _JSON.items()},
}
