"""Every kind of BPE as one thing: a priority for each pair of tokens."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from tokcompat.core.contract import Contract, Pair


def merge_pairs(contract: Contract, tie_break: Mapping[Pair, int] | None = None) -> list[Pair]:
    """The merges in order. Ranked and scored BPE join any two tokens that make a third, so every split is a merge."""
    if contract.merges is not None:
        return contract.merges.pairs
    if contract.algorithm == "BPE":
        return []
    vocab, scores, ties = contract.vocab, contract.scores, tie_break or {}
    apart = contract.added_by_text.keys() | contract.piece_types.keys()
    pairs = [pair for token in vocab if token not in apart for pair in splits(token, vocab)]
    if contract.algorithm == "ScoredBPE" and scores:
        return sorted(pairs, key=lambda pair: (-scores[vocab[pair[0] + pair[1]]], ties.get(pair, 0)))
    return sorted(pairs, key=lambda pair: (vocab[pair[0] + pair[1]], ties.get(pair, 0)))


def joined(contract: Contract, pair: Pair) -> str:
    return pair[0] + pair[1][len(contract.options.get("continuing_subword_prefix") or "") :]


def splits(token: str, vocab: Mapping[str, int]) -> Iterator[Pair]:
    for cut in range(1, len(token)):
        if (left := token[:cut]) in vocab and (right := token[cut:]) in vocab:
            yield left, right
