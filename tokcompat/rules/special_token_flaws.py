"""Flaws in the special tokens: files that contradict each other, and a template that does not fit the tokens."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from difflib import get_close_matches
from itertools import islice

from tokcompat.core.contract import ROLES, Bundle, Spot, Template
from tokcompat.core.verdict import Verdict
from tokcompat.formats.canonical import tables
from tokcompat.formats.canonical.framing import framing
from tokcompat.formats.side_files import (
    CONFIG,
    GENERATION_CONFIG,
    MODEL_CONFIG,
    PROCESSOR_TEMPLATE,
    TOKEN_MAP,
    model_values,
    text_of,
)
from tokcompat.rules.flags import differing_flags
from tokcompat.rules.roles import as_ids, stop_ids
from tokcompat.rules.rule import SAMPLES, Cause, Draft, Flaw, Rule, data, distinct, draft_of, grouped, new_flaws, token
from tokcompat.runtimes.case import Case, setting_spot
from tokcompat.runtimes.pool import Pool
from tokcompat.templates.conversations import ASSISTANT, USER
from tokcompat.templates.rendering import read_template

SETTINGS_DISAGREE = Rule(
    "settings-disagree",
    Verdict.CONDITIONALLY_COMPATIBLE,
    summary="New flaw: files in the folder disagree on a role or a flag.",
    why="Which file wins depends on the library and its version.",
    before='tokenizer_config.json and special_tokens_map.json both name "</s>" as EOS',
    after='special_tokens_map.json names "<|end|>"',
    action="Make the files agree.",
    folds_into=Cause.OLD_TOKENS | Cause.ROLE | Cause.STOP_IDS | Cause.FLAGS | Cause.CLASS,
)
PAD_IS_EOS = Rule(
    "pad-is-eos",
    Verdict.CONDITIONALLY_COMPATIBLE,
    summary="New flaw: PAD is the EOS token.",
    why="Training masks padding out of the loss, and EOS with it, so fine-tunes never learn to stop.",
    before='"pad_token": "<pad>", "eos_token": "</s>"',
    after='"pad_token": "</s>", "eos_token": "</s>"',
    action="Use a token of its own for padding.",
)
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
RULES = (SETTINGS_DISAGREE, PAD_IS_EOS, DOUBLE_BOS, MARKER_NOT_A_TOKEN, STOP_MISSES_TURN_END)

_BARRED_MARKER = re.compile(r"<[|｜][^\s<>|｜]+[|｜]>")
_TAG = re.compile(r"</?\w{2,}>|\[/?[A-Z_]{3,}\]")
_ANSWER = "The answer"


def check(case: Case) -> Iterator[Draft]:
    old, new = case.old, case.new
    if case.resolved:
        yield from drafts(new, new_flaws(_contradictions(old), _contradictions(new)))
    if "pad" in old.effective.roles:
        yield from drafts(new, new_flaws(_pad_is_eos(old), _pad_is_eos(new)))


def follow_up(case: Case, found: Sequence[Draft]) -> Iterator[Draft]:
    """A template's fit follows from things that other rules watch, so without a draft there is no new flaw in it."""
    old, new = case.old, case.new
    if found and old.templates is not None:
        yield from drafts(new, new_flaws(_misfits(old, case.pool), _misfits(new, case.pool, old)))


def flaws(side: Bundle, pool: Pool) -> Iterator[Flaw]:
    yield from _contradictions(side)
    yield from _pad_is_eos(side)
    yield from _misfits(side, pool)


def drafts(side: Bundle, found: Iterable[Flaw]) -> Iterator[Draft]:
    for group in grouped(found):
        if group[0].rule is SETTINGS_DISAGREE:
            message = "Files in the folder now contradict each other, and which one wins depends on the reader."
            yield replace(draft_of(group), message=message, samples=tuple(flaw.words for flaw in group[:SAMPLES]))
        elif group[0].rule is PAD_IS_EOS:
            eos = side.effective.roles["eos"] or ""
            message = f"PAD is now the EOS token {token(side.effective, eos)}, so fine-tunes never learn to stop."
            yield Draft(PAD_IS_EOS, message, eos, group[0].spot)
        else:
            yield draft_of(group)


def _pad_is_eos(side: Bundle) -> Iterator[Flaw]:
    roles = side.effective.roles
    if roles.get("pad") is not None and roles.get("pad") == roles.get("eos"):
        yield Flaw(PAD_IS_EOS, "", f"PAD is the EOS token. {PAD_IS_EOS.why}", setting_spot(side, "pad_token"))


def _contradictions(side: Bundle) -> Iterator[Flaw]:
    yield from distinct((*_on_roles(side), *_on_role_ids(side), *_on_flags(side)))


def _on_roles(side: Bundle) -> Iterator[Flaw]:
    for key in (f"{role}_token" for role in ROLES):
        one, other = (text_of(side.side_files.get(name, {}).get(key)) for name in (CONFIG, TOKEN_MAP))
        if None not in (one, other) and one != other:
            words = f"{key} is {data(one)} in {CONFIG} but {data(other)} in {TOKEN_MAP}."
            yield Flaw(SETTINGS_DISAGREE, ("role", key), words, Spot(TOKEN_MAP, (key,)))


def _on_role_ids(side: Bundle) -> Iterator[Flaw]:
    for name in (MODEL_CONFIG, GENERATION_CONFIG):
        for key, (value, spot) in model_values(side.side_files, "(bos|eos|pad)_token_id", (name,)).items():
            id, stated = side.effective.role_ids.get(key[:3]), as_ids(value)
            agreed = stop_ids(side) if key.startswith("eos") and stated <= stop_ids(side) else stated
            if id is not None and id not in agreed:
                # The identity has the value and not the file, so copying a flaw to the other config adds none.
                words = f"{key} is {data(value)} in {name}, but the tokenizer's is {id}."
                yield Flaw(SETTINGS_DISAGREE, (key, data(sorted(stated, key=str))), words, spot)


def _on_flags(side: Bundle) -> Iterator[Flaw]:
    own = side.own
    if not own.format.startswith("tokenizer.json"):
        return
    for id, entry in side.side_files.get(CONFIG, {}).get("added_tokens_decoder", {}).items():
        listed = tables.from_entry(entry, Spot(CONFIG, ("added_tokens_decoder", id)))
        in_file = own.added_by_text.get(listed.text)
        for flag in differing_flags(own, in_file, listed) if in_file else ():
            # transformers has no way to write format 2.0's control flag.
            if flag != "control":
                name, said = token(own, listed.text), getattr(listed, flag)
                words = f"{name} has {flag} {data(not said)} in {own.file} but {data(said)} in {CONFIG}."
                yield Flaw(SETTINGS_DISAGREE, (flag, listed.text), words, listed.spot)


def _misfits(side: Bundle, pool: Pool, old: Bundle | None = None) -> Iterator[Flaw]:
    """Where the templates and the tokens do not fit. A tag that nearly spells a token of `old` is misspelt too."""
    templates, contract = side.templates or {}, side.effective
    if "added" in contract.unknown:
        return
    tokens = list({*(old.effective.added_by_text if old else ()), *contract.added_by_text})
    yield from distinct(flaw for each in templates.values() for flaw in _stray_markers(side, pool, each, tokens))
    if template := templates.get("default") or templates.get(PROCESSOR_TEMPLATE):
        (prompt,) = pool.render(side, template, [{"messages": [USER, {**ASSISTANT, "content": _ANSWER}]}])
        if isinstance(prompt, str):
            yield from _double_bos(side, template, prompt)
            yield from _missed_stop(side, template, prompt.partition(_ANSWER)[2])


def _stray_markers(side: Bundle, pool: Pool, template: Template, tokens: list[str]) -> Iterator[Flaw]:
    parsed, ids = read_template(pool, side, template, {}, strict=False), side.effective.ids
    written = "\n".join(parsed.literals if parsed else ())
    # Templates write tags such as <tools> as plain text on purpose, so those count only if they nearly spell a token.
    tags = islice(dict.fromkeys(_TAG.findall(written)), 100)
    misspelt = [tag for tag in tags if tag not in ids and get_close_matches(tag, tokens, 1, 0.9)]
    for marker in dict.fromkeys([*_BARRED_MARKER.findall(written), *misspelt]):
        if marker not in ids:
            words = f"The chat template writes {data(marker)}, which is no token, so the model gets it in pieces."
            yield Flaw(MARKER_NOT_A_TOKEN, marker, words, template.spot)


def _double_bos(side: Bundle, template: Template, prompt: str) -> Iterator[Flaw]:
    bos, views = side.effective.roles.get("bos"), (side.own, side.effective)
    if (
        bos
        and prompt.startswith(bos)
        and any(framing(each)["single"][:1] == [(each.ids.get(bos), 0)] for each in views)
    ):
        words = f"The chat template and the post-processor both add {token(side.effective, bos)}, so prompts get two."
        yield Flaw(DOUBLE_BOS, "", words, template.spot)


def _missed_stop(side: Bundle, template: Template, ending: str) -> Iterator[Flaw]:
    """`ending` is what the template writes after an answer."""
    closers = [each for each in side.effective.added if each.text.strip() and each.text in ending]
    stops = stop_ids(side)
    if closers and stops and stops.isdisjoint(each.id for each in closers):
        first, stated = min(closers, key=lambda each: ending.index(each.text)), side.model_ids.get("eos_token_id")
        closer = f"{token(side.effective, first.text)} ({first.id})"
        words = f"The template ends the assistant's turn with {closer}, which does not stop generation."
        yield Flaw(STOP_MISSES_TURN_END, first.text, words, stated.spot if stated else template.spot)
