"""Whether a model that tokenizers has loaded can cut text for another contract, which then needs no load of its own."""

from __future__ import annotations

from collections.abc import Mapping

from tokcompat.core.contract import Contract
from tokcompat.core.json_types import JsonObject
from tokcompat.formats.canonical.framing import framing
from tokcompat.formats.canonical.tables import loaded_apart

_AFFIXES = ("continuing_subword_prefix", "end_of_word_suffix")


def ids_in_loaded(contract: Contract, loaded: Contract) -> Mapping[int, int] | None:
    """None if the two models cut text differently. Else the loaded one's ID for each of ours that differs."""
    if not (_is_shareable(contract) and _is_shareable(loaded)):
        return None
    if (contract.algorithm, _options(contract)) != (loaded.algorithm, _options(loaded)):
        return None
    if not contract.is_renumbering_of(loaded):
        return None
    if contract.scores and contract.verbatim and loaded.verbatim and loaded_apart(contract, loaded):
        return None
    moves = contract.numbering.changes_to(loaded.numbering).new_id_of
    if moves and (_names_any(contract, moves) or not (_is_gapless(contract) and _is_gapless(loaded))):
        return None
    return moves if contract.has_merges_of(loaded) else None


def _is_shareable(contract: Contract) -> bool:
    # In ranked and scored BPE, the IDs and the added tokens decide the merges.
    stands_alone = contract.algorithm not in ("RankedBPE", "ScoredBPE")
    repeats_a_piece = contract.scores is not None and len(contract.scores) != len(contract.vocab)
    is_format_1 = contract.library.has_stages and contract.stages.get("version") != "2.0"
    return is_format_1 and stands_alone and not repeats_a_piece


def _options(contract: Contract) -> JsonObject:
    """Without dropout, which never runs, and what BPE and Unigram assume when it is left out."""
    if contract.algorithm not in ("BPE", "Unigram"):
        return contract.options
    return {
        key: value
        for key, value in contract.options.items()
        if not (key == "dropout" or value is None or value is False or (key in _AFFIXES and value == ""))
    }


def _is_gapless(contract: Contract) -> bool:
    """With a gap or a shared ID, the library's numbering of added tokens and its decoding depend on who has which."""
    ids = contract.vocab.values()
    return len(set(ids)) == len(ids) == max(ids) + 1


def _names_any(contract: Contract, moves: Mapping[int, int]) -> bool:
    """Framing and padding name IDs, not tokens."""
    frame = framing(contract)
    named = (item for item, _ in (*frame["single"], *frame["pair"]))
    return bool(frame["other"] or contract.stage("padding")) or any(item in moves for item in named)
