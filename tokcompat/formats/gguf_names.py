"""What llama.cpp infers from the names in a GGUF. tests/formats/test_llama_cpp.py asks llama.cpp itself."""

from __future__ import annotations

import re

from tokcompat.canonical import components, patterns
from tokcompat.core.contract import Contract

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
# By tokenizer.ggml.model, for the roles that the file leaves out.
DEFAULT_IDS = {
    "llama": {"unk": 0, "bos": 1, "eos": 2},
    "t5": {"pad": 0, "eos": 1, "unk": 2},
    "bert": {"pad": 0, "unk": 100, "bos": 101, "sep": 102, "mask": 103},
    "gpt2": {"bos": 11, "eos": 11},
}
# The keys that decide which tokens take in the whitespace beside them.
STRIPPING_KEYS = ("general.name", "general.architecture", KEY)


def effective_roles(contract: Contract) -> dict[str, str | None]:
    defaults = DEFAULT_IDS.get(str(contract.metadata.get("tokenizer.ggml.model")), {})
    roles = {role: contract.tokens[id] for role, id in defaults.items() if id in contract.tokens} | dict(contract.roles)
    # BOS does the work of CLS, whose own key is never read.
    return {"cls": roles.get("bos"), **roles} if contract.algorithm == "WordPiece" else roles


def comparable_roles(gguf: Contract, other: Contract) -> dict[str, str | None]:
    """The roles that a GGUF states, and those that llama.cpp supplies where they settle a comparison."""
    roles, effective = dict(gguf.roles), effective_roles(gguf)
    if other.format == "GGUF":
        return {role: text for role, text in effective.items() if other.roles.get(role, "") == text} | roles
    # Converters write an encoder's CLS and SEP as BOS and EOS.
    for role, twin in (("bos", "cls"), ("eos", "sep")):
        if other.roles.get(role) is None and roles.get(role) == other.roles.get(twin):
            roles.pop(role, None)
    # Generation stops at the default where the conversion lost EOS.
    if other.roles.get("eos") and effective.get("eos"):
        roles["eos"] = effective["eos"]
    return roles


def stripping(contract: Contract) -> dict[str, str]:
    """The flag, lstrip or rstrip, that llama.cpp gives to each token. A GGUF has no place for these flags."""
    name, architecture, pre = (str(contract.metadata.get(key, "")) for key in STRIPPING_KEYS)
    if re.search("jina-v2-(de|es|code)|mmbert", pre) or re.search("nomic-bert-moe|jina-bert-v3", architecture):
        flags = {"<mask>": "lstrip"}
    elif re.search("phi-?3", name.lower()):
        flags = {text: "rstrip" for text in contract.added_by_text if text not in ("<unk>", "<s>", "<|endoftext|>")}
    else:
        flags = {"[MASK]": "lstrip"} if "modern-bert" in name.lower() else {}
    return {text: flag for text, flag in flags.items() if text in contract.added_by_text}


def has_known_pattern(contract: Contract) -> bool:
    return contract.algorithm == "BPE" and str(contract.extras.get(KEY)) in STAGES


def as_meant(contract: Contract) -> Contract:
    """Without llama.cpp's approximation of letter case, which no choice of a name can avoid."""
    pattern = _PATTERNS.get(str(contract.extras.get(KEY)))
    return contract.edited(stages=components.byte_level(pattern=pattern)) if pattern else contract
