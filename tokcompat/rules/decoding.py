"""The decoder, and the clean-up after it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice

from tokcompat.core.contract import Spot
from tokcompat.core.findings import Witness
from tokcompat.core.verdict import Verdict
from tokcompat.formats.canonical import pipeline
from tokcompat.rules.aspects import Difference, changes_in, draft_of, shown, step_changes
from tokcompat.rules.evidence import KeyChanged
from tokcompat.rules.rule import Cause, Draft, Rule
from tokcompat.runtimes.case import Case
from tokcompat.witness import search, texts

DECODER_CHANGED = Rule(
    "decoder-changed",
    Verdict.CONDITIONALLY_COMPATIBLE,
    summary="The same IDs decode to other text, through the decoder, a config or a GGUF key.",
    why="The model is unaffected, but users and output parsers see other text.",
    before='"clean_up_tokenization_spaces": false decodes to "a ."',
    after='"clean_up_tokenization_spaces": true decodes the same IDs to "a."',
    action="Restore the decoder, or check what reads the output and declare it (tokcompat bump).",
    reports=Cause.DECODER,
)

SETTINGS = ("clean_up_tokenization_spaces", "add_prefix_space", "word_delimiter_token", "pad_token")
_SPELLINGS = "normalizer.json"
_TRIED_IDS = 300_000


def check(case: Case) -> Iterator[Draft]:
    if differences := changes_in(case, "decoder", pipeline.decoder):
        showing = shown(differences, lambda change: _witness(case, change))
        messages = ("The same IDs decode to other text.", "The decoder changed, and no IDs were found that show it.")
        draft = draft_of(
            case, DECODER_CHANGED, differences, showing, messages, ("decoder",), SETTINGS, step_changes(*showing[0][1:])
        )
        # add_prefix_space sets the pre-tokenizer and the decoder together.
        together = case.changed_settings(["add_prefix_space"]) and not case.changed_settings(SETTINGS[:1])
        causes = Cause.RETRAINING | (Cause.PRE_TOKENIZER if together else Cause.NONE)
        yield replace(draft, caused_by=draft.caused_by | causes)
    old, new = (side.side_files.get(_SPELLINGS) for side in (case.old, case.new))
    if case.resolved and old is not None and old != new:
        effect = (
            "is gone, so normalizing decoded text fails" if new is None else "changed, so words in transcripts change"
        )
        message = f"{_SPELLINGS} {effect}."
        yield Draft(
            DECODER_CHANGED,
            message,
            KeyChanged(_SPELLINGS, old, new),
            Spot(case.own.new.file if new is None else _SPELLINGS),
        )


def _witness(case: Case, change: Difference) -> Witness | None:
    view = change.view
    if not search.runs(case, view):
        return None
    unsteady = {*view.tokens.gone.values(), *view.tokens.new_id_of}
    encoded = case.pool.engine(view.old).encode([*texts.PROBES, *islice(texts.for_steps(change.old, change.new), 3000)])
    steady = [id for id in islice(view.old.tokens, _TRIED_IDS) if id not in unsteady]
    from_texts = [[id for id in ids if id not in unsteady] for ids in encoded if isinstance(ids, list)]
    sequences = chain(
        from_texts,
        (steady[start : start + 32] for start in range(0, len(steady), 32)),
        ([id, id] for id in steady[:5000]),
    )
    found = search.find_decoding(case, view, filter(None, sequences))
    # Leaving out special tokens brings other ones side by side.
    return found or search.find_decoding(case, view, filter(None, from_texts), skip_special=True)
