"""Every command of the recipes and of the page for the blocked, as the manual has it."""

import json
import os
import re
import sys

import pytest

from tests import tiny
from tests.analysis.servers import llama_server
from tests.manual import blocks, follow, page, section
from tests.runtimes.programs import V4, V5, runtime
from tests.scratch import EXAMPLE, commit, copy, guarded_repository, run, swap, swapped_copy
from tests.sources.hub_server import serving_hub
from tests.weights import checkpoints

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name != "posix", reason="the examples are for a POSIX shell")]

RECIPES = {
    "publishing.md": [
        "A model repository",
        "Release notes",
        "Finding the commit that broke it",
        "A pull request on the Hub",
    ],
    "fine-tuning.md": ["A training config", "A training script", "Training data"],
    "serving.md": ["A serving repository", "A smoke test after a deploy"],
    "templates.md": ["A repository of templates"],
    "upgrading.md": ["A dependency bot's pull request"],
}
MODEL, NOTES, BISECTING, ON_THE_HUB, CONFIG, SCRIPT, DATA, SERVING, SMOKE_TEST, TEMPLATES, BOT = (
    section(name, title) for name, titles in RECIPES.items() for title in titles
)
WAYS_OUT = [None, "I did not mean it", "I meant it", "It does no harm here"]


def started(folder):
    run("git", "init", "--initial-branch=main", cwd=folder)
    commit(folder, "Start")
    return folder


def splitting_digits(folder):
    """Like SmolLM2's: the file splits digits, and names a class that does not."""
    splits = [{"type": "Digits", "individual_digits": True}, tiny.BYTE_LEVEL]
    document = tiny.byte_bpe() | {"pre_tokenizer": {"type": "Sequence", "pretokenizers": splits}}
    roles = dict.fromkeys(("bos_token", "unk_token"), "<|end|>")
    tiny.write(folder, {**tiny.chat_folder(tokenizer_class="GPT2Tokenizer", **roles), "tokenizer.json": document})


def test_no_command_of_these_pages_is_left_out():
    for name, titles in {**RECIPES, "blocked.md": WAYS_OUT}.items():
        shown = "".join(block for title in titles for block in blocks(section(name, title), "console"))
        assert shown == "".join(blocks(page(name), "console"))


@pytest.mark.parametrize("title", WAYS_OUT)
def test_blocked(title, tmp_path):
    run("git", "switch", "--create", "swap", cwd=guarded_repository(tmp_path))
    swap(tmp_path / "models" / "chat")
    commit(tmp_path, "Swap")
    follow(section("blocked.md", title), tmp_path)


def test_a_model_repository(tmp_path):
    rows = json.loads((EXAMPLE / "config.json").read_bytes())["vocab_size"]
    folder = copy(tmp_path / "repository" / "models" / "chat")
    tiny.write(folder, checkpoints.weights({checkpoints.EMBEDDING: checkpoints.normal(rows, 8)}))
    swapped_copy(tmp_path / "retrained")
    follow(MODEL, started(tmp_path / "repository"))


@pytest.mark.parametrize("recipe", [NOTES, BISECTING], ids=["notes", "bisect"])
def test_between_two_releases(recipe, tmp_path):
    run("git", "tag", "v1.0", cwd=guarded_repository(tmp_path))
    (tmp_path / "models/chat/tokenizer_config.json").write_text("{")
    for name in ("unreadable", "still unreadable", "unreadable yet"):
        commit(tiny.write(tmp_path, {"notes.md": name}), name)
    run("git", "checkout", "v1.0", "models", cwd=tmp_path)
    for name in ("before", "swap", "after"):
        swap(tmp_path / "models" / "chat") if name == "swap" else tiny.write(tmp_path, {"notes.md": name})
        commit(tmp_path, name)
    run("git", "tag", "v2.0", cwd=tmp_path)
    follow(recipe.replace("is the first bad commit...", "is the first bad commit...swap..."), tmp_path)


def test_a_pull_request_on_the_hub(tmp_path):
    with serving_hub(tmp_path) as hub:
        hub.publish("your-org/chat", "7" * 40, json.dumps(tiny.byte_bpe()), "Be brief." + tiny.CHAT_TEMPLATE)
        hub.revisions["your-org/chat", "refs%2Fpr%2F7"] = hub.revisions["your-org/chat", "main"]
        hub.publish("your-org/chat", "1" * 40, json.dumps(tiny.byte_bpe()), tiny.CHAT_TEMPLATE)
        follow(ON_THE_HUB, tmp_path, **hub.env)


def test_a_repository_of_templates(tmp_path):
    follow(TEMPLATES, started(tiny.write(tmp_path, {"README.md": "Templates"})))


def with_data(folder):
    rows = [[{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "cat " * count}] for count in (1, 99)]
    copy(folder / "models" / "chat")
    return tiny.write(folder, {"data.jsonl": "\n".join(map(json.dumps, rows))})


@pytest.mark.programs
@pytest.mark.parametrize("recipe", [CONFIG, SCRIPT, DATA], ids=["config", "script", "data"])
def test_fine_tuning(recipe, tmp_path):
    pytest.importorskip("transformers", minversion="5")
    follow(recipe, started(with_data(tmp_path)))


@pytest.mark.programs
@pytest.mark.parametrize(
    ("edit", "rule"),
    [
        ('tokenizer.add_special_tokens({"eos_token": "</s>"})', "role-changed"),
        (
            "tokenizer.chat_template = '{% for m in messages %}[INST] {{ m.content }}{% endfor %}'",
            "chat-template-changed",
        ),
    ],
)
def test_the_training_script_stops_a_wrong_eos_and_a_foreign_template(edit, rule, tmp_path):
    pytest.importorskip("transformers", minversion="5")
    script = blocks(SCRIPT, "python")[0].replace("\ntokcompat.assert", f"\n{edit}\ntokcompat.assert")
    stderr = run(sys.executable, "-c", script, cwd=with_data(tmp_path), status=1).stderr
    assert rule in stderr and "with no edit of yours" not in stderr


@pytest.mark.programs
def test_the_training_script_names_the_release_whose_loading_changed_the_tokenizer(tmp_path):
    release = pytest.importorskip("transformers", minversion="5").__version__
    splitting_digits(tmp_path / "models" / "chat")
    stderr = run(sys.executable, "-c", blocks(SCRIPT, "python")[0], cwd=tmp_path, status=1).stderr
    assert f"in transformers {release} causes pre-tokenizer-changed" in stderr
    assert 'allow="INCOMPATIBLE"' in stderr

    as_advised = blocks(SCRIPT, "python")[0].replace("AutoTokenizer", "PreTrainedTokenizerFast")
    (tmp_path / "data.jsonl").write_text('"the cat"')
    run(sys.executable, "-c", as_advised, cwd=tmp_path)
    wrong = as_advised.replace("\ntokcompat.assert", "\ntokenizer.eos_token = '<|start|>'\ntokcompat.assert")
    assert "role-changed" in run(sys.executable, "-c", wrong, cwd=tmp_path, status=1).stderr


def test_a_serving_repository(tmp_path):
    tiny.write(tmp_path / "repository", {"README.md": "Deployments"})
    templates = tiny.CHAT_TEMPLATE, "Be brief.\n" + tiny.CHAT_TEMPLATE
    with serving_hub(tmp_path) as hub:
        for revision, template in zip(re.findall(r"revision (\w{40})", SERVING), templates, strict=True):
            hub.publish("your-org/chat", revision, json.dumps(tiny.byte_bpe()), template)
        follow(SERVING, started(tmp_path / "repository"), **hub.env)
    assert not any("safetensors" in request for request in hub.requests)


@pytest.mark.programs
def test_a_smoke_test(tmp_path):
    files, stale = (
        tiny.chat_folder(start + tiny.CHAT_TEMPLATE, bos_token="<|endoftext|>") for start in ("", "Be brief.")
    )
    tiny.write(tmp_path / "models" / "chat", files)
    with llama_server(tmp_path / "served", stale) as address:
        follow(SMOKE_TEST, tmp_path, SERVER=address)


@pytest.mark.programs
def test_a_dependency_bots_pull_request(tmp_path):
    runtime(V4), runtime(V5)
    splitting_digits(tmp_path / "models" / "chat")
    follow(BOT, started(tmp_path))
