"""How vocabularies spell bytes: the byte-level alphabet, ▁ for a space, <0x41> for a fallback byte, ## to continue."""

from __future__ import annotations

import re
from collections.abc import Callable, Set
from functools import partial
from itertools import filterfalse

from tokcompat.core.contract import Contract
from tokcompat.formats.canonical.pipeline import is_byte_level

_PRINTABLE = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
_STAND_INS = iter(range(0x100, 0x200))
# The character for each byte. Printable bytes stand for themselves; the rest are numbered on from U+0100.
ALPHABET = "".join(chr(byte if byte in _PRINTABLE else next(_STAND_INS)) for byte in range(256))
_TO_BYTES = {ord(character): byte for byte, character in enumerate(ALPHABET)}
_ALL_IN_ALPHABET = re.compile(f"[{re.escape(ALPHABET)}]*")

# The other 13 never occur in UTF-8.
TEXT_BYTES = (*range(0xC0), *range(0xC2, 0xF5))
FALLBACK_BYTE = re.compile(r"<0x([0-9A-F]{2})>")
_RESERVED = re.compile(
    r"[\[<][|｜]?(unused|control|reserved|special|extra|placeholder|place▁holder|dummy|empty|pad)"
    r"(_special)?(_token)?(▁no)?[_▁ ]?\d+[|｜]?[\]>]|madeupword\d+",
    re.I,
)


def is_reserved(text: str) -> bool:
    return _RESERVED.fullmatch(text) is not None


def in_alphabet(data: bytes) -> str:
    return data.decode("latin-1").translate(ALPHABET)


def from_alphabet(token: str) -> bytes:
    """A token with other characters, such as a marker put into the vocabulary, stands for itself."""
    return token.translate(_TO_BYTES).encode("latin-1") if _ALL_IN_ALPHABET.fullmatch(token) else token.encode()


def speller(contract: Contract) -> Callable[[str], bytes]:
    """Turns a vocabulary entry into the bytes it stands for. Affixes and fallback bytes stay as they are written."""
    return from_alphabet if is_byte_level(contract) else lambda token: token.replace("▁", " ").encode()


def distinct_entries(contract: Contract) -> Set[str]:
    """The vocabulary with one spelling for the same bytes. Much faster than turning every entry into its bytes."""
    vocab = contract.vocab
    if is_byte_level(contract):
        usual = {token: in_alphabet(token.encode()) for token in filterfalse(_ALL_IN_ALPHABET.fullmatch, vocab)}
    else:
        usual = {token: token.replace(" ", "▁") for token in vocab if " " in token}
    return (vocab.keys() - usual.keys()) | set(usual.values()) if usual else vocab.keys()


def piece_reader(contract: Contract) -> Callable[[str], bytes]:
    """Turns a token into the bytes of input that it covers."""
    prefix = contract.options.get("continuing_subword_prefix") or ""
    suffix = contract.options.get("end_of_word_suffix") or ""
    return partial(_covered, contract, speller(contract), prefix, suffix)


def _covered(contract: Contract, spell: Callable[[str], bytes], prefix: str, suffix: str, token: str) -> bytes:
    if token in contract.added_by_text:
        return token.encode()
    if byte := FALLBACK_BYTE.fullmatch(token):
        return bytes.fromhex(byte[1])
    return spell(token.removeprefix(prefix).removesuffix(suffix) or token)


def display(contract: Contract, token: str) -> str:
    """A token as a person would read it: " cat", not "Ġcat"."""
    if token in contract.added_by_text:
        return token
    text = speller(contract)(token).decode(errors="surrogateescape")
    return re.sub("[\udc80-\udcff]", lambda byte: f"<0x{ord(byte[0]) - 0xDC00:02X}>", text)
