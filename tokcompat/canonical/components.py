"""The usual pipelines, written as tokenizer.json writes them, for formats and classes that only imply one."""

from __future__ import annotations

from collections.abc import Mapping

from tokcompat.canonical.pipeline import Step

Stages = Mapping[str, Step | None]
ModelOptions = Mapping[str, object]

_TO_MARK = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}


def sequence(key: str, *steps: Step) -> Step:
    return {"type": "Sequence", key: list(steps)}


def byte_level_step(prefix_space: bool = False, use_regex: bool = True) -> Step:
    return {"type": "ByteLevel", "add_prefix_space": prefix_space, "trim_offsets": True, "use_regex": use_regex}


def byte_level(prefix_space: bool = False, pattern: str | None = None) -> Stages:
    cutter = byte_level_step(prefix_space, use_regex=pattern is None)
    if pattern is not None:
        split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
        cutter = sequence("pretokenizers", split, cutter)
    return {"normalizer": None, "pre_tokenizer": cutter, "decoder": byte_level_step()}


def wordpiece_options(unknown: str | None) -> ModelOptions:
    return {"unk_token": str(unknown), "continuing_subword_prefix": "##", "max_input_chars_per_word": 100}


def bert(lower_case: bool = True, strip_accents: bool | None = None, space_chinese: bool = True) -> Stages:
    return {
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": space_chinese,
            "strip_accents": strip_accents,
            "lowercase": lower_case,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
    }


def metaspace(scheme: str, split: bool = True) -> Step:
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split}


def marked_words(charsmap: str | None, prefix: bool = True) -> Stages:
    """Unigram as T5 and XLM-R run it."""
    marks = metaspace("always" if prefix else "never")
    return {
        "normalizer": {"type": "Precompiled", "precompiled_charsmap": charsmap} if charsmap else None,
        "pre_tokenizer": sequence("pretokenizers", {"type": "WhitespaceSplit"}, marks),
        "decoder": marks,
    }


def spaces_as_marks(prefix: bool) -> Stages:
    """BPE over ▁ as SentencePiece runs it, with byte fallback."""
    decoders: list[Step] = [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
    ]
    decoders += [{"type": "Strip", "content": " ", "start": 1, "stop": 0}] if prefix else []
    return {
        "normalizer": sequence("normalizers", *([{"type": "Prepend", "prepend": "▁"}] if prefix else []), _TO_MARK),
        "pre_tokenizer": None,
        "decoder": sequence("decoders", *decoders),
    }


def characters(delimiter: str | None = None, pad: str | None = None) -> Stages:
    """One token a character. With a word delimiter it decodes as CTC, which collapses repeats."""
    split = {"type": "Split", "pattern": {"Regex": r"[\s\S]"}, "behavior": "Isolated", "invert": False}
    if delimiter is None:
        return {"normalizer": None, "pre_tokenizer": split, "decoder": {"type": "Fuse"}}
    return {
        "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": delimiter},
        "pre_tokenizer": split,
        "decoder": sequence(
            "decoders",
            {"type": "CTC", "pad_token": str(pad), "word_delimiter_token": delimiter, "cleanup": False},
            {"type": "Replace", "pattern": {"String": delimiter}, "content": " "},
            {"type": "Fuse"},
            {"type": "Replace", "pattern": {"Regex": r"\A +| +\z"}, "content": ""},
        ),
    }
