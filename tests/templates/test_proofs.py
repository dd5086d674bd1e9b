"""What stands behind a proof: the search, and what transformers reads from a template's source."""

import pytest

from tests import tiny
from tests.comparing import compared, only
from tests.templates.examples import SOUND, between, edit
from tokcompat.core.verdict import Verdict
from tokcompat.runtimes.runners.run_jinja import JinjaRunner
from tokcompat.templates.conversations import CONTINUED, USER
from tokcompat.templates.rendering import ChatTemplate
from tokcompat.templates.tasks import are_equivalent

RARELY = "{% if messages[0].role == 'narrator' %}@{% endif %}"
EVERY_FIELD = "{% for m in messages %}{% for key in m %}{{ m[key] }} {% endfor %}{% endfor %}"


def rarely(text):
    return SOUND + RARELY.replace("@", text)


def by_transformers(template, conversation):
    render = pytest.importorskip("transformers.utils.chat_template_utils").render_jinja_template
    settings = {key: value for key, value in conversation.items() if key != "messages"}
    try:
        return render([conversation["messages"]], chat_template=template, **settings)[0][0]
    except ValueError:
        return None


def shown(witness):
    return [each if isinstance(each, str) else None for each in (witness.old, witness.new)]


def test_a_conversation_overrules_a_wrong_proof(monkeypatch):
    monkeypatch.setattr(ChatTemplate, "is_equivalent_to", lambda *_, **__: True)
    finding = only(between(rarely("a"), rarely("b")))
    assert (finding.witness.input["messages"][0]["role"], finding.witness.new[-1]) == ("narrator", "b")


def test_a_conversation_overrules_a_wrong_proof_about_marks(monkeypatch):
    monkeypatch.setattr(ChatTemplate, "is_equivalent_to", lambda *_, **__: True)
    marks = "{% generation %}a{% endgeneration %}"
    assert "moves its {% generation %} marks" in only(between(rarely(marks + "a"), rarely("a" + marks))).message


def test_the_search_behind_a_proof_keeps_roles_as_text():
    old, new = ("{% for m in messages %}{{ " + text + " }}{% endfor %}" for text in ("'' + m.role", "m.role"))
    assert between(*(each.replace(" }}", " if m.role != true else none }}") for each in (old, new))).findings == ()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("{% set s = -1 %}{{ s ** (messages | length * 2) }}", "{{ (-1) ** (messages | length * 2) }}"),
        (
            "{% set ns = namespace(n=1) %}{% set d = ns | string %}{% set ns.n = 2 %}{{ d }}",
            "{% set ns = namespace(n=1) %}{% set ns.n = 2 %}{{ ns | string }}",
        ),
        ("{% macro f() %}{% endmacro %}{{ f.name }}", "{% macro g() %}{% endmacro %}{{ g.name }}"),
    ],
)
def test_a_rewrite_that_changes_a_rare_prompt_has_a_witness(old, new):
    witness = only(between(rarely(old), rarely(new))).witness
    assert shown(witness) == [by_transformers(rarely(each), witness.input) for each in (old, new)]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("{{ messages[-1].content }}", "{% set k = 'con' ~ 'tent' %}{{ messages[-1][k] }}"),
        ("{{ messages[-1]['con' + 'tent'] }}", "{{ messages[-1].content }}"),
        ("{# Prints the content too. #}" + EVERY_FIELD, EVERY_FIELD),
        ("{# content, thinking #}" + EVERY_FIELD, "{# content #}" + EVERY_FIELD),
    ],
)
def test_a_difference_under_continue_final_message_has_a_witness(old, new):
    finding = only(between(old, new))
    assert (finding.rule, finding.defects) == ("chat-template-changed", ())
    assert finding.witness.input["continue_final_message"]
    assert shown(finding.witness) == [by_transformers(each, finding.witness.input) for each in (old, new)]


def test_a_field_that_is_no_longer_named_is_not_proven_where_no_witness_reaches():
    old, new = (rarely(f"{{{{ messages[-1][{key}] }}}}") for key in ("'thinking'", "'think' + 'ing'"))
    assert between(old, new).verdict is not Verdict.COMPATIBLE


def test_a_comment_about_a_field_that_is_never_printed_is_harmless():
    assert between("{# No thinking or reasoning. #}" + tiny.CHAT_TEMPLATE, tiny.CHAT_TEMPLATE).findings == ()


@pytest.mark.parametrize("template", [SOUND, EVERY_FIELD, "{{ messages[-1].content | trim }}.", "{{ 'content' }}"])
def test_builtin_continues_a_message_as_transformers_does(template):
    ours = [each if isinstance(each, str) else None for each in JinjaRunner({}).render(template, CONTINUED, {})]
    assert ours == [by_transformers(template, each) for each in CONTINUED]


@pytest.mark.parametrize(
    ("special", "config", "differs"),
    [(False, {}, True), (True, {}, False), (False, {"chat_control_tokens": ["<tool_call>"]}, False)],
)
def test_splitting_an_added_token_matters_where_transformers_stops_sanitizing_it(tmp_path, special, config, differs):
    folders = []
    for name, template in (("old", SOUND), ("new", edit(("'<tool_call>'", "'<tool' + '_call>'")))):
        files = tiny.chat_folder(template, **config)
        files["tokenizer.json"] = tiny.appended(files["tokenizer.json"], "<tool_call>", special=special)
        folders.append(tiny.write(tmp_path / name, files))
    assert ["<tool_call>" in each.message for each in compared(*folders).findings] == [True] * differs

    load, chat = pytest.importorskip("transformers").AutoTokenizer.from_pretrained, [{**USER, "content": "<tool_call>"}]
    old, new = (load(each).apply_chat_template(chat, sanitize_control_tokens=True)["input_ids"] for each in folders)
    assert (old != new) == differs


def test_a_mark_in_a_macro_moves_with_the_pieces_of_the_output():
    macro = "{% macro f() %}{% generation %}b{% endgeneration %}{% endmacro %}"
    old, new = macro + "{{ 'a' ~ f() }}", macro + "a{{ f() }}"
    assert not are_equivalent(JinjaRunner({}), old, new, {}, with_marks=True)
    assert "moves its {% generation %} marks" in only(between(old, new)).message


def test_keywords_for_positional_arguments_pass():
    macro = "{% macro turn(role, end='\\n') %}<|start|>{{ role + end }}{% endmacro %}"
    old, new = (
        macro + edit(("'<|start|>' + m.role + '\\n'", call))
        for call in ("turn(m.role)", "turn(end='\\n', role=m.role)")
    )
    assert between(old, new).findings == ()
