"""New flaws in how the chat template and the tokenizer fit together."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from itertools import islice
from typing import NamedTuple

from tokcompat.core.contract import Bundle, Spot, Template
from tokcompat.core.verdict import Verdict
from tokcompat.formats.canonical.framing import framing
from tokcompat.formats.side_files import PROCESSOR_TEMPLATE
from tokcompat.rules.roles import stop_ids
from tokcompat.rules.rule import Cause, Draft, Rule, data, token
from tokcompat.runtimes.case import Case
from tokcompat.templates.conversations import ASSISTANT, USER
from tokcompat.templates.rendering import read_template, render

DOUBLE_BOS = Rule(
    "double-bos",
    Verdict.CONDITIONALLY_COMPATIBLE,
    summary="New flaw: the chat template and the post-processor both add BOS.",
    why="Code that renders a prompt and then encodes it sends two BOS tokens, and the output drifts.",
    before="only the template writes BOS, and a prompt starts with <s>",
    after="the post-processor adds it too, and a prompt starts with <s>, <s>",
    action="Add BOS in one place, or make every caller encode prompts with add_special_tokens=False.",
)
MARKER_NOT_A_TOKEN = Rule(
    "marker-not-a-token",
    Verdict.CONDITIONALLY_COMPATIBLE,
    summary="New flaw: the chat template writes a marker that is no token.",
    why="The marker reaches the model as several ordinary tokens, which any user can type.",
    before='the template writes "<|start|>", which is one token',
    after='it writes "<|strat|>", which is cut into pieces',
    action="Fix the marker's spelling, or add it as a special token.",
    reports=Cause.STRAY_MARKER,
    folds_into=Cause.OLD_TOKENS,
)
STOP_MISSES_TURN_END = Rule(
    "stop-misses-turn-end",
    Verdict.CONDITIONALLY_COMPATIBLE,
    summary="New flaw: the token that ends the template's assistant turn is no stop ID.",
    why="Generation runs on past the end of the answer.",
    before='a turn ends with "<|end|>", which is a stop ID',
    after='a turn ends with "<|eot|>", which is not',
    action="Add the token's ID to eos_token_id in generation_config.json.",
    folds_into=Cause.STOP_IDS | Cause.MOVE | Cause.RETRAINING,
)

_BARRED_MARKER = re.compile(r"<[|｜][^\s<>|｜]+[|｜]>")
_TAG = re.compile(r"</?\w{2,}>|\[/?[A-Z_]{3,}\]")
_ANSWER = "The answer"


class Flaw(NamedTuple):
    message: str
    spot: Spot


def follow_up(case: Case, found: Sequence[Draft]) -> Iterator[Draft]:
    """These flaws follow from things that other rules watch, so without a finding there is no new one."""
    if not found or case.old.templates is None:
        return
    new = dict(flaws_of(case, case.new))
    old = dict(flaws_of(case, case.old)) if new else {}
    fresh = {key: flaw for key, flaw in new.items() if key not in old}
    for rule in dict.fromkeys(rule for rule, _ in fresh):
        flaws = {subject: flaw for (each, subject), flaw in fresh.items() if each == rule}
        first, *rest = flaws.values()
        yield Draft(
            rule,
            first.message,
            sorted(flaws),
            first.spot,
            samples=tuple(flaw.message for flaw in rest[:4]),
            count=len(flaws),
            aside=first.message,
        )


def flaws_of(case: Case, bundle: Bundle) -> Iterator[tuple[tuple[Rule, str], Flaw]]:
    templates = bundle.templates or {}
    for named in templates.values():
        yield from _stray_markers(case, bundle, named)
    template = templates.get("default") or templates.get(PROCESSOR_TEMPLATE)
    if template is None or "added" in bundle.effective.unknown:
        return
    prompt = render(case.pool, bundle, template, [{"messages": [USER, {**ASSISTANT, "content": _ANSWER}]}])[0]
    if not isinstance(prompt, str):
        return
    contract = bundle.effective
    bos = contract.roles.get("bos")
    if (
        bos
        and prompt.startswith(bos)
        and any(framing(view)["single"][:1] == [(view.ids.get(bos), 0)] for view in (bundle.own, contract))
    ):
        message = f"The chat template and the post-processor both add {token(contract, bos)}, so prompts get two."
        yield (DOUBLE_BOS, ""), Flaw(message, template.spot)
    ending = prompt.partition(_ANSWER)[2]
    closers = sorted(
        (each for each in contract.added if each.text.strip() and each.text in ending),
        key=lambda each: ending.index(each.text),
    )
    stops = stop_ids(bundle)
    if closers and stops and stops.isdisjoint(each.id for each in closers):
        closer = f"{token(contract, closers[0].text)} ({closers[0].id})"
        message = f"The template ends the assistant's turn with {closer}, which does not stop generation."
        stated = bundle.model_ids.get("eos_token_id")
        yield (
            (STOP_MISSES_TURN_END, closers[0].text),
            Flaw(message, stated.spot if stated else template.spot),
        )


def _stray_markers(case: Case, bundle: Bundle, template: Template) -> Iterator[tuple[tuple[Rule, str], Flaw]]:
    contract = bundle.effective
    if "added" in contract.unknown:
        return
    parsed = read_template(case.pool, bundle, template, {}, strict=False)
    written = "\n".join(parsed.literals if parsed else ())
    known = list(case.old.effective.added_by_text.keys() | contract.added_by_text.keys())
    # Templates write tags such as <tools> as plain text on purpose, so those count only if they nearly spell a token.
    tags = [
        tag
        for tag in islice(dict.fromkeys(_TAG.findall(written)), 100)
        if tag not in contract.ids and get_close_matches(tag, known, 1, 0.9)
    ]
    for marker in dict.fromkeys([*_BARRED_MARKER.findall(written), *tags]):
        if marker not in contract.ids:
            message = f"The chat template writes {data(marker)}, which is no token, so the model gets it in pieces."
            yield (MARKER_NOT_A_TOKEN, marker), Flaw(message, template.spot)
