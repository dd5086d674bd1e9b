"""Changes to chat templates, told by what they render."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from tokcompat.core.contract import Template
from tokcompat.core.errors import NotChecked
from tokcompat.core.fingerprints import KeyChanged, Named
from tokcompat.core.phrasing import in_words
from tokcompat.core.verdict import Verdict
from tokcompat.formats import lone_template
from tokcompat.formats.side_files import CONFIG, PROCESSOR_TEMPLATE, has_processor
from tokcompat.rules import prompt_flaws
from tokcompat.rules.prompt_flaws import USED_UNASKED, label
from tokcompat.rules.rule import EVALUATE, Cause, Conversations, Draft, Result, Rule, by_count, data
from tokcompat.runtimes.case import Case
from tokcompat.templates.conversations import KINDS, Audience, Conversation
from tokcompat.templates.difference import TemplateDifference, TemplatePair, difference, on_kinds
from tokcompat.templates.outcomes import KindOutcome, Searched, gravest
from tokcompat.templates.portability import only_prompts
from tokcompat.templates.prompts import contents_in
from tokcompat.templates.rendering import ChatTemplate, read_template
from tokcompat.templates.witnesses import replayed, witnesses

CHAT_TEMPLATE_CHANGED = Rule(
    "chat-template-changed",
    Verdict.CONDITIONALLY_COMPATIBLE,
    summary="A chat template renders another prompt, or was added or removed.",
    why="The model was tuned on the old layout, and parsers of its output expect that layout.",
    before=r'a prompt starts with "<|user|>\nHi"',
    after=r'it starts with "<|system|>\nBe brief.<|end|><|user|>\nHi"',
    action=f"Restore the template, or declare it (tokcompat bump). {EVALUATE}",
)
GENERATION_MARKS_ADDED = Rule(
    "generation-marks-added",
    Verdict.COMPATIBLE,
    summary="A chat template gained {% generation %} marks, and renders the same prompts.",
    why="Training on the assistant's tokens alone learns from the marked text. Some engines cannot parse the marks.",
    before="{{ message.content }}",
    after="{% generation %}{{ message.content }}{% endgeneration %}",
    action="Check that the marks hold the whole answer and its end of turn, and that your servers read them.",
)

SERVER_READS_OTHERWISE = Rule(
    "server-reads-otherwise",
    Verdict.COMPATIBLE,
    summary="vLLM or SGLang will hand the chat template its messages in another form. This is CONDITIONALLY_COMPATIBLE "
    "if the repository names that server.",
    why="They choose the form from words and loops in the template's source, so even a comment can change prompts.",
    before="SGLang joins the parts of a message into one text",
    after="with {# no vision #} in the template, it passes the list of parts",
    action="Reword the template, or check the server (tokcompat diff MODEL URL) and declare it (tokcompat bump).",
)

# What the server does if its test of the source fails, what it does if that passes, and the test.
_CHOICES = {
    "loop": (
        "join a message's parts into one text",
        "pass content as a list of parts",
        "{} looks for a loop over a message's content.",
    ),
    "word or loop": (
        "join a message's parts into one text",
        "pass a message's parts on as a list",
        "{} looks for the words image, audio, video and vision, and for a loop over the content of message, msg or m.",
    ),
    "developer": (
        "turn a developer message into a system message",
        "pass a developer message on",
        "{} looks for that word in quotes.",
    ),
}
_MOST_LINES = 12
_EFFECTS = {
    KindOutcome.FAILS: "now raises an error on a conversation that it used to render",
    KindOutcome.REFUSED: "now refuses a conversation that it used to render",
    KindOutcome.CHANGED: "renders another prompt for the same conversation",
    KindOutcome.NOW_WORKS: "now renders a conversation that it did not",
}


class _MarksChange(NamedTuple):
    """How the {% generation %} marks changed."""

    # What follows "The chat template".
    words: str
    samples: tuple[str, ...] = ()
    # Whether the loss mask is known to differ.
    shown: bool = True


def check(case: Case) -> Iterator[Result]:
    old, new = case.old.templates, case.new.templates
    if old is None or new is None or (case.own.old.format != case.own.new.format and not _both_can_say(case)):
        return
    seen = set()
    tables: list[Mapping[str, KindOutcome]] = []
    errors: dict[str, str] = {}
    for name in sorted(old.keys() | new.keys(), key=lambda name: (name != "default", name)):
        # Where such a template is missing, its requests get the default one.
        fallback = "default" if name in USED_UNASKED else name
        before, after = (side.get(name) or side.get(fallback) for side in (old, new))
        texts = (before and before.text, after and after.text)
        if texts not in seen:
            seen.add(texts)
            for result in _compare(case, name, before, after):
                if isinstance(result, TemplateDifference):
                    tables.append(result.kinds)
                    errors = {**result.errors, **errors}
                else:
                    yield result
    if tables:
        outcomes = {kind: [table[kind] for table in tables if kind in table] or [KindOutcome.SAME] for kind in KINDS}
        yield Conversations({kind: gravest(each).value for kind, each in outcomes.items()}, errors)
    had, has = _read_by_processor(old), _read_by_processor(new)
    if had and not has and "default" in new and has_processor(case.new.source, case.new.side_files):
        message = f"The chat template is now only in {CONFIG}, which a processor does not read, so its prompts fail."
        yield Draft(CHAT_TEMPLATE_CHANGED, message, Named(PROCESSOR_TEMPLATE, None), new["default"].spot)


def _read_by_processor(templates: Mapping[str, Template]) -> bool:
    return any(name in templates and templates[name].spot.file != CONFIG for name in (PROCESSOR_TEMPLATE, "default"))


def _both_can_say(case: Case) -> bool:
    return all(side.side_files or side.templates or side.own.format == "GGUF" for side in (case.old, case.new))


def _compare(
    case: Case, name: str, old: Template | None, new: Template | None
) -> Iterator[Result | TemplateDifference]:
    old_variables, new_variables = case.old.template_variables, case.new.template_variables
    changed_variables = {key for key, _ in old_variables.items() ^ new_variables.items()}
    changed_variables |= {each.key for each in case.changed_variables}
    if old and new and old.text == new.text and not any(key in new.text for key in changed_variables):
        return
    if old and new and not (old.text and new.text) and only_prompts(case):
        # A Go template can only be asked for prompts, which the sweep across programs does.
        return
    # A stand-in's text says nothing of the real token's, or of whether there is one.
    real = {} if case.new.own.roles is lone_template.STAND_INS else new_variables
    constants = {key: text for key, text in real.items() if old_variables.get(key) == text}
    before = read_template(case.pool, case.old, old, constants, strict=False) if old else None
    after = read_template(case.pool, case.new, new, constants, strict=not old or old.text != new.text) if new else None
    evidence = KeyChanged(name, before.marked_form if before else old and old.text, after and after.marked_form)
    if case.changed_variables:
        evidence = evidence._replace(new=[evidence.new, case.changed_variables])
    audience = Audience.of(name, {**(case.old.templates or {}), **(case.new.templates or {})})
    sides = old and ChatTemplate(case.pool, case.old, old), new and ChatTemplate(case.pool, case.new, new)
    if not (sides[0] and sides[1]):
        yield from _arrived_or_gone(case, name, *sides, audience, evidence)
    elif after:
        yield from _edited(TemplatePair(case, name, sides[0], sides[1], before, after, audience, constants), evidence)


def _arrived_or_gone(
    case: Case, name: str, old: ChatTemplate | None, new: ChatTemplate | None, audience: Audience, evidence: KeyChanged
) -> Iterator[Draft | TemplateDifference]:
    yield on_kinds(old, new, audience)
    message = (
        f"{label(name)} is gone, so building a prompt fails."
        if old
        else f"{label(name)} is new, so prompts get a layout that the weights may not know."
    )
    spot = new.template.spot if new else case.setting_spot("chat_template")
    witness = replayed(case, name, old, new, KINDS["generation-prompt"][0])
    yield Draft(CHAT_TEMPLATE_CHANGED, message, evidence, spot, witness)
    defects = (flaw for flaw in (prompt_flaws.of_template(new, name, audience) if new else ()) if flaw.is_defect)
    yield from (replace(draft, evidence=evidence) for draft in prompt_flaws.drafts(case.new, defects))


def _edited(pair: TemplatePair, evidence: KeyChanged) -> Iterator[Result | TemplateDifference]:
    if pair.differs_only_in_comments:
        yield from _read_otherwise(pair)
        return
    found, same_tokens = difference(pair), pair.has_same_tokens
    yield found

    # A conversation overrules a proof: that may be wrong, or the runtime may give the template another meaning.
    same_prompts = not (found.divergences and same_tokens) and pair.has_same_prompts
    marks = None if pair.has_same_marks and not found.searched.marks_moved else _marks_change(pair, found)
    drafts = [_marks_alone(pair, marks, evidence)] if marks and same_prompts else []
    if same_prompts and not found.divergences:
        drafts += _control_tokens(pair)
    elif pair.has_same_form and not same_tokens:
        named = "a variable" if pair.case.changed_variables else "a token"
        message = f"{label(pair.name)} renders another prompt, because {named} that it names changed."
        causes = Cause.ROLE | Cause.RENAMED_SLOT | Cause.RETRAINING | Cause.CLASS
        drafts.append(replace(_prompts_changed(pair, found, evidence), message=message, caused_by=causes))
    else:
        draft = _prompts_changed(pair, found, evidence)
        drafts.append(_with_marks(draft, pair, marks) if marks and marks.shown and not same_prompts else draft)
    if drafts and set(found.kinds.values()) == {KindOutcome.UNSUPPORTED}:
        yield NotChecked(pair.case.new.source.files[pair.spot(None).file].path, prompt_flaws.why_nothing_renders(pair))
    yield from drafts
    yield from _read_otherwise(pair)
    if found.divergences or marks:
        yield from prompt_flaws.of_edit(pair, found, evidence)


def _read_otherwise(pair: TemplatePair) -> Iterator[Draft]:
    """A draft for each choice that a server makes from the template's source, and now makes the other way."""
    for (server, choice), now in pair.after.choices.items():
        if pair.before and pair.before.choices.get((server, choice), now) != now:
            message = f"{server} reads the template's source, and will now {_CHOICES[choice][now]}."
            evidence = KeyChanged(f"{pair.name} {server} {choice}", not now, now)
            verdict = Verdict.CONDITIONALLY_COMPATIBLE if _is_left_to(pair.case, server, choice) else None
            how = (_CHOICES[choice][2].format(server),)
            yield Draft(SERVER_READS_OTHERWISE, message, evidence, pair.spot(None), at_worst=verdict, samples=how)


def _is_left_to(case: Case, server: str, choice: str) -> bool:
    """Whether that server is in use, and no flag makes the choice for it."""
    setup = case.new.source.setup
    if choice == "loop" and setup and "--chat-template-content-format" in setup.unmodelled:
        return False
    program = setup.program if setup else None
    return server == program or server.lower() == case.options.new_runtime.name or case.options.names_server(server)


def _control_tokens(pair: TemplatePair) -> Iterator[Draft]:
    """A draft if the literals hold other added tokens, which transformers 5 keeps out of messages when it sanitizes."""
    bundle, program = pair.case.new, pair.case.new.rendered_by
    is_transformers_5 = not program or (program.name == "transformers" and not str(program.version).startswith("4."))
    is_listed = bundle.side_files.get(CONFIG, {}).get("chat_control_tokens") is not None
    if not (pair.before and bundle.resolved and is_transformers_5) or is_listed:
        return
    tokens = [each.text for each in bundle.resolved.added if not (each.special or each.text.isspace())]
    literals = ["\0".join(side.literals) for side in (pair.before, pair.after)]
    had, has = (sorted(token for token in tokens if token in text) for text in literals)
    if changed := sorted({*had} ^ {*has}):
        message = (
            f"{label(pair.name)} renders the same prompts, but {'now' if changed[0] in has else 'no longer'} spells "
            f"{data(changed[0])} in one piece. Under sanitize_control_tokens, a message that holds it gets other IDs."
        )
        action = f"Restore that text, or list the template's control tokens as chat_control_tokens in {CONFIG}."
        yield Draft(CHAT_TEMPLATE_CHANGED, message, KeyChanged(pair.name, had, has), pair.spot(None), action=action)


def _prompts_changed(pair: TemplatePair, found: TemplateDifference, evidence: KeyChanged) -> Draft:
    unreached = _unreached(found.searched)
    # A failure that is a defect is a finding of its own.
    divergences = [each for each in found.divergences if not prompt_flaws.fails_in_earnest(pair, each)]
    divergences = divergences or list(found.divergences[:1])
    own = [each for each in found.from_corpus if each.outcome in {one.outcome for one in divergences}][:2]
    shown = witnesses(pair, divergences, own)
    if not shown:
        message = f"{label(pair.name)} changed, and no conversation was found that shows it."
        spot = pair.spot(None, min(found.searched.unreached, default=found.searched.first_change))
        return Draft(CHAT_TEMPLATE_CHANGED, message, evidence, spot, samples=unreached, unproven=True)
    outcomes = {each.outcome for each in divergences}
    effects = [words for outcome, words in _EFFECTS.items() if outcome in outcomes]
    return Draft(
        CHAT_TEMPLATE_CHANGED,
        f"{label(pair.name)} {in_words(effects)}.",
        evidence,
        pair.spot(None, found.searched.first_change),
        shown[0],
        samples=unreached,
        count=len(shown),
        more_witnesses=tuple(shown[1:]),
    )


def _unreached(search: Searched) -> tuple[str, ...]:
    lines, whose = search.unreached, "the template"
    if not lines:
        lines, whose = search.unreached_in_old, "the old template"
    if not lines:
        return ()
    listed = [*map(str, lines[:_MOST_LINES]), *[f"{len(lines) - _MOST_LINES:,} more"] * (len(lines) > _MOST_LINES)]
    place = f"{by_count(len(lines), 'line', 'lines')} {in_words(listed)} of {whose}"
    return (f"No conversation reached the change in {place}.",)


def _marks_change(pair: TemplatePair, found: TemplateDifference) -> _MarksChange:
    listed = list(filter(None, (pair.audience.sends(conversations[0]) for conversations in KINDS.values())))
    if pair.before and not pair.before.mark_lines:
        words = "gains {% generation %} marks, which set the loss mask for training"
        marked = [each for each in _marked(pair.new, listed) if each]
        return _MarksChange(words, tuple(f"Marked as the assistant's: {data(each)}" for each in marked[:1]))
    if not pair.after.mark_lines:
        return _MarksChange("loses its {% generation %} marks, so the loss mask for training is empty")
    moved = found.searched.marks_moved
    tried = [moved] if moved else listed
    for before, after in zip(_marked(pair.old, tried), _marked(pair.new, tried), strict=True):
        # Where the prompts differ too, only the conversation's own texts can be held against each other.
        if before is not None and after is not None and (moved or contents_in(str(before)) != contents_in(str(after))):
            words = "moves its {% generation %} marks, so the loss mask for training covers other text"
            return _MarksChange(words, (f"Marked before: {data(before)}", f"Marked now:    {data(after)}"))
    return _MarksChange("has other {% generation %} marks, though no conversation shows another loss mask", shown=False)


def _with_marks(draft: Draft, pair: TemplatePair, marks: _MarksChange) -> Draft:
    draft = replace(draft, samples=(*draft.samples, *marks.samples))
    if draft.unproven and pair.before and pair.before.mark_lines:
        message = f"{label(pair.name)} {marks.words}. No conversation was found that gets another prompt."
        return replace(draft, message=message, unproven=False)
    return replace(draft, message=f"{draft.message} It also {marks.words}.")


def _marks_alone(pair: TemplatePair, marks: _MarksChange, evidence: KeyChanged) -> Draft:
    line = pair.after.mark_lines[0] if pair.before and not pair.before.mark_lines else None
    message = f"{label(pair.name)} renders the same prompts, but {marks.words}."
    draft = Draft(CHAT_TEMPLATE_CHANGED, message, evidence, pair.spot(line), samples=marks.samples)
    if pair.before and not pair.before.mark_lines:
        return replace(draft, rule=GENERATION_MARKS_ADDED)
    return replace(draft, unproven=not marks.shown)


def _marked(template: ChatTemplate, conversations: list[Conversation]) -> list[list[str] | None]:
    """The marked texts of each conversation that renders."""
    return [
        [trace.rendered[start:end] for start, end in trace.marked_spans()]
        if trace and isinstance(trace.rendered, str)
        else None
        for trace in template.trace(conversations)
    ]
