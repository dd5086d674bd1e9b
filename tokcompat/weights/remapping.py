"""Which old embedding row belongs at each new ID, and what the new tokens are made of."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from tokcompat.core.contract import Bundle, Contract
from tokcompat.formats.canonical.pipeline import is_byte_level
from tokcompat.formats.canonical.spelling import display, piece_reader, speller
from tokcompat.runtimes.interface import Engine
from tokcompat.runtimes.pool import Pool

_LONGEST_PIECE = 64


@dataclass(frozen=True)
class NewToken:
    id: int
    token: str
    # The old tokens that spell the same text, whose rows can be averaged to start this one. Empty if none do.
    old_ids: tuple[int, ...]


@dataclass(frozen=True)
class Remap:
    # By new ID: the old ID of the same token, or None for a new token or an unused ID.
    old_id_of: tuple[int | None, ...]
    new_tokens: tuple[NewToken, ...]
    # Old IDs whose tokens the new vocabulary lacks.
    dropped_ids: tuple[int, ...]


@dataclass(frozen=True)
class Matched:
    """A remap, with the two vocabularies as the weights know them."""

    old: Contract
    new: Contract
    remap: Remap
    # Why the map may not be the one that the model needs.
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Renumbering:
    """What becomes of each number that may be an old ID."""

    matched: Matched
    old_rows: int
    rows: int

    @cached_property
    def _new_id_of(self) -> dict[int, int | None]:
        old, new = self.matched.old, self.matched.new
        # A config may name a padding row, or a number past the last row. That holds until a token takes its place.
        found: dict[int, int | None] = dict.fromkeys([*old.tokens, *new.tokens, *range(self.rows, self.old_rows)])
        found |= {old.role_ids[role]: id for role, id in new.role_ids.items() if role in old.role_ids}
        return found | {old_id: id for id, old_id in enumerate(self.matched.remap.old_id_of) if old_id is not None}

    def follow(self, id: Any) -> Any:
        """None if the new vocabulary has nothing in its place."""
        return self._new_id_of.get(id, id) if type(id) is int else id

    def disturbs(self, limit: int) -> bool:
        """Whether anything changes from this ID on, the number of rows included."""
        return self.rows != self.old_rows or any(id >= limit and id != new for id, new in self._new_id_of.items())


def match_bundles(old: Bundle, new: Bundle, pool: Pool) -> Matched:
    before, after = _as_the_weights_know_it(old), _as_the_weights_know_it(new)
    return Matched(before, after, _build(before, after, pool.engine(before)))


def _as_the_weights_know_it(bundle: Bundle) -> Contract:
    """Side files can add tokens and a class can renumber them, so this is the view with the most tokens."""
    views = (bundle.resolved, bundle.own, bundle.legacy) if bundle.side_files else (bundle.own,)
    return max(filter(None, views), key=lambda contract: len(contract.ids))


def _build(old: Contract, new: Contract, old_engine: Engine) -> Remap:
    found = _counterparts(old, new)
    fresh = {id: token for id, token in sorted(new.tokens.items()) if id not in found}
    pieces = _old_pieces(old, new, list(fresh.values()), old_engine)
    return Remap(
        tuple(map(found.get, range(max(new.tokens, default=-1) + 1))),
        tuple(NewToken(id, display(new, token), ids) for (id, token), ids in zip(fresh.items(), pieces, strict=True)),
        tuple(sorted(old.tokens.keys() - set(found.values()))),
    )


def _counterparts(old: Contract, new: Contract) -> dict[int, int]:
    """By new ID. Tokens are the same when they stand for the same bytes, as "Ġcat" and "▁cat" do."""
    found: dict[int, int] = {}
    if is_byte_level(old) == is_byte_level(new):
        found = {id: old.ids[token] for token, id in new.ids.items() if token in old.ids}
    if len(found) < len(new.tokens):
        by_bytes = {meaning: id for id, meaning in _meanings(old)}
        found = {id: by_bytes[meaning] for id, meaning in _meanings(new) if meaning in by_bytes} | found
    return found


def _meanings(contract: Contract) -> Iterator[tuple[int, bytes]]:
    spell = speller(contract)
    for token, id in contract.ids.items():
        yield id, token.encode() if token in contract.added_by_text else spell(token)


def _old_pieces(old: Contract, new: Contract, tokens: list[str], engine: Engine) -> Iterator[tuple[int, ...]]:
    """The old tokenizer's own cut, where the token is a text that it can be given; else the longest matches."""
    read_old, read_new = piece_reader(old), piece_reader(new)
    prefix = new.options.get("continuing_subword_prefix") or ""
    unknown = old.ids.get(old.options.get("unk_token") or "")
    old_prefix = old.options.get("continuing_subword_prefix") or ""

    @cache
    def by_bytes() -> dict[bytes, int]:
        # Later entries win: continuations over the starts of words, and whole characters over fallback bytes.
        ordinary = (token for token in old.vocab if token not in old.added_by_text)
        ordered = sorted(ordinary, key=lambda token: (not token.startswith("<0x"), token.startswith(old_prefix)))
        return {read_old(token): old.vocab[token] for token in ordered}

    wanted = [read_new(token) for token in tokens]
    encoded = engine.encode([data.decode(errors="ignore") for data in wanted])
    for token, data, output in zip(tokens, wanted, encoded, strict=True):
        ids = output if isinstance(output, list) else []
        usable = ids and unknown not in ids
        spelled = b"".join(read_old(old.tokens.get(id, "")) for id in ids) if usable else None
        inside_word = bool(prefix) and token.startswith(prefix) and token not in new.added_by_text
        # A whole word may come back normalized, but a part of one must not gain the space that starts a text.
        whole = token in new.added_by_text or data.startswith(b" ") or bool(prefix)
        if usable and not inside_word and (spelled == data or (whole and _is_text(data))):
            yield tuple(ids)
        else:
            yield _longest_matches(data, by_bytes())


def _is_text(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() == data


def _longest_matches(data: bytes, by_bytes: Mapping[bytes, int]) -> tuple[int, ...]:
    ids, start = [], 0
    while start < len(data):
        ends = range(min(len(data), start + _LONGEST_PIECE), start, -1)
        end = next((end for end in ends if data[start:end] in by_bytes), None)
        if end is None:
            return ()
        ids.append(by_bytes[data[start:end]])
        start = end
    return tuple(ids)
