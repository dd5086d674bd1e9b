"""New flaws in the prompts that a chat template renders."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from tokcompat.core.findings import Hunk, Witness
from tokcompat.core.fingerprints import Evidence
from tokcompat.core.phrasing import counted
from tokcompat.core.verdict import Verdict
from tokcompat.rules.rule import Cause, Draft, Rule, data
from tokcompat.rules.template_witnesses import TemplatePair, in_words, with_tokens, witness_of, witnesses
from tokcompat.templates import flaws
from tokcompat.templates.conversations import KINDS, Audience, Realism
from tokcompat.templates.difference import TemplateDifference
from tokcompat.templates.flaws import FlawType, PromptFlaw
from tokcompat.templates.outcomes import KindOutcome, Parsed, Raised, common_length, prompt_hunks
from tokcompat.templates.rendering import ChatTemplate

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

_EVERYDAY = ("plain", "system", "multi-turn", "generation-prompt")
# A template that never mentions this makes no claim to handle the kind, so `inspect` does not hold it to that.
_NEEDS = {
    "tools": "tools",
    "tool-call": "tool_calls",
    "tool-result": "tool_calls",
    "content-parts": "text",
    "documents": "documents",
}
_RULES = {
    FlawType.PREFIX_BROKEN: PROMPT_PREFIX_BROKEN,
    FlawType.DROPS_CONTENT: PROMPT_DROPS_CONTENT,
    FlawType.LEAKS_REPR: PROMPT_LEAKS_REPR,
    FlawType.MARKERS_UNBALANCED: MARKERS_UNBALANCED,
}


def failures(pair: TemplatePair, found: TemplateDifference, label: str, evidence: Evidence) -> Iterator[Draft]:
    failing = [
        each for each in found.divergences if each.outcome is KindOutcome.FAILS and each.realism is Realism.STANDARD
    ]
    if shown := witnesses(pair, failing):
        kinds = [kind for kind, outcome in found.kinds.items() if outcome is KindOutcome.FAILS]
        message = f"{label} now raises an error on conversations that it rendered ({in_words(kinds)})."
        spot = pair.spot(failing[0].line)
        yield Draft(
            TEMPLATE_FAILS, message, evidence, spot, shown[0], more_witnesses=tuple(shown[1:]), count=len(shown)
        )


def crashes(template: ChatTemplate, audience: Audience, label: str, evidence: Evidence) -> Iterator[Draft]:
    """For a template with no earlier version. Only conversations that every model gets are held against it."""
    tried = [each for each in flaws.samples((), audience) if each.kind in (*_EVERYDAY, "content-parts")]
    outputs = list(zip(tried, template.render([sample.conversation for sample in tried]), strict=True))
    rendered = {sample.kind for sample, output in outputs if isinstance(output, str)}
    errors = {each.kind: out for each, out in outputs if each.kind in _EVERYDAY and isinstance(out, Raised)}
    errors = {kind: error for kind, error in errors.items() if not error.refused}
    # A template may be written for lists of parts alone.
    if errors and rendered != {"content-parts"}:
        error, spot = next(iter(errors.values())), template.template.spot
        message = f"{label} raises an error on ordinary conversations ({in_words(errors)}): {data(error.message)}."
        yield Draft(
            TEMPLATE_FAILS, message, evidence, spot._replace(line=error.line or spot.line) if spot.line else spot
        )


def new_flaws(pair: TemplatePair, found: TemplateDifference, label: str, evidence: Evidence) -> Iterator[Draft]:
    if pair.before is None:
        return
    # Both are judged by the texts of both, so that a closing marker counts though the new one has lost it.
    literals = (*pair.before.literals, *pair.after.literals)
    more = [each.conversation for each in found.divergences if each.realism is Realism.STANDARD]
    tried = flaws.samples((*pair.before.variables, *pair.after.variables), pair.audience, more)
    had, has = (_flaws(side, tried, literals) for side in (pair.old, pair.new))
    fresh = [flaw for flaw in flaws.brought_in(had, has) if _was_sound(pair.old, flaw)]
    for flaw_type, rule in _RULES.items():
        if of_type := [flaw for flaw in fresh if flaw.type is flaw_type]:
            first = of_type[0]
            witness, line = _shown(pair, first)
            message = f"{label} now {_in_words(of_type)}"
            cause = Cause.STRAY_MARKER if first.earlier and _parts_inside_a_marker(witness) else Cause.NONE
            spot = pair.spot(line, found.searched.first_change)
            yield Draft(rule, message, evidence, spot, witness, caused_by=cause, aside=message)


def health(template: ChatTemplate, parsed: Parsed, audience: Audience) -> Iterator[tuple[Rule, str]]:
    """The flaws that a template has, new or not, each with what follows "The chat template"."""
    text = template.template.text
    tried = [each for each in flaws.samples(parsed.variables, audience) if _NEEDS.get(each.kind, "") in text]
    outputs = template.render([sample.conversation for sample in tried])
    failing = [
        (sample.kind, output)
        for sample, output in zip(tried, outputs, strict=True)
        if isinstance(output, Raised) and not output.refused
    ]
    if failing:
        kinds, error = in_words(dict.fromkeys(kind for kind, _ in failing)), failing[0][1]
        yield TEMPLATE_FAILS, f"raises an error on some conversations ({kinds}).{_at(error.line)} {data(error.message)}"
    found = _flaws(template, tried, parsed.literals)
    for flaw_type, rule in _RULES.items():
        if of_type := [flaw for flaw in found if flaw.type is flaw_type]:
            yield rule, _in_words(of_type) + _at(_line(template, of_type[0])).replace(":", ".")


def _was_sound(old: ChatTemplate, flaw: PromptFlaw) -> bool:
    """A conversation that crashed the old template was no better off. A refusal was sound, but gave no prefix."""
    outputs = old.render([flaw.conversation, *filter(None, [flaw.earlier])])
    return all(isinstance(each, str) or (each.refused and not flaw.earlier) for each in outputs)


def _parts_inside_a_marker(witness: Witness) -> bool:
    """As two prompts do when one misspells it."""
    return re.search(r"<[|｜][^\s<>]*$", witness.old[: common_length(witness.old, witness.new)]) is not None


def _at(line: int | None) -> str:
    return f" See line {line}:" if line else ""


def _flaws(side: ChatTemplate, tried: Sequence[flaws.Sample], literals: Sequence[str]) -> list[PromptFlaw]:
    return flaws.flaws_of(side.render, tried, literals, side.bundle.template_variables.get("eos_token"))


def _in_words(found: Sequence[PromptFlaw]) -> str:
    kinds = in_words(kind for kind in KINDS if any(flaw.sample.kind == kind for flaw in found))
    subjects = list(dict.fromkeys(flaw.subject for flaw in found))
    match found[0].type:
        case FlawType.PREFIX_BROKEN:
            what = "renders a prompt that is no prefix of the next turn's"
        case FlawType.DROPS_CONTENT:
            what = f"leaves out {in_words(subjects[:3] + ['more'] * (len(subjects) > 3))}"
        case FlawType.LEAKS_REPR:
            what = f"prints {in_words(subjects)} as Python spells it"
        case FlawType.MARKERS_UNBALANCED:
            what = f"opens {in_words(map(data, subjects))} without closing it"
    return f"{what} ({kinds})."


def _shown(pair: TemplatePair, flaw: PromptFlaw) -> tuple[Witness, int | None]:
    """With the line of the new template that is to blame, if one is."""
    # With today's date, so that it replays.
    now = datetime.now()
    if flaw.earlier:
        before, after = pair.new.render([flaw.earlier, flaw.conversation], now)
        witness = witness_of(replace(pair.case, old=pair.case.new), pair.name, flaw.conversation, before, after)
        first = counted(len(flaw.earlier["messages"]), "message")
        asking = " and add_generation_prompt" * flaw.earlier["add_generation_prompt"]
        cause = f"The later prompt does not start with the earlier one, which had {first}{asking}."
        offset = common_length(str(before), str(after))
        passages = (Hunk(offset, len(str(before)), offset, min(len(str(after)), len(str(before)))),)
        witness = replace(witness, labels=("earlier", "later"), cause=cause, passages=passages)
        return witness, _line(pair.new, flaw)
    (before,), (after,) = (side.render([flaw.conversation], now) for side in (pair.old, pair.new))
    witness = witness_of(pair.case, pair.name, flaw.conversation, before, after)
    if isinstance(before, str) and isinstance(after, str) and (hunks := prompt_hunks(before, after)):
        nearest = flaws.hunk_that_shows(flaw, before, hunks)
        witness = with_tokens(pair, replace(witness, passages=(nearest,)))
    return witness, _line(pair.new, flaw)


def _line(template: ChatTemplate, flaw: PromptFlaw) -> int | None:
    (trace,) = template.trace([flaw.earlier or flaw.conversation])
    writer = trace.writer_at(flaw.offset) if trace and flaw.offset is not None else None
    return writer.line if writer else None
