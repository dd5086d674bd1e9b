"""The usual split patterns, pipelines and OpenAI encodings. They stand in where a format cannot state its own."""

from __future__ import annotations

from collections.abc import Mapping

from tokcompat.core.json_types import Json

Step = dict[str, Json]

_CONTRACTIONS = "'s|'t|'re|'ve|'m|'ll|'d"
_SPACES = r"\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_LEAD = r"[^\r\n\p{L}\p{N}]?"

GPT2 = _CONTRACTIONS + r"| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|" + _SPACES
LLAMA3 = f"(?i:{_CONTRACTIONS})|{_LEAD}" + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|" + _SPACES
QWEN2 = LLAMA3.replace("{1,3}", "")
O200K = "|".join(
    [
        f"{_LEAD}{_UPPER}*{_LOWER}+(?i:{_CONTRACTIONS})?",
        f"{_LEAD}{_UPPER}+{_LOWER}*(?i:{_CONTRACTIONS})?",
        r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+",
        _SPACES,
    ]
)
TEKKEN = O200K.replace(f"(?i:{_CONTRACTIONS})?", "").replace("{1,3}", "")
# Unlike Llama 3's pattern, tiktoken's keeps a run of whitespace whole at the end of the text.
_CL100K = LLAMA3.replace(r"\s*[\r\n]+|", r"\s++$|\s*[\r\n]+|")

# These match every character, so keeping their matches and splitting at them are the same thing.
TOTAL = frozenset({GPT2, LLAMA3, QWEN2, O200K})

_END, _END_OF_PROMPT = "<|endoftext|>", "<|endofprompt|>"
_FIM = ("<|fim_prefix|>", "<|fim_middle|>", "<|fim_suffix|>")
_HARMONY = {
    199998: "<|startoftext|>",
    200002: "<|return|>",
    200003: "<|constrain|>",
    200005: "<|channel|>",
    200006: "<|start|>",
    200007: "<|end|>",
    200008: "<|message|>",
    200012: "<|call|>",
}
_O200K_SPECIAL = {_END: 199999, _END_OF_PROMPT: 200018}


Stages = Mapping[str, Step | None]
ModelOptions = Mapping[str, object]

_TO_MARK = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}


def _fim_from(first: int) -> dict[str, int]:
    return {text: first + index for index, text in enumerate(_FIM)}


ENCODINGS: dict[str, tuple[str, dict[str, int]]] = {
    "gpt2": (GPT2, {_END: 50256}),
    "r50k_base": (GPT2, {_END: 50256}),
    "p50k_base": (GPT2, {_END: 50256}),
    "p50k_edit": (GPT2, {_END: 50256, **_fim_from(50281)}),
    "cl100k_base": (_CL100K, {_END: 100257, **_fim_from(100258), _END_OF_PROMPT: 100276}),
    "o200k_base": (O200K, _O200K_SPECIAL),
    "o200k_harmony": (
        O200K,
        _O200K_SPECIAL | {_HARMONY.get(id, f"<|reserved_{id}|>"): id for id in (199998, *range(200000, 201088))},
    ),
}


def with_ascii_case(pattern: str) -> str:
    """A letter outside ASCII counts as both upper and lower case, and a mark as neither."""
    return pattern.replace(_UPPER, r"[^\P{L}a-z]").replace(_LOWER, r"[^\P{L}A-Z]")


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
