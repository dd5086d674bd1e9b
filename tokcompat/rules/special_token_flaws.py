"""Flaws in the special tokens: files that contradict each other, and a template that does not fit the tokens."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from difflib import get_close_matches
from itertools import islice

from tokcompat.core.contract import ROLES, Added, Bundle, Spot, Template
from tokcompat.core.phrasing import in_words
from tokcompat.core.verdict import Verdict
from tokcompat.formats import gguf
from tokcompat.formats.canonical import tables
from tokcompat.formats.canonical.framing import framing
from tokcompat.formats.fixes import Respell, SetKey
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
from tokcompat.rules.prompt_flaws import USED_UNASKED
from tokcompat.rules.roles import as_ids, stop_ids
from tokcompat.rules.rule import SAMPLES, Cause, Draft, Flaw, Rule, data, distinct, draft_of, grouped, new_flaws, token
from tokcompat.runtimes.case import Case, setting_spot
from tokcompat.runtimes.interface import Text
from tokcompat.runtimes.pool import Pool
from tokcompat.templates.conversations import ASSISTANT, FOLLOW_UP, USER, chat
from tokcompat.templates.outcomes import common_length
from tokcompat.templates.prompts import in_parts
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
    why="The marker reaches the model as several ordinary tokens, which any user can type. A base model may be taught "
    "plain-text markers on purpose, so it is a defect only where the template's other markers are tokens.",
    before='the template writes "<|start|>", which is one token',
    after='it writes "<|strat|>", which is cut into pieces',
    action="Fix the marker's spelling, or add it as a special token.",
    defect=True,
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
    defect=True,
    folds_into=Cause.STOP_IDS | Cause.MOVE | Cause.RETRAINING,
)
NO_PAD_TOKEN = Rule(
    "no-pad-token",
    Verdict.CONDITIONALLY_COMPATIBLE,
    summary="A flaw that only `lint` reports: there is no PAD token.",
    why="transformers raises an error when it is asked to pad a batch.",
    before='"pad_token": "<pad>"',
    after='"pad_token": null',
    action="Name a token as pad_token in tokenizer_config.json, unless every caller sets one.",
)
RULES = (SETTINGS_DISAGREE, PAD_IS_EOS, NO_PAD_TOKEN, DOUBLE_BOS, MARKER_NOT_A_TOKEN, STOP_MISSES_TURN_END)
# Further cases of these rules stay findings of their own, so that no released fingerprint gains evidence.
_GARBLED_MARKER, _RUNS_ON = (
    replace(each, folds_into=Cause.NONE) for each in (MARKER_NOT_A_TOKEN, STOP_MISSES_TURN_END)
)

_BARRED_MARKER = re.compile(r"<[|｜][^\s<>|｜]+[|｜]>")
_TAG = re.compile(r"</?\w{2,}>|\[/?[A-Z_]{3,}\]")
# Either of these, also with a bar or a bracket missing.
_ANY_MARKER = re.compile(
    r"< ?[|｜][\w▁/ -]{2,40}?[|｜] ?>|<[|｜]?/?[\w▁]{2,40}[|｜]?>|<[|｜][\w▁]{2,40}[|｜]|\[/?[A-Z_]{3,40}\]"
)
_MOST_MARKERS = 100
_ANSWERED = chat(USER, ASSISTANT), chat(USER, ASSISTANT, FOLLOW_UP, add_generation_prompt=True)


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
    if side.effective.roles.get("pad") is None and CONFIG in side.side_files and not side.loader.is_custom:
        words = "There is no PAD token, so padding a batch raises an error."
        yield Flaw(NO_PAD_TOKEN, "", words, setting_spot(side, "pad_token"))
    yield from _misfits(side, pool)


def drafts(side: Bundle, found: Iterable[Flaw]) -> Iterator[Draft]:
    for group in grouped(found):
        if group[0].rule is SETTINGS_DISAGREE:
            message = "Files in the folder contradict each other, and which one wins depends on the reader."
            yield replace(draft_of(group), message=message, samples=tuple(flaw.words for flaw in group[:SAMPLES]))
        elif group[0].rule is PAD_IS_EOS:
            eos = side.effective.roles["eos"] or ""
            message = f"PAD is the EOS token {token(side.effective, eos)}, so fine-tunes may never learn to stop."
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
    stray, others = list[Flaw](), list[Flaw]()
    for name, template in templates.items():
        last, later = (each if isinstance(each, str) else "" for each in _prompts(side, pool, template))
        stray += _stray_markers(side, pool, template, tokens, later if name in USED_UNASKED else None)
        if name == ("default" if "default" in templates else PROCESSOR_TEMPLATE):
            others += (*_double_bos(side, template, last), *_missed_stop(side, template, last, later))
    yield from distinct(sorted(stray, key=lambda flaw: flaw.is_defect))
    yield from others


def _prompts(side: Bundle, pool: Pool, template: Template) -> list[Text]:
    """For an answer that ends the conversation, and for one that does not."""
    prompts = pool.render(side, template, _ANSWERED)
    return prompts if ASSISTANT["content"] in prompts[0] else pool.render(side, template, [*map(in_parts, _ANSWERED)])


def _stray_markers(
    side: Bundle, pool: Pool, template: Template, tokens: list[str], usual: str | None
) -> Iterator[Flaw]:
    """`usual` is the prompt for an everyday conversation. None where no request gets this template unasked."""
    parsed, ids = read_template(pool, side, template, {}, strict=False), side.effective.ids
    written = "\n".join(parsed.literals if parsed else ())
    # Templates write tags such as <tools> as plain text on purpose, so those count only if they nearly spell a token.
    tags = islice(dict.fromkeys(_TAG.findall(written)), _MOST_MARKERS)
    stray = [
        *_BARRED_MARKER.findall(written),
        *(tag for tag in tags if tag not in ids and get_close_matches(tag, tokens, 1, 0.9)),
    ]
    # BOS and EOS are tokens even for a model that learns all its markers as plain text.
    everyday = {*_ANY_MARKER.findall(usual or "")} - {side.effective.roles.get("bos")}
    held = everyday & ids.keys()
    is_odd_one_out = len(held - {side.effective.roles.get("eos")}) >= len(everyday - held)
    for marker in islice(dict.fromkeys([*stray, *_ANY_MARKER.findall(written)]), 10 * _MOST_MARKERS):
        meant = (
            None
            if marker in ids
            else next((each for each in side.effective.added_by_text if _is_typo(marker, each)), None)
        )
        if marker not in ids and (meant or marker in stray):
            words = f"The chat template writes {data(marker)}, which is no token, so the model gets it in pieces."
            line = template.spot.line and template.text.count("\n", 0, max(template.text.find(marker), 0)) + 1
            yield Flaw(
                MARKER_NOT_A_TOKEN if marker in stray else _GARBLED_MARKER,
                marker,
                f"{words} The token is {data(meant)}." if meant else words,
                template.spot._replace(line=line),
                part="" if marker in stray else "garbled",
                may_be_meant=usual is None or not (meant or (marker in everyday and is_odd_one_out)),
                shown_by=marker,
                fixes=((Respell(template.spot, marker, meant),),) if meant else (),
            )


def _is_typo(marker: str, token: str) -> bool:
    """Whether the two differ by one slip of the hand, or only in their bars. A slash is no slip."""
    if abs(len(marker) - len(token)) > 3 or marker[0] != token[0] or ("/" in marker) != ("/" in token):
        return False
    ours, theirs = (re.sub(r"[<>\[\]|｜ ]", "", each).replace("▁", "_").lower() for each in (marker, token))
    if ours == theirs:
        # <image> and <|image|> are both in use, the first as plain text.
        return bool(re.search("[|｜]", marker)) or marker.lower() == token.lower() or "_" in ours
    start = common_length(ours, theirs)
    end = common_length(ours[start:][::-1], theirs[start:][::-1])
    wrong, right = (each[start : len(each) - end] for each in (ours, theirs))
    is_swap = len(wrong) == 2 and wrong == right[::-1]
    # Numbered tokens and plurals differ by one character on purpose.
    is_slip = max(len(wrong), len(right)) == 1 and len(theirs) > 4 and not re.search(r"\d", wrong + right)
    return is_swap or (is_slip and (end > 0 or wrong + right != "s"))


def _double_bos(side: Bundle, template: Template, prompt: str) -> Iterator[Flaw]:
    bos, views = side.effective.roles.get("bos"), (side.own, side.effective)
    if (
        bos
        and prompt.startswith(bos)
        and any(framing(each)["single"][:1] == [(each.ids.get(bos), 0)] for each in views)
    ):
        words = f"The chat template and the post-processor both add {token(side.effective, bos)}, so prompts get two."
        yield Flaw(DOUBLE_BOS, "", words, template.spot, shown_by=_ANSWERED[0])


def _missed_stop(side: Bundle, template: Template, last: str, later: str) -> Iterator[Flaw]:
    """The prompts are those of `_prompts`. Some formats end the last answer in another way than earlier ones."""
    stops, stated = stop_ids(side), side.model_ids.get("eos_token_id")
    at_the_end, in_between = (_closers(side, prompt) for prompt in (last, later))
    if at_the_end and stops and stops.isdisjoint(each.id for each in at_the_end):
        rule, first, shown_by = STOP_MISSES_TURN_END, at_the_end[0], _ANSWERED[0]
    elif in_between and stops.isdisjoint(each.id for each in in_between) and at_the_end[:1] in ([], in_between[:1]):
        rule, first, shown_by = _RUNS_ON, in_between[0], _ANSWERED[1]
    else:
        return
    closer, contract = f"{token(side.effective, first.text)} ({first.id})", side.effective
    known = sorted(stops & contract.tokens.keys())
    named = [f"{token(contract, contract.tokens[id])} ({id})" for id in known]
    words = f"The template ends the assistant's turn with {closer}, but "
    words += f"generation stops only at {in_words(named)}." if named else "no token stops generation."
    stop_strings = side.side_files.get(GENERATION_CONFIG, {}).get("stop_strings")
    is_known = side.own.format == "GGUF" and first.text in gguf.stop_tokens(side.own)
    # A format that leaves the last turn open is served with stop IDs from a config, which is not at hand.
    is_unsure = rule is _RUNS_ON and not stated and not (at_the_end and CONFIG in side.side_files)
    generation = Spot(GENERATION_CONFIG, ("eos_token_id",))
    place = stated.spot if stated and GENERATION_CONFIG not in side.side_files else generation
    yield Flaw(
        rule,
        first.text,
        f"{words} llama.cpp stops there too, and other readers of the file do not." if is_known else words,
        stated.spot if stated else side.settings["eos_token"].spot if "eos_token" in side.settings else template.spot,
        may_be_meant=is_known or is_unsure or data(first.text)[1:-1] in data(stop_strings),
        shown_by=shown_by,
        fixes=((SetKey(place, [*known, first.id]),),) if side.side_files else (),
    )


def _closers(side: Bundle, prompt: str) -> list[Added]:
    """The added tokens that the prompt has between the answer and the user's next words, in order."""
    ending = prompt.partition(ASSISTANT["content"])[2].partition(FOLLOW_UP["content"])[0]
    found = (each for each in side.effective.added if each.text.strip() and each.text in ending)
    return sorted(found, key=lambda each: ending.index(each.text))
