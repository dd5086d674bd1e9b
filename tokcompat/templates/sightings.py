"""Tries a template on the samples, and notes what each of its prompts shows to be wrong."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum

from tokcompat.core.phrasing import quoted, shorten
from tokcompat.runtimes.case import CUTTING_PARTS
from tokcompat.runtimes.rewrites import in_parts
from tokcompat.templates import prompts
from tokcompat.templates.conversations import Audience, Conversation, kinds_of
from tokcompat.templates.outcomes import Parsed, Raised, Rendered, common_length
from tokcompat.templates.portability import is_passed_on
from tokcompat.templates.prompts import Sample
from tokcompat.templates.rendering import ChatTemplate

_AROUND = 16


class Symptom(Enum):
    """Each has the id of the rule that reports it."""

    FAILS = "template-fails"
    NO_PREFIX = "prompt-prefix-broken"
    DROPS = "prompt-drops-content"
    REPEATS = "prompt-repeats-content"
    NOT_JSON = "call-not-json"
    WRONG_MASK = "loss-mask-wrong"
    LEAKS = "prompt-leaks-repr"
    LEFT_OPEN = "markers-unbalanced"


@dataclass(frozen=True)
class Sighting:
    """What one sample shows to be wrong."""

    symptom: Symptom
    sample: Sample
    # What is dropped, leaked or left open, which prompt is no prefix, or the error's message.
    subject: str
    # Where the prompt shows it, or else the text that the prompt lacks, or the line that raised.
    offset: int | None = None
    lost: str = ""
    line: int | None = None
    # For a broken prefix, the conversation one turn earlier.
    earlier: Conversation | None = None
    # Some formats do this by design, so it is a defect only where the template did better before.
    is_usual: bool = False
    # For a broken prefix, a sentence on where the two texts part.
    words: str = ""

    @property
    def request(self) -> str:
        return repr(self.sample.conversation)


def samples_for(
    template: ChatTemplate,
    parsed: Parsed,
    variables: Sequence[str],
    audience: Audience,
    more: Sequence[Conversation] = (),
) -> list[Sample]:
    """The samples as they would reach this template."""
    tried = prompts.samples(variables, audience, more)
    # Servers wrap a text in a list for a template that has no branch for a text, and cannot print one.
    takes_only_parts = (parsed.loops_over_parts or "text" in parsed.fields) and not re.search(
        r"\bis (not )?string\b", template.template.text
    )
    if takes_only_parts and any(map(_loses_text, sightings(template, tried[:1], ()))):
        wrapped = [
            replace(each, conversation=in_parts(each.conversation), is_wrapped=each.kind != "content-parts")
            for each in tried
        ]
        tried = tried if any(map(_loses_text, sightings(template, wrapped[:1], ()))) else wrapped
    if template.bundle.rendered_by and template.bundle.rendered_by.traits.rewrites_requests:
        tried = [each for each in tried if is_passed_on(each.conversation)]
    return tried


def _loses_text(seen: Sighting) -> bool:
    return seen.symptom in (Symptom.FAILS, Symptom.DROPS)


def sightings(template: ChatTemplate, tried: Sequence[Sample], literals: Sequence[str]) -> Iterator[Sighting]:
    needed = {repr(each): each for sample in tried for each in prompts.turns(sample.conversation)}
    needed |= {repr(sample.conversation): sample.conversation for sample in tried}
    rendered = dict(zip(needed, template.render(list(needed.values())), strict=True))
    end, starts = template.bundle.template_variables.get("eos_token"), _prefix_test(template, rendered.values())
    for sample in tried:
        conversation, prompt = sample.conversation, rendered[repr(sample.conversation)]
        if isinstance(prompt, Raised):
            yield from () if prompt.refused else [Sighting(Symptom.FAILS, sample, prompt.message, line=prompt.line)]
            continue
        has_call = any("tool_calls" in each for each in conversation["messages"])
        for name, text in prompts.dropped(conversation, prompt):
            is_needed = text in prompts.MESSAGES or (text == prompts.CALLED and has_call)
            yield Sighting(Symptom.DROPS, sample, name, lost=text, is_usual=not is_needed)
        yield from (Sighting(Symptom.REPEATS, sample, *each) for each in prompts.repeated(conversation, prompt))
        if sample.kind == "tool-call" and (fault := prompts.malformed_call(prompt)):
            yield Sighting(Symptom.NOT_JSON, sample, *fault)
        yield from (Sighting(Symptom.LEAKS, sample, *each) for each in prompts.leaked(prompt, literals))
        # A prompt for generation ends inside the turn that it opens.
        if not conversation.get("add_generation_prompt"):
            unclosed = prompts.unclosed_markers(prompt, literals, end)
            yield from (Sighting(Symptom.LEFT_OPEN, sample, *each) for each in unclosed)
        for subject, earlier, later in prompts.extensions(conversation):
            before, after = rendered[repr(earlier)], rendered[repr(later)]
            if isinstance(before, Raised) and not before.refused:
                yield Sighting(Symptom.FAILS, replace(sample, conversation=earlier), before.message, line=before.line)
            elif isinstance(before, str) and isinstance(after, str) and not starts(before, after):
                unwrapped = [
                    kind
                    for kind in kinds_of({**later, "add_generation_prompt": False})
                    if not (sample.is_wrapped and kind == "content-parts")
                ]
                grown = replace(sample, kind=(unwrapped or ["plain"])[-1], conversation=later)
                is_usual = subject != "answer" or starts(*map(prompts.without_reasoning, (before, after)))
                offset = min(common_length(before, after), len(before) - 1)
                seen = Sighting(Symptom.NO_PREFIX, grown, subject, offset, earlier=earlier, is_usual=is_usual)
                yield replace(seen, words=_parting(before, after))


def _parting(prompt: str, answered: str) -> str:
    at = common_length(prompt, answered)
    if at == len(prompt):
        return (
            f"The prompt ends in {quoted(prompt[-_AROUND:])}, which joins the answer's start in one token in training."
        )
    # From the marker that opens the turn, if that is near.
    start = opening if (opening := prompt.rfind("<", 0, at)) >= max(at - 2 * _AROUND, 0) else max(at - _AROUND, 0)
    ours, theirs = (quoted(shorten(text[start:], at - start + _AROUND)) for text in (prompt, answered))
    return f"At inference the model reads {ours}, but in training {theirs}."


def _prefix_test(template: ChatTemplate, outputs: Iterable[Rendered]) -> Callable[[str, str], bool]:
    """A test of whether one prompt starts another. It compares IDs, where they are known."""
    contract = template.bundle.effective
    texts = list(
        {each for text in outputs if isinstance(text, str) for each in (text, prompts.without_reasoning(text))}
    )
    has_ids = contract.ids and (contract.shows_unstated or contract.unknown.isdisjoint({"added", *CUTTING_PARTS}))
    ids = dict(zip(texts, template.encode(texts), strict=True)) if has_ids and texts else {}

    def starts(before: str, after: str) -> bool:
        old, new = ids.get(before), ids.get(after)
        return new[: len(old)] == old if isinstance(old, list) and isinstance(new, list) else after.startswith(before)

    return starts


def in_the_mask(template: ChatTemplate, tried: Sequence[Sample], stops: Sequence[str]) -> Iterator[Sighting]:
    for sample, trace in zip(tried, template.trace([each.conversation for each in tried]), strict=True):
        if trace and isinstance(trace.rendered, str):
            faults = prompts.mask_faults(sample.conversation, trace.rendered, trace.marked_spans(), stops)
            yield from (Sighting(Symptom.WRONG_MASK, sample, *fault) for fault in faults)


def garbles(seen: Sighting) -> bool:
    """Whether the prompt lacks a message, call or result, or has a list of parts as Python prints it."""
    has_parts = "content-parts" in kinds_of(seen.sample.conversation)
    return seen.lost in prompts.MESSAGES or (seen.symptom is Symptom.LEAKS and has_parts)
