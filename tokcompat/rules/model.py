"""The algorithm, its options and its pieces' types."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice

from tokcompat.core.contract import Contract
from tokcompat.core.findings import Witness
from tokcompat.core.json_types import Json
from tokcompat.core.verdict import Verdict
from tokcompat.formats.canonical.tables import merge_pairs
from tokcompat.rules.aspects import Difference, changes_in, draft_of, shown, with_only_options
from tokcompat.rules.model_options import effective_options, is_affixed
from tokcompat.rules.rule import Cause, Draft, Rule, changes
from tokcompat.runtimes.case import Case, View
from tokcompat.witness import bpe, search, texts

MODEL_CHANGED = Rule(
    "model-changed",
    Verdict.INCOMPATIBLE,
    summary="The algorithm, a piece's type or a model option (unknown token, byte fallback, ignore_merges, "
    "dropout, word length) cuts text differently, in the file or a GGUF key.",
    why="The same vocabulary yields other IDs, often only for rare or unknown text, where nobody looks.",
    before='"byte_fallback": true, and "ё" is <0xD1>, <0x91>',
    after='"byte_fallback": false, and "ё" is <unk>',
    action="Restore the setting, or fine-tune with the new one and declare it (tokcompat bump).",
    reports=Cause.MODEL,
)


def check(case: Case) -> Iterator[Draft]:
    differences = [change for each in changes_in(case, "options", _described) if (change := _what_matters(each))]
    if not differences:
        return
    case.progress("Searching for a text that shows the change to the model")
    showing = shown(differences, lambda change: _witness(case, change))
    change = showing[0]
    rows = [(key, change.old.get(key), change.new.get(key)) for key in sorted(change.old.keys() | change.new.keys())]
    messages = (
        "The model's settings changed, so it cuts text differently.",
        "The model's settings changed, and no text was found that shows it.",
    )
    draft = draft_of(
        case,
        MODEL_CHANGED,
        differences,
        showing,
        messages,
        ("model", rows[0][0].replace("unk_token", _unknown_key(change.view.new))),
        ("unk_token",),
        changes(rows),
    )
    if any(key == "dropout" for key, _, _ in rows) and draft.unproven:
        draft = replace(
            draft,
            message="BPE dropout changed. It cuts text at random, so no single input can show it.",
            unproven=False,
        )
    if rows[0][0] == "type":
        draft = replace(draft, caused_by=Cause.RETRAINING)
    elif draft.unproven:
        draft = replace(draft, caused_by=Cause.VOCABULARY | Cause.ROLE)
    yield draft


def _unknown_key(contract: Contract) -> str:
    return "unk_id" if contract.algorithm == "Unigram" else "unk_token"


def _described(contract: Contract) -> dict[str, Json]:
    unused = {f"type of {text}": kind for text, kind in contract.piece_types.items()}
    # transformers runs a converted SentencePiece BPE and a saved one alike.
    algorithm = "BPE" if contract.library.has_stages and contract.algorithm.endswith("BPE") else contract.algorithm
    return {"type": algorithm, **effective_options(contract), **unused}


def _what_matters(change: Difference) -> Difference | None:
    """The change, cut down to the keys that differ and that no argument clears."""
    view, old, new = change
    keys = {key for key in old.keys() | new.keys() if old.get(key) != new.get(key)}
    if "type" in keys:
        keys = {"type"}
    # An option that stays as it is can start to matter, but then another finding has the cause.
    keys -= {key for key in keys if key in view.old.options and view.old.options[key] == view.new.options.get(key)}
    keys -= (
        {f"type of {text}" for text in (*view.tokens.gone, *view.tokens.fresh)}
        if view.old.piece_types or view.new.piece_types
        else set()
    )
    if old.get("unk_token") in view.tokens.gone and view.old.ids[old["unk_token"]] == view.new.ids.get(
        new.get("unk_token")
    ):
        keys.discard("unk_token")
    if (
        "ignore_merges" in keys
        and not (old.get("dropout") or is_affixed(view.new))
        and next(_unreachable(view), None) is None
    ):
        keys.discard("ignore_merges")
    return (
        Difference(view, *({key: side[key] for key in sorted(keys) if key in side} for side in (old, new)))
        if keys
        else None
    )


def _unreachable(view: View) -> Iterator[str]:
    """Tokens that the merges do not build from their own text. ignore_merges matters for these alone."""
    contract = view.new
    table = {pair: rank for rank, pair in enumerate(merge_pairs(contract))}
    ordinary = (text for text in contract.vocab if text not in contract.added_by_text and text not in view.tokens.fresh)
    yield from (text for text in ordinary if len(text) > 512 or len(bpe.run(text, table).tokens) > 1)


def _witness(case: Case, change: Difference) -> Witness | None:
    view, keys = change.view, change.old.keys() | change.new.keys()
    if keys == {"dropout"}:
        return None
    limits = [side.get("max_input_chars_per_word") for side in (change.old, change.new)]
    lengths = [limit + 1 for limit in limits if isinstance(limit, int) and limit < 5000]
    suspects = [key.removeprefix("type of ") for key in sorted(keys) if key.startswith("type of ")][:50]
    candidates = chain(
        texts.reaching(view.old, suspects),
        (letter * length for length in sorted(lengths) for letter in "a1eo"),
        (
            text
            for token in islice(_unreachable(view), 2000 if "ignore_merges" in keys else 0)
            for text in islice(texts.reaching(view.new, [token]), 3)
        ),
        texts.common(case, view),
        texts.everything(view.old),
    )
    return search.find_cut(case, view, candidates, with_only_options(view))
