"""Flaws in the special tokens: files that contradict each other, and a template that does not fit the tokens."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from difflib import get_close_matches
from itertools import islice
from typing import NamedTuple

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
from tokcompat.rules.roles import as_ids, stop_ids, stop_tokens
from tokcompat.rules.rule import SAMPLES, Cause, Draft, Flaw, Rule, data, distinct, draft_of, grouped, new_flaws, token
from tokcompat.runtimes.case import Case, setting_spot
from tokcompat.runtimes.pool import Pool
from tokcompat.runtimes.rewrites import in_parts
from tokcompat.templates.conversations import (
    ASSISTANT,
    FOLLOW_UP,
    SYSTEM,
    THINKING,
    THOUGHT,
    USER,
    WEATHER_CALL,
    WEATHER_RESULT,
    WEATHER_TOOL,
    Conversation,
    calling,
    chat,
)
from tokcompat.templates.outcomes import common_length
from tokcompat.templates.prompts import turn_end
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
_ENDS_A_CHAT_TURN = re.compile(r"im_end|eot|end_of_turn|<\|end\|>")
_NAMES_A_ROLE = re.compile(r"(?i)user|human")
_STEM = re.compile(r"<\|[a-z]+_")
_MOST_MARKERS = 100
_UNENDED, _IN_TRAINING, _ENDS_A_THOUGHT = "no stop token", "training", "ends a thought"
_ACTIONS = {
    _ENDS_A_THOUGHT: "That token also ends a thought, so it cannot be a stop ID. End the last turn with one that is.",
    _UNENDED: "End the turn with a token that stops generation.",
    _IN_TRAINING: "Make that token the config's EOS, or with axolotl list it under eot_tokens.",
}
_CITY = WEATHER_CALL["function"]["arguments"]["city"]
_CALLING = USER, calling(WEATHER_CALL)


class _Turn(NamedTuple):
    """A turn of the assistant's, in a conversation that it ends and in one that goes on."""

    name: str
    conversations: tuple[Conversation, Conversation]
    # A text in the turn, and one in the message after it.
    text: str
    next_text: str


_ANSWER = _Turn(
    "the assistant's turn",
    (chat(USER, ASSISTANT), chat(USER, ASSISTANT, FOLLOW_UP, add_generation_prompt=True)),
    ASSISTANT["content"],
    FOLLOW_UP["content"],
)
_CALL = _Turn(
    "a tool call",
    (
        chat(*_CALLING, tools=[WEATHER_TOOL]),
        chat(*_CALLING, WEATHER_RESULT, tools=[WEATHER_TOOL], add_generation_prompt=True),
    ),
    _CITY,
    WEATHER_RESULT["content"],
)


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
        fresh = new_flaws(_misfits(old, case.pool), _misfits(new, case.pool, old))
        yield from drafts(new, (flaw for each in fresh if (flaw := _against_the_old(each, old, case.pool))))


def _against_the_old(flaw: Flaw, old: Bundle, pool: Pool) -> Flaw | None:
    """Some formats end a turn with no stop token. That is a defect only where the old template wrote one."""
    if flaw.part != _UNENDED:
        return flaw
    template, turn = (old.templates or {}).get("default"), _CALL if flaw.identity == _CALL.name else _ANSWER
    endings = _endings(turn, _prompts(old, pool, template, turn)) if template else ""
    return replace(flaw, may_be_meant=False) if _stop_pattern(old).search("".join(endings)) else None


def flaws(side: Bundle, pool: Pool) -> Iterator[Flaw]:
    yield from _contradictions(side)
    yield from _pad_is_eos(side)
    if side.effective.roles.get("pad") is None and CONFIG in side.side_files and not side.loader.is_custom:
        words = "There is no PAD token, so padding a batch raises an error."
        yield Flaw(NO_PAD_TOKEN, "", words, setting_spot(side, "pad_token"))
    generation, stops = side.side_files.get(GENERATION_CONFIG), sorted(stop_ids(side) & side.effective.tokens.keys())
    if generation is not None and generation.get("eos_token_id") is None and stops and side.templates:
        words = f"{GENERATION_CONFIG} names no stop ID. Servers stop at EOS, but transformers' generate() runs on."
        spot = Spot(GENERATION_CONFIG, ("eos_token_id",))
        yield Flaw(_RUNS_ON, "", words, spot, GENERATION_CONFIG, may_be_meant=True, fixes=((SetKey(spot, stops),),))
    # Without a tokenizer, nothing tells which token ends a turn.
    yield from _misfits(side, pool) if side.effective.ids else ()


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
            yield replace(draft_of(group), action=_ACTIONS.get(group[0].part))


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
        last, later = prompts = _prompts(side, pool, template, _ANSWER)
        stray += (
            _stray_markers(side, pool, template, tokens, later if name in USED_UNASKED else None)
            if contract.ids
            else ()
        )
        if name == ("default" if "default" in templates else PROCESSOR_TEMPLATE):
            others += _double_bos(side, template, last) if contract.ids else ()
            missed = [_safely(each, side, pool, template) for each in _missed_stop(side, template, _ANSWER, prompts)]
            others += missed or _missed_stop(side, template, _CALL, _prompts(side, pool, template, _CALL))
    yield from distinct(sorted(stray, key=lambda flaw: flaw.is_defect))
    yield from others


def _safely(flaw: Flaw, side: Bundle, pool: Pool, template: Template) -> Flaw:
    """A token that also ends a thought must not become a stop ID, or no answer would follow one."""
    if not flaw.fixes:
        return flaw
    (prompt,) = pool.render(side, template, [chat(USER, {**THINKING, "thinking": THOUGHT})])
    between = str(prompt).partition(THOUGHT)[2].rpartition(ASSISTANT["content"])[0]
    return replace(flaw, fixes=(), part=_ENDS_A_THOUGHT) if str(flaw.identity) in between else flaw


def _prompts(side: Bundle, pool: Pool, template: Template, turn: _Turn) -> list[str]:
    """For the turn's two conversations. A template may take only parts, or insist on a system message."""
    usual = turn.conversations
    with_system = [{**each, "messages": [SYSTEM, *each["messages"]]} for each in usual]
    for conversations in (
        (usual, [*map(in_parts, usual)], with_system) if turn is _ANSWER or "tool" in template.text else ()
    ):
        prompts = [each if isinstance(each, str) else "" for each in pool.render(side, template, conversations)]
        if turn.text in prompts[0] + prompts[1]:
            return prompts
    return ["", ""]


def _stray_markers(
    side: Bundle, pool: Pool, template: Template, tokens: list[str], usual: str | None
) -> Iterator[Flaw]:
    """`usual` is the prompt for an everyday conversation. None where no request gets this template unasked."""
    parsed, ids = read_template(pool, side, template, {}, strict=False), side.effective.ids
    # Where a program builds the prompt, only that shows the markers.
    written = "\n".join(parsed.literals if parsed else ()) if template.text else usual or ""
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
    # But <|im_begin|> beside <|im_end|> was meant to be the <|im_start|> that the template leaves unused.
    stems = {match[0] for each in tokens if each not in written and (match := _STEM.match(each))}
    is_odd_one_out |= any(all(each.startswith(stem) for each in everyday) for stem in stems if held)
    for marker in islice(dict.fromkeys([*stray, *_ANY_MARKER.findall(written)]), 10 * _MOST_MARKERS):
        meant = (
            None
            if marker in ids
            else next((each for each in side.effective.added_by_text if _is_typo(marker, each)), None)
        )
        # A plain tag in the middle of a sentence is a word of that sentence.
        meant = None if _TAG.fullmatch(marker) and re.search(rf"[A-Za-z] {re.escape(marker)}", written) else meant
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
        yield Flaw(DOUBLE_BOS, "", words, template.spot, shown_by=_ANSWER.conversations[0])


def _missed_stop(side: Bundle, template: Template, turn: _Turn, prompts: Sequence[str]) -> Iterator[Flaw]:
    """Some formats end the last turn in another way than earlier ones, so both are looked at."""
    stops, endings = stop_ids(side), _endings(turn, prompts)
    at_the_end, in_between = closers = [_closers(side, ending) for ending in endings]
    stops_at_the_end, stops_in_between = (not stops.isdisjoint(each.id for each in found) for found in closers)
    header = prompts[1].partition(USER["content"])[2].partition(turn.text)[0]
    if turn is _ANSWER and at_the_end and stops and not stops_at_the_end:
        yield _not_a_stop(STOP_MISSES_TURN_END, side, template, turn, at_the_end[0])
    elif turn is _CALL and (stops_at_the_end or stops_in_between or not any(endings)):
        return
    elif turn is _CALL and at_the_end and not re.search(r"/|tool.?call", at_the_end[-1].text):
        yield _not_a_stop(_RUNS_ON, side, template, turn, at_the_end[-1])
    elif turn is _ANSWER and in_between and not stops_in_between and at_the_end[:1] == in_between[:1]:
        yield _not_a_stop(_RUNS_ON, side, template, turn, in_between[0])
    elif turn.text in "".join(prompts) and not _stop_pattern(side).search("".join(endings)):
        # The next turn's first token can be the stop, unless the assistant's own turn starts with it too.
        if (
            turn is _ANSWER
            and in_between
            and in_between[0].text not in header
            and _NAMES_A_ROLE.search(in_between[0].text)
        ):
            yield _not_a_stop(_RUNS_ON, side, template, turn, in_between[0])
            return
        # A tokenizer that has a token for ending turns was not meant to learn another end as plain text.
        is_for_chat = any(map(_ENDS_A_CHAT_TURN.search, stop_tokens(side))) and _ANY_MARKER.search(endings[1])
        words = f"The template writes no stop token after {turn.name}, so a model that is trained on it does not stop."
        flaw = Flaw(_RUNS_ON, turn.name, words, template.spot, _UNENDED, shown_by=turn.conversations[1])
        yield replace(flaw, may_be_meant=not (is_for_chat and turn is _ANSWER))


def _not_a_stop(rule: Rule, side: Bundle, template: Template, turn: _Turn, closer: Added) -> Flaw:
    contract, stated = side.effective, side.model_ids.get("eos_token_id")
    known = sorted(stop_ids(side) & contract.tokens.keys())
    named = [f"{token(contract, contract.tokens[id])} ({id})" for id in known]
    words = f"The template ends {turn.name} with {token(contract, closer.text)} ({closer.id}), but "
    if side.source.training:
        words += f"the trainer takes {in_words(named) or 'no token'} for the end of an answer."
        spot, conversation = Spot(CONFIG, ("eos_token",)), turn.conversations[rule is _RUNS_ON]
        return Flaw(_RUNS_ON, closer.text, words, spot, _IN_TRAINING, shown_by=conversation)
    words += f"generation stops only at {in_words(named)}." if named else "no token stops generation."
    is_known = side.own.format == "GGUF" and closer.text in gguf.stop_tokens(side.own)
    strings = side.side_files.get(GENERATION_CONFIG, {}).get("stop_strings"), [each.value for each in side.stop_strings]
    # A format with several ends is served with stop IDs from a config, which may not be at hand.
    is_unsure = rule is _RUNS_ON and not stated and bool(known or not side.side_files)
    place = (
        stated.spot
        if stated and GENERATION_CONFIG not in side.side_files
        else Spot(GENERATION_CONFIG, ("eos_token_id",))
    )
    return Flaw(
        rule,
        closer.text,
        f"{words} llama.cpp stops there too, and other readers of the file do not." if is_known else words,
        stated.spot if stated else side.settings["eos_token"].spot if "eos_token" in side.settings else template.spot,
        may_be_meant=is_known or is_unsure or data(closer.text)[1:-1] in data(strings),
        shown_by=turn.conversations[rule is _RUNS_ON],
        fixes=((SetKey(place, [*known, closer.id]),),) if side.side_files else (),
    )


def _endings(turn: _Turn, prompts: Sequence[str]) -> list[str]:
    """What each prompt has between the turn's text and the next message's."""
    return [prompt.partition(turn.text)[2].partition(turn.next_text)[0] for prompt in prompts]


def _closers(side: Bundle, ending: str) -> list[Added]:
    found = (each for each in side.effective.added if each.text.strip() and each.text in ending)
    return sorted(found, key=lambda each: ending.index(each.text))


def _stop_pattern(side: Bundle) -> re.Pattern[str]:
    """With no tokenizer, any marker that usually ends a turn counts."""
    stops = stop_tokens(side)
    return re.compile("|".join(map(re.escape, stops)) or "(?!)") if side.effective.ids else turn_end(stops)
