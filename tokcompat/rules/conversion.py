"""Whether a tokenizer still gives the same outputs in another format, or under another release of its runtime.

A conversion spells every part anew, and a real program keeps some parts in its code. So these rules run both sides.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from tokcompat.core.contract import Bundle, Contract, Spot
from tokcompat.core.findings import Witness
from tokcompat.core.fingerprints import Changed, whole
from tokcompat.core.json_types import Json, JsonObject
from tokcompat.core.phrasing import counted
from tokcompat.core.verdict import Verdict
from tokcompat.formats import ranks
from tokcompat.formats.canonical import pipeline
from tokcompat.formats.canonical.model_options import effective_options
from tokcompat.formats.canonical.pipeline import Step
from tokcompat.rules import model, prompt_flaws
from tokcompat.rules.framing import FRAMING_CHANGED
from tokcompat.rules.prompt_flaws import TEMPLATE_FAILS, naming_constructs
from tokcompat.rules.rule import Cause, Draft, Rule, Swept, changes, data, new_flaws, reporting
from tokcompat.rules.stages import DECODER_CHANGED, step_changes
from tokcompat.rules.templates import CHAT_TEMPLATE_CHANGED
from tokcompat.rules.vocabulary import is_retrained
from tokcompat.runtimes.case import Case, View, lone_pattern
from tokcompat.templates import portability
from tokcompat.templates.outcomes import Raised
from tokcompat.templates.rendering import ChatTemplate
from tokcompat.templates.witnesses import chat_witness
from tokcompat.witness import search, sweep, texts

CONVERSION_DIFFERS = Rule(
    "conversion-differs",
    Verdict.INCOMPATIBLE,
    summary="A conversion to another format cuts text differently.",
    why="Converters fill in defaults and drop what the new format cannot say, and nothing reports it.",
    before='tokenizer.model cuts "2024" into 202, 4',
    after='the tokenizer.json made from it cuts "2024" into 20, 24',
    action="Fix the conversion until the input shown gives the same IDs, or declare it (tokcompat bump).",
    reports=Cause.CONVERSION,
)
ENCODING_CHANGED = Rule(
    "encoding-changed",
    Verdict.INCOMPATIBLE,
    summary="The runtime gives a text other IDs, for a reason that lies in its own code.",
    why="The model gets sequences of IDs that it never saw in training.",
    before='the old release encodes " a" as ▁, ▁a',
    after="the new release, with the same files, encodes it as ▁a",
    action="Undo the change, or fine-tune with it and declare it (tokcompat bump).",
    reports=Cause.CONVERSION,
)
LOAD_FAILS = Rule(
    "load-fails",
    Verdict.INCOMPATIBLE,
    summary="The new runtime cannot load the files.",
    why="Nothing can be trained or served with this tokenizer under that runtime.",
    before="transformers 5 loads a config whose extra_special_tokens is a list",
    after="transformers 4 raises an error on the same config",
    action="Keep the old runtime, or save the files again so that the new one loads them.",
)

_PIPELINE = Cause.NORMALIZER | Cause.PRE_TOKENIZER | Cause.MODEL | Cause.DECODER | Cause.FLAGS


class _Pipeline(NamedTuple):
    format: str
    normalizer: list[Step]
    pre_tokenizer: list[Step]
    options: JsonObject


def across_formats(case: Case, found: Sequence[Draft]) -> Iterator[Draft | Swept]:
    """Sweeps the two sides under builtin, unless `found` shows already that they cut text differently."""
    view = case.own
    is_shown = any(draft.witness or not view.across for draft in reporting(found, Cause.CUTTING | Cause.FLAGS))
    if is_retrained(view) or view.shows_unstated or not sweep.can_sweep(view) or is_shown:
        return
    if view.same_format:
        # The canonical forms are equal, so this should find nothing. If it does, the library is right.
        if witness := search.find_cut(case, view, texts.PROBES):
            message = "The library cuts text differently, though no single part of the file accounts for it."
            yield replace(_converted(view, message, witness), rule=model.MODEL_CHANGED)
        return
    case.progress("Sweeping both formats with the same texts")
    swept = Counter[str]()
    if witness := search.find_cut(case, view, _counting(sweep.for_formats(case, view), swept, "text")):
        message = f"The {view.new.format} cuts text differently from the {view.old.format}."
        yield replace(_converted(view, message, witness), samples=_likely_causes(view))
    elif draft := _merged_otherwise_by_the_class(case):
        yield draft
    else:
        yield from filter(None, [_patterns_apart(case, view) or _decoded_otherwise(case, view)])
        what = "the built-in probes and the vocabulary's tokens"
        if view.across:
            what = "the built-in probes, the vocabulary's tokens, short mixed strings and every character"
        yield Swept(f"{counted(swept['text'], 'text')} got the same IDs from both formats: {what}.")


def across_programs(case: Case, found: Sequence[Draft]) -> Iterator[Draft | Swept]:
    """Sweeps the two sides under their real programs, for each kind of output that `found` has no witness for."""
    view = case.resolved or case.own
    if not (view.shows_unstated or case.old.runtime or case.new.runtime):
        return
    case.progress("Sweeping both sides with the same inputs")
    swept = Counter[str]()
    is_same_input = view.same_program and _read_for_text(case.old) == _read_for_text(case.new)
    drafts = list(_of_text(case, view, found, swept)) if view.shows_unstated and not is_same_input else []
    if not any(draft.witness and draft.witness.kind == "chat" for draft in found):
        drafts += islice(chain(_of_prompts(case, swept), _of_modelfiles(case)), 1)
    if drafts and portability.only_prompts(case) and not any(each.text for each in (case.new.templates or {}).values()):
        had, has = (prompt_flaws.flaws(side, case.pool) for side in (case.old, case.new))
        drafts += prompt_flaws.drafts(case.new, (each for each in new_flaws(had, has) if each.is_defect))
    yield from drafts
    if swept and not any(draft.witness for draft in (*found, *drafts)):
        inputs = " and ".join(counted(count, noun) for noun, count in swept.items())
        programs = " and ".join(dict.fromkeys(side.runtime_name for side in (case.old, case.new)))
        yield Swept(f"{inputs} gave the same output on both sides, in {programs}.")


def left_to_the_sweep(case: Case, draft: Draft) -> bool:
    """Whether to drop an unproven draft of a stage, because the stage may only be spelled in another way by another
    format or release, or be hidden in a program's code. `across_programs` then tries the outputs."""
    view = case.own
    if not (case.has_one_reader and draft.unproven):
        return False
    if not view.same_format:
        return bool(draft.rule.reports & (_PIPELINE | Cause.MERGES))
    if not draft.rule.reports & _PIPELINE:
        return False
    is_respelled = not view.same_program and _as_stated(case.old.own) == _as_stated(case.new.own)
    return is_respelled or not view.states("pre_tokenizer")


def rendering(case: Case, name: str, now: datetime) -> search.Question:
    """Asks the templates of this name for prompts. A conversation that the old side refuses is no disagreement."""
    return search.Question(
        partial(portability.prompts, case, name, now),
        partial(chat_witness, case, name),
        lambda _, old, new: isinstance(old, str) and old != new,
        portability.fails_alike,
        shrinks=False,
        first_batch=search.LARGEST_BATCH,
    )


def _counting(inputs: Iterable[Json], swept: Counter[str], noun: str) -> Iterator[Json]:
    for each in inputs:
        swept[noun] += 1
        yield each


def _merged_otherwise_by_the_class(case: Case) -> Draft | None:
    """transformers 5 orders a SentencePiece model's merges by ID, where sentencepiece and release 4 go by score."""
    view = case.resolved
    if view is None or "ScoredBPE" not in (case.own.old.algorithm, case.own.new.algorithm) or view.across:
        return None
    diff = model.merge_diff(view)
    witness = search.find_cut(case, view, model.merge_suspects(view, diff)) if diff else None
    message = (
        "The two files agree, but not as transformers 5 reads them: it orders a SentencePiece model's merges by ID, "
        "not by score."
    )
    action = "Save the tokenizer with the transformers that the model was trained with, or declare it (tokcompat bump)."
    return replace(_converted(view, message, witness), action=action) if witness else None


def _patterns_apart(case: Case, view: View) -> Draft | None:
    """tokenizers 1.0 takes some patterns for well-known ones that they only resemble, so tiktoken tries both too."""
    ranked = next((side for side in (view.old, view.new) if side.library.has_one_pattern), None)
    old, new = lone_pattern(view.old), lone_pattern(view.new)
    if ranked is None or old is None or new is None or old == new:
        return None
    apart = View(*(ranked.edited(stages=ranks.stages(pattern)) for pattern in (old, new)))
    witness = search.find_cut(case, apart, filter(sweep.comparable(view), chain(texts.PROBES, texts.short_strings())))
    if witness is None:
        return None
    message = f"The two patterns cut {data(witness.input)} differently in tiktoken, though not in this tokenizers."
    return replace(_converted(view, message, None, "pre_tokenizer"), samples=_likely_causes(view), unproven=True)


def _decoded_otherwise(case: Case, view: View) -> Draft | None:
    """Text that both formats encode alike should come back alike, unless one of them has no decoder to speak of."""
    if not (view.across and view.states("decoder")) or view.tokens:
        return None
    unknown = {side.ids.get(side.options.get("unk_token") or "") for side in (view.old, view.new)}
    tried = [text for text in filter(sweep.comparable(view), texts.PROBES) if text == text.strip()]
    sequences = filter(unknown.isdisjoint, sweep.steady_encodings(case, view, tried))
    witness = search.find(replace(search.decoding(case, view), shrinks=False), sequences)
    message = f"The {view.new.format} decodes the same IDs to other text."
    evidence = Changed(pipeline.decoder(view.old), pipeline.decoder(view.new))
    return Draft(DECODER_CHANGED, message, evidence, Spot(view.new.file, ("decoder",)), witness) if witness else None


def _likely_causes(view: View) -> tuple[str, ...]:
    fallback = [bool(side.options.get("byte_fallback")) for side in (view.old, view.new)]
    if fallback[0] != fallback[1]:
        return changes([("byte_fallback", fallback[0], fallback[1])])
    old, new = pipeline.cutting(view.old), pipeline.cutting(view.new)
    return step_changes(old, new) if old != new else ()


def _converted(view: View, message: str, witness: Witness | None, *keys: str) -> Draft:
    evidence = [
        _Pipeline(side.format, pipeline.normalizer(side), pipeline.pre_tokenizer(side), effective_options(side))
        for side in (view.old, view.new)
    ]
    return Draft(CONVERSION_DIFFERS, message, evidence, Spot(view.new.file, keys), witness)


def _of_text(case: Case, view: View, found: Sequence[Draft], swept: Counter[str]) -> Iterator[Draft]:
    shown = [draft for draft in found if draft.witness]
    if reporting(shown, Cause.CUTTING | Cause.RETRAINING):
        return
    tried = sweep.for_programs(case, view)
    # Flags have their own finding, and libraries of two kinds differ by design around special tokens.
    if reporting(shown, Cause.FLAGS) or view.old.library != view.new.library:
        tried = filter(sweep.comparable(view), tried)
    question = search.cutting(case, view)
    if view.tokens.fresh:
        # The new tokens account for a text that the old side refused.
        cuts = question.differ
        question = replace(question, differ=lambda text, old, new: isinstance(old, list) and cuts(text, old, new))
    if witness := search.find(question, _counting(tried, swept, "text")):
        yield _observed(case, ENCODING_CHANGED, "The same text gets other IDs.", witness)
    elif not reporting(found, Cause.ROLE):
        if all(draft.rule is not FRAMING_CHANGED for draft in shown) and (witness := sweep.framing(case, view)):
            yield _observed(case, FRAMING_CHANGED, "Other tokens are put around the text.", witness)
        if not reporting(shown, Cause.DECODER | Cause.FLAGS) and (witness := sweep.decoding(case, view)):
            yield _observed(case, DECODER_CHANGED, "The same IDs decode to other text.", witness)


def _of_prompts(case: Case, swept: Counter[str]) -> Iterator[Draft]:
    """A draft for each template that a real program renders differently."""
    old, new = case.old.templates or {}, case.new.templates or {}
    for name in sorted(old.keys() & new.keys()) if case.old.rendered_by or case.new.rendered_by else ():
        tried = _counting(portability.for_programs(case), swept, "conversation")
        # Today's date, since llama.cpp takes no other.
        question = rendering(case, name, datetime.now())
        if portability.only_prompts(case):
            question = replace(question, differ=portability.is_mismatch)
        found = search.disagreements(question, tried)
        # A failure comes before another prompt.
        if witness := min(found, key=lambda each: isinstance(each.new, str), default=None):
            effect = "can no longer be rendered" if isinstance(witness.new, dict) else "is rendered as another prompt"
            rule = TEMPLATE_FAILS if _crashes(case, witness) else CHAT_TEMPLATE_CHANGED
            draft = _observed(case, rule, f"The same conversation {effect}.", witness)
            yield naming_constructs(replace(draft, spot=new[name].spot), ChatTemplate(case.pool, case.new, new[name]))


def _of_modelfiles(case: Case) -> Iterator[Draft]:
    """A few requests prove nothing of a Go template, so an edit that none of them shows is unproven."""
    old, new = (side.opaque.get(side.source.only or "") for side in (case.old, case.new))
    if old and new and old != new and case.new.templates:
        message = "The Modelfile's template or messages changed, and no conversation was found that shows it."
        evidence = Changed(old.decode(), new.decode())
        yield Draft(CHAT_TEMPLATE_CHANGED, message, evidence, case.new.templates["default"].spot, unproven=True)


def _crashes(case: Case, witness: Witness) -> bool:
    """Whether the new template raises other than on purpose. A program that builds prompts in code only refuses."""
    template = (case.new.templates or {}).get(str(dict(witness.options).get("chat_template", "default")))
    if not (template and template.text and isinstance(witness.new, dict)):
        return False
    (output,) = ChatTemplate(case.pool, case.new, template).render([witness.input])
    return isinstance(output, Raised) and not output.refused


def _observed(case: Case, rule: Rule, message: str, witness: Witness) -> Draft:
    causes = case.changed_settings(sorted(case.new.shown_settings))
    spot = case.setting_spot(causes[0][0]) if causes else Spot(case.new.effective.file)
    return Draft(rule, message, Changed(whole(case.old), whole(case.new)), spot, witness, changes(causes), apart=True)


def _read_for_text(bundle: Bundle) -> Json:
    """All that a program reads to encode and decode, which leaves out the chat template."""
    own = bundle.own
    configs = {name: {**keys, "chat_template": None} for name, keys in bundle.side_files.items()}
    return own.file, whole(bundle).digests, own.extras, own.metadata, own.scores, _as_stated(own), configs


def _as_stated(contract: Contract) -> Json:
    return contract.stages, contract.options, [each.unplaced() for each in contract.added]
