"""The normalizer, the pre-tokenizer and the decoder, and how any stage is compared in each view."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from tokcompat.core.batching import batches
from tokcompat.core.contract import Contract, Spot
from tokcompat.core.findings import Witness
from tokcompat.core.fingerprints import Changed, KeyChanged
from tokcompat.core.json_types import Json
from tokcompat.core.verdict import Verdict
from tokcompat.formats.canonical import pipeline
from tokcompat.formats.canonical.model_options import effective_options
from tokcompat.formats.canonical.pipeline import Step
from tokcompat.rules.rule import Cause, Draft, Rule, changes, data, reporting
from tokcompat.runtimes.case import Case, View, with_stages_of
from tokcompat.runtimes.interface import Engine, Text
from tokcompat.witness import search, sweep, texts

NORMALIZER_CHANGED = Rule(
    "normalizer-changed",
    Verdict.INCOMPATIBLE,
    summary="The normalizer treats text differently, in the file, a config (sentence-transformers' too) or a GGUF key.",
    why="Text is rewritten before it is cut, so the same input reaches the model as other IDs.",
    before='"do_lower_case": true, and "Cat" is cat',
    after='"do_lower_case": false, and "Cat" is [UNK]',
    action="Restore the normalizer, or fine-tune with the new one and declare it (tokcompat bump).",
    reports=Cause.NORMALIZER,
)
PRE_TOKENIZER_CHANGED = Rule(
    "pre-tokenizer-changed",
    Verdict.INCOMPATIBLE,
    summary="The pre-tokenizer or split pattern treats text differently, in the file, a config or a GGUF key.",
    why="Tokens never cross the boundaries that it draws, so other boundaries mean other IDs.",
    before=r'the pattern has \p{N}{1,3}, and "2024" is split into 202, 4',
    after=r'it has \p{N}, and "2024" is split into 2, 0, 2, 4',
    action="Restore the pre-tokenizer, or fine-tune with the new one and declare it (tokcompat bump).",
    reports=Cause.PRE_TOKENIZER,
)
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
COVERAGE_LOST = Rule(
    "coverage-lost",
    Verdict.CONDITIONALLY_COMPATIBLE,
    summary="New flaw: text that used to survive encoding and decoding no longer does.",
    why="Characters are dropped or become the unknown token, so the model can neither read nor write them.",
    before='"a fox" decodes to "a fox"',
    after='an added token swallows the space, and it decodes to "afox"',
    action="Restore the byte tokens or the decoder that the text needs.",
    folds_into=Cause.OLD_TOKENS | Cause.CUTTING | Cause.DECODER | Cause.FLAGS,
    only_restates=True,
)


class Stage(NamedTuple):
    """How a change to one stage of the pipeline is reported."""

    rule: Rule
    # Its place in tokenizer.json, and the keys of the config by which a class may set it instead.
    keys: tuple[str, ...]
    settings: tuple[str, ...]
    message: str
    without_witness: str


_OF_CUTTING = ("do_lower_case", "strip_accents", "tokenize_chinese_chars", "add_prefix_space", "legacy")
_CLEAN_UP = "clean_up_tokenization_spaces"
_DECODER = Stage(
    DECODER_CHANGED,
    ("decoder",),
    (_CLEAN_UP, "add_prefix_space", "word_delimiter_token", "pad_token"),
    "The same IDs decode to other text.",
    "The decoder changed, and no IDs were found that show it.",
)
_SPELLINGS = "normalizer.json"
_TRIED_IDS = 300_000


def check(case: Case) -> Iterator[Draft]:
    for rule, key, describe, verb in (
        (NORMALIZER_CHANGED, "normalizer", pipeline.normalizer, "rewrites"),
        (PRE_TOKENIZER_CHANGED, "pre_tokenizer", pipeline.pre_tokenizer, "splits"),
    ):
        if differences := changes_in(case, key, describe):
            name = key.replace("_", "-")
            case.progress(f"Searching for a text that shows the change to the {name}")
            message = f"The {name} {verb} text differently, so the same input gets other IDs."
            without_witness = f"The {name} changed, and no text was found that shows it."
            stage = Stage(rule, (key,), (*_OF_CUTTING, "word_delimiter_token"), message, without_witness)
            change, witness = shown(differences, partial(_witness, case, key))
            yield stage_draft(case, stage, differences, change, witness, step_changes(change.old, change.new))


def _witness(case: Case, stage: str, change: Difference) -> Witness | None:
    view = change.view
    candidates = chain(texts.common(case, view), texts.for_steps(change.old, change.new), texts.everything(view.old))
    return search.find_cut(case, view, candidates, with_only_stage(view, stage))


def check_decoder(case: Case) -> Iterator[Draft]:
    if differences := changes_in(case, "decoder", pipeline.decoder):
        change, witness = shown(differences, partial(_decoder_witness, case))
        draft = stage_draft(case, _DECODER, differences, change, witness, step_changes(change.old, change.new))
        # add_prefix_space sets the pre-tokenizer and the decoder together.
        together = case.changed_settings(["add_prefix_space"]) and not case.changed_settings([_CLEAN_UP])
        causes = Cause.RETRAINING | (Cause.PRE_TOKENIZER if together else Cause.NONE)
        yield replace(draft, caused_by=draft.caused_by | causes)
    old, new = (side.side_files.get(_SPELLINGS) for side in (case.old, case.new))
    if case.resolved and old is not None and old != new:
        if new is None:
            effect, file = "is gone, so normalizing decoded text fails", case.own.new.file
        else:
            effect, file = "changed, so words in transcripts change", _SPELLINGS
        yield Draft(DECODER_CHANGED, f"{_SPELLINGS} {effect}.", KeyChanged(_SPELLINGS, old, new), Spot(file))


def _decoder_witness(case: Case, change: Difference) -> Witness | None:
    view = change.view
    if not search.runs(case, view):
        return None
    tried = [*texts.PROBES, *islice(texts.for_steps(change.old, change.new), 3000)]
    from_texts = sweep.steady_encodings(case, view, tried)
    steady = sweep.steady_ids(view, islice(view.old.tokens, _TRIED_IDS))
    sequences = chain(from_texts, batches(steady, 32), ([id, id] for id in steady[:5000]))
    found = search.find(search.decoding(case, view), sequences)
    # Leaving out special tokens brings other ones side by side.
    return found or search.find(search.decoding(case, view, skip_special=True), from_texts)


class Difference(NamedTuple):
    """A part's canonical form on each side of one view."""

    view: View
    old: Json
    new: Json

    @property
    def evidence(self) -> Changed:
        return Changed(self.old, self.new)


def lost_coverage(case: Case, found: Sequence[Draft]) -> Iterator[Draft]:
    """A draft for text that used to come back from encoding and decoding, and no longer does."""
    view = case.own
    # Tokens that only trade IDs spell the same texts as before.
    suspects = reporting(found, (COVERAGE_LOST.folds_into | Cause.ADDITION) & ~Cause.MOVE)
    if not suspects or not view.states("decoder") or not search.runs(case, view):
        return
    old, new = case.engines_of(view)

    lost = search.Question(
        lambda batch: list(zip(_round_trips(old, batch), _round_trips(new, batch), strict=True)),
        lambda text, *_: search.encoding(case, view, text),
        lambda text, before, after: before == text != after,
    )
    newcomers = (each.text for each in view.new.added if each.text in view.tokens.fresh and each.matched)
    if witness := search.find(lost, chain(islice(newcomers, 500), texts.PROBES)):
        text = witness.input
        (back,) = _round_trips(new, [text])
        message = f"{data(text)} used to survive encoding and decoding, and now comes back as {data(back)}."
        yield Draft(
            COVERAGE_LOST,
            message,
            [draft.evidence for draft in suspects],
            Spot(view.new.file),
            witness if witness.old != witness.new else None,
            aside=message,
        )


def _round_trips(engine: Engine, batch: list[str]) -> list[Text]:
    return engine.decode([ids if isinstance(ids, list) else [] for ids in engine.encode(batch)])


def changes_in(case: Case, part: str, describe: Callable[[Contract], object]) -> list[Difference]:
    """The distinct ways in which the views see a part change. `describe` gives the part's canonical form."""
    found: list[Difference] = []
    for view in case.views:
        if view.states(part) and not view.across:
            old, new = describe(view.old), describe(view.new)
            is_new = old != new and all((old, new) != (seen.old, seen.new) for seen in found)
            if is_new and (found or not _rests_on_a_conversion(view, part)):
                found.append(Difference(view, old, new))
    return found


def _rests_on_a_conversion(view: View, part: str) -> bool:
    """Whether the difference depends on how a past release converts another format, of which nothing is known."""
    is_a_setting = part == "framing" or (part == "decoder" and view.old.clean_up != view.new.clean_up)
    return not view.can_run and not view.same_format and not is_a_setting


def shown(found: list[Difference], find: Callable[[Difference], Witness | None]) -> tuple[Difference, Witness | None]:
    """The first difference that has a witness, and that witness. If none has one, the first difference."""
    for change in found:
        if witness := find(change):
            return change, witness
    return found[0], None


def stage_draft(
    case: Case,
    stage: Stage,
    found: list[Difference],
    change: Difference,
    witness: Witness | None,
    rows: tuple[str, ...],
) -> Draft:
    """One draft for all that was `found`, shown by `change`. It points at a setting or class that caused it."""
    switches = sorted(key for key in case.new.shown_settings if not key.endswith("_token"))
    causes = case.changed_settings(dict.fromkeys((*stage.settings, *switches))) if change.view.new.reader else []
    by_class = change.view.new.reader and case.old.tokenizer_class != case.new.tokenizer_class
    spot = Spot(change.view.new.file, stage.keys if change.view.new.format.startswith("tokenizer.json") else ())
    if causes or by_class:
        spot = case.setting_spot(causes[0][0] if causes else "tokenizer_class")
    is_unproven = witness is None and change.view.can_run
    only = f"Only {change.view.new.reader_name} obeys this change. " if not change.view.can_run else ""
    return Draft(
        stage.rule,
        only + (stage.without_witness if is_unproven else stage.message),
        [each.evidence for each in found],
        spot,
        witness,
        changes(causes) or rows,
        unproven=is_unproven,
        caused_by=Cause.CLASS if by_class and not causes else Cause.NONE,
    )


def step_changes(old: list[Step], new: list[Step]) -> tuple[str, ...]:
    """The steps that went and came, as a diff."""
    lines = [
        f"{sign} {_step(step)}"
        for sign, ours, theirs in (("-", old, new), ("+", new, old))
        for step in ours
        if step not in theirs
    ]
    return tuple(lines[:6]) or tuple(
        f"{sign} {', '.join(step['type'] for step in steps)}" for sign, steps in (("-", old), ("+", new))
    )


def _step(step: Step) -> str:
    fields = {key: "…" if key == "precompiled_charsmap" else value for key, value in step.items() if key != "type"}
    return f"{data(step['type'])[1:-1]} {data(fields) if fields else ''}".rstrip()


def with_only_stage(view: View, stage: str) -> Contract | None:
    """The old side with this one stage of the new. None if nothing else changed, or if the two cannot be mixed."""
    if not can_mix(view) or (changed_parts(view) == {stage} and not view.tokens):
        return None
    return with_stages_of(view.old, view.new, [stage])


def can_mix(view: View) -> bool:
    return not view.across and (view.old.stages.get("version") == "2.0") == (view.new.stages.get("version") == "2.0")


def changed_parts(view: View) -> set[str]:
    old, new = view.old, view.new
    differs = {
        "normalizer": pipeline.normalizer(old) != pipeline.normalizer(new),
        "pre_tokenizer": pipeline.pre_tokenizer(old) != pipeline.pre_tokenizer(new),
        "options": effective_options(old) != effective_options(new),
        "model": not view.same_merges or old.scores != new.scores,
    }
    return {part for part, changed in differs.items() if changed}
