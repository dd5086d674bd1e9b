"""Whether two tokenizer.json files differ in nothing but which ordinary token has which ID."""

from __future__ import annotations

from tokcompat.canonical.framing import framing
from tokcompat.core.contract import Contract
from tokcompat.views.case import View, scores_follow_tokens


def is_renumbering(view: View) -> bool:
    old, new = view.old, view.new
    if not (old.verbatim and new.verbatim and old.library.has_stages and new.library.has_stages) or _rest(old) != _rest(
        new
    ):
        return False
    moves = view.tokens.new_id_of
    # A permutation: the moved tokens take each other's IDs, so no ID is shared that was not before.
    if (
        view.tokens.gone
        or view.tokens.fresh
        or len(moves) < len(view.tokens.moved)
        or not all(map(moves.__contains__, moves.values()))
    ):
        return False
    # Framing and padding name IDs, not tokens.
    frame = framing(old)
    named = {item for item, _ in (*frame["single"], *frame["pair"])}
    if frame["other"] or old.stage("padding") or not named.isdisjoint(moves):
        return False
    distinct = len(old.tokens) == len(new.tokens) == len(old.ids)
    return distinct and view.same_merges and scores_follow_tokens(view)


def _rest(contract: Contract) -> tuple[object, ...]:
    added = [(each.unplaced(), each.text in contract.vocab) for each in contract.added]
    return contract.algorithm, contract.options, contract.stages, contract.extras, contract.roles, added
