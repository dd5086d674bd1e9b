"""Where the line runs between a defect, a flaw that is often meant, and a change."""

import tempfile
from pathlib import Path

import pytest

import tokcompat
from tests import tiny
from tests.comparing import GONE, compared, edited, only, rules
from tests.formats.writers import gguf, gguf_keys
from tests.rules.pairs import BPE, CHAT, CONFIG, IDS, JSON
from tests.runtimes.programs import runtime
from tests.templates.examples import MARKED, REWORDED, SOUND, between, edit

PLAIN = tiny.CHAT_TEMPLATE
CALLS = "{% for c in message.tool_calls or [] %}CALL{% endfor %}"
JSON_CALL = """{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}"""


def linted(files, **options):
    with tempfile.TemporaryDirectory() as folder:
        files, name = ({"a.jinja": files}, "a.jinja") if isinstance(files, str) else (files, "")
        return tokcompat.lint(tiny.write(folder, files) / name, **options)


def defects(found):
    return [rule for finding in found.defects for rule in finding.defects]


def with_calls(call, content="(message['content'] or '')"):
    template = PLAIN.replace("message['content'] + '<|end|>' }}", content + " }}CALLS<|end|>")
    return template.replace("CALLS", CALLS.replace("CALL", call))


def prompting(ending):
    return PLAIN.replace("assistant\\n'", f"assistant{ending}'")


DEFECTS = {
    "a space for a newline": (prompting(" "), "prompt-prefix-broken"),
    "a space before a thought": (prompting(" <think>"), "prompt-prefix-broken"),
    "a misspelt switch": (PLAIN.replace("generation_prompt", "generation_promt"), "prompt-prefix-broken"),
    "a role in the wrong case": (
        PLAIN.replace("in messages", "in messages if message.role in ('System', 'user', 'assistant')"),
        "prompt-drops-content",
    ),
    "the system message skipped": (
        PLAIN.replace("in messages", "in messages if message.role != 'system'"),
        "prompt-drops-content",
    ),
    "the first message twice": ("{{ messages[0].content }}" + PLAIN, "prompt-repeats-content"),
    "a call with no content": (with_calls(JSON_CALL, "message['content']"), "template-fails"),
    "a call with no id": (with_calls("{{ c.id + ':' }}" + JSON_CALL), "template-fails"),
    "a call with no name": (
        "{{ tools | tojson }}" + with_calls(JSON_CALL.replace(".name", ".nam")),
        "prompt-drops-content",
    ),
    "a brace too early": (with_calls(JSON_CALL.replace('", "arg', '"}, "arg')[:-1]), "call-not-json"),
    "a brace lost": (with_calls(JSON_CALL[:-1]), "call-not-json"),
    "Python in JSON": (with_calls(JSON_CALL.replace(" | tojson", "")), "call-not-json"),
    "values that are not escaped": (
        with_calls(
            "{{ c.function.name }}{ {% for k, v in c.function.arguments | items %}"
            "\"{{ k }}\": \"{{ v }}\"{{ '' if loop.last else ',' }}{% endfor %} }"
        ),
        "call-not-json",
    ),
    "marks on the user's turn": (
        edit(("m.role == 'assistant' %}{% gen", "m.role != 'system' %}{% gen"), template=edit(*MARKED)),
        "loss-mask-wrong",
    ),
    "marks that stop short": (
        edit(
            ("{{ turn(m) }}{% endgeneration %}", "{{ turn(m)[:-7] }}{% endgeneration %}<|end|>"), template=edit(*MARKED)
        ),
        "loss-mask-wrong",
    ),
}
SOUND_ONES = {
    "plain": PLAIN,
    "every feature": SOUND,
    "marks": edit(*MARKED),
    "calls as JSON": with_calls(JSON_CALL),
    "calls as Python": with_calls(
        "{{ c.function.name }}({% for k, v in c.function.arguments | items %}{{ k }}={{ v }}, {% endfor %})"
    ),
    "a thought that is opened for the model": prompting("\\n<think>\\n"),
    "thinking switched off": prompting("\\n<think>\\n\\n</think>\\n\\n"),
    "thoughts dropped from history": edit(("if m.reasoning_content", "if m.reasoning_content and loop.last")),
    "parts alone": PLAIN.replace(
        "message['content'] + '<|end|>' }}", "'' }}{% for p in message.content %}{{ p['text'] }}{% endfor %}<|end|>"
    ),
    "no word of a system role": PLAIN.replace("in messages", "in messages if message.role in ('user', 'assistant')"),
    "a refusal": "{% if messages[0].role == 'system' %}{{ raise_exception('No.') }}{% endif %}" + PLAIN,
    "end markers in its words": "{{ 'Say nothing after <|endoftext|>.' }}" + PLAIN,
}


@pytest.mark.parametrize(("template", "rule"), DEFECTS.values(), ids=DEFECTS)
def test_a_defect_is_named_alone_and_in_an_edit_but_not_once_it_is_merged(template, rule):
    found = linted(template)
    assert defects(found) == [rule], found
    assert found.findings[0].witness and found.findings[0].location.line
    assert rule in defects(between(PLAIN, template))
    assert defects(between(template, "{{ bos_token }}" + template)) == []


@pytest.mark.parametrize("template", SOUND_ONES.values(), ids=SOUND_ONES)
def test_a_deliberate_format_is_no_defect(template):
    assert defects(linted(template)) == []


def test_marks_on_the_answers_are_only_a_notice():
    unmarked = edit(*MARKED).replace("{% generation %}", "").replace("{% endgeneration %}", "")
    assert rules(between(unmarked, edit(*MARKED))) == ["generation-marks-added"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (PLAIN.replace(" + message['content'] + ", " ~ message['content'] ~ "), PLAIN),
        (
            with_calls(JSON_CALL),
            with_calls(
                "{{ c.function.name }}{% for k, v in c.function.arguments | items %}"
                " {{ k }}: {{ v | tojson }}{% endfor %}"
            ),
        ),
    ],
    ids=["parts were printed as Python's repr", "arguments are taken for an object"],
)
def test_raising_on_a_request_that_nobody_sends_is_a_change(old, new):
    assert rules(between(old, new)) == ["chat-template-changed"]


def test_dropping_what_the_old_template_wrote_is_a_defect_though_some_formats_do():
    new = edit(("(m.content or '') +", "('' if m.tool_calls else m.content or '') +"))
    assert (defects(linted(new)), defects(between(SOUND, new))) == ([], ["prompt-drops-content"])


def test_a_prefix_is_judged_by_its_ids():
    spaced = PLAIN.replace("\\n", ": ")
    assert defects(linted(spaced)) == []
    assert defects(linted(tiny.chat_folder(spaced.replace("message['content']", "message['content'].lower()")))) == [
        "prompt-prefix-broken"
    ]
    # This tokenizer reads a space and a line break alike.
    words = {JSON: tiny.wordpiece(), "chat_template.jinja": prompting(" "), CONFIG: {}}
    assert "prompt-prefix-broken" not in [finding.rule for finding in linted(words).findings]


@pytest.mark.parametrize("marker", ["<|strat|>", "<|start>", "<start|>", "<｜start｜>", "<|Start|>", "<|eot_id|>"])
def test_a_marker_that_is_no_token_among_tokens_is_a_defect(marker):
    folder = tiny.chat_folder(PLAIN.replace("<|start|>", f"<|start|>{marker}"))
    assert defects(linted(folder)) == defects(compared(CHAT, folder)) == ["marker-not-a-token"]


def test_markers_that_are_all_plain_text_only_warn():
    found = linted(tiny.chat_folder(PLAIN.replace("<|start|>", "<|role|>")))
    assert (defects(found), found.findings[0].rule) == ([], "marker-not-a-token")


def test_a_role_change_that_ends_stopping_says_so():
    new = edited(CHAT, (CONFIG, "eos_token", "<|start|>"), ("config.json", "eos_token_id", IDS["<|start|>"]))
    finding = only(compared(CHAT, new))
    assert (finding.rule, finding.defects) == ("role-changed", ("stop-misses-turn-end",))
    assert "ends the assistant's turn with" in finding.samples[-1]
    assert "bump" not in finding.action


def test_a_stop_token_after_the_last_turn_alone_does_not_end_the_others():
    folder = tiny.chat_folder(PLAIN + "{% if not add_generation_prompt %}<|endoftext|>{% endif %}")
    assert defects(linted(folder)) == []
    assert defects(linted(edited(folder, ("config.json", "eos_token_id", IDS["<|endoftext|>"])))) == [
        "stop-misses-turn-end"
    ]


def test_a_last_turn_may_end_otherwise_than_history():
    folder = tiny.chat_folder(
        PLAIN.replace("'<|end|>'", "('<|end|>' if loop.last and message.role == 'assistant' else '<|endoftext|>')")
    )
    assert defects(linted(folder)) == []


@pytest.mark.parametrize("ending", ["", "<end_of_turn>"])
def test_an_edit_that_ends_turns_with_no_stop_token_is_a_defect(ending):
    new = PLAIN.replace("<|end|>", ending)
    assert "stop-misses-turn-end" in defects(compared(CHAT, tiny.chat_folder(new)))
    assert ("stop-misses-turn-end" in defects(between(PLAIN, new))) == (not ending)
    (flaw,) = (each for each in linted(tiny.chat_folder(new)).findings if each.rule == "stop-misses-turn-end")
    assert "writes no stop token" in flaw.message and "--fix" not in flaw.action


def test_a_tool_call_must_stop_too():
    template = with_calls(JSON_CALL).replace("<|end|>", "{{ '<|endoftext|>' if message.tool_calls else '<|end|>' }}")
    assert "ends a tool call with" in linted(tiny.chat_folder(template)).defects[0].message
    stops = {"eos_token_id": [IDS["<|end|>"], IDS["<|endoftext|>"]]}
    assert linted(tiny.chat_folder(template) | {"generation_config.json": stops}).passed


@pytest.mark.parametrize(
    ("old", "new"), [("assistant\\n'", "assistant'"), ("add_generation_prompt", "add_generation_promt")]
)
def test_a_generation_prompt_that_is_cut_short_is_a_defect(old, new):
    assert defects(between(PLAIN, PLAIN.replace(old, new))) == ["prompt-prefix-broken"]
    assert defects(between(prompting("\\n<think>"), PLAIN)) == []


def test_a_template_that_refuses_everything_says_why():
    found = linted("{% if not persona %}{{ raise_exception('Who?') }}{% endif %}" + PLAIN).defects[0]
    assert "refuses every usual conversation" in found.message and "--var persona=JSON" in found.action


def test_a_word_in_a_sentence_is_no_misspelt_marker():
    folder = tiny.chat_folder("List each <thing>." + PLAIN) | {JSON: tiny.appended(BPE, "<think>")}
    assert linted(folder).passed


def test_flaws_that_only_some_readers_meet():
    keys = gguf_keys(BPE)
    without_pre = gguf({key: value for key, value in keys.items() if not key.endswith("pre")})
    assert (defects(linted(gguf(keys))), defects(linted(without_pre))) == ([], ["gguf-without-pre"])
    assert "gguf-without-pre" in defects(compared(gguf(keys), without_pre))
    no_pad = edited(CHAT, (CONFIG, "pad_token", GONE))
    assert [(each.rule, each.defects) for each in linted(no_pad).findings] == [("no-pad-token", ())]
    assert rules(compared(CHAT, no_pad)) == ["role-changed"]


NEEDING = "{{ 'Site: ' + site.name }}" + PLAIN


def test_a_template_that_needs_a_variable_says_which():
    assert "--var site=JSON" in linted(NEEDING).defects[0].action
    assert linted(NEEDING, variables={"site": {"name": "A"}}).passed
    (unchecked,) = between(NEEDING, NEEDING + " ").not_checked
    assert "`site`" in unchecked.reason
    given = between(NEEDING, NEEDING.replace("assistant\\n'", "assistant '"), variables={"site": {"name": "A"}})
    assert (defects(given), given.not_checked) == (["prompt-prefix-broken"], ())
    assert given.defects[0].witness.input["site"] == {"name": "A"}


@pytest.mark.programs
def test_a_lone_template_is_judged_by_the_engine_that_it_was_written_for():
    runtime(spec := "llama.cpp")
    appending = "{% set seen = [] %}{% set _ = seen.append(1) %}" + SOUND
    assert "template-fails" in defects(linted(appending))
    assert defects(linted(appending, runtime=spec)) == []
    assert defects(linted(appending.replace("assistant\\n'", "assistant '"), runtime=spec)) == ["prompt-prefix-broken"]
    with tempfile.TemporaryDirectory() as folder:
        tiny.write(folder, {"old.jinja": appending, "new.jinja": edit(REWORDED, template=appending)})
        found = tokcompat.compare(Path(folder, "old.jinja"), Path(folder, "new.jinja"), runtime=spec)
    assert "You are kind." in only(found).witness.new


@pytest.mark.programs
@pytest.mark.parametrize(
    ("engine", "construct", "words"),
    [
        ("llama.cpp", "{{ '' if messages.0.role + '' }}", "an index after a dot (messages.0)"),
        ("llama.cpp", "{{ '' if 'a' | wordwrap }}", "the filter `wordwrap`"),
        ("minijinja", "{{ '' if 'a'.casefold() }}", "the method `casefold`"),
    ],
)
def test_the_construct_that_an_engine_lacks_is_named(engine, construct, words):
    runtime(engine)
    template = f"{{#- a.0 | b -#}}\n{construct}{PLAIN}"
    assert linted(template).passed
    finding = linted(template, runtime=engine).defects[0]
    assert (words in finding.samples[0], finding.location.line) == (True, 2), finding


def test_a_template_with_no_generation_prompt_warns():
    found = linted(PLAIN.partition("{% if add_generation_prompt")[0])
    assert found.passed and 'The prompt lacks "<|start|>assistant\\n"' in only(found).message


def test_a_marker_beside_eos_is_misspelt_if_its_twin_goes_unused():
    def with_tokens(*texts):
        added = [tiny.added(text, len(IDS) + at) for at, text in enumerate(texts)]
        template = PLAIN.replace("<|start|>", "<|im_begin|>").replace("<|end|>", "<|im_end|>")
        files = {JSON: BPE | {"added_tokens": BPE["added_tokens"] + added}, "chat_template.jinja": template}
        return files | {CONFIG: CHAT[CONFIG] | {"eos_token": "<|im_end|>"}}

    assert defects(linted(with_tokens("<|im_end|>", "<|im_start|>"))) == ["marker-not-a-token"]
    assert defects(linted(with_tokens("<|im_end|>"))) == []
