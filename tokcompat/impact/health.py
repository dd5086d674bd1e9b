"""Signs of a flawed or poor tokenizer. They inform `inspect`, and block nothing."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tokcompat.core.contract import Contract
from tokcompat.core.measures import Usage
from tokcompat.formats.canonical.pipeline import is_byte_level
from tokcompat.formats.canonical.spelling import ALPHABET, FALLBACK_BYTE, TEXT_BYTES, display
from tokcompat.formats.canonical.tables import joined, merge_pairs
from tokcompat.impact.samples import WITHOUT_SPACED_WORDS
from tokcompat.runtimes.interface import Engine

_FERTILITY = 2
_LONG_CHARACTERS = 32
_EXAMPLES = 5


@dataclass(frozen=True)
class Flag:
    code: str
    message: str
    count: int = 1
    # Raw text: tokens, or the names of sets of texts.
    examples: tuple[str, ...] = ()


def flags(contract: Contract, engine: Engine, usage: Mapping[str, Usage]) -> Iterator[Flag]:
    spaced = {name: each for name, each in usage.items() if name not in WITHOUT_SPACED_WORDS}
    if costly := [name for name, each in spaced.items() if each.tokens > _FERTILITY * each.words]:
        yield Flag(
            "high-fertility", f"Words take more than {_FERTILITY} tokens on average.", len(costly), tuple(costly)
        )
    yield from _byte_coverage(contract)
    ordinary = [token for token in contract.vocab if token not in contract.added_by_text]
    if unreachable := _unreachable(contract, engine, ordinary):
        message = "No text is cut into these tokens, so their rows are never trained."
        yield _about_tokens("unreachable-tokens", message, [display(contract, token) for token in unreachable])
    shown = (display(contract, token) for token in ordinary if len(token) > _LONG_CHARACTERS)
    if long := sorted((text for text in shown if len(text) > _LONG_CHARACTERS), key=len, reverse=True):
        message = f"Tokens of more than {_LONG_CHARACTERS} characters often come from repeated junk in training text."
        yield _about_tokens("long-tokens", message, long)


def _about_tokens(code: str, message: str, tokens: list[str]) -> Flag:
    return Flag(code, message, len(tokens), tuple(tokens[:_EXAMPLES]))


def _byte_coverage(contract: Contract) -> Iterator[Flag]:
    byte_level = is_byte_level(contract)
    if not byte_level and not contract.options.get("byte_fallback"):
        yield Flag("missing-bytes", "There is no byte fallback, so a character outside the vocabulary is lost.")
        return
    names = {byte: f"<0x{byte:02X}>" for byte in TEXT_BYTES}
    missing = [name for byte, name in names.items() if (ALPHABET[byte] if byte_level else name) not in contract.vocab]
    if missing:
        yield _about_tokens("missing-bytes", "These bytes have no token, so text that holds one is lost.", missing)


def _unreachable(contract: Contract, engine: Engine, ordinary: list[str]) -> list[str]:
    """Only what is certain, so the true number may be higher."""
    unknown = contract.options.get("unk_token")
    tokens = [token for token in ordinary if token != unknown and not FALLBACK_BYTE.fullmatch(token)]
    if contract.algorithm.endswith("BPE"):
        # These look a whole word up before they merge.
        if contract.options.get("ignore_merges") or contract.library.has_one_pattern:
            return []
        built = {joined(contract, pair) for pair in merge_pairs(contract)}
        prefix, suffix = (
            contract.options.get(key) or "" for key in ("continuing_subword_prefix", "end_of_word_suffix")
        )
        return [
            each for each in tokens if each not in built and len(each.removeprefix(prefix).removesuffix(suffix)) > 1
        ]
    # A token that starts a word, and that this very word does not yield, is beaten or split everywhere.
    if contract.algorithm == "Unigram":
        words = {token: token[1:] for token in tokens if token.startswith("▁") and token[1:] and "▁" not in token[1:]}
    else:
        prefix = contract.options.get("continuing_subword_prefix")
        words = {token: display(contract, token) for token in tokens if not (prefix and token.startswith(prefix))}
    for before in ("", "a "):
        outputs = engine.encode([before + word for word in words.values()])
        words = {t: w for (t, w), ids in zip(words.items(), outputs, strict=True) if contract.vocab[t] not in ids}
    return list(words)
