import pytest

from tests.comparing import rules
from tests.templates.examples import ONE_FLAW_EACH, REWORDED, SOUND, between, by_rule, edit, saved
from tokcompat import api
from tokcompat.reports import inspection
from tokcompat.templates.prompts import unclosed_markers

# A rule, an edit that brings its flaw in, the line to blame, and words of the message.
FLAWS = [
    ("template-fails", ONE_FLAW_EACH["template-fails"], 16, "tool-call"),
    ("prompt-prefix-broken", ONE_FLAW_EACH["prompt-prefix-broken"], 28, "a prefix cache misses"),
    ("prompt-prefix-broken", ("if m.reasoning_content", "if m.reasoning_content and loop.last"), 13, "(reasoning)"),
    ("prompt-drops-content", ONE_FLAW_EACH["prompt-drops-content"], 20, "second of two tool calls"),
    ("prompt-drops-content", ("in messages %}", "in messages if m.role != 'system' %}"), 10, "the system message"),
    ("prompt-prefix-broken", ("assistant\\n'", "assistant '"), 28, "At inference the model reads"),
    ("prompt-repeats-content", ONE_FLAW_EACH["prompt-repeats-content"], 16, "the system message twice"),
    ("call-not-json", ONE_FLAW_EACH["call-not-json"], 22, "outside the braces"),
    ("prompt-leaks-repr", ONE_FLAW_EACH["prompt-leaks-repr"], 22, "a dict or list"),
    ("prompt-leaks-repr", ("(m.content or '') +", "m.get('content') ~"), 16, "None"),
    ("markers-unbalanced", ONE_FLAW_EACH["markers-unbalanced"], 13, '"<think>"'),
    (
        "markers-unbalanced",
        ("{{- '<|end|>' }}", "{{- '<|edn|>' if m.role == 'user' else '<|end|>' }}"),
        11,
        '"<|start|>"',
    ),
]


@pytest.mark.parametrize(("rule", "replacement", "line", "words"), FLAWS)
def test_a_flaw_is_reported_only_when_it_is_new(rule, replacement, line, words):
    flawed = edit(replacement)
    found = by_rule(between(SOUND, flawed))
    assert found.keys() == {rule, "chat-template-changed"}
    assert found[rule].location.line == line
    assert words in found[rule].message
    assert found[rule].witness.old != found[rule].witness.new
    assert rules(between(flawed, edit(REWORDED, template=flawed))) == ["chat-template-changed"]


def test_inspect_lists_the_flaws_that_a_template_has(tmp_path):
    sound, flawed = saved(
        tmp_path, sound=SOUND, flawed=edit(*(ONE_FLAW_EACH[rule] for rule in ONE_FLAW_EACH if rule != "call-not-json"))
    )
    assert api.inspect(sound).flags == ()
    found = api.inspect(flawed)
    assert {flag.code for flag in found.flags} == ONE_FLAW_EACH.keys() - {"call-not-json"}
    assert all("There is no tokenizer" in show(found) for show in (inspection.as_text, inspection.as_markdown))


@pytest.mark.parametrize("words", ["None of this is True: {'a': 1}.", "Begin with <think> and go on."])
def test_a_templates_own_words_are_no_flaw(words):
    assert rules(between(SOUND, edit(("You are helpful.", words.replace("'", "\\'"))))) == ["chat-template-changed"]


@pytest.mark.parametrize(
    ("whole", "closer"),
    [
        ("<|im_start|>user\nHi<|im_end|>", "<|im_end|>"),
        ("<|begin_of_text|><|start_header_id|>user<|end_header_id|>Hi<|eot_id|>", "<|eot_id|>"),
        ("<start_of_turn>user\nHi<end_of_turn>", "<end_of_turn>"),
        ("<|turn>user\nHi<turn|>", "<turn|>"),
        ("<|user|>Hi<|end|>", "<|end|>"),
        ("[INST] Hi [/INST]", "[/INST]"),
        ("<｜tool▁call▁begin｜>f<｜tool▁call▁end｜>", "<｜tool▁call▁end｜>"),
        ("<|START_OF_TURN_TOKEN|>Hi<|END_OF_TURN_TOKEN|>", "<|END_OF_TURN_TOKEN|>"),
        ("<|im_start|>user\nHi<EOS>", "<EOS>"),
    ],
)
def test_the_usual_families_of_markers_pair_up(whole, closer):
    assert list(unclosed_markers(whole * 2, [whole], "<EOS>")) == []
    assert list(unclosed_markers(whole + whole.replace(closer, ""), [whole], "<EOS>"))
