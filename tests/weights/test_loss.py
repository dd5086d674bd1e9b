"""`loss` on SmolLM2, held to a plain loop of transformers. Run with `make test-weights`."""

import json
import math
import shutil
import sys

import pytest

from tests import tiny
from tests.downloads import with_weights
from tests.scratch import tokcompat
from tests.weights.checkpoints import shuffled

pytestmark = pytest.mark.installs

PAIRS = {
    "What is the capital of France?": "The capital of France is Paris.",
    "Who wrote Hamlet?": "William Shakespeare wrote Hamlet.",
    "What do bees make?": "Bees make honey.",
    "How many days are in a week?": "There are seven days in a week.",
}
TURNS = [[{"role": "user", "content": ask}, {"role": "assistant", "content": say}] for ask, say in PAIRS.items()]
CHATS = [TURNS[0], TURNS[1], TURNS[2] + TURNS[3]]
TEXT = "The café opens at nine."


def by_a_plain_loop(template):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(with_weights("smollm2"))
    model = AutoModelForCausalLM.from_pretrained(with_weights("smollm2"), dtype=torch.float32)
    options = {"chat_template": template, "tokenize": False, "add_generation_prompt": True}
    pairs = [
        (tokenizer.apply_chat_template(chat[:at], **options), chat[at]["content"], tokenizer.eos_token)
        for chat in CHATS
        for at in range(1, len(chat), 2)
    ]
    nats = size = 0
    for prompt, answer, stop in [*pairs, (tokenizer.bos_token, TEXT, "")]:
        start, rest = tokenizer.encode(prompt), tokenizer.encode(answer + stop)
        with torch.no_grad():
            mean = model(torch.tensor([start + rest]), labels=torch.tensor([[-100] * len(start) + rest])).loss
        nats, size = nats + float(mean) * len(rest), size + len(answer.encode())
    return nats / math.log(2) / size


def loss(old, new, folder, *flags, status=0):
    rows = [*({"messages": each} for each in CHATS), {"text": TEXT}, {"messages": TURNS[0][:1]}]
    tiny.write(folder, {"rows.jsonl": "\n".join(map(json.dumps, rows))})
    words = ("loss", old, new, "--corpus=rows.jsonl", f"--python={sys.executable}", *flags)
    return tokcompat(*words, cwd=folder, status=status)


def test_it_agrees_with_a_plain_loop(tmp_path):
    from transformers import AutoTokenizer

    sound = AutoTokenizer.from_pretrained(with_weights("smollm2")).chat_template
    tiny.write(tmp_path, {"spaced.jinja": sound.replace("assistant\n", "assistant ")})
    done = loss(with_weights("smollm2"), "spaced.jinja", tmp_path, "--format=json", "--max-increase=10%", status=1)
    result = json.loads(done.stdout)
    for side, template in (("old", sound), ("new", (tmp_path / "spaced.jinja").read_text())):
        assert result[side]["bits_per_byte"] == pytest.approx(by_a_plain_loop(template), rel=1e-4)
    low, high = result["interval"]
    assert 0 < low < result["new"]["bits_per_byte"] - result["old"]["bits_per_byte"] < high
    assert (result["rows"], result["left_out"], {each["line"] for each in result["worst"]}) == (4, 1, {1, 2, 3})


def test_a_shuffle_costs_much_until_the_rows_follow(tmp_path):
    old, new = with_weights("smollm2"), tmp_path / "shuffled"
    shutil.copytree(old, new, ignore=shutil.ignore_patterns("*.safetensors", "vocab.json"))
    tiny.write(new, {"tokenizer.json": shuffled(json.loads((new / "tokenizer.json").read_bytes()))})
    assert "Blocked" in loss(old, new, tmp_path, "--max-increase=100%", status=1).stdout
    tokcompat("remap", old, new, "--apply", tmp_path / "moved")
    result = json.loads(loss(old, "moved", tmp_path, "--format=json").stdout)
    assert result["new"] == {
        "bits_per_byte": pytest.approx(result["old"]["bits_per_byte"], rel=1e-4),
        "weights": "moved",
    }


@pytest.mark.parametrize(("name", "words"), [("bert", "not a causal model"), ("t5", "encoder-decoder")])
def test_other_kinds_of_model_are_refused(name, words, tmp_path):
    assert words in loss(with_weights(name), with_weights(name), tmp_path, status=2).stderr


def test_ids_past_the_weights_are_refused(tmp_path):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(with_weights("smollm2"))
    tokenizer.add_tokens(["Hamlet"])
    tokenizer.save_pretrained(tmp_path / "grown")
    assert "have 49,152 rows" in loss(with_weights("smollm2"), "grown", tmp_path, status=2).stderr
