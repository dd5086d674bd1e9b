"""Mistral's tekken.json: ranks, placed after a block of control tokens."""

from __future__ import annotations

import re
from functools import cache, partial

import msgspec

from tokcompat.core.contract import TIKTOKEN, Added, ByToken, Contract, Spot
from tokcompat.core.errors import BrokenFile
from tokcompat.core.json_types import Json
from tokcompat.formats import ranks
from tokcompat.formats.canonical.spelling import in_alphabet
from tokcompat.formats.documents import RESAVE, check_nesting, check_size, invalid_json, too_deep
from tokcompat.formats.locate import broken_at

# What a file that lists no special tokens gets from mistral-common, in the order of their IDs.
_UNLISTED = (
    "<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] [/TOOL_RESULTS] [TOOL_CALLS] "
    "[IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX] [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [TOOL_CONTENT]"
)
_ROLES = {"bos": "<s>", "eos": "</s>", "pad": "<pad>", "unk": "<unk>"}


class _Config(msgspec.Struct):
    pattern: str
    default_vocab_size: int
    default_num_special_tokens: int


class _Rank(msgspec.Struct):
    rank: int
    token_bytes: bytes


class _Special(msgspec.Struct):
    rank: int
    token_str: str


class _Tekken(msgspec.Struct):
    config: _Config
    vocab: list[_Rank]
    special_tokens: list[_Special] | None = None


class _Rest(msgspec.Struct):
    vocab: list[_Rank]
    special_tokens: list[dict[str, Json]] | None = None


def load(name: str, data: bytes, path: str) -> Contract:
    try:
        tekken = msgspec.json.decode(data, type=_Tekken)
        extras = _extras(data)
    except RecursionError:
        raise too_deep(path) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise invalid_json(data, path, str(error)) from None
    check_nesting(extras, path)
    size, reserved = tekken.config.default_vocab_size, tekken.config.default_num_special_tokens
    check_size(size, reserved, size, path)
    if not reserved < size <= reserved + len(tekken.vocab):
        cause = (
            f"The config declares {size:,} tokens, {reserved:,} of them special, but {len(tekken.vocab):,} are listed."
        )
        raise broken_at(cause, RESAVE, path, data, ("config", "default_vocab_size"))
    # Entries past the declared size are never used.
    used = tekken.vocab[: size - reserved]
    for index, entry in enumerate(used):
        if entry.rank != index:
            cause = f"Entry {index} has the rank {entry.rank}, but mistral-common needs them in order."
            raise broken_at(cause, "List the entries by rank.", path, data, ("vocab", index))
    vocab = {in_alphabet(entry.token_bytes): reserved + entry.rank for entry in used}
    if len(vocab) < len(used):
        raise BrokenFile("A token is listed twice, which mistral-common refuses.", "Remove one.", path)
    added = _special_tokens(tekken.special_tokens, reserved, name, path)
    return Contract(
        format="tekken.json",
        library=TIKTOKEN,
        file=name,
        algorithm="RankedBPE",
        vocab=vocab,
        token_spot=lambda token: Spot(name, ("vocab", vocab[token] - reserved, "token_bytes")),
        added=added,
        options={"byte_level": True},
        stages=ranks.stages(tekken.config.pattern),
        roles={role: text for role, text in _ROLES.items() if any(token.text == text for token in added)},
        unknown=frozenset({"framing", "length"}),
        extras=extras,
        leftovers=cache(partial(_leftovers, data, len(used))),
        family="Tiktoken",
        data=data,
    )


def misdecoded(contract: Contract) -> dict[int, str]:
    """mistral-common encodes a special token by its rank, but decodes it by its place in the list."""
    listed = contract.added if contract.format == "tekken.json" else ()
    return {place: token.text for place, token in enumerate(listed) if token.id != place}


def refusals(contract: Contract) -> set[str]:
    """Why mistral-common would not load a file that tiktoken can run."""
    document = msgspec.json.decode(contract.data)
    version = re.fullmatch(r"v(\d{1,9})", str(document["config"].get("version")))
    entries = document["vocab"][: len(contract.vocab)]
    checks = {
        'config.version is not of the form "v13"': version is None,
        "a version after v7 must list its special_tokens": (
            version and int(version[1]) > 7 and document.get("special_tokens") is None
        ),
        "with no special_tokens, default_num_special_tokens must leave room for its own 20": (
            document.get("special_tokens") is None and len(contract.added) < len(_UNLISTED.split())
        ),
        "each entry must have rank, token_bytes and token_str, and nothing else": any(
            entry.keys() != {"rank", "token_bytes", "token_str"} for entry in entries
        ),
    }
    return {cause for cause, applies in checks.items() if applies}


def _extras(data: bytes) -> dict[str, Json]:
    sections = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
    rest = {key: msgspec.json.decode(raw) for key, raw in sections.items() if key not in ("vocab", "special_tokens")}
    counted = (*_Config.__struct_fields__, "num_vocab_tokens")
    return {f"config.{key}": value for key, value in rest.pop("config").items() if key not in counted} | rest


def _leftovers(data: bytes, used: int) -> dict[str, Json]:
    """mistral-common refuses any other key in an entry of the vocabulary, and no reader takes its token_str."""
    document = msgspec.json.decode(data, type=_Rest)
    listed = {entry.pop("token_str"): entry for entry in document.special_tokens or ()}
    keys = {key for entry in listed.values() for key in entry} - {"rank"} | {"is_control"}
    found = {key: ByToken({text: entry.get(key) for text, entry in listed.items()}) for key in keys}
    return {**found, "unused entries": [entry.token_bytes for entry in document.vocab[used:]]}


def _special_tokens(listed: list[_Special] | None, reserved: int, name: str, path: str) -> tuple[Added, ...]:
    entries = (
        [_Special(id, text) for id, text in enumerate(_UNLISTED.split(" ")[:reserved])] if listed is None else listed
    )
    if len(entries) > reserved or len({entry.token_str for entry in entries}) < len(entries):
        raise BrokenFile("The special tokens repeat, or outnumber default_num_special_tokens.", RESAVE, path)
    fillers = [_Special(id, f"<SPECIAL_{id}>") for id in range(len(entries), reserved)]
    return tuple(
        Added(entry.token_str, entry.rank, Spot(name, ("special_tokens", index)), special=True, matched=False)
        for index, entry in enumerate([*entries, *fillers])
    )
