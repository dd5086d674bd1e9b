"""What llama.cpp does for the name of a GGUF's pre-tokenizer. tests/formats/test_llama_cpp.py asks llama.cpp itself."""

from __future__ import annotations

from tokcompat.contract import Contract
from tokcompat.formats import components, patterns

KEY = "tokenizer.ggml.pre"

_LLAMA3 = ("llama3", "llama-v3", "llama-bpe")
# llama.cpp runs these as Llama 3, though not every model of that name was trained so.
_RUN_AS_LLAMA3 = ("falcon3", "falcon-h1", "pixtral", "midm-2.0", "lfm2", "jina-v5-nano")
_DIGITS_APART = components.sequence(
    "pretokenizers", {"type": "Digits", "individual_digits": True}, components.byte_level_step()
)

# The pattern of the models that are converted under each name.
_PATTERNS = {
    "qwen2": patterns.QWEN2,
    "tekken": patterns.TEKKEN,
    **dict.fromkeys(_LLAMA3, patterns.LLAMA3),
    **dict.fromkeys(("gpt-4o", "llama4"), patterns.O200K),
}
STAGES = {
    "gpt-2": components.byte_level(),
    "smollm": {**components.byte_level(), "pre_tokenizer": _DIGITS_APART},
    **{name: components.byte_level(pattern=patterns.with_ascii_case(each)) for name, each in _PATTERNS.items()},
}
IGNORE_MERGES = frozenset({*_LLAMA3, *_RUN_AS_LLAMA3, "tekken", "youtu"})
# Unless the file says otherwise.
ADD_BOS = frozenset({*_LLAMA3, *_RUN_AS_LLAMA3, "tekken", "gemma4", "chameleon"})


def has_known_pattern(contract: Contract) -> bool:
    return contract.algorithm == "BPE" and str(contract.extras.get(KEY)) in STAGES


def as_meant(contract: Contract) -> Contract:
    """Without llama.cpp's approximation of letter case, which no choice of a name can avoid."""
    pattern = _PATTERNS.get(str(contract.extras.get(KEY)))
    return contract.edited(stages=components.byte_level(pattern=pattern)) if pattern else contract
