"""Chat templates, by what they render."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from tokcompat.core.contract import Spot, Template
from tokcompat.core.findings import Witness
from tokcompat.core.json_types import Json, JsonObject
from tokcompat.core.verdict import Verdict
from tokcompat.formats.side_files import CONFIG, PROCESSOR_TEMPLATE, has_processor
from tokcompat.rules.draft import Draft, data
from tokcompat.rules.evidence import KeyChanged, Named
from tokcompat.rules.framing import OFFSETS_CHANGED
from tokcompat.rules.rule import Cause, Rule
from tokcompat.templates.conversations import USER, Conversation, conversations, smaller
from tokcompat.templates.rendering import read_template, render
from tokcompat.views.case import Case
from tokcompat.witness import search

CHAT_TEMPLATE_CHANGED = Rule(
    "chat-template-changed",
    Verdict.CONDITIONALLY_COMPATIBLE,
    summary="A chat template renders another prompt, or was added or removed.",
    why="The model was tuned on the old layout, and parsers of its output expect that layout.",
    action="Restore the template, or evaluate the model with the new prompt and declare it (tokcompat bump).",
)

# Without one of these, its callers get the default template.
_FALL_BACK = ("tool_use", PROCESSOR_TEMPLATE)
_BATCH = 128


def check(case: Case, found: Sequence[Draft]) -> Iterator[Draft]:
    old, new = case.old.templates, case.new.templates
    if old is None or new is None or (case.own.old.format != case.own.new.format and not _both_can_say(case)):
        return
    seen = set()
    for name in sorted(old.keys() | new.keys(), key=lambda name: (name != "default", name)):
        before, after = (side.get(name) or (side.get("default") if name in _FALL_BACK else None) for side in (old, new))
        texts = (before and before.text, after and after.text)
        if texts not in seen:
            seen.add(texts)
            yield from _compare(case, name, before, after)
    had, has = _read_by_processor(old), _read_by_processor(new)
    if had and not has and "default" in new and has_processor(case.new.source, case.new.side_files):
        message = f"The chat template is now only in {CONFIG}, which a processor does not read, so its prompts fail."
        yield Draft(CHAT_TEMPLATE_CHANGED, message, Named(PROCESSOR_TEMPLATE, None), new["default"].spot)


def _read_by_processor(templates: Mapping[str, Template]) -> bool:
    return any(name in templates and templates[name].spot.file != CONFIG for name in (PROCESSOR_TEMPLATE, "default"))


def _both_can_say(case: Case) -> bool:
    return all(side.side_files or side.templates or side.own.format == "GGUF" for side in (case.old, case.new))


def _compare(case: Case, name: str, old: Template | None, new: Template | None) -> Iterator[Draft]:
    label = "The chat template" if name == "default" else f"The chat template {data(name)}"
    old_variables, new_variables = case.old.template_variables, case.new.template_variables
    changed_variables = {key for key, _ in old_variables.items() ^ new_variables.items()}
    if old and new and old.text == new.text and not any(key in new.text for key in changed_variables):
        return
    constants = {key: text for key, text in new_variables.items() if old_variables.get(key) == text}
    before = read_template(case.pool, case.old, old, constants, strict=False) if old else {}
    after = read_template(case.pool, case.new, new, constants, strict=not old or old.text != new.text) if new else {}
    evidence = KeyChanged(name, before.get("marked_form", old and old.text), after.get("marked_form"))
    if not (old and new):
        message = (
            f"{label} is gone, so building a prompt fails."
            if old
            else f"{label} is new, so prompts get a layout that the weights may not know."
        )
        yield Draft(
            CHAT_TEMPLATE_CHANGED,
            message,
            evidence,
            new.spot if new else case.setting_spot("chat_template"),
            _witness(case, name, old, new, {"messages": [USER], "add_generation_prompt": True}),
        )
        return
    same_form = before.get("form") == after.get("form")
    spot = _first_difference(old, new)
    if same_form and before.get("marked_form") != after.get("marked_form"):
        added = before["marked_form"] == before["form"]
        marks = "now marks" if added else "marks other"
        message = f"{label} renders the same prompts, but {marks} text as the assistant's for training."
        yield Draft(OFFSETS_CHANGED if added else CHAT_TEMPLATE_CHANGED, message, evidence, spot)
    if same_form and old_variables == new_variables:
        return
    case.progress("Searching for a conversation that shows the change to the chat template")
    witness = _search(case, name, old, new, before, after)
    if witness and same_form:
        yield Draft(
            CHAT_TEMPLATE_CHANGED,
            f"{label} renders another prompt, because a token that it names changed.",
            evidence,
            spot,
            witness,
            caused_by=Cause.ROLE | Cause.RENAMED_SLOT | Cause.RETRAINING | Cause.CLASS,
        )
    elif witness:
        effect = (
            "now refuses a conversation that it used to render"
            if isinstance(witness.new, dict)
            else "renders another prompt for the same conversation"
        )
        yield Draft(CHAT_TEMPLATE_CHANGED, f"{label} {effect}.", evidence, spot, witness)
    elif not same_form:
        yield Draft(
            CHAT_TEMPLATE_CHANGED,
            f"{label} changed, and no conversation was found that shows it.",
            evidence,
            spot,
            unproven=True,
        )


def _search(
    case: Case, name: str, old: Template, new: Template, before: JsonObject, after: JsonObject
) -> Witness | None:
    refused: list[Conversation] = []

    def rendered(candidates: list[Conversation]) -> list[tuple[Json, Json]]:
        return list(
            zip(
                render(case.pool, case.old, old, candidates),
                render(case.pool, case.new, new, candidates),
                strict=True,
            )
        )

    def prompts_differ(candidates: list[Conversation]) -> list[bool]:
        pairs = rendered(candidates)
        refused.extend(
            each
            for each, pair in zip(candidates, pairs, strict=True)
            if isinstance(pair[0], str) != isinstance(pair[1], str)
        )
        return [one != other and isinstance(one, str) and isinstance(other, str) for one, other in pairs]

    def one_refuses(candidates: list[Conversation]) -> list[bool]:
        return [isinstance(one, str) != isinstance(other, str) for one, other in rendered(candidates)]

    # transformers picks tool_use whenever tools are passed, and then never the default.
    tools = (
        True
        if name == "tool_use"
        else False
        if name == "default" and "tool_use" in {**(case.old.templates or {}), **(case.new.templates or {})}
        else None
    )
    candidates = (each for each in conversations(before, after) if tools in (None, "tools" in each))
    # Two prompts say more than a prompt and an error, so the search goes on a little after the first refusal.
    found = search.first((each for each in candidates if len(refused) < 200), prompts_differ, _BATCH)
    test = prompts_differ if found else one_refuses
    found = found or next(iter(refused), None)
    if found is None:
        return None
    while less := search.first((each for each in smaller(found) if tools in (None, "tools" in each)), test):
        found = less
    # A template that prints something random shows nothing.
    return _witness(case, name, old, new, found) if rendered([found]) == rendered([found]) else None


def _witness(
    case: Case, name: str, old: Template | None, new: Template | None, conversation: Conversation
) -> Witness | None:
    # Shown with today's date if it can be, so that it replays.
    for now in (datetime.now(), None):
        before, after = (
            render(case.pool, side, template, [conversation], now)[0]
            if template
            else {"error": "there is no such chat template"}
            for side, template in ((case.old, old), (case.new, new))
        )
        if before != after and (isinstance(before, str) or isinstance(after, str)):
            return search.chat_witness(case, name, conversation, before, after)
    return None


def _first_difference(old: Template, new: Template) -> Spot:
    if new.spot.line is None:
        return new.spot
    before, after = (template.text.replace("\r\n", "\n").rstrip("\n").split("\n") for template in (old, new))
    same = next(
        (index for index, (one, other) in enumerate(zip(before, after, strict=False)) if one != other), len(before)
    )
    return new.spot._replace(line=min(same + 1, len(after)))
