"""Small tokenizers of every family, built without a trainer so that they are the same under every library release."""

import base64
import copy
import io
import json
from collections import Counter
from functools import cache
from itertools import pairwise
from pathlib import Path

from tokcompat.formats.canonical.spelling import ALPHABET, from_alphabet, in_alphabet

TEXT = (
    "the cat sat on the mat and the dog ran to the park. The other cat is in the garden, and there it is resting. "
    "hello world, Hello World! they are testing the tokens in the morning and the evening. she sells sea shells. "
    "a dog and a cat meet at the station at 10 or 100 or 2024 with the teacher.  it's eating, don't stop   now. "
    "café naïve 你好 你好 привет привет"
)
CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|start|>' + message['role'] + '\\n' + message['content'] + '<|end|>' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|start|>assistant\\n' }}{% endif %}"
)
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}


def added(text, id, **flags):
    off = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {"id": id, "content": text, **off, "special": True, **flags}


def framed(before=None, after=None):
    """A post-processor that puts a (text, ID) before each text, after it, or both."""

    def pieces(name, type_id):
        start, end = (
            [{"SpecialToken": {"id": each[0], "type_id": type_id}}] if each else [] for each in (before, after)
        )
        return [*start, {"Sequence": {"id": name, "type_id": type_id}}, *end]

    special = {text: {"id": text, "ids": [id], "tokens": [text]} for text, id in filter(None, (before, after))}
    pair = pieces("A", 0) + pieces("B", 1)
    return {"type": "TemplateProcessing", "single": pieces("A", 0), "pair": pair, "special_tokens": special}


def byte_bpe():
    """Like GPT-2. Its ordinary tokens include "Ġcat" and "Ġdog"."""
    merges = _learn(tuple(in_alphabet(f" {word}".encode()) for word in TEXT.replace(",", "").replace(".", "").split()))
    tokens = [*ALPHABET, *dict.fromkeys(map("".join, merges))]
    model = _bpe(tokens + ["<|endoftext|>", "<|start|>", "<|end|>"], merges)  # noqa: RUF005
    return _document(model, ["<|endoftext|>", "<|start|>", "<|end|>"], pre_tokenizer=BYTE_LEVEL, decoder=BYTE_LEVEL)


def metaspace_bpe():
    """Like Llama 2."""
    words = tuple(f"▁{word}" for word in TEXT.split())
    merges = _learn(words)
    fallback = [f"<0x{byte:02X}>" for byte in range(256)]
    tokens = ["<unk>", "<s>", "</s>", *fallback, *dict.fromkeys(map("".join, merges)), *sorted(set("".join(words)))]
    decoders = [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0},
    ]
    return _document(
        _bpe(tokens, merges) | {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True},
        tokens[:3],
        pre_tokenizer={**METASPACE, "prepend_scheme": "first", "split": False},
        post_processor=framed(before=("<s>", 1)),
        decoder={"type": "Sequence", "decoders": decoders},
    )


def wordpiece():
    """Like BERT."""
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    letters = sorted(set(TEXT.lower()) - {" "})
    words = sorted({word for word in TEXT.lower().split() if word.isalpha() and len(word) > 1 and "ing" not in word})
    tokens = [*special, "[unused0]", "[unused1]", *letters, *(f"##{each}" for each in letters), *words, "##ing", "rest"]
    model = {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##"}
    flags = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None, "lowercase": True}
    return _document(
        model | {"max_input_chars_per_word": 100, "vocab": _numbered(tokens)},
        special,
        normalizer={"type": "BertNormalizer", **flags},
        pre_tokenizer={"type": "BertPreTokenizer"},
        post_processor={"type": "BertProcessing", "sep": ["[SEP]", 3], "cls": ["[CLS]", 2]},
        decoder={"type": "WordPiece", "prefix": "##", "cleanup": True},
    )


def unigram():
    """Like T5."""
    words = [f"▁{word}" for word in TEXT.split()]
    counts = Counter(
        word[start:end] for word in words for start in range(len(word)) for end in range(start + 1, len(word) + 1)
    )
    pieces = sorted(piece for piece, count in counts.items() if count > 1 or len(piece) == 1)
    # Multiples of 1/1024 are exact as float32, and distinct scores leave no ties.
    rows = [[piece, -9 + min(counts[piece], 8) / 2 - index / 1024] for index, piece in enumerate(pieces)]
    special = ["<pad>", "</s>", "<unk>"]
    return _document(
        {"type": "Unigram", "unk_id": 2, "vocab": [[text, 0.0] for text in special] + rows, "byte_fallback": False},
        special,
        normalizer={"type": "NFKC"},
        pre_tokenizer={"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, METASPACE]},
        post_processor=framed(after=("</s>", 1)),
        decoder=METASPACE,
    )


def wordlevel(words=None):
    tokens = ["[UNK]", *(words or sorted({*TEXT.replace(",", " , ").replace(".", " . ").split()}))]
    model = {"type": "WordLevel", "unk_token": "[UNK]", "vocab": _numbered(tokens)}
    return _document(model, ["[UNK]"], pre_tokenizer={"type": "Whitespace"})


FAMILIES = {each.__name__: each for each in (byte_bpe, metaspace_bpe, wordpiece, unigram, wordlevel)}


def chat_folder(template=CHAT_TEMPLATE, **config):
    """The files of a chat model's tokenizer, for `write`."""
    document = byte_bpe()
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|end|>", "pad_token": "<|endoftext|>"}
    return {
        "tokenizer.json": document,
        "tokenizer_config.json": {**settings, "model_max_length": 512, "chat_template": template, **config},
        "config.json": {"vocab_size": 512, "hidden_size": 16, "eos_token_id": document["model"]["vocab"]["<|end|>"]},
    }


def ranks(document=None):
    """A byte-level tokenizer.json's ordinary tokens as a tiktoken rank file."""
    document = document or byte_bpe()
    special = {entry["content"] for entry in document["added_tokens"]}
    rows = sorted((id, text) for text, id in document["model"]["vocab"].items() if text not in special)
    return b"".join(b"%s %d\n" % (base64.b64encode(from_alphabet(text)), id) for id, text in rows)


def sentencepiece(model_type="unigram", **options):
    """A ModelProto. Edit it, and `write` it."""
    from sentencepiece import sentencepiece_model_pb2

    return sentencepiece_model_pb2.ModelProto.FromString(_trained(model_type, json.dumps(options)))


def swapped(document, one, other):
    document = copy.deepcopy(document)
    vocab = document["model"]["vocab"]
    if isinstance(vocab, dict):
        vocab[one], vocab[other] = vocab[other], vocab[one]
    else:
        first, second = ([row[0] for row in vocab].index(text) for text in (one, other))
        vocab[first], vocab[second] = vocab[second], vocab[first]
    return document


def appended(document, text, **flags):
    """With one more added token."""
    document = copy.deepcopy(document)
    id = max([len(document["model"]["vocab"]), *(entry["id"] + 1 for entry in document["added_tokens"])])
    document["added_tokens"].append(added(text, id, **flags))
    return document


def write(folder, files):
    """Write files by name, or a lone tokenizer.json document. Values are bytes, text, JSON data or a ModelProto."""
    folder = Path(folder)
    for name, content in ({"tokenizer.json": files} if "added_tokens" in files else files).items():
        if hasattr(content, "SerializeToString"):
            content = content.SerializeToString()
        elif not isinstance(content, bytes | str):
            content = json.dumps(content, indent=2, ensure_ascii=False)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def _document(model, special, **stages):
    vocab = model["vocab"] if isinstance(model["vocab"], dict) else _numbered(row[0] for row in model["vocab"])
    blank = dict.fromkeys(("normalizer", "pre_tokenizer", "post_processor", "decoder"))
    header = {"version": "1.0", "truncation": None, "padding": None}
    tokens = [added(text, vocab[text]) for text in special]
    return json.loads(json.dumps({**header, "added_tokens": tokens, **blank, **stages, "model": model}))


def _bpe(tokens, merges):
    options = {"dropout": None, "unk_token": None, "continuing_subword_prefix": None, "end_of_word_suffix": None}
    return {
        "type": "BPE",
        **options,
        "fuse_unk": False,
        "vocab": _numbered(tokens),
        "merges": [" ".join(pair) for pair in merges],
    }


def _numbered(tokens):
    return {text: id for id, text in enumerate(tokens)}


@cache
def _learn(texts):
    words, merges = [list(text) for text in texts], []
    while (counts := Counter(pair for word in words for pair in pairwise(word))) and max(counts.values()) > 1:
        merges.append(min(counts, key=lambda pair: (-counts[pair], pair)))
        for word in words:
            index = 0
            while index < len(word) - 1:
                if (word[index], word[index + 1]) == merges[-1]:
                    word[index : index + 2] = ["".join(merges[-1])]
                index += 1
    return merges


@cache
def _trained(model_type, options):
    from sentencepiece import SentencePieceTrainer

    model = io.BytesIO()
    options = {"vocab_size": 100, "hard_vocab_limit": False, "character_coverage": 1.0, **json.loads(options)}
    options["vocab_size"] += 256 * options.get("byte_fallback", False)
    SentencePieceTrainer.train(
        sentence_iterator=iter(TEXT.split(". ") * 4),
        model_writer=model,
        model_type=model_type,
        minloglevel=2,
        num_threads=1,
        **options,
    )
    return model.getvalue()
