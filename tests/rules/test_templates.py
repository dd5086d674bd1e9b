import pytest

from tests import tiny
from tests.comparing import GONE, compared, edited, only, rules
from tokcompat.core.verdict import Verdict

BASE = tiny.CHAT_TEMPLATE
CONFIG = "tokenizer_config.json"


def changed(comparison):
    """The finding about the change itself. A template as crude as some of these has new flaws too."""
    (finding,) = (each for each in comparison.findings if each.rule == "chat-template-changed")
    return finding


def between(old, new):
    return compared(tiny.chat_folder(old), tiny.chat_folder(new))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (BASE, "{# A note. #}" + BASE.replace("{% endfor", "{# Another. #}{% endfor")),
        (BASE, BASE.replace("'", '"')),
        (BASE, BASE.replace("message ", "turn ").replace("message[", "turn[")),
        (BASE, BASE.replace("['role']", ".role")),
        (BASE, BASE.replace("{{ '<|start|>assistant\\n' }}", "<|start|>assistant\n")),
        (BASE.replace("'<|end|>'", "eos_token"), BASE),
        (
            "{% if tools %}{% set a = 1 %}{% else %}{% set a = 2 %}{% endif %}{{ a }}",
            "{% if tools %}{% set b = 1 %}{% else %}{% set b = 2 %}{% endif %}{{ b }}",
        ),
        ("{% macro f(x) %}{{ x }}{% endmacro %}{{ f(1) }}", "{% macro g(y) %}{{ y }}{% endmacro %}{{ g(1) }}"),
        (
            "{% set ns = namespace(n=0) %}{% set ns.n = 1 %}{{ ns.n }}",
            "{% set state = namespace(n=0) %}{% set state.n = 1 %}{{ state.n }}",
        ),
        ("a\nb\n", "a\r\nb"),
    ],
)
def test_equal_after_parsing_is_silent(old, new):
    assert rules(between(old, new)) == []


@pytest.mark.parametrize(
    "condition",
    [
        "messages[0].role == 'system'",
        "messages[0].role != 'system'",
        "messages | length > 40",
        "tools",
        "tools is not none and not tools",
        "documents",
        "messages[-1].role == 'tool'",
        "messages[-1].role == 'ipython'",
        "messages[-1].tool_calls and messages[-1].tool_calls | length > 1",
        "messages[-1].reasoning_content",
        "messages[-1].tool_plan",
        "messages[0].content is not string and messages[0].content[0].type == 'input_audio'",
        "messages[0].content is string and '/no_think' in messages[0].content",
        "enable_thinking is defined and enable_thinking is false",
        "effort == 'extreme' and tools",
    ],
)
def test_a_conversation_reaches_the_changed_branch(condition):
    witness = only(
        between(
            BASE.replace("message['content']", "''") + f"{{% if {condition} %}}x{{% endif %}}",
            BASE.replace("message['content']", "''") + f"{{% if {condition} %}}y{{% endif %}}",
        )
    ).witness
    assert (witness.old[-1], witness.new[-1], witness.old[:-1]) == ("x", "y", witness.new[:-1])


def test_the_witness_is_the_smallest_conversation():
    witness = only(between(BASE, BASE.replace("message['content']", "message['content'] | trim"))).witness
    assert len(witness.input["messages"]) == 1
    assert "tools" not in witness.input


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("{% if tools %}{% set a = 1 %}{% endif %}{{ a }}", "{% if tools %}{% set b = 1 %}{% endif %}{{ b }}"),
        ("{% set a = 1 %}{% set b = 2 %}{{ a }}", "{% set a = 1 %}{% set b = 2 %}{{ b }}"),
        (
            "{% set a = 1 %}{% for b in [2] %}{{ a }}{% endfor %}",
            "{% set a = 1 %}{% for a in [2] %}{{ a }}{% endfor %}",
        ),
        ("{{ {'items': 1}['items'] }}", "{{ {'items': 1}.items is callable }}"),
        ("{{ 1 }}", "{{ 1.0 }}"),
        ("{{ 1 }}", "{{ true }}"),
        ("a", "\ufeffa"),
        ("{{ strftime_now('%d %b') }}", "{{ strftime_now('%m %b') }}"),
    ],
)
def test_what_only_looks_like_a_respelling_has_a_witness(old, new):
    assert changed(between(old, new)).witness


def test_a_branch_that_nothing_reaches_is_unproven():
    finding = only(between(BASE, BASE + "{% if messages | length * 7 == 9000003 %}x{% endif %}"))
    assert (finding.verdict, finding.unproven) == (Verdict.CONDITIONALLY_COMPATIBLE, True)


def test_random_output_is_no_witness():
    assert only(between("{{ lipsum(1) }}", "{{ lipsum(2) }}")).unproven


def test_marks_on_every_turn_or_on_none_are_a_defect():
    marked = BASE.replace("{{ '<|start|>' +", "{% generation %}{{ '<|start|>' +").replace(
        "{% endfor", "{% endgeneration %}{% endfor"
    )
    assert rules(between(BASE, marked)) == ["loss-mask-wrong", "generation-marks-added"]
    marked = BASE.replace("{% endfor", "{% generation %}{% endgeneration %}{% endfor")
    assert "misses the assistant's answer" in between(BASE, marked).defects[0].message
    assert only(between(marked, BASE)).rule == "chat-template-changed"


def test_named_templates_are_compared_wherever_they_are():
    listed = tiny.chat_folder([{"name": "default", "template": BASE}, {"name": "rag", "template": "a"}])
    files = edited(
        listed,
        (CONFIG, "chat_template", GONE),
        ("chat_template.jinja", BASE),
        ("additional_chat_templates/rag.jinja", "a"),
    )
    assert rules(compared(files, listed)) == []
    finding = only(compared(files, edited(files, ("additional_chat_templates/rag.jinja", "b"))))
    assert (finding.witness.new, dict(finding.witness.options)) == ("b", {"chat_template": "rag"})


def test_a_tool_use_template_takes_over_when_tools_are_passed():
    new = tiny.chat_folder([{"name": "default", "template": BASE}, {"name": "tool_use", "template": "x"}])
    assert "tools" in changed(compared(tiny.chat_folder(), new)).witness.input


def test_an_empty_file_hides_the_configs_template():
    comparison = compared(tiny.chat_folder(), {**tiny.chat_folder(), "chat_template.jinja": ""})
    assert changed(comparison).witness.new == ""


def test_the_processors_template_counts_too():
    old = {**tiny.chat_folder(), "chat_template.json": {"chat_template": BASE}}
    assert rules(compared(old, tiny.chat_folder())) == []
    assert changed(compared(old, edited(old, ("chat_template.json", "chat_template", "x")))).location.path.endswith(
        "chat_template.json"
    )


@pytest.mark.parametrize("place", [{"chat_template.json": {"chat_template": BASE}}, {"chat_template.jinja": BASE}])
def test_a_processor_does_not_fall_back_on_the_tokenizers_config(place):
    in_config = tiny.chat_folder(processor_class="LlavaProcessor")
    assert "a processor does not read" in only(compared({**in_config, **place}, in_config)).message
    assert compared(in_config, {**in_config, **place}).verdict == Verdict.COMPATIBLE
    assert compared({**in_config, **place}, {**in_config, "chat_template.jinja": BASE}).verdict == Verdict.COMPATIBLE


def test_a_template_in_the_processors_config_wins():
    old = {**tiny.chat_folder(), "chat_template.json": {"chat_template": BASE}, "processor_config.json": {"size": 1}}
    assert rules(compared(old, edited(old, ("processor_config.json", "do_normalize", False)))) == []
    finding = changed(compared(old, edited(old, ("processor_config.json", "chat_template", "x"))))
    assert (finding.witness.new, finding.location.path.endswith("processor_config.json")) == ("x", True)


def test_a_finding_points_at_the_first_changed_line():
    old, new = ({**tiny.chat_folder(), "chat_template.jinja": f"one\ntwo\n{word}\nfour"} for word in ("three", "3"))
    assert only(compared(old, new)).location.line == 3
