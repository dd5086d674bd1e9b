import json
from importlib.util import find_spec

import pytest

from tests import tiny
from tests.comparing import compared, only, rules
from tests.templates.examples import NEEDS_CONTENT, REWORDED, SOUND, between, by_rule, differing, edit, saved
from tokcompat import api
from tokcompat.core.errors import BrokenFile, TokcompatError
from tokcompat.core.options import Options
from tokcompat.core.runtime_spec import TRANSFORMERS
from tokcompat.core.verdict import Verdict
from tokcompat.reports import json_report, markdown, text
from tokcompat.sources.folder import from_path
from tokcompat.templates.conversations import KINDS, Realism, kinds_of, realism

REFUSAL = "{% if messages[0].role == 'system' %}{{ raise_exception('No.') }}{% endif %}"
ANSWER = ("{{- '<|end|>' }}", "{% generation %}{{- '<|end|>' }}{% endgeneration %}")
CALL = ("{{- '</tool_call>' }}", "{%- generation %}{{- '</tool_call>' }}{% endgeneration %}")


def test_each_kind_is_standard_and_has_its_own_feature_alone():
    for kind, conversations in KINDS.items():
        for conversation in conversations:
            has_string_for_arguments = """'arguments': '{""" in str(conversation)
            assert realism(conversation) is (Realism.EXTENDED if has_string_for_arguments else Realism.STANDARD)
            assert kinds_of(conversation) == (["tool-call", kind] if kind == "tool-result" else [kind])


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        (edit(("'<tool>'", "'<tool>\\n'")), {"tools": "changed"}),
        (edit(("'<document>'", "'<document>\\n'")), {"documents": "changed"}),
        (edit(("'<think>'", "'<think>\\n'")), {"reasoning": "changed"}),
        (edit(("{{ part.text }}", "{{ part.text }} ")), {"content-parts": "changed"}),
        (SOUND + "{% if add_generation_prompt and enable_thinking %}x{% endif %}", {"reasoning": "changed"}),
        (edit(NEEDS_CONTENT), {"tool-call": "fails"}),
        (REFUSAL + SOUND, {"system": "refused"}),
        ("{% set unused = 1 %}" + SOUND, {}),
    ],
)
def test_the_table_names_the_kinds_that_changed(new, expected):
    comparison = between(SOUND, new)
    assert list(comparison.conversations) == list(KINDS)
    assert differing(comparison) == expected


def test_what_the_old_template_refused_now_works_or_is_unsupported():
    assert differing(between(REFUSAL + SOUND, SOUND)) == {"system": "now-works"}
    assert between(REFUSAL + SOUND, REFUSAL + edit(REWORDED)).conversations["system"] == "unsupported"


def test_a_rewording_does_not_hide_a_crash():
    comparison = between(SOUND, edit(REWORDED, NEEDS_CONTENT))
    failure, change = comparison.findings
    assert (failure.rule, failure.defects, failure.location.line) == ("template-fails", ("template-fails",), 16)
    assert not failure.witness.input["messages"][-1].get("content")
    assert "You are kind." in change.witness.new


def test_each_cause_has_one_witness():
    new = edit(REWORDED, ("'<tool>'", "'<tool>\\n'"), ("'<tool_call>'", "'<tool_call>\\n'"))
    witnesses = only(between(SOUND, new)).witnesses
    assert [each.cause for each in witnesses] == [
        "plain: changes at line 2 of the template.",
        "tools: changes at line 5 of the template.",
        "tool-call: changes at line 21 of the template.",
    ]
    assert [[each.new[start:end] for _, _, start, end in each.passages] for each in witnesses] == [
        ["kind"],
        ["\n"],
        ["\n"],
    ]
    assert {realism(each.input) for each in witnesses} == {Realism.STANDARD}


def test_one_edit_made_on_several_lines_is_one_cause():
    old = "{% for m in messages %}\n{% if m.role == 'user' %}\nU{{ m.content }}<a>\n{% else %}\n{{ m.content }}<a>\n"
    old += "{% endif %}\n{% endfor %}"
    assert len(only(between(old, old.replace("<a>", "<b>"))).witnesses) == 1


def test_a_crash_on_input_that_no_client_sends_is_no_defect():
    assert rules(between(SOUND, SOUND + "{% if messages[0].role == 'tool' %}{{ 1 + '' }}{% endif %}")) == [
        "chat-template-changed"
    ]


def test_an_unproven_change_names_the_lines_that_nothing_reached():
    finding = only(between(SOUND, SOUND + "{% if messages | length * 7 == 9000003 %}\nx\n{% endif %}"))
    assert (finding.unproven, finding.location.line) == (True, 31)
    assert finding.samples == ("No conversation reached the change in line 31 of the template.",)


def test_a_corpus_conversation_that_newly_fails_is_a_defect(tmp_path):
    corpus = tmp_path / "chats.jsonl"
    corpus.write_text(json.dumps({"messages": [{"role": "user", "content": "seven words and not one word more"}]}))
    old, new = (
        SOUND,
        SOUND + "{% if (messages[0].content | string).split() | length * 3 == 21 %}{{ 1 + '' }}{% endif %}",
    )
    folders = [tiny.write(tmp_path / name, tiny.chat_folder(each)) for name, each in (("a", old), ("b", new))]
    comparison = api.compare(*folders, corpus=corpus)
    assert "seven words" in str(by_rule(comparison)["template-fails"].witness.input)
    assert comparison.impact.rows[-1].changed_texts or comparison.impact.rows[0].changed_texts


def test_marks_arrive_move_and_go():
    arrived = by_rule(between(SOUND, edit(ANSWER)))["generation-marks-added"]
    assert (arrived.verdict, arrived.location.line) == (Verdict.COMPATIBLE, 25)
    moved = only(between(edit(ANSWER), edit(ANSWER, CALL)))
    assert "moves its {% generation %} marks" in moved.message
    assert "</tool_call>" in moved.samples[1] and "</tool_call>" not in moved.samples[0]
    assert "loses its {% generation %} marks" in only(between(edit(ANSWER), SOUND)).message
    assert "loses its {% generation %} marks" in only(between(edit(ANSWER), edit(REWORDED))).message
    assert not only(between(edit(ANSWER), SOUND + "{% if messages | length * 7 == 9000003 %}x{% endif %}")).unproven
    assert "marks" not in only(between(edit(ANSWER), edit(ANSWER, REWORDED))).message


def test_the_reports_show_the_table_the_diff_and_the_tokens(tmp_path):
    sides = [
        tiny.write(tmp_path / name, tiny.chat_folder(each)) for name, each in (("a", SOUND), ("b", edit(REWORDED)))
    ]
    report = api.diff_report(*map(from_path, sides), Options(), Verdict.COMPATIBLE)
    terminal, summary = text.render(report), markdown.render(report)
    assert "  system             same\n" in terminal
    assert '      new  "<|start|>system\\nYou are kind.<|end|>' in terminal
    assert "│.│<|end|>│" in terminal
    assert "plain</code> | **changed** |" in summary and "<ins>kind</ins>" in summary
    assert (
        json.loads(json_report.render(report))["tokenizers"][0]["comparisons"][0]["conversations"]["system"] == "same"
    )


def test_a_template_alone_says_what_was_not_checked():
    comparison = between("{{ bos_token }}a", "{{ bos_token }}b")
    assert only(comparison).witness.new == "<BOS>b"
    assert "no tokenizer" in comparison.not_compared[0]


def test_a_stand_in_proves_nothing_about_the_real_token():
    assert only(between("{{ eos_token }}", "<EOS>")).unproven


def test_a_template_alone_is_tried_with_the_other_sides_tokenizer(tmp_path):
    same, misspelt = saved(
        tmp_path,
        same=tiny.CHAT_TEMPLATE.replace("'<|end|>'", "eos_token"),
        misspelt=tiny.CHAT_TEMPLATE.replace("<|end|>", "<|edn|>"),
    )
    assert rules(compared(tiny.chat_folder(), same)) == []
    assert "marker-not-a-token" in rules(compared(tiny.chat_folder(), misspelt))


def test_a_template_alone_has_nothing_to_remap(tmp_path):
    with pytest.raises(TokcompatError, match="no tokens to map"):
        api.remap(*saved(tmp_path, old=SOUND, new=SOUND))


@pytest.mark.skipif(not find_spec("transformers"), reason="transformers is not installed")
def test_a_named_runtime_judges_a_template_alone():
    comparison = between(SOUND, edit(NEEDS_CONTENT), old_runtime=TRANSFORMERS, new_runtime=TRANSFORMERS)
    witness = by_rule(comparison)["template-fails"].witness
    assert (witness.reader, witness.modelled, differing(comparison)) == (
        "transformers",
        (False, False),
        {"tool-call": "fails"},
    )


@pytest.mark.parametrize("profile", ["strict", "emep"])
def test_a_template_alone_that_is_not_jinja_does_not_pass(profile, tmp_path):
    (broken,) = saved(tmp_path, broken="Fine.\n{% if %}")
    for check in (lambda: compared(broken, broken, profile=profile), lambda: api.inspect(broken)):
        with pytest.raises(BrokenFile, match="does not compile") as raised:
            check()
        assert (raised.value.path, raised.value.line) == (broken.as_posix(), 2)
