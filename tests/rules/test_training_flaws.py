"""Adapters that leave new tokens untrained, and rows of data that would train badly."""

import json

import pytest

import tokcompat
from tests import tiny
from tests.comparing import rules
from tests.gate.repos import expect
from tests.weights.checkpoints import EMBEDDING, HEAD, normal, serialized
from tokcompat.runtimes.load import load
from tokcompat.sources.folder import from_path

BASE = tiny.chat_folder()
SIZE = len(BASE["tokenizer.json"]["model"]["vocab"])
GROWN = BASE["tokenizer.json"] | {"added_tokens": [*BASE["tokenizer.json"]["added_tokens"], tiny.added("<tool>", SIZE)]}
LORA = {"base_model.model.layers.0.q_proj.lora_A.weight": normal(2, 16)}
ROWS = {f"base_model.model.{name}": normal(SIZE + 1, 16) for name in (EMBEDDING, HEAD)}
SINGLE = {"base_model.model.model.embed_tokens.token_adapter.trainable_tokens_delta": normal(1, 16)}
SAVED = {"modules_to_save": ["embed_tokens", "lm_head"]}


def adapter(folder, base, settings, tensors, document=GROWN):
    config = {"base_model_name_or_path": str(base), "target_modules": ["q_proj"], **settings}
    files = {"tokenizer.json": document, "tokenizer_config.json": BASE["tokenizer_config.json"]}
    weights = {"adapter_config.json": config, "adapter_model.safetensors": serialized(LORA | tensors)}
    return tiny.write(folder, files | weights)


@pytest.mark.parametrize(
    ("settings", "tensors", "is_defect"),
    [
        ({}, {}, True),
        (SAVED, {}, True),
        ({"trainable_token_indices": [3]}, SINGLE, True),
        ({}, ROWS, False),
        ({"target_modules": "^(?!.*(embed_tokens|lm_head)).*proj$"}, ROWS, False),
        (SAVED, ROWS, None),
        ({"trainable_token_indices": {"embed_tokens": [SIZE]}}, SINGLE, None),
    ],
)
def test_an_adapter_must_train_the_rows_of_its_new_tokens(settings, tensors, is_defect, tmp_path):
    base = tiny.write(tmp_path / "base", BASE)
    folder = adapter(tmp_path / "adapter", base, settings, tensors)
    for result in (tokcompat.lint(folder), tokcompat.compare(base, folder)):
        found = [bool(each.defects) for each in result.findings if each.rule == "rows-untrained"]
        assert found == ([] if is_defect is None else [is_defect])


@pytest.mark.parametrize(
    ("indices", "lacking"),
    [([SIZE], ["output"]), ({"lm_head": [SIZE]}, ["input"]), ({"embed_tokens": [SIZE], "lm_head": [SIZE]}, [])],
)
def test_an_untied_model_needs_a_single_row_in_both_layers(indices, lacking, tmp_path):
    base = tiny.write(tmp_path / "base", BASE | {"config.json": {"vocab_size": SIZE, "tie_word_embeddings": False}})
    folder = adapter(tmp_path / "adapter", base, {"trainable_token_indices": indices}, SINGLE)
    found = [each.message for each in tokcompat.lint(folder).findings if each.rule == "rows-untrained"]
    assert found == [f"The adapter does not train the {each} rows of 1 new token." for each in lacking]


def test_a_base_that_lacks_the_adapters_rows_is_named(tmp_path):
    base = tiny.write(tmp_path / "base", BASE | {"config.json": {"vocab_size": SIZE}})
    (finding,) = tokcompat.compare(base, adapter(tmp_path / "adapter", base, SAVED, ROWS)).findings
    assert "The base model lacks rows for 1" in finding.message


def test_an_adapter_with_no_new_token_is_its_base(tmp_path):
    base = tiny.write(tmp_path / "base", BASE | {"generation_config.json": {"eos_token_id": [SIZE - 1, SIZE - 3]}})
    folder = adapter(tmp_path / "adapter", base, {}, {}, BASE["tokenizer.json"])
    assert rules(tokcompat.compare(base, folder)) == []
    for each in folder.glob("tokenizer*"):
        each.unlink()
    assert rules(tokcompat.compare(base, folder)) == []


def test_an_adapter_that_has_a_model_config_is_held_to_its_base_too(tmp_path):
    folder = adapter(tmp_path / "adapter", tiny.write(tmp_path / "base", BASE), {}, {})
    tiny.write(folder, {"config.json": BASE["config.json"]})
    assert [each.rule for each in tokcompat.lint(folder).defects] == ["rows-untrained"]


def test_an_adapter_in_the_gate(bare):
    tiny.write(bare.root / "base", BASE)
    bare.commit()
    bare.branch()
    adapter(bare.root / "lora", "base", {}, {})
    expect(bare.check(), 1, "rows-untrained", "lora/adapter_config.json")
    adapter(bare.root / "lora", "base", SAVED, ROWS)
    expect(bare.check(), 0)
    bare.squash_into_main()
    adapter(bare.root / "lora", "base", {}, {})
    expect(bare.check(), 1, "rows-untrained")


def test_with_its_base_out_of_reach_an_adapter_is_held_to_its_earlier_tokens(tmp_path):
    old, new = (
        adapter(tmp_path / name, "/gone", {}, {}, document)
        for name, document in (("old", BASE["tokenizer.json"]), ("new", GROWN))
    )
    assert [each.rule for each in tokcompat.compare(old, new).defects] == ["rows-untrained"]
    assert "its base model is out of reach" in str(tokcompat.lint(new))


@pytest.mark.parametrize(
    ("model_type", "tensors", "tied"),
    [
        ("llama", None, False),
        ("gemma2", None, True),
        ("llama", [EMBEDDING], True),
        ("gemma2", [EMBEDDING, HEAD], False),
    ],
)
def test_an_unstated_tie_is_taken_from_the_weights_or_else_the_class(model_type, tensors, tied, tmp_path):
    weights = {"model.safetensors": serialized(dict.fromkeys(tensors, normal(512, 16)))} if tensors else {}
    folder = tiny.write(tmp_path, BASE | weights | {"config.json": {"model_type": model_type}})
    assert load(from_path(folder)).embedding.tied is tied


def row(question, answer):
    return {"messages": [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]}


def linted(folder, rows, files=BASE, **options):
    tiny.write(folder, {"rows.jsonl": "\n".join(map(json.dumps, rows))})
    result = tokcompat.lint(tiny.write(folder / "model", files), corpus=folder / "rows.jsonl", **options)
    return [each for each in result.findings if each.rule == "data-trains-badly"]


ASKED, ANSWERED = ([each] for each in row("Hi", "the cat")["messages"])
LONG = row("Hi", "the cat " * 40)["messages"]
SOUND_ROWS = [row("Hi", "the cat"), {"text": "the dog"}, {"prompt": "the", "completion": " cat"}]
OTHER_SHAPES = [
    {"prompt": ASKED, "chosen": ANSWERED, "rejected": ANSWERED},
    {"conversations": [{"from": "human", "value": "Hi"}], "chosen": {"from": "gpt", "value": "Yes"}},
    {"prompt": ASKED, "solution": "4"},
    {"conversations": [{"from": "human", "value": "Hi"}, {"from": "function_call", "value": "{}"}]},
    {"prompt": "<|start|>user\nHi<|end|>\n<|start|>assistant\n", "completion": "Yes<|end|>"},
    {"instruction": "Add", "input": "2 + 2", "output": "4"},
    {"instruction": "the ", "input": "", "output": "\n\ncat"},
]
CALLING = {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "look_up", "arguments": {}}}]}
BAD_ROWS = {
    "Nothing is under the loss mask": [row("Hi", ""), {"messages": ASKED}, {"instruction": "Add", "output": ""}],
    "under the loss mask": [{"source": "web", "messages": []}, {"text": ""}],
    "The length limit cuts": [row("Hi", "the cat " * 40), {"text": "the cat " * 40}],
    "No stop token": [{"text": "<|start|>user\nHi<|end|><|start|>assistant\nthe cat sat on"}],
    "Nothing is under": [{"prompt": "the", "completion": None}, {"instruction": "Add", "output": None}],
    "cuts the answer": [
        {"chosen": LONG, "rejected": ASKED + ANSWERED},
        {"prompt": "Hi", "chosen": LONG, "rejected": ASKED + ANSWERED},
        {"prompt": "Hi", "chosen": LONG[1:], "rejected": ANSWERED},
        {"prompt": "the", "response": " cat" * 80},
        {"instruction": "Sum up", "context": "the cat " * 40, "response": "cat"},
        {"system": "the cat " * 40, **row("Hi", "the cat")},
    ],
    "holds a control token": [row("say <|end|>", "no"), {"instruction": "say <|end|> now", "output": "no"}],
    "not the start of the row's": [{"prompt": "the ", "completion": "cat"}],
    "leaves out a tool call": [{"messages": [*ASKED, CALLING, *ANSWERED]}],
    "refuses": [row(7, "no"), {"messages": [{"rol": "user", "content": "Hi"}, *ANSWERED]}],
}


@pytest.mark.parametrize("words", BAD_ROWS)
def test_each_kind_of_bad_row_is_counted_and_placed(words, tmp_path):
    bad = BAD_ROWS[words]
    (finding,) = linted(tmp_path, [*SOUND_ROWS, *bad * 4], max_length=40)
    assert words in finding.message and (finding.count, finding.location.line) == (4 * len(bad), 4)
    assert "rows.jsonl:5" in finding.samples[1] and not finding.defects
    assert linted(tmp_path, bad, max_length=40)[0].defects


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [("assistant\\n", "assistant ", "not the start"), (" + '<|end|>'", "", "No stop token")],
)
def test_a_template_can_spoil_every_row(old, new, words, tmp_path):
    (finding,) = linted(tmp_path, SOUND_ROWS[:1] * 3, tiny.chat_folder(tiny.CHAT_TEMPLATE.replace(old, new)))
    assert words in finding.message and finding.defects


def test_preference_rows_and_bare_prompts_are_sound(tmp_path):
    assert linted(tmp_path, OTHER_SHAPES) == []


def test_what_follows_the_last_answer_may_be_cut(tmp_path):
    assert (
        linted(tmp_path, [{"messages": [*ASKED, *ANSWERED, row("the cat " * 40, "")["messages"][0]]}], max_length=40)
        == []
    )


def test_a_table_is_refused(tmp_path):
    tiny.write(tmp_path, BASE | {"rows.csv": 'prompt,completion\nHi,"the\ncat"'})
    with pytest.raises(tokcompat.TokcompatError, match="JSON Lines"):
        tokcompat.lint(tmp_path, corpus=tmp_path / "rows.csv")


def test_a_prompt_that_merges_with_its_answer_is_found_by_its_ids(tmp_path):
    files = tiny.chat_folder(tiny.CHAT_TEMPLATE.replace("\\n", " "))
    (finding,) = linted(tmp_path, [row("Hi", "Zebra"), row("Hi", "cat")], files)
    assert (finding.count, finding.location.line) == (1, 2)


def test_generation_marks_that_skip_a_call_leave_nothing_to_train_on(tmp_path):
    marked = "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.tool_calls }}{% if m.content and m.role != 'user' %}"
    marked += "{% generation %}{{ m.content }}{% endgeneration %}{% endif %}<|end|>{% endfor %}"
    call = row("Hi", "")
    call["messages"][1]["tool_calls"] = [{"function": {"name": "f", "arguments": {}}}]
    (finding,) = linted(tmp_path, [row("Hi", "yes"), call], tiny.chat_folder(marked))
    assert "loss mask" in finding.message and finding.location.line == 2
