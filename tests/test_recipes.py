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

RECIPES = ["A model repository", "A fine-tuning script", "A dependency bot's pull request"]
MODEL, FINE_TUNING, BOT = (section("recipes.md", title) for title in RECIPES)
SERVING, SMOKE_TEST = (section("serving.md", each) for each in ("A serving repository", "A smoke test after a deploy"))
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
    assert "".join((MODEL, FINE_TUNING, BOT)).count("\n$ ") == page("recipes.md").count("\n$ ")
    assert (SERVING + SMOKE_TEST).count("\n$ ") == page("serving.md").count("\n$ ")
    assert sum(section("blocked.md", title).count("\n$ ") for title in WAYS_OUT) == page("blocked.md").count("\n$ ")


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


@pytest.mark.programs
def test_a_fine_tuning_script(tmp_path):
    pytest.importorskip("transformers", minversion="5")
    copy(tmp_path / "models" / "chat")
    follow(FINE_TUNING, tmp_path)


@pytest.mark.programs
def test_fine_tuning_a_tokenizer_that_loading_changes(tmp_path):
    pytest.importorskip("transformers", minversion="5")
    runtime(V4), runtime(V5)
    splitting_digits(tmp_path / "models" / "chat")
    plain, as_trained = blocks(FINE_TUNING, "python")
    assert "INCOMPATIBLE  pre-tokenizer-changed" in run(sys.executable, "-c", plain, cwd=tmp_path, status=1).stderr
    run(sys.executable, "-c", as_trained, cwd=tmp_path)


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
