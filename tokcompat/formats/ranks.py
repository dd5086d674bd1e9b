"""tiktoken rank files. The library's own reader caches by path and drops bad characters, so it is not used."""

from __future__ import annotations

import binascii
import re

from tokcompat.core.contract import TIKTOKEN, Added, Contract, Spot
from tokcompat.core.errors import BrokenFile, TokcompatError
from tokcompat.core.source import RankSettings
from tokcompat.formats.canonical import stand_ins
from tokcompat.formats.canonical.spelling import from_alphabet, in_alphabet
from tokcompat.formats.canonical.stand_ins import Stages
from tokcompat.formats.documents import check_size, line_at, reject_accidents

_LINE = rb"[ \t]*(?:[A-Za-z0-9+/]+={0,2}|=)[ \t]+\d{1,12}[ \t\r]*"
_BAD_LINE = re.compile(rb"^(?!%s$|[ \t\r]*$)" % _LINE, re.M)


def load(name: str, data: bytes, path: str, settings: RankSettings) -> Contract:
    vocab = parse(data, path)
    pattern, special = _described(settings, path)
    unknown = {"framing", "length"}
    unknown |= {"pre_tokenizer"} if pattern is None else set()
    unknown |= {"added"} if special is None else set()

    def token_spot(token: str) -> Spot:
        encoded = binascii.b2a_base64(from_alphabet(token), newline=False) or b"="
        return Spot(name, line=line_at(data, data.rfind(b"\n%s " % encoded) + 1))

    return Contract(
        format="rank file",
        library=TIKTOKEN,
        file=name,
        algorithm="RankedBPE",
        vocab=vocab,
        token_spot=token_spot,
        added=tuple(Added(text, id, Spot(name), special=True) for text, id in (special or {}).items()),
        options={"byte_level": True},
        stages=stages(pattern or stand_ins.LLAMA3),
        unknown=frozenset(unknown),
        family="Tiktoken",
        data=data,
    )


def stages(pattern: str) -> Stages:
    """tiktoken keeps what the pattern matches, and drops the rest."""
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Removed", "invert": True}
    return {"pre_tokenizer": split, "decoder": {"type": "ByteLevel"}}


def parse(data: bytes, path: str) -> dict[str, int]:
    # tiktoken reads past a byte-order mark.
    data = data.removeprefix(b"\xef\xbb\xbf")
    if bad := _BAD_LINE.search(data):
        reject_accidents(data, path)
        raise _bad_line(data, bad.start(), path)
    words = data.split()
    vocab = {}
    for encoded, rank in zip(words[::2], words[1::2], strict=True):
        try:
            vocab[in_alphabet(binascii.a2b_base64(encoded))] = int(rank)
        except binascii.Error:
            raise _bad_line(data, data.find(b"\n%s " % encoded) + 1, path) from None
    check_ranks(vocab, path, data)
    return vocab


def check_ranks(vocab: dict[str, int], path: str, data: bytes = b"") -> None:
    if not vocab:
        raise BrokenFile("The file holds no ranks.", "Restore it, or download it again.", path)
    check_size(len(vocab), min(vocab.values()), max(vocab.values()), path)
    if len(set(vocab.values())) < len(vocab):
        holders = {rank: token for token, rank in vocab.items()}
        rank = next(rank for token, rank in vocab.items() if holders[rank] != token)
        lines = [line_at(data, match.start()) for match in re.finditer(rb" 0*%d\r?$" % rank, data, re.M)]
        cause = f"Two tokens have the rank {rank}, which tiktoken cannot load."
        raise BrokenFile(cause, "Give each token a rank of its own.", path, lines[-1] if lines else None)


def _bad_line(data: bytes, offset: int, path: str) -> BrokenFile:
    cut_off = b"\n" not in data[offset:]
    cause = (
        "The last line stops in the middle, as after a cut-off download."
        if cut_off
        else "This line is not a token in base64, a space and a rank."
    )
    return BrokenFile(cause, "Correct the line, or download the file again.", path, line_at(data, offset))


def _described(settings: RankSettings, path: str) -> tuple[str | None, dict[str, int] | None]:
    pattern, special = None, None
    if settings.encoding is not None:
        if settings.encoding not in stand_ins.ENCODINGS:
            fix = f"Use one of {', '.join(stand_ins.ENCODINGS)}, or give the pattern and special tokens."
            raise TokcompatError(f"There is no encoding named {settings.encoding!r}.", fix, path)
        pattern, special = stand_ins.ENCODINGS[settings.encoding]
    if settings.special_tokens is not None:
        special = dict(settings.special_tokens)
        check_size(len(special), min(special.values(), default=0), max(special.values(), default=0), path)
    return settings.pattern or pattern, special
