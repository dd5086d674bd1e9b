"""Flaws in the prompts that a chat template renders."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from difflib import get_close_matches
from typing import cast

from tokcompat.core.contract import Bundle
from tokcompat.core.findings import Hunk, Witness
from tokcompat.core.fingerprints import Evidence, KeyChanged
from tokcompat.core.json_types import JsonObject
from tokcompat.core.options import Options
from tokcompat.core.phrasing import counted, in_words
from tokcompat.core.verdict import Verdict
from tokcompat.formats.side_files import PROCESSOR_TEMPLATE
from tokcompat.rules.roles import stop_tokens
from tokcompat.rules.rule import OR_DECLARE, SAMPLES, Cause, Draft, Flaw, Rule, data, grouped, new_flaws
from tokcompat.runtimes.case import Case
from tokcompat.runtimes.pool import Pool
from tokcompat.templates.conversations import (
    ASSISTANT,
    KINDS,
    SERVED,
    SYSTEM,
    USER,
    WELL_FORMED,
    Audience,
    Realism,
    kinds_of,
)
from tokcompat.templates.difference import TemplateDifference, TemplatePair
from tokcompat.templates.outcomes import Divergence, KindOutcome, Parsed, Raised, common_length, prompt_hunks
from tokcompat.templates.portability import lacking_construct
from tokcompat.templates.prompts import Sample, is_claimed, without_reasoning
from tokcompat.templates.rendering import ChatTemplate, read_template
from tokcompat.templates.sightings import Sighting, Symptom, garbles, in_the_mask, samples_for, sightings
from tokcompat.templates.witnesses import chat_witness, with_tokens, witnesses

TEMPLATE_FAILS = Rule(
    "template-fails",
    Verdict.INCOMPATIBLE,
    summary="New flaw: a well-formed conversation now raises, other than by raise_exception.",
    why="Every request of that kind gets an error in place of an answer.",
    before="{{ message.content or '' }} renders a tool call whose content is null",
    after=r"{{ message.content + '\n' }} raises a TypeError on it",
    action="Make that line work for this input. To turn such input away on purpose, call raise_exception.",
    defect=True,
)
PROMPT_PREFIX_BROKEN = Rule(
    "prompt-prefix-broken",
    Verdict.CONDITIONALLY_COMPATIBLE,
    summary="New flaw: a prompt is not the start of the text that follows it.",
    why="If the prompt for an answer is not the start of the text that holds the answer, the model is served what it "
    "never saw in training. That is the defect. Where only reasoning or earlier turns differ, a prefix cache misses.",
    before=r"""the prompt ends in "assistant\n", and so does that turn's start in the history""",
    after=r'the prompt ends in "assistant ", with a space',
    action="Make the generation prompt the exact start of an assistant's turn, and write a turn in one way wherever "
    "it stands.",
    defect=True,
    only_restates=True,
)
PROMPT_DROPS_CONTENT = Rule(
    "prompt-drops-content",
    Verdict.CONDITIONALLY_COMPATIBLE,
    summary="New flaw: a message, tool, call or result no longer reaches the prompt.",
    why="The model answers without it, and nothing reports an error.",
    before="the template prints every message",
    after='it skips messages whose role is "system"',
    action="Print it, or turn such input away with raise_exception.",
    defect=True,
)
PROMPT_REPEATS_CONTENT = Rule(
    "prompt-repeats-content",
    Verdict.CONDITIONALLY_COMPATIBLE,
    summary="New flaw: a message, call or result is written twice.",
    why="The model reads a conversation that was never sent, and a model trained on it learns to repeat itself.",
    before="the template prints the system message first, and skips it in its loop",
    after="the loop prints it again",
    action="Print it in one place.",
    defect=True,
)
CALL_NOT_JSON = Rule(
    "call-not-json",
    Verdict.CONDITIONALLY_COMPATIBLE,
    summary="New flaw: a tool call that is written as JSON does not parse.",
    why="The model copies the calls that it sees, and the server's parser then drops them.",
    before='{"name": "f", "arguments": {"a": 1}}',
    after='{"name": "f"}, "arguments": {"a": 1}',
    action="Match the braces and quotes, and pass every value through tojson.",
    defect=True,
)
LOSS_MASK_WRONG = Rule(
    "loss-mask-wrong",
    Verdict.CONDITIONALLY_COMPATIBLE,
    summary="New flaw: the {% generation %} marks cover the user's text, or miss the answer or its stop token.",
    why="Training on the marked text teaches the model to write the user's part, or never to answer or to stop.",
    before="{% generation %}{{ answer }}<|end|>{% endgeneration %}",
    after="{% generation %}{{ answer }}{% endgeneration %}<|end|>",
    action="Put the marks around the assistant's text and the token that ends it, and around nothing else.",
    defect=True,
)
PROMPT_LEAKS_REPR = Rule(
    "prompt-leaks-repr",
    Verdict.CONDITIONALLY_COMPATIBLE,
    summary="New flaw: a value reaches the prompt as Python spells it, such as None or {'a': 1}.",
    why="The model was not trained on that spelling, and engines that are not written in Python print another.",
    before='{{ arguments | tojson }} prints {"a": 1}',
    after="{{ arguments }} prints {'a': 1}",
    action=f"Test the value's type before printing it, or pass it through tojson. {OR_DECLARE}",
)
MARKERS_UNBALANCED = Rule(
    "markers-unbalanced",
    Verdict.CONDITIONALLY_COMPATIBLE,
    summary="New flaw: a turn, thought or call is opened and not closed.",
    why="The model reads what follows as part of it, and a model trained on it does not learn to stop.",
    before=r'''a tool's result is "<|start|>tool\n42<|end|>"''',
    after=r'it is "<|start|>tool\n42"',
    action=f"Write the closing marker in every branch, and check its spelling. {OR_DECLARE}",
)
RULES = (
    TEMPLATE_FAILS,
    PROMPT_PREFIX_BROKEN,
    PROMPT_DROPS_CONTENT,
    PROMPT_REPEATS_CONTENT,
    CALL_NOT_JSON,
    LOSS_MASK_WRONG,
    PROMPT_LEAKS_REPR,
    MARKERS_UNBALANCED,
)

# The templates that a request reaches without naming one.
USED_UNASKED = ("default", "tool_use", PROCESSOR_TEMPLATE)
# Every caller passes these, if it has them.
_ALWAYS_GIVEN = (
    "messages",
    "tools",
    "documents",
    "add_generation_prompt",
    "raise_exception",
    "strftime_now",
    "namespace",
)
_HEADER, _NAMES_THE_ASSISTANT = "header", re.compile("(?i)assistant|model")
_IN_GO = "Have the Modelfile's TEMPLATE print each message once."
_PHRASES = {
    PROMPT_DROPS_CONTENT: "leaves out {}",
    PROMPT_REPEATS_CONTENT: "writes {} twice",
    CALL_NOT_JSON: "writes a tool call as JSON that does not parse: {}",
    LOSS_MASK_WRONG: "has a loss mask that {}",
    PROMPT_LEAKS_REPR: "prints {} as Python spells it",
    MARKERS_UNBALANCED: "opens {} without closing it",
}


@dataclass(frozen=True, kw_only=True)
class PromptFlaw(Flaw):
    template: ChatTemplate
    seen: Sighting
    # Whether the template reads every feature of the sample.
    is_claimed: bool


def label(name: str) -> str:
    return "The chat template" if name == "default" else f"The chat template {data(name)}"


def flaws(side: Bundle, pool: Pool) -> Iterator[Flaw]:
    templates = side.templates or {}
    for name, each in templates.items():
        yield from of_template(ChatTemplate(pool, side, each), name, Audience.of(name, templates))


def of_template(template: ChatTemplate, name: str, audience: Audience) -> Iterator[Flaw]:
    """The flaws of one template, on the requests that it was written for."""
    parsed = read_template(template.pool, template.bundle, template.template, {}, strict=False)
    if not parsed:
        yield Flaw(TEMPLATE_FAILS, "", f"{label(name)} does not compile.", template.template.spot, name)
        return
    if (program := template.bundle.rendered_by) and not template.template.text:
        # The program builds the prompts itself, and turns away what it does not support. Ollama runs the user's code.
        asked = [
            Sample(kind, SERVED[kind]) for kind in ("plain", "system", "multi-turn") if program.traits.only_prompts
        ]
        found = _flaws(template, parsed, name, asked)
        yield from (each for each in found if each.rule in (PROMPT_DROPS_CONTENT, PROMPT_REPEATS_CONTENT))
        return
    tried = samples_for(template, parsed, parsed.variables, audience)
    tried = [each for each in tried if is_claimed(each, parsed)]
    found, outputs = _flaws(template, parsed, name, tried), template.render([each.conversation for each in tried])
    if name in USED_UNASKED and not found and all(isinstance(each, Raised) for each in outputs):
        refusal = Sighting(
            Symptom.FAILS, tried[0], cast(Raised, outputs[0]).message, line=cast(Raised, outputs[0]).line
        )
        found = [
            _flaw(TEMPLATE_FAILS, replace(refusal, words="refuses every usual conversation"), template, parsed, name)
        ]
    yield from _without_header(template, parsed, name, audience)
    yield from found


def drafts(side: Bundle, found: Iterable[Flaw]) -> Iterator[Draft]:
    """The drafts for flaws of templates that have no earlier version."""
    for group in grouped(found):
        first, text = group[0], (side.templates or {})[group[0].part].text
        # The waiver of any other flaw outlasts a rewording of the template.
        is_of_text = first.rule is TEMPLATE_FAILS
        evidence = KeyChanged(first.part, None, text if is_of_text else sorted({str(each.identity) for each in group}))
        draft = Draft(first.rule, first.words, evidence, first.spot, may_be_meant=first.may_be_meant)
        if isinstance(first, PromptFlaw):
            line = (_line(first) or _line_about(first.seen, text)) if text else None
            draft = replace(
                draft,
                message=f"{label(first.part)} {_in_words(group)}",
                spot=first.spot._replace(line=line) if first.spot.line and line else first.spot,
                witness=_witness(first, line),
                action=_advice(first.template, first.seen.subject) if is_of_text else None if text else _IN_GO,
            )
            draft = naming_constructs(draft, first.template)
        yield draft


def naming_constructs(draft: Draft, template: ChatTemplate) -> Draft:
    """The draft of a failure in another engine than Jinja, pointing at the construct that the engine lacks."""
    output = draft.witness.new if draft.witness else None
    if not (isinstance(output, dict) and (lacking := lacking_construct(template, output["error"]))):
        return draft
    construct, line = lacking
    words = f"{template.bundle.rendered_by} lacks {construct}, on line {line} of the template."
    spot = draft.spot._replace(line=line) if draft.spot.line else draft.spot
    return replace(draft, samples=(words, *draft.samples), spot=spot, action="Write that line in another way.")


def why_nothing_renders(pair: TemplatePair) -> str:
    (output,) = pair.new.render([pair.audience.sends(KINDS["generation-prompt"][0]) or {}])
    error = output.message if isinstance(output, Raised) else ""
    hint = _advice(pair.new, error) or "If it is written for another engine, name that one as its runtime."
    return f"{label(pair.name)} renders none of the usual conversations: {data(error)}. {hint}"


def of_edit(pair: TemplatePair, found: TemplateDifference, evidence: Evidence) -> Iterator[Draft]:
    """The drafts for the flaws that an edit brings in."""
    standard = [each for each in found.divergences if each.realism is Realism.STANDARD]
    before = pair.before or pair.after
    # Both are judged by the texts of both, so that a closing marker counts though the new one has lost it.
    literals, variables = (*before.literals, *pair.after.literals), (*before.variables, *pair.after.variables)
    judge = pair.old if pair.before else pair.new
    tried = samples_for(judge, before, variables, pair.audience, [each.conversation for each in standard])
    has = _flaws(pair.new, pair.after, pair.name, tried, literals)
    had = _flaws(pair.old, before, pair.name, tried, literals) if has and pair.before else []
    defects = [*_new_defects(pair, had, has), *_cut_short(pair)]
    others = [
        each for each in new_flaws(had, has) if each.rule is not TEMPLATE_FAILS and _was_sound(pair.old, each.seen)
    ]
    fresh = [*defects, *(replace(flaw, may_be_meant=True) for flaw in others)]
    # The search for differences has tried far more conversations than the samples, and shrunk those that fail.
    failing = [each for each in standard if fails_in_earnest(pair, each)]
    if shown := witnesses(pair, failing):
        kinds = dict.fromkeys(kinds_of(each.conversation)[-1] for each in failing)
        message = f"{label(pair.name)} now raises an error on conversations that it rendered ({in_words(kinds)})."
        draft = Draft(TEMPLATE_FAILS, message, evidence, pair.spot(failing[0].line), shown[0], count=len(shown))
        draft = replace(draft, more_witnesses=tuple(shown[1:]), action=_advice(pair.new, str(shown[0].new)))
        yield naming_constructs(draft, pair.new)
    for group in grouped(flaw for flaw in fresh if not (shown and flaw.rule is TEMPLATE_FAILS)):
        first, line = group[0], _line(group[0])
        if pair.has_same_form and first.rule not in (TEMPLATE_FAILS, LOSS_MASK_WRONG):
            # Only a token that the template names has changed, and that has its own finding.
            continue
        is_own = first.seen.earlier or first.rule in (TEMPLATE_FAILS, LOSS_MASK_WRONG)
        witness = _witness(first, line) if is_own else _beside_the_old(pair, first.seen)
        message = f"{label(pair.name)} now {_in_words(group)}"
        cause = Cause.STRAY_MARKER if first.seen.earlier and _parts_inside_a_marker(witness) else Cause.NONE
        draft = Draft(first.rule, message, evidence, pair.spot(line, found.searched.first_change), witness)
        yield replace(draft, caused_by=cause, aside=message, may_be_meant=first.may_be_meant)


def _new_defects(pair: TemplatePair, had: Sequence[PromptFlaw], has: Sequence[PromptFlaw]) -> list[PromptFlaw]:
    """Request by request: where the old template was sound, or where the new one claims the feature."""
    garbled = {flaw.seen.request for flaw in had if garbles(flaw.seen)}
    known = {(flaw.seen.request, flaw.key) for flaw in had if flaw.is_defect}
    crashed = {flaw.seen.request for flaw in had if flaw.rule is TEMPLATE_FAILS and flaw.is_claimed}
    usual = {(flaw.seen.request, flaw.key) for flaw in had}

    def is_lost(flaw: PromptFlaw) -> bool:
        """Whether the old template wrote what the new one drops."""
        if flaw.rule is not PROMPT_DROPS_CONTENT or flaw.seen.request in garbled or not pair.before:
            return False
        is_new = (flaw.seen.request, flaw.key) not in usual
        return is_new and isinstance(pair.old.render([flaw.seen.sample.conversation])[0], str)

    return [
        replace(flaw, may_be_meant=False)
        for flaw in has
        if is_lost(flaw)
        or (flaw.is_defect and (flaw.seen.request, flaw.key) not in known and flaw.seen.request not in crashed)
    ]


def fails_in_earnest(pair: TemplatePair, failure: Divergence) -> bool:
    """A template that only garbled a request, and still makes no claim to it, may as well raise."""
    if (failure.outcome, failure.realism) != (KindOutcome.FAILS, Realism.STANDARD):
        return False
    sample = Sample("", failure.conversation)
    return is_claimed(sample, pair.after) or not any(map(garbles, sightings(pair.old, [sample], ())))


def _flaws(
    template: ChatTemplate, parsed: Parsed, name: str, tried: Sequence[Sample], literals: Sequence[str] = ()
) -> list[PromptFlaw]:
    """The flaws that the samples show, in the order of the rules. `literals` replace its own as its known texts."""
    shown = [*sightings(template, tried, literals or parsed.literals)]
    shown += in_the_mask(template, tried, stop_tokens(template.bundle)) if parsed.mark_lines else ()
    return [
        _flaw(rule, seen, template, parsed, name) for rule in RULES for seen in shown if seen.symptom.value == rule.id
    ]


def _flaw(rule: Rule, seen: Sighting, template: ChatTemplate, parsed: Parsed, name: str) -> PromptFlaw:
    # A renamed marker that is still left open is the flaw that it was, and so is a reworded error.
    subject = "" if rule in (MARKERS_UNBALANCED, TEMPLATE_FAILS, CALL_NOT_JSON) else seen.subject
    claimed = is_claimed(seen.sample, parsed)
    knows_no_system = seen.lost == SYSTEM["content"] and "system" not in map(str.lower, parsed.literals)
    flaw = PromptFlaw(
        rule,
        (subject, seen.sample.kind, seen.sample.thinks),
        "",
        template.template.spot,
        name,
        may_be_meant=seen.is_usual or knows_no_system or not claimed or name not in USED_UNASKED,
        template=template,
        seen=seen,
        is_claimed=claimed,
    )
    return replace(flaw, words=f"{label(name)} {_in_words([flaw])}")


def _prompt_and_turn(template: ChatTemplate, audience: Audience) -> tuple[Sample, str, str]:
    """The prompt for a first answer, and the text that holds that answer. Each is empty if it does not render."""
    asking, answered = (audience.sends(KINDS[kind][0]) or {} for kind in ("generation-prompt", "plain"))
    prompt, turn = (each if isinstance(each, str) else "" for each in template.render([asking, answered]))
    return Sample("generation-prompt", asking), prompt, turn


def _lacking(sample: Sample, header: str) -> Sighting:
    words = f"The prompt lacks {data(header)}, which training puts before every answer."
    return Sighting(Symptom.NO_PREFIX, sample, _HEADER, words=words)


def _cut_short(pair: TemplatePair) -> Iterator[PromptFlaw]:
    """A shorter generation prompt is still the start of an answer's turn, but leaves the model to write the rest."""
    (sample, old, turn), (_, new, same_turn) = (_prompt_and_turn(side, pair.audience) for side in (pair.old, pair.new))
    is_shorter = new and turn == same_turn and turn.startswith(old) and old.startswith(new)
    if is_shorter and without_reasoning(old[len(new) :]).strip(" "):
        yield _flaw(PROMPT_PREFIX_BROKEN, _lacking(sample, old[len(new) :]), pair.new, pair.after, pair.name)


def _without_header(template: ChatTemplate, parsed: Parsed, name: str, audience: Audience) -> Iterator[PromptFlaw]:
    """A template that is only for training may have no generation prompt. One that misspells its switch meant to."""
    sample, prompt, turn = _prompt_and_turn(template, audience)
    header = turn[len(prompt) :].rpartition(ASSISTANT["content"])[0] if prompt and turn.startswith(prompt) else ""
    if _NAMES_THE_ASSISTANT.search(header) and not _NAMES_THE_ASSISTANT.search(prompt.partition(USER["content"])[2]):
        is_meant = not get_close_matches("add_generation_prompt", parsed.variables, cutoff=0.8)
        yield _flaw(PROMPT_PREFIX_BROKEN, replace(_lacking(sample, header), is_usual=is_meant), template, parsed, name)


def _in_words(group: Sequence[Flaw]) -> str:
    """What follows "The chat template", for flaws of one rule. Defects are named without the rest."""
    seen = [each.seen for each in group if isinstance(each, PromptFlaw) and each.may_be_meant == group[0].may_be_meant]
    kinds = in_words(kind for kind in KINDS if any(each.sample.kind == kind for each in seen))
    rule, subjects = group[0].rule, list(dict.fromkeys(each.subject for each in seen))
    if rule is TEMPLATE_FAILS:
        return f"{seen[0].words or f'raises an error on some conversations ({kinds})'}: {data(subjects[0])}."
    if rule is PROMPT_PREFIX_BROKEN and group[0].may_be_meant and subjects[0] != _HEADER:
        return f"rewrites a turn once more text follows it, so a prefix cache misses ({kinds})."
    if rule is PROMPT_PREFIX_BROKEN:
        return f"starts an answer one way at inference and another in training ({kinds}). {seen[0].words}"
    subjects = (
        list(map(data, subjects)) if rule is MARKERS_UNBALANCED else subjects[:1] if rule is CALL_NOT_JSON else subjects
    )
    return f"{_PHRASES[rule].format(in_words(subjects[:3] + ['more'] * (len(subjects) > 3)))} ({kinds})."


def _advice(template: ChatTemplate, error: str) -> str | None:
    """For an error that comes from another engine's syntax, or from a variable that no request holds."""
    if re.search("is unsafe|non-namespace object", error):
        return "transformers lets no template change a list or a message. If it is for llama.cpp, name that runtime."
    parsed = read_template(template.pool, template.bundle, template.template, {}, strict=False)
    given = {*_ALWAYS_GIVEN, *template.bundle.template_variables, *template.pool.variables_of(template.bundle)}
    unset = [name for name in (parsed.variables if parsed else ()) if name not in given]
    is_doubt = "ndefined" in error or all(isinstance(each, Raised) for each in template.render(WELL_FORMED))
    named = [name for name in unset if re.search(rf"\b{name}\b", error)] or (unset if is_doubt else [])
    if not named:
        return None
    return (
        f"It reads {in_words(f'`{name}`' for name in named[:SAMPLES])}, which no request holds. If your server passes "
        f"that, say so with `variables` in the manifest, or with --var {named[0]}=JSON. Otherwise give it a default."
    )


def _line(flaw: PromptFlaw) -> int | None:
    """The line that raised, or that wrote the text which shows the flaw. Finding the latter takes a rendering."""
    if flaw.seen.offset is None:
        return flaw.seen.line
    (trace,) = flaw.template.trace([flaw.seen.earlier or flaw.seen.sample.conversation])
    writer = trace.writer_at(flaw.seen.offset) if trace else None
    return writer.line if writer else None


def _line_about(seen: Sighting, template: str) -> int:
    """No line writes a text that is dropped, so this is the first that names its role or its field."""
    holder: JsonObject = next((each for each in seen.sample.conversation["messages"] if seen.lost in str(each)), {})
    words = ["tool_calls"] * ("tool_calls" in holder) + [f"""['"]{holder.get("role")}['"]""", r"\bmessages\b"]
    match = next(filter(None, (re.search(word, template) for word in words)), None)
    return template.count("\n", 0, match.start() if match else 0) + 1


def _was_sound(old: ChatTemplate, seen: Sighting) -> bool:
    """A conversation that crashed the old template was no better off. A refusal was sound, but gave no prefix."""
    outputs = old.render([seen.sample.conversation, *filter(None, [seen.earlier])])
    return all(isinstance(each, str) or (each.refused and not seen.earlier) for each in outputs)


def _parts_inside_a_marker(witness: Witness) -> bool:
    """Whether the two prompts first differ within a marker, as they do when one misspells it."""
    return re.search(r"<[|｜][^\s<>]*$", witness.old[: common_length(witness.old, witness.new)]) is not None


def _witness(flaw: PromptFlaw, line: int | None) -> Witness:
    """The flawed template's own prompt, and for a prefix the earlier one too. Today's date makes it replay."""
    template, seen, conversation = flaw.template, flaw.seen, flaw.seen.sample.conversation
    before, after = template.render([seen.earlier or conversation, conversation], datetime.now())
    alone = Case(template.bundle, template.bundle, Options(), template.pool)
    witness = chat_witness(alone, flaw.part, conversation, before if seen.earlier else None, after)
    cause, labels = f"See line {line} of the template." if line else None, ("", "prompt")
    if seen.offset is None or not isinstance(after, str):
        return replace(witness, labels=labels, cause=cause)
    passage = Hunk(0, 0, seen.offset, seen.offset)
    if seen.earlier:
        first, labels = counted(len(seen.earlier["messages"]), "message"), ("earlier", "later")
        asking = " and add_generation_prompt" * seen.earlier["add_generation_prompt"]
        cause = f"The earlier prompt, for {first}{asking}, is not the start of the later text. {cause or ''}"
        passage = Hunk(seen.offset, len(str(before)), seen.offset, min(len(after), len(str(before))))
    witness = replace(witness, labels=labels, cause=cause and cause.strip(), passages=(passage,))
    # Where the texts agree, only their tokens show the difference.
    return with_tokens(template, template, witness) if seen.earlier and after.startswith(str(before)) else witness


def _beside_the_old(pair: TemplatePair, seen: Sighting) -> Witness:
    """Both prompts, with the passage where the dropped text used to be, or else the first from the flaw's place on."""
    now = datetime.now()
    (before,), (after,) = (side.render([seen.sample.conversation], now) for side in (pair.old, pair.new))
    witness = chat_witness(pair.case, pair.name, seen.sample.conversation, before, after)
    if not (isinstance(before, str) and isinstance(after, str) and (hunks := prompt_hunks(before, after))):
        return witness
    if seen.offset is None:
        later = [hunk for hunk in hunks if hunk.old_end > before.find(seen.lost)]
    else:
        later = [hunk for hunk in hunks if hunk.new_end > seen.offset]
    return with_tokens(pair.old, pair.new, replace(witness, passages=(later[0] if later else hunks[-1],)))
