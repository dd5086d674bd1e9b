"""Where a model computes with the numbers of IDs, so that no order of rows gives the old model back."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tokcompat.core.errors import TokcompatError
from tokcompat.core.phrasing import quoted
from tokcompat.weights import model_configs
from tokcompat.weights.architectures import Architecture, architecture
from tokcompat.weights.checkpoint import Checkpoint, TokenTensor, hashed_tensors
from tokcompat.weights.remapping import Renumbering

_KEEP = "Keep this model's tokenizer."
_VOUCH = (
    "Read its code. If IDs only look up rows or are compared with the config's, with no ID spelled out, no range and "
    "no arithmetic, say so by naming the embedding with --tensor."
)


def obstacles(
    old: Checkpoint, new_config: Mapping[str, Any], moving: Sequence[TokenTensor], moves: Renumbering, is_vouched: bool
) -> list[TokcompatError]:
    """Those that this renumbering runs into. Raises if the model's code is unknown, so that there may be others."""
    tables = [table for table in model_configs.tables(old.config, moves.old_rows) if table.vocabulary == "text"]
    found = [*_in_tensors(old, moving, moves)]
    for table in tables:
        found += _in_code(table, model_configs.at(new_config, [*table.path, "pad_token_id"]), moves)
    text_part = architecture((architecture(tables[0].kind) or Architecture()).parts.get("text_config"))
    is_stated = old.config.get("text_config") or "vocab_size" in old.config
    if not found and text_part and "vocab_size" in text_part.defaults and not is_stated and moves.disturbs(0):
        cause = "config.json leaves the whole text model to its class's defaults."
        raise TokcompatError(cause, "Write them out with transformers' `save_pretrained`.", old.source.path)
    if not found and not is_vouched and moves.disturbs(0):
        for code in filter(None, map(_unknown_code, tables)):
            raise TokcompatError(f"tokcompat does not know how {code} uses token IDs.", _VOUCH, old.source.path)
    return [TokcompatError(cause, fix, old.source.path) for cause, fix in found]


def _unknown_code(table: model_configs.ConfigTable) -> str | None:
    if "AutoModel" in str(table.values.get("auto_map")):
        return "the code that auto_map names"
    facts = architecture(table.kind)
    reads_tokens = not table.path or "vocab_size" in table.values
    return (
        f"the {table.kind} architecture"
        if table.kind and reads_tokens and (facts is None or facts.is_untried)
        else None
    )


def _in_tensors(checkpoint: Checkpoint, moving: Sequence[TokenTensor], moves: Renumbering) -> Iterator[tuple[str, str]]:
    if (hashed := hashed_tensors(checkpoint)) and moves.disturbs(0):
        yield f"{hashed[0].name} is indexed by a hash of token IDs, so its rows cannot be moved.", _KEEP
    longest, shortest = moving[0], moving[-1]
    # The code adds the difference to the stated size, and gives those rows a meaning by their place.
    stated = model_configs.stated_rows(checkpoint.config) or longest.rows
    facts = architecture(checkpoint.config.get("model_type"))
    limit = min(shortest.rows, stated)
    if facts and facts.is_uneven and limit < longest.rows and moves.disturbs(limit):
        cause = f"{longest.tensor.name} has {longest.rows:,} rows, and the model treats IDs from {limit:,} on apart."
        yield cause, f"Leave the IDs from {limit:,} on as they are, and add no token there."


def _in_code(table: model_configs.ConfigTable, new_pad: Any, moves: Renumbering) -> Iterator[tuple[str, str]]:
    facts, model, settings = architecture(table.kind) or Architecture(), f"The {table.kind} architecture", table.values
    if facts.fixed and moves.disturbs(0):
        yield f"{model} {facts.fixed}.", _KEEP
    if settings.get("share_encoder_decoder_embeddings") is False and moves.disturbs(0):
        yield "The decoder has a vocabulary of its own.", _KEEP
    pinned = dict.fromkeys(facts.spelled_ids, "has this ID in its code")
    if facts.counts_from_pad and type(pad := settings.get("pad_token_id")) is int:
        after = moves.follow(pad) if new_pad in (None, pad) else new_pad
        if after != pad:
            cause = f"{model} counts positions from pad_token_id, which changes from {pad} to {after}."
            yield cause, f"Keep the padding token at ID {pad}."
    if facts.pools_at_highest and settings.get("eos_token_id") == 2:
        pinned[2] = "takes an eos_token_id of 2 as the sign to pool at the highest ID"
    for id, reason in pinned.items():
        if moves.follow(id) != id:
            token = quoted(moves.matched.old.tokens.get(id, ""))
            yield f"{token} would lose the ID {id}. {model} {reason}.", f"Keep that token at ID {id}."
    old, new = sorted(moves.matched.old.tokens), sorted(moves.matched.new.tokens)
    first = settings.get(facts.ordered_from or "")
    if facts.pools_at_highest:
        # Where the highest ID is no marker that ends each text, the order of all tokens counts.
        first = old[-1] if any(token.id == old[-1] for token in moves.matched.old.added) else 0
    last = [id for id in old if id >= first] if type(first) is int else []
    if last and list(map(moves.follow, last)) != new[-len(last) :]:
        reason = "pools at the highest ID" if facts.pools_at_highest else "tells tokens apart by ranges of IDs"
        tokens = quoted(moves.matched.old.tokens[last[0]]) + " and the tokens after it, in order," * (len(last) > 1)
        yield f"{model} {reason}.", f"Keep {tokens} at the end of the vocabulary."
