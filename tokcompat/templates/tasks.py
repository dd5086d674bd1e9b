"""What the parent asks of the child. Each task takes the child's runner first."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache

from jinja2 import TemplateError, TemplateSyntaxError, nodes

from tokcompat.runtimes.runners.run_jinja import REASONING_FIELDS, JinjaRunner
from tokcompat.runtimes.worker import describe
from tokcompat.templates.choices import servers_choices
from tokcompat.templates.conversations import Audience, Conversation
from tokcompat.templates.equivalence.canonical import canonical_form
from tokcompat.templates.equivalence.form import serial_forms, unset_names
from tokcompat.templates.equivalence.inference import passes_macro_on
from tokcompat.templates.outcomes import Parsed, Raised, Searched, Trace
from tokcompat.templates.search.steering import Coverage
from tokcompat.templates.search.tracing import TracedTemplate
from tokcompat.templates.search.walk import CauseFinder, Search
from tokcompat.templates.syntax import field_of, is_generation_mark, loops_over_content, walk

# A template's text, and as JSON the variables that it always gets, such as its tokenizer's special tokens.
Given = tuple[str, str]
# Python's own limits on nesting show as the last two.
_DOES_NOT_COMPILE = (TemplateError, SyntaxError, RecursionError)


# By syntax tree and constants, since an edit to comments or spacing leaves the tree as it is.
_FORMS: dict[tuple[str, str], tuple[str, str]] = {}


@lru_cache(maxsize=4)
def _parsed(runner: JinjaRunner, template: str) -> nodes.Template:
    return runner.environment.parse(template)


def read(runner: JinjaRunner, template: str, constants: Mapping[str, str]) -> Parsed | Raised:
    try:
        tree = _parsed(runner, template)
        spelled = repr(tree)
        if (key := (spelled, repr(constants))) not in _FORMS:
            runner.compile(template)
            _FORMS[key] = serial_forms(tree, constants)
        marked_form, form = _FORMS[key]
    except _DOES_NOT_COMPILE as error:
        return Raised(describe(error), line=error.lineno if isinstance(error, TemplateSyntaxError) else None)
    everything = list(walk([tree]))
    texts = [node.data for node in everything if isinstance(node, nodes.TemplateData)]
    texts += [node.value for node in everything if isinstance(node, nodes.Const) and isinstance(node.value, str)]
    marks = tuple(node.lineno for node in everything if is_generation_mark(node))
    # The form renames macros, and one that is used as a value can show its name.
    form = _with_unnamed_fields(spelled if passes_macro_on(everything) else form, template)
    variables, literals = tuple(sorted(unset_names(tree))), tuple(dict.fromkeys(texts))
    fields = frozenset(filter(None, map(field_of, everything)))
    return Parsed(
        marked_form,
        form,
        spelled,
        variables,
        literals,
        marks,
        fields,
        loops_over_content(everything),
        servers_choices(template, everything),
    )


def are_equivalent(runner: JinjaRunner, old: str, new: str, constants: Mapping[str, str], with_marks: bool) -> bool:
    try:
        before, after = (canonical_form(runner.environment.parse(each), constants, with_marks) for each in (old, new))
    except _DOES_NOT_COMPILE:
        return False
    return bool(before and after and _with_unnamed_fields(before, old) == _with_unnamed_fields(after, new))


def _with_unnamed_fields(form: str, source: str) -> str:
    """The form, and the fields that are read but not named, as in `m['think' ~ 'ing']`: transformers continues none."""
    unnamed = [field for field in ("content", *REASONING_FIELDS) if repr(field) in form and field not in source]
    return f"{form} {unnamed}"


def search(
    runner: JinjaRunner, old: Given, new: Given, audience: Audience, real: Sequence[Conversation], proven: bool
) -> Searched:
    """Searches for conversations that differ. Templates `proven` the same get a short search, to check the proof."""
    before, after = _traced(old), _traced(new)
    if before is None or after is None:
        return Searched()
    sides = [
        Coverage(traced, sorted(unset_names(runner.environment.parse(text))))
        for traced, (text, _) in ((before, old), (after, new))
    ]
    searching, causes = Search(sides[0], sides[1], audience, short=proven), CauseFinder(before, after, audience, real)
    for tried in searching.at_the_changes(real):
        causes.add(*tried)
    for tried in () if proven or causes.any_well_formed() else searching.everywhere():
        causes.add(*tried)
    unreached_in_old, unreached = map(searching.unreached, sides)
    return Searched(tuple(causes.distinct()), searching.first_change, unreached, unreached_in_old, causes.marks_moved)


def trace(runner: JinjaRunner, conversations: Sequence[Conversation], template: Given) -> list[Trace | None]:
    traced = _traced(template)
    return [traced.trace(conversation) if traced else None for conversation in conversations]


@lru_cache(maxsize=4)
def _traced(template: Given) -> TracedTemplate | None:
    try:
        return TracedTemplate(template[0], json.loads(template[1]))
    except _DOES_NOT_COMPILE:
        return None
