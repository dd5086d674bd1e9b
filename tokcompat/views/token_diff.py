"""Which tokens moved, went and came between two vocabularies."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from tokcompat.canonical.pipeline import is_byte_level
from tokcompat.canonical.spelling import speller
from tokcompat.core.contract import Contract
from tokcompat.core.json_types import Json
from tokcompat.core.numbering import IdChanges, id_changes
from tokcompat.runtimes.interface import Encoded


@dataclass(frozen=True)
class TokenDiff(IdChanges):
    """Tokens that both sides have go by the new side's spelling."""

    def follow(self, id: Json) -> Json:
        return self.new_id_of.get(id, id) if isinstance(id, int) else id

    def cut_differently(self, old: Encoded, new: Encoded) -> bool:
        """Whether two encodings of a text differ for a reason other than this diff. Either may be a refusal."""
        if isinstance(old, dict) or isinstance(new, dict):
            return isinstance(old, dict) != isinstance(new, dict)
        if (old if not self.moved else [self.follow(id) for id in old]) == new:
            return False
        return self._gone_ids.isdisjoint(old) and self._fresh_ids.isdisjoint(new)

    @cached_property
    def _gone_ids(self) -> frozenset[int]:
        return frozenset(self.gone.values())

    @cached_property
    def _fresh_ids(self) -> frozenset[int]:
        return frozenset(self.fresh.values())


def diff_tokens(old: Contract, new: Contract) -> TokenDiff:
    before, added = respelled_ids(old, new), [*old.added_ids, *new.added_ids]
    if before is old.ids and all(side.vocab.keys().isdisjoint(added) for side in (old, new)):
        # Views differ in their added tokens, and have the comparison of the vocabularies in common.
        in_vocab, beyond = old.numbering.changes_to(new.numbering), id_changes(old.added_ids, new.added_ids)
        moved = {**in_vocab.moved, **beyond.moved} if beyond.moved else in_vocab.moved
        changes = IdChanges(moved, {**in_vocab.gone, **beyond.gone}, {**in_vocab.fresh, **beyond.fresh})
    else:
        changes = id_changes(before, new.ids)
    return TokenDiff(changes.moved, _stated(changes.gone, old, new), _stated(changes.fresh, new, old))


def respelled_ids(old: Contract, new: Contract) -> Mapping[str, int]:
    """The old IDs, under the new side's spelling of each token where the two spell bytes differently."""
    if old.vocab is new.vocab or is_byte_level(old) == is_byte_level(new):
        return old.ids
    spell_old, spell_new = speller(old), speller(new)
    by_bytes = {spell_new(token): token for token in new.vocab}
    respelled = {by_bytes.get(spell_old(token), token): id for token, id in old.ids.items()}
    # If only the pipeline was swapped, the vocabulary is still spelled as it was.
    return max(old.ids, respelled, key=lambda ids: len(ids.keys() & new.ids.keys()))


def states_added_tokens(contract: Contract, other: Contract) -> bool:
    """A SentencePiece model lists its own control pieces, but not the tokens that another format adds after them."""
    return "added" not in contract.unknown and (not contract.library.has_typed_pieces or other.library.has_typed_pieces)


def _stated(tokens: Mapping[str, int], holder: Contract, other: Contract) -> Mapping[str, int]:
    """Unknown is not absent: leave out added tokens that the other side has no way to list."""
    if not tokens or states_added_tokens(other, holder):
        return tokens
    return {token: id for token, id in tokens.items() if token not in holder.added_by_text or id in other.tokens}
