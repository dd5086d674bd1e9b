"""Chat templates, edited as text."""

import re

from tests.mutation.edits.registry import conditional, respelling
from tests.mutation.sides import require

_FILE = "chat_template.jinja"
_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_TAG = re.compile(rf"\{{#.*?#}}|\{{\{{(?:{_STRING}|[^'\"])*?}}}}|\{{%(?:{_STRING}|[^'\"])*?%}}", re.DOTALL)


def _read(copy):
    template = copy[_FILE] if _FILE in copy else copy.config.get("chat_template")
    require(isinstance(template, str))
    return template


def _write(copy, template):
    if _FILE in copy:
        copy[_FILE] = template
    else:
        copy.config["chat_template"] = template


def _tags(template):
    return [tag for tag in _TAG.finditer(template) if not tag[0].startswith("{#")]


def _in_code(template, pattern):
    """Matches inside tags, and outside their string literals."""
    scanner = re.compile(f"(?P<wanted>{pattern})|{_STRING}")
    return [each for tag in _tags(template) for each in scanner.finditer(template, *tag.span()) if each["wanted"]]


def _rewrite_one(copy, pattern, rewrite):
    template = _read(copy)
    found = copy.pick(_in_code(template, pattern))
    _write(copy, template[: found.start()] + rewrite(found[0]) + template[found.end() :])


@conditional("template")
def change_literal(copy):
    _rewrite_one(copy, _STRING, lambda literal: literal[:-1] + copy.pick([" ", "x", "\\n"]) + literal[-1])


@conditional("template")
def print_a_space_in_a_branch(copy):
    template = _read(copy)
    tag = copy.pick(tag for tag in _tags(template) if re.match(r"\{%-?\s*(if|elif|else|for)\b", tag[0]))
    _write(copy, template[: tag.end()] + "{{ ' ' }}" + template[tag.end() :])


@conditional("template")
def change_operator(copy):
    opposite = {
        " == ": " != ",
        " != ": " == ",
        " and ": " or ",
        " or ": " and ",
        " > ": " >= ",
        "loop.last": "loop.first",
    }
    _rewrite_one(copy, "|".join(map(re.escape, opposite)), opposite.get)


@conditional("template")
def drop_trimming(copy):
    _rewrite_one(copy, r"\|\s*trim\b(?!\()|\.[lr]?strip\(\)", lambda _: "")


@conditional("template")
def drop_whitespace_control(copy):
    _rewrite_one(copy, r"\{\{-|\{%-", lambda opening: opening[:2])


@conditional("template", once=True)
def add_tool_template(copy):
    template = _read(copy)
    copy[_FILE] = template
    copy["additional_chat_templates/tool_use.jinja"] = f"Tools: {template}"


@conditional("template", once=True)
def delete_template(copy):
    _read(copy)
    copy[_FILE] = None
    copy.config.pop("chat_template", None)


@respelling("template")
def add_comment(copy):
    template = _read(copy)
    # Before a tag that strips the whitespace to its left anyway.
    places = [0] * template.startswith("{") + [tag.start() for tag in _tags(template) if tag[0][2] == "-"]
    place = copy.pick(places)
    _write(copy, template[:place] + "{#- a note #}" + template[place:])


@respelling("template")
def change_quotes(copy):
    _rewrite_one(copy, r"'[^'\"\\]*'", lambda literal: f'"{literal[1:-1]}"')


@respelling("template")
def respace_tag(copy):
    _rewrite_one(copy, r" (?:==|\+|in) ", lambda operator: f" {operator}  ")


@respelling("template", once=True)
def rename_loop_variable(copy):
    template = _read(copy)
    require(re.search(r"for message in", template) and not re.search(r"[(,]\s*message\s*=[^=]", template))
    for found in reversed(_in_code(template, r"(?<![\w.])message\b")):
        template = template[: found.start()] + "one_turn" + template[found.end() :]
    _write(copy, template)


@respelling("template", once=True)
def move_template(copy):
    template = _read(copy)
    if _FILE in copy:
        del copy[_FILE]
        copy.config["chat_template"] = template
    else:
        copy[_FILE] = copy.config.pop("chat_template")
