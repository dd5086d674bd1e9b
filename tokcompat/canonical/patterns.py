"""Split patterns in wide use, and the named OpenAI encodings, which need no download to be described."""

from __future__ import annotations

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
