"""Flaws in the prompts that a chat template renders."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from tokcompat.core.contract import Bundle
from tokcompat.core.findings import Hunk, Witness
from tokcompat.core.fingerprints import Evidence, KeyChanged
from tokcompat.core.phrasing import counted, in_words
from tokcompat.core.verdict import Verdict
from tokcompat.formats.side_files import PROCESSOR_TEMPLATE
from tokcompat.rules.rule import Cause, Draft, Flaw, Rule, data, grouped, new_flaws
from tokcompat.runtimes.pool import Pool
from tokcompat.templates import prompts
from tokcompat.templates.conversations import KINDS, Audience, Conversation, Realism, kinds_of
from tokcompat.templates.difference import TemplateDifference, TemplatePair
from tokcompat.templates.outcomes import KindOutcome, Raised, common_length, prompt_hunks
from tokcompat.templates.prompts import Sample
from tokcompat.templates.rendering import ChatTemplate, read_template
from tokcompat.templates.witnesses import chat_witness, with_tokens, witnesses

_OR_DECLARE = "If it is meant, declare it (tokcompat bump)."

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
    summary="New flaw: a prompt is no longer a prefix of the next turn's.",
    why="A prefix cache misses from that point on, and multi-turn training sees other text than the model was served.",
    before=r"""the prompt ends in "assistant\n", and so does that turn's start in the history""",
    after=r'the prompt ends in "assistant\n<think>", which the history leaves out',
    action=f"Render a turn the same way whether or not it is the last. {_OR_DECLARE}",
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
PROMPT_LEAKS_REPR = Rule(
    "prompt-leaks-repr",
    Verdict.CONDITIONALLY_COMPATIBLE,
    summary="New flaw: a value reaches the prompt as Python spells it, such as None or {'a': 1}.",
    why="The model was not trained on that spelling, and engines that are not written in Python print another.",
    before='{{ arguments | tojson }} prints {"a": 1}',
    after="{{ arguments }} prints {'a': 1}",
    action=f"Test the value's type before printing it, or pass it through tojson. {_OR_DECLARE}",
)
MARKERS_UNBALANCED = Rule(
    "markers-unbalanced",
    Verdict.CONDITIONALLY_COMPATIBLE,
    summary="New flaw: a turn, thought or call is opened and not closed.",
    why="The model reads what follows as part of it, and a model trained on it does not learn to stop.",
    before=r'''a tool's result is "<|start|>tool\n42<|end|>"''',
    after=r'it is "<|start|>tool\n42"',
    action=f"Write the closing marker in every branch, and check its spelling. {_OR_DECLARE}",
)
RULES = (TEMPLATE_FAILS, PROMPT_PREFIX_BROKEN, PROMPT_DROPS_CONTENT, PROMPT_LEAKS_REPR, MARKERS_UNBALANCED)

# The templates that a request reaches without naming one.
USED_UNASKED = ("default", "tool_use", PROCESSOR_TEMPLATE)
_EVERYDAY = ("plain", "system", "multi-turn", "generation-prompt")
# A template that never mentions this makes no claim to handle the kind, so by itself it is not held to that.
_NEEDS = {
    "tools": "tools",
    "tool-call": "tool_calls",
    "tool-result": "tool_calls",
    "content-parts": "text",
    "documents": "documents",
}


@dataclass(frozen=True)
class _Sighting:
    """What one sample shows to be wrong."""

    rule: Rule
    sample: Sample
    # What is dropped, leaked or left open, which prompt is no prefix, or the error's message.
    subject: str
    # Where the prompt shows it, or else the text that the prompt lacks, or the line that raised.
    offset: int | None = None
    lost: str = ""
    line: int | None = None
    # For a broken prefix, the conversation one turn earlier.
    earlier: Conversation | None = None


@dataclass(frozen=True, kw_only=True)
class PromptFlaw(Flaw):
    template: ChatTemplate
    seen: _Sighting


def label(name: str) -> str:
    return "The chat template" if name == "default" else f"The chat template {data(name)}"


def flaws(side: Bundle, pool: Pool, everyday: bool) -> Iterator[Flaw]:
    """With `everyday`, only errors on the conversations that every model gets."""
    templates = side.templates or {}
    for name, each in templates.items():
        template, audience = ChatTemplate(pool, side, each), Audience.of(name, templates)
        if everyday:
            yield from crashes(template, name, audience)
        elif parsed := read_template(pool, side, each, {}, strict=False):
            tried = [
                one for one in prompts.samples(parsed.variables, audience) if _NEEDS.get(one.kind, "") in each.text
            ]
            yield from _flaws(template, name, tried, parsed.literals)
        else:
            yield Flaw(TEMPLATE_FAILS, "", f"{label(name)} does not compile.", each.spot, name)


def crashes(template: ChatTemplate, name: str, audience: Audience) -> list[PromptFlaw]:
    """The template's errors on the conversations that every model gets, one for each kind."""
    if name not in USED_UNASKED:
        return []
    tried = [each for each in prompts.samples((), audience) if each.kind in (*_EVERYDAY, "content-parts")]
    outputs = list(zip(tried, template.render([sample.conversation for sample in tried]), strict=True))
    # A template may be written for lists of parts alone.
    if {sample.kind for sample, output in outputs if isinstance(output, str)} == {"content-parts"}:
        return []
    errors = {each.kind: (each, out) for each, out in outputs if each.kind in _EVERYDAY and isinstance(out, Raised)}
    return [_flaw(template, name, seen) for sample, error in errors.values() for seen in _failure(sample, error)]


def drafts(side: Bundle, found: Iterable[Flaw]) -> Iterator[Draft]:
    """The drafts for flaws of templates that have no earlier version."""
    for group in grouped(found):
        first, seen = group[0], [flaw.seen for flaw in group if isinstance(flaw, PromptFlaw)]
        message = f"{label(first.part)} {_in_words(seen)}" if seen else first.words
        yield Draft(
            first.rule, message, KeyChanged(first.part, None, (side.templates or {})[first.part].text), first.spot
        )


def summary(group: Sequence[PromptFlaw]) -> str:
    """The words for one template's flaws of one rule, with the line of the first."""
    first, seen, line = group[0], [flaw.seen for flaw in group], _line(group[0])
    if first.rule is not TEMPLATE_FAILS:
        return f"{label(first.part)} {_in_words(seen)}{f' See line {line}.' if line else ''}"
    kinds, where = in_words(dict.fromkeys(each.sample.kind for each in seen)), f" See line {line}:" if line else ""
    return f"{label(first.part)} raises an error on some conversations ({kinds}).{where} {data(first.seen.subject)}"


def of_edit(pair: TemplatePair, found: TemplateDifference, evidence: Evidence) -> Iterator[Draft]:
    """The drafts for the flaws that an edit brings in."""
    standard = [each for each in found.divergences if each.realism is Realism.STANDARD]
    # The search for differences has tried far more conversations than the samples, so the new errors are its.
    failing = [each for each in standard if each.outcome is KindOutcome.FAILS]
    if shown := witnesses(pair, failing):
        kinds = [kind for kind, outcome in found.kinds.items() if outcome is KindOutcome.FAILS]
        message = f"{label(pair.name)} now raises an error on conversations that it rendered ({in_words(kinds)})."
        spot, more = pair.spot(failing[0].line), tuple(shown[1:])
        yield Draft(TEMPLATE_FAILS, message, evidence, spot, shown[0], more_witnesses=more, count=len(shown))
    if pair.before is None or not found.divergences or pair.has_same_form:
        return
    # Both are judged by the texts of both, so that a closing marker counts though the new one has lost it.
    literals, variables = (*pair.before.literals, *pair.after.literals), (*pair.before.variables, *pair.after.variables)
    tried = prompts.samples(variables, pair.audience, [each.conversation for each in standard])
    had, has = (_flaws(side, pair.name, tried, literals) for side in (pair.old, pair.new))
    fresh = new_flaws(had, (flaw for flaw in has if flaw.rule is not TEMPLATE_FAILS))
    for group in grouped(flaw for flaw in fresh if _was_sound(pair.old, flaw.seen)):
        first = group[0]
        witness = (
            _broken_prefix(pair, first.seen, first.seen.earlier) if first.seen.earlier else _shown(pair, first.seen)
        )
        message = f"{label(pair.name)} now {_in_words([flaw.seen for flaw in group])}"
        cause = Cause.STRAY_MARKER if first.seen.earlier and _parts_inside_a_marker(witness) else Cause.NONE
        spot = pair.spot(_line(first), found.searched.first_change)
        yield Draft(first.rule, message, evidence, spot, witness, caused_by=cause, aside=message)


def _flaws(template: ChatTemplate, name: str, tried: Sequence[Sample], literals: Sequence[str]) -> Iterator[PromptFlaw]:
    """The flaws that the samples show, in the order of the rules. `literals` are the texts that the template holds."""
    for seen in sorted(_sightings(template, tried, literals), key=lambda seen: RULES.index(seen.rule)):
        yield _flaw(template, name, seen)


def _flaw(template: ChatTemplate, name: str, seen: _Sighting) -> PromptFlaw:
    # A renamed marker that is still left open is the flaw that it was, and so is a reworded error.
    subject = "" if seen.rule in (MARKERS_UNBALANCED, TEMPLATE_FAILS) else seen.subject
    identity, words, spot = (subject, seen.sample.kind, seen.sample.thinks), _in_words([seen]), template.template.spot
    spot = spot._replace(line=seen.line or spot.line) if spot.line else spot
    return PromptFlaw(seen.rule, identity, f"{label(name)} {words}", spot, name, template=template, seen=seen)


def _sightings(template: ChatTemplate, tried: Sequence[Sample], literals: Sequence[str]) -> Iterator[_Sighting]:
    needed = {repr(each): each for sample in tried for each in prompts.turns(sample.conversation)}
    needed |= {repr(sample.conversation): sample.conversation for sample in tried}
    rendered = dict(zip(needed, template.render(list(needed.values())), strict=True))
    end = template.bundle.template_variables.get("eos_token")
    for sample in tried:
        prompt = rendered[repr(sample.conversation)]
        if isinstance(prompt, Raised):
            yield from _failure(sample, prompt)
        else:
            for name, text in prompts.dropped(sample.conversation, prompt):
                yield _Sighting(PROMPT_DROPS_CONTENT, sample, name, lost=text)
            yield from (_Sighting(PROMPT_LEAKS_REPR, sample, *each) for each in prompts.leaked(prompt, literals))
            # A prompt for generation ends inside the turn that it opens.
            if not sample.conversation.get("add_generation_prompt"):
                unclosed = prompts.unclosed_markers(prompt, literals, end)
                yield from (_Sighting(MARKERS_UNBALANCED, sample, *each) for each in unclosed)
        for subject, earlier, later in prompts.extensions(sample.conversation):
            before, after = rendered[repr(earlier)], rendered[repr(later)]
            if isinstance(before, str) and isinstance(after, str) and not after.startswith(before):
                grown = Sample(kinds_of({**later, "add_generation_prompt": False})[-1], later, sample.thinks)
                yield _Sighting(PROMPT_PREFIX_BROKEN, grown, subject, common_length(before, after), earlier=earlier)


def _failure(sample: Sample, error: Raised) -> list[_Sighting]:
    return [] if error.refused else [_Sighting(TEMPLATE_FAILS, sample, error.message, line=error.line)]


def _in_words(seen: Sequence[_Sighting]) -> str:
    """What follows "The chat template", for sightings of one rule."""
    kinds = in_words(kind for kind in KINDS if any(each.sample.kind == kind for each in seen))
    rule, subjects = seen[0].rule, list(dict.fromkeys(each.subject for each in seen))
    if rule is TEMPLATE_FAILS:
        which = "ordinary" if all(each.sample.kind in _EVERYDAY for each in seen) else "some"
        return f"raises an error on {which} conversations ({kinds}): {data(subjects[0])}."
    if rule is PROMPT_PREFIX_BROKEN:
        return f"renders a prompt that is no prefix of the next turn's ({kinds})."
    if rule is PROMPT_DROPS_CONTENT:
        return f"leaves out {in_words(subjects[:3] + ['more'] * (len(subjects) > 3))} ({kinds})."
    if rule is PROMPT_LEAKS_REPR:
        return f"prints {in_words(subjects)} as Python spells it ({kinds})."
    return f"opens {in_words(map(data, subjects))} without closing it ({kinds})."


def _line(flaw: PromptFlaw) -> int | None:
    """The line that raised, or that wrote the text which shows the flaw. Finding the latter takes a rendering."""
    if flaw.seen.offset is None:
        return flaw.seen.line
    (trace,) = flaw.template.trace([flaw.seen.earlier or flaw.seen.sample.conversation])
    writer = trace.writer_at(flaw.seen.offset) if trace else None
    return writer.line if writer else None


def _was_sound(old: ChatTemplate, seen: _Sighting) -> bool:
    """A conversation that crashed the old template was no better off. A refusal was sound, but gave no prefix."""
    outputs = old.render([seen.sample.conversation, *filter(None, [seen.earlier])])
    return all(isinstance(each, str) or (each.refused and not seen.earlier) for each in outputs)


def _parts_inside_a_marker(witness: Witness) -> bool:
    """Whether the two prompts first differ within a marker, as they do when one misspells it."""
    return re.search(r"<[|｜][^\s<>]*$", witness.old[: common_length(witness.old, witness.new)]) is not None


def _broken_prefix(pair: TemplatePair, seen: _Sighting, earlier: Conversation) -> Witness:
    """The new template's earlier and later prompt. They have today's date, so that the witness replays."""
    before, after = pair.new.render([earlier, seen.sample.conversation], datetime.now())
    witness = chat_witness(replace(pair.case, old=pair.case.new), pair.name, seen.sample.conversation, before, after)
    first, asking = counted(len(earlier["messages"]), "message"), earlier["add_generation_prompt"]
    cause = f"The later prompt does not start with the earlier one, which had {first}"
    cause += " and add_generation_prompt." if asking else "."
    offset = common_length(str(before), str(after))
    passages = (Hunk(offset, len(str(before)), offset, min(len(str(after)), len(str(before)))),)
    return replace(witness, labels=("earlier", "later"), cause=cause, passages=passages)


def _shown(pair: TemplatePair, seen: _Sighting) -> Witness:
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
    return with_tokens(pair, replace(witness, passages=(later[0] if later else hunks[-1],)))
