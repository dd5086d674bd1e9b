"""Faithful conversions between formats. An unfaithful one is one of these, then an edit."""

import base64

from sentencepiece.sentencepiece_model_pb2 import ModelProto

from tests import tiny
from tests.mutation.spelling import spell, unspell

GPT2_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# GGUF numbers its token types as SentencePiece does.
NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)


def merge_pairs(model):
    return [tuple(each.split(" ") if isinstance(each, str) else each) for each in model["merges"]]


def split_then_bytes(pattern):
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    return {"type": "Sequence", "pretokenizers": [split, {**tiny.BYTE_LEVEL, "use_regex": False}]}


def wordpiece_document(vocab):
    document = tiny.wordpiece()
    document["model"]["vocab"] = vocab
    markers = [entry["content"] for entry in document["added_tokens"]]
    frame = {
        "type": "BertProcessing",
        **{role: [f"[{role.upper()}]", vocab.get(f"[{role.upper()}]", 0)] for role in ("sep", "cls")},
    }
    return document | {
        "added_tokens": [tiny.added(each, vocab[each]) for each in markers if each in vocab],
        "post_processor": frame,
    }


def byte_level_document(vocab, merges, pattern=None, **options):
    model = {"type": "BPE", "vocab": vocab, "merges": [" ".join(pair) for pair in merges], **options}
    return _document(
        model, pre_tokenizer=split_then_bytes(pattern) if pattern else tiny.BYTE_LEVEL, decoder=tiny.BYTE_LEVEL
    )


def ranks_to_document(ranks, pattern):
    vocab = {spell(token): rank for token, rank in ranks.items()}
    return byte_level_document(vocab, _every_merge(vocab), pattern, ignore_merges=True)


def document_to_lists(document):
    model = document["model"]
    if "merges" not in model:
        return {"vocab.txt": "".join(f"{token}\n" for token in sorted(model["vocab"], key=model["vocab"].get))}
    lines = "".join(f"{left} {right}\n" for left, right in merge_pairs(model))
    return {"vocab.json": model["vocab"], "merges.txt": f"#version: 0.2\n{lines}"}


def document_to_tekken(document):
    markers = {entry["content"] for entry in document["added_tokens"]}
    tokens = [unspell(token) for token in document["model"]["vocab"] if token not in markers]
    config = {"num_vocab_tokens": len(tokens), "default_vocab_size": len(tokens), "default_num_special_tokens": 5}
    return {
        "config": {"pattern": LLAMA3_PATTERN, **config, "version": "v7"},
        "vocab": [
            {"rank": rank, "token_bytes": base64.b64encode(token).decode(), "token_str": None}
            for rank, token in enumerate(tokens)
        ],
        "special_tokens": [
            {"rank": rank, "token_str": text, "is_control": True}
            for rank, text in enumerate(("<unk>", "<s>", "</s>", "[INST]"))
        ],
    }


def pieces_to_document(proto):
    """For a model that leaves text as it is, apart from marking its spaces."""
    like_llama = tiny.metaspace_bpe()
    marks = [{"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]
    fallback = proto.trainer_spec.byte_fallback
    if proto.trainer_spec.model_type == proto.trainer_spec.BPE:
        by_score = sorted((each for each in proto.pieces if each.type == NORMAL), key=lambda each: -each.score)
        merges = _every_merge({each.piece: rank for rank, each in enumerate(by_score)})
        vocab = {each.piece: id for id, each in enumerate(proto.pieces)}
        model = like_llama["model"] | {"vocab": vocab, "merges": [list(pair) for pair in merges]}
    else:
        model = {"type": "Unigram", "unk_id": 0, "vocab": [[each.piece, each.score] for each in proto.pieces]}
    added = [tiny.added(each.piece, id) for id, each in enumerate(proto.pieces) if each.type in (UNKNOWN, CONTROL)]
    normalizer = {"type": "Sequence", "normalizers": marks}
    return _document(
        model | {"byte_fallback": fallback}, added_tokens=added, normalizer=normalizer, decoder=like_llama["decoder"]
    )


def document_to_gguf(document):
    vocab, markers = document["model"]["vocab"], {entry["content"]: entry["id"] for entry in document["added_tokens"]}
    tokens = sorted(vocab, key=vocab.get)
    return {
        "model": "gpt2",
        "pre": "gpt-2",
        "tokens": tokens,
        "token_type": [CONTROL if token in markers else NORMAL for token in tokens],
        "merges": [" ".join(pair) for pair in merge_pairs(document["model"])],
        "eos_token_id": markers["<|endoftext|>"],
        "add_bos_token": False,
    }


def gguf_to_document(keys):
    vocab = {token: id for id, token in enumerate(keys["tokens"])}
    added = [
        tiny.added(token, vocab[token], special=kind == CONTROL)
        for token, kind in zip(keys["tokens"], keys["token_type"], strict=True)
        if kind in (CONTROL, USER_DEFINED)
    ]
    as_llama3 = {"pattern": LLAMA3_PATTERN, "ignore_merges": True} if keys.get("pre") == "llama-bpe" else {}
    return byte_level_document(vocab, merge_pairs(keys), **as_llama3) | {"added_tokens": added}


def pieces_to_gguf(proto):
    return {
        "model": "llama",
        "tokens": [each.piece for each in proto.pieces],
        "scores": [each.score for each in proto.pieces],
        "token_type": [each.type for each in proto.pieces],
        **{"unknown_token_id": 0, "bos_token_id": 1, "eos_token_id": 2},
        **{"add_bos_token": True, "add_space_prefix": True},
    }


def gguf_to_pieces(keys):
    proto = ModelProto()
    for piece, score, kind in zip(keys["tokens"], keys["scores"], keys["token_type"], strict=True):
        proto.pieces.add(piece=piece, score=score, type=kind)
    proto.trainer_spec.model_type = proto.trainer_spec.BPE
    proto.trainer_spec.byte_fallback = BYTE in keys["token_type"]
    proto.normalizer_spec.add_dummy_prefix = keys["add_space_prefix"]
    proto.normalizer_spec.remove_extra_whitespaces = False
    return proto


def _every_merge(ranks):
    """Ranks and scores belong to a merge's result, so every way to build a token is a merge."""
    cuts = ((token[:cut], token[cut:]) for token in sorted(ranks, key=ranks.get) for cut in range(1, len(token)))
    return [(left, right) for left, right in cuts if left in ranks and right in ranks]


def _document(model, **parts):
    blank = dict.fromkeys(("truncation", "padding", "normalizer", "pre_tokenizer", "post_processor", "decoder"))
    return {"version": "1.0", "added_tokens": [], **blank, **parts, "model": model}
