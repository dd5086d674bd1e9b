"""Which token plays which role, and which IDs stop generation."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from tokcompat.core.contract import ROLES, Bundle, Contract, Spot
from tokcompat.core.fingerprints import Changed, KeyChanged
from tokcompat.core.json_types import Json
from tokcompat.core.verdict import Verdict
from tokcompat.formats.canonical.model_options import can_meet_unknown
from tokcompat.formats.gguf import comparable_roles
from tokcompat.formats.side_files import GENERATION_CONFIG, MODEL_CONFIG
from tokcompat.rules.rule import Cause, Draft, Rule, changes, data, table, token
from tokcompat.runtimes.case import Case, View

ROLE_CHANGED = Rule(
    "role-changed",
    Verdict.CONDITIONALLY_COMPATIBLE,
    summary="A role (BOS, EOS, PAD, UNK, an image placeholder, ...) names another token, in the tokenizer, a "
    "processor's config or a GGUF key; or generation bans or forces other tokens.",
    why="Training and serving code finds these tokens by role. With a wrong EOS, generation does not stop.",
    before='"eos_token": "<|im_end|>"',
    after='"eos_token": "<|endoftext|>"',
    action="Restore the role, or check that the weights and the serving code expect it and declare it (tokcompat "
    "bump).",
    reports=Cause.ROLE,
    folds_into=Cause.RETRAINING,
)
STOP_IDS_CHANGED = Rule(
    "stop-ids-changed",
    Verdict.CONDITIONALLY_COMPATIBLE,
    summary="The IDs or strings that end generation changed, in a config or a GGUF key.",
    why="Generation runs past the end of a turn, or stops in the middle of one.",
    before='"eos_token_id": [128001, 128009]',
    after='"eos_token_id": 128001',
    action="Restore the IDs, or check that the model ends its turns with them and declare it (tokcompat bump).",
    reports=Cause.STOP_IDS,
    folds_into=Cause.RETRAINING,
)
STOP_IDS_UNSTATED = Rule(
    "stop-ids-unstated",
    Verdict.COMPATIBLE,
    summary="A generation config arrived that names no stop ID.",
    why="Servers still stop at EOS, but transformers' generate() reads stop IDs from this file alone once it exists.",
    before='config.json has "eos_token_id": 2, and there is no generation_config.json',
    after='generation_config.json holds only "top_k": 5',
    action="Copy eos_token_id from config.json into generation_config.json.",
)

_STOP = "eos_token_id"
# generate() takes these from generation_config.json alone, if there is one.
_STEERING = ("decoder_start_token_id", "forced_bos_token_id", "forced_eos_token_id")


def check(case: Case) -> Iterator[Draft]:
    yield from _roles(case)
    old, new = (sorted({each.value for each in side.stop_strings}) for side in (case.old, case.new))
    if old != new and case.old.own.format == case.new.own.format and (case.old.opaque and case.new.opaque):
        message = "Other strings end generation, so it may run past the end of a turn or stop in the middle of one."
        spot = case.new.stop_strings[0].spot if new else Spot(case.new.source.only or "")
        yield Draft(
            STOP_IDS_CHANGED, message, Changed(old, new), spot, samples=changes([("stop", old, new)]), apart=True
        )
    if case.resolved:
        yield from _stop_ids(case, case.resolved)
        yield from _model_ids(case, case.resolved)


def stated_roles(contract: Contract, other: Contract) -> Mapping[str, str | None]:
    roles = comparable_roles(contract, other) if contract.format == "GGUF" else dict(contract.roles)
    if not contract.reader:
        if not can_meet_unknown(contract) and contract.format != "GGUF":
            roles.pop("unk", None)
        if contract.format != other.format:
            # Another format's side files may name a token for a role that this one leaves open.
            roles = {role: text for role, text in roles.items() if text is not None}
    return roles


def stop_ids(bundle: Bundle) -> frozenset[Json]:
    """The IDs that end generation. Where the model's configs name none, servers stop at the tokenizer's EOS."""
    if _STOP in bundle.model_ids:
        suppressed = bundle.side_files.get(GENERATION_CONFIG, {}).get("suppress_tokens") or []
        return as_ids(bundle.model_ids[_STOP].value) - as_ids(suppressed)
    return frozenset(id for role, id in bundle.effective.role_ids.items() if role == "eos")


def stop_tokens(side: Bundle) -> list[str]:
    contract = side.effective
    strings = (each.value for each in side.stop_strings)
    return sorted(filter(None, {contract.roles.get("eos"), *map(contract.tokens.get, stop_ids(side)), *strings}))


def as_ids(value: Json) -> frozenset[Json]:
    return frozenset(id if isinstance(id, int) else data(id) for id in (value if isinstance(value, list) else [value]))


def _roles(case: Case) -> Iterator[Draft]:
    views = case.views if case.resolved else (View(case.old.effective, case.new.effective),)
    changed: dict[str, tuple[View, str | None, str | None]] = {}
    for view in views:
        old, new = stated_roles(view.old, view.new), stated_roles(view.new, view.old)
        complete = (view.old.reader and view.new.reader) or view.old.format == view.new.format in (
            "GGUF",
            "tokenizer.json 2.0",
        )
        for role in [role for role in {**old, **new} if complete or (role in old and role in new)]:
            before, after = old.get(role), new.get(role)
            renamed = (
                before not in view.new.ids and before and after and view.old.ids.get(before) == view.new.ids.get(after)
            )
            if before != after and not renamed:
                changed.setdefault(role, (view, before, after))
    if not changed:
        return
    names = [role.upper() if role in ROLES else data(f"{role}_token")[1:-1] for role in changed]
    rows = (
        (name, f"{_holder(view.old, old)} → {_holder(view.new, new)}")
        for name, (view, old, new) in zip(names, changed.values(), strict=True)
    )
    first = next(iter(changed))
    stated = case.changed_settings(f"{role}_token" for role in changed)
    key = stated[0][0] if stated else "extra_special_tokens" if first not in ROLES else f"{first}_token"
    yield Draft(
        ROLE_CHANGED,
        f"The token for {', '.join(names[:6])} changed, so code that asks for it gets one the weights do not expect.",
        sorted(KeyChanged(role, old, new) for role, (_, old, new) in changed.items()),
        case.setting_spot(key) if changed[first][0].new.reader else Spot(case.own.new.file),
        samples=table(rows),
        count=len(changed),
        caused_by=Cause.NONE if stated else Cause.CLASS | Cause.MODEL | Cause.REMOVAL,
    )


def _holder(contract: Contract, text: str | None) -> str:
    return "none" if text is None else f"{token(contract, text)} ({contract.ids.get(text, 'no ID')})"


def _stop_ids(case: Case, view: View) -> Iterator[Draft]:
    old, new = stop_ids(case.old), stop_ids(case.new)
    generation = [side.side_files.get(GENERATION_CONFIG) for side in (case.old, case.new)]
    # generate() does not fall back on config.json once there is a generation config.
    if generation[1] is not None and generation[1].get(_STOP) is None:
        if generation[0] and generation[0].get(_STOP) is not None:
            new = frozenset()
        elif generation[0] is None and _STOP in case.new.model_ids:
            message = f"The new {GENERATION_CONFIG} names no {_STOP}, and hides config.json's from generate()."
            yield Draft(STOP_IDS_UNSTATED, message, None, Spot(GENERATION_CONFIG))
    is_stated = _STOP in case.old.model_ids or _STOP in case.new.model_ids
    if not is_stated or new == old or new == frozenset(map(view.tokens.follow, old)):
        return
    rows = [
        (_id(side, id), verb)
        for side, ids, verb in ((view.old, old - new, "no longer stops"), (view.new, new - old, "now stops"))
        for id in sorted(ids, key=str)
    ]
    eos = {side.role_ids.get("eos") for side in (view.old, view.new)}
    spot = (
        case.new.model_ids[_STOP].spot
        if new and _STOP in case.new.model_ids
        else Spot(GENERATION_CONFIG if generation[1] is not None else view.new.file)
    )
    message = "Other IDs end generation, so it may run past the end of a turn or stop in the middle of one."
    yield Draft(
        STOP_IDS_CHANGED,
        message,
        Changed(sorted(old, key=str), sorted(new, key=str)),
        spot,
        samples=table(rows),
        count=len(rows),
        caused_by=Cause.ROLE if old ^ new <= eos and len(eos) > 1 else Cause.NONE,
    )


def _model_ids(case: Case, view: View) -> Iterator[Draft]:
    """Roles that the model's own configs name by ID, such as image_token_id."""
    both_say = MODEL_CONFIG in case.old.side_files and MODEL_CONFIG in case.new.side_files
    rows = []
    for key in sorted((case.old.model_ids.keys() | case.new.model_ids.keys()) - {_STOP}):
        for old, new in zip(_readings(case.old, key), _readings(case.new, key), strict=True):
            if new not in (old, view.tokens.follow(old)) and (both_say or None not in (old, new)):
                rows.append(KeyChanged(key, old, new))
                break
    if rows:
        key = rows[0][0]
        spot = (
            case.new.model_ids[key].spot
            if key in case.new.model_ids
            else Spot(MODEL_CONFIG if MODEL_CONFIG in case.new.side_files else view.new.file)
        )
        message = (
            "The model's config gives a role to another ID, so generation uses a token that the weights do not expect."
        )
        yield Draft(
            ROLE_CHANGED,
            message,
            rows,
            spot,
            samples=changes(rows),
            count=len(rows),
            caused_by=Cause.SAME_RULE,
        )


def _readings(bundle: Bundle, key: str) -> list[Json]:
    """The ID as each of its readers finds it."""
    either = _model_id(bundle, key)
    if key not in _STEERING:
        return [either]
    generation = bundle.side_files.get(GENERATION_CONFIG)
    generating = either if generation is None else generation.get(key)
    if key != "decoder_start_token_id":
        return [generating]
    # Without a start token generate() takes BOS, and training takes the one in config.json.
    start = (generation or {}).get("bos_token_id") if generating is None and either is not None else generating
    training = bundle.side_files.get(MODEL_CONFIG, {}).get(key)
    return [start, either if training is None else training]


def _model_id(bundle: Bundle, key: str) -> Json:
    """The ID that the model's configs give a key, or else the tokenizer's, so that spelling it out is no change."""
    if key in bundle.model_ids:
        return bundle.model_ids[key].value
    ids, role = bundle.effective.role_ids, key.rpartition("_token_")[0]
    # generate() pads with EOS where there is no PAD.
    return ids.get(role, ids.get("eos") if role == "pad" else None)


def _id(contract: Contract, id: Json) -> str:
    return f"{token(contract, contract.tokens[id])} ({id})" if id in contract.tokens else f"ID {id}"
