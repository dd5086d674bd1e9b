"""What tokcompat takes llama.cpp to do with a GGUF file, against llama.cpp."""

import json
import subprocess

import pytest
from tokenizers import Tokenizer

from tests import tiny
from tests.comparing import GONE, compared, edited, only
from tests.formats.writers import gguf, gguf_keys
from tokcompat.formats.canonical.spelling import in_alphabet
from tokcompat.formats.gguf import ADD_BOS, IGNORE_MERGES, STAGES

pytestmark = pytest.mark.installs

BPE = tiny.byte_bpe()
KEYS = gguf_keys(BPE) | {"bos_token_id": 317, "eos_token_id": BPE["model"]["vocab"]["<|end|>"]}
NAMES = sorted({*STAGES, *IGNORE_MERGES, *ADD_BOS})
TEXT = "It's HE'LL camelCase x1 12345 (a) $b ...\n\n  c/d!\n/e \t f  naïve e\u0301 приВет éÉx 世界 😀  "


@pytest.fixture
def llama(tmp_path):
    def encode(keys, text, *, bos=False):
        model = tiny.write(tmp_path, gguf(keys)) / "model.gguf"
        flags = ["--ids", "--no-escape", "--log-disable", "--stdin", *([] if bos else ["--no-bos"])]
        done = subprocess.run(
            ["llama-tokenize", "-m", model, *flags], input=text.encode(), capture_output=True, check=True
        )
        return json.loads(done.stdout)

    return encode


def merging_everything(text):
    """A vocabulary in which each word of the text is one token, wherever a pattern cuts it."""
    spelled = in_alphabet(text.encode())
    runs = (spelled[start : start + size] for size in range(2, 20) for start in range(len(spelled) - size + 1))
    runs = list(dict.fromkeys(runs))
    tokens = [*(in_alphabet(bytes([byte])) for byte in range(256)), *runs]
    merges = [f"{run[:cut]} {run[cut:]}" for run in runs for cut in range(1, len(run))]
    return {"type": "BPE", "vocab": {token: id for id, token in enumerate(tokens)}, "merges": merges}


@pytest.mark.parametrize("name", STAGES)
def test_each_known_name_cuts_text_as_its_pattern_does(llama, name):
    document = {"version": "1.0", "added_tokens": [], **STAGES[name], "model": merging_everything(TEXT)}
    expected = Tokenizer.from_str(json.dumps(document)).encode(TEXT).ids
    assert llama(gguf_keys(document) | {"pre": name}, TEXT) == expected


@pytest.mark.parametrize("name", NAMES)
def test_which_names_add_bos_and_which_ignore_merges(llama, name):
    keys = KEYS | {"pre": name, "tokens": [*KEYS["tokens"], "qzq"], "token_type": [*KEYS["token_type"], 1]}
    ids = llama(keys, "qzq", bos=True)
    assert (ids[0] == KEYS["bos_token_id"]) == (name in ADD_BOS)
    assert (ids[-1] == len(KEYS["tokens"])) == (name in IGNORE_MERGES)


@pytest.mark.parametrize("name", ["gpt-2", "llama-bpe", "tekken", "gpt-4o"])
@pytest.mark.parametrize("change", [("merges", -1, GONE), ("pre", "qwen2")])
def test_a_witness_replays(llama, name, change):
    keys = gguf_keys({"added_tokens": [], "model": merging_everything(TEXT)}) if change[0] == "pre" else KEYS
    old = keys | {"pre": name, "add_bos_token": False}
    new = edited(old, change)
    witness = only(compared(gguf(old), gguf(new))).witness
    assert [llama(keys, witness.input) for keys in (old, new)] == [witness.old, witness.new]


@pytest.mark.parametrize("family", ["byte_bpe", "metaspace_bpe", "wordpiece", "unigram"])
def test_the_witness_of_a_swap_replays_in_each_family(llama, family):
    old = gguf_keys(tiny.FAMILIES[family]())
    new = edited(old, ("tokens", -10, old["tokens"][-11]), ("tokens", -11, old["tokens"][-10]))
    witness = only(compared(gguf(old), gguf(new))).witness
    assert [llama(keys, witness.input) for keys in (old, new)] == [witness.old, witness.new]
