"""New flaws in the roles: files that contradict each other, and PAD doing EOS's job."""

from __future__ import annotations

from collections.abc import Iterator

from tokcompat.core.contract import ROLES, Bundle, Spot
from tokcompat.core.verdict import Verdict
from tokcompat.formats.canonical import tables
from tokcompat.formats.side_files import CONFIG, GENERATION_CONFIG, MODEL_CONFIG, TOKEN_MAP, model_values, text_of
from tokcompat.rules.flags import differing_flags
from tokcompat.rules.roles import as_ids, stop_ids
from tokcompat.rules.rule import Cause, Draft, Rule, data, token
from tokcompat.runtimes.case import Case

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

# By subject: a sentence, and where to point.
Disagreements = dict[tuple[str, str], tuple[str, Spot]]


def check(case: Case) -> Iterator[Draft]:
    if case.resolved:
        old, new = disagreements(case.old), disagreements(case.new)
        if fresh := {key: each for key, each in new.items() if key not in old}:
            sentence, spot = next(iter(fresh.values()))
            samples = tuple(each[0] for each in fresh.values())[:5]
            message = "Files in the folder now contradict each other, and which one wins depends on the reader."
            yield Draft(
                SETTINGS_DISAGREE,
                message,
                sorted(fresh),
                spot,
                samples=samples,
                count=len(fresh),
                aside=sentence,
            )
    if pads_with_eos(case.new) and not pads_with_eos(case.old) and "pad" in case.old.effective.roles:
        eos = case.new.effective.roles["eos"] or ""
        message = f"PAD is now the EOS token {token(case.new.effective, eos)}, so fine-tunes never learn to stop."
        yield Draft(PAD_IS_EOS, message, eos, case.setting_spot("pad_token"))


def pads_with_eos(bundle: Bundle) -> bool:
    roles = bundle.effective.roles
    return roles.get("pad") is not None and roles.get("pad") == roles.get("eos")


def disagreements(bundle: Bundle) -> Disagreements:
    return {**_on_roles(bundle), **_on_role_ids(bundle), **_on_flags(bundle)}


def _on_roles(bundle: Bundle) -> Disagreements:
    found = {}
    for key in (f"{role}_token" for role in ROLES):
        one, other = (text_of(bundle.side_files.get(name, {}).get(key)) for name in (CONFIG, TOKEN_MAP))
        if None not in (one, other) and one != other:
            found["role", key] = (
                f"{key} is {data(one)} in {CONFIG} but {data(other)} in {TOKEN_MAP}.",
                Spot(TOKEN_MAP, (key,)),
            )
    return found


def _on_role_ids(bundle: Bundle) -> Disagreements:
    found = {}
    for name in (MODEL_CONFIG, GENERATION_CONFIG):
        for key, (value, spot) in model_values(bundle.side_files, "(bos|eos|pad)_token_id", (name,)).items():
            id = bundle.effective.role_ids.get(key[:3])
            agreed = as_ids(value) | (
                stop_ids(bundle) if key.startswith("eos") and as_ids(value) <= stop_ids(bundle) else set()
            )
            if id is not None and id not in agreed:
                # Keyed by the value and not the file, so that copying a flaw from one config to the other adds none.
                found[key, data(sorted(as_ids(value), key=str))] = (
                    f"{key} is {data(value)} in {name}, but the tokenizer's is {id}.",
                    spot,
                )
    return found


def _on_flags(bundle: Bundle) -> Disagreements:
    found = {}
    own = bundle.own
    entries = (
        bundle.side_files.get(CONFIG, {}).get("added_tokens_decoder", {})
        if own.format.startswith("tokenizer.json")
        else {}
    )
    for id, entry in entries.items():
        listed = tables.from_entry(entry, Spot(CONFIG, ("added_tokens_decoder", id)))
        in_file = own.added_by_text.get(listed.text)
        for flag in differing_flags(own, in_file, listed) if in_file else ():
            # transformers has no way to write format 2.0's control flag.
            if flag != "control":
                said = getattr(listed, flag)
                sentence = (
                    f"{token(own, listed.text)} has {flag} {data(not said)} in {own.file} but {data(said)} in {CONFIG}."
                )
                found[flag, listed.text] = sentence, listed.spot
    return found
