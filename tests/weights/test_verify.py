import json

import numpy as np
import pytest

from tests import tiny
from tests.weights.checkpoints import (
    BPE,
    EMBEDDING,
    HEAD,
    OTHER,
    PRUNED,
    SHUFFLED,
    SIZE,
    decoder,
    ids_of,
    model,
    normal,
    old_id_of,
)
from tokcompat.cli import main

SWAPPED = tiny.swapped(BPE, "Ġcat", "Ġdog")
WEIGHTS = decoder(SIZE)
BY_TOKEN = {EMBEDDING, HEAD, "lm_head.bias"}


def taken(order):
    return {name: values if name == OTHER else values[order] for name, values in WEIGHTS.items()}


def trained(tensors, noise):
    """With weight decay, a drift that all rows share, and noise of this size against the weights'."""
    if not noise:
        return tensors
    return {
        name: 0.9 * values + normal(*values.shape[1:], 1, seed=8)[..., 0] + noise * normal(*values.shape, seed=9)
        for name, values in tensors.items()
    }


@pytest.fixture
def verify(tmp_path, capsys):
    """The names of the tensors that are rejected."""

    def run(document, tensors, dtype="F32", old=WEIGHTS):
        folders = model(tmp_path / "old", BPE, old), model(tmp_path / "new", document, tensors, dtype)
        status = main(["remap", *folders, "--verify", "--format", "json"])
        checks = json.loads(capsys.readouterr().out)["tensors"]
        rejected = {each["tensor"] for each in checks if each["stray_count"]}
        assert status == bool(rejected)
        return rejected

    return run


@pytest.mark.parametrize("noise", [0, 0.05, 0.5])
@pytest.mark.parametrize("document", [SHUFFLED, SWAPPED, PRUNED], ids=["shuffled", "swapped", "pruned"])
def test_rows_that_followed_pass_and_rows_that_stayed_do_not(verify, document, noise):
    order = old_id_of(BPE, document)
    assert verify(document, trained(taken(order), noise), "BF16") == set()
    assert verify(document, trained(taken(range(len(order))), noise), "BF16") >= {EMBEDDING, HEAD}


@pytest.mark.parametrize("noise", [0, 0.05])
@pytest.mark.parametrize("forgotten", sorted(BY_TOKEN))
def test_the_one_tensor_that_was_forgotten_is_named(verify, forgotten, noise):
    tensors = taken(old_id_of(BPE, SHUFFLED)) | {forgotten: WEIGHTS[forgotten]}
    assert verify(SHUFFLED, trained(tensors, noise)) == {forgotten}


@pytest.mark.parametrize("head", [HEAD, "output.weight"])
def test_an_output_layer_that_was_not_even_resized(verify, head):
    old = {EMBEDDING: WEIGHTS[EMBEDDING], head: WEIGHTS[HEAD]}
    assert verify(PRUNED, {**old, EMBEDDING: WEIGHTS[EMBEDDING][old_id_of(BPE, PRUNED)]}, old=old) == {head}


def test_a_permutation_applied_backwards(verify):
    assert verify(SHUFFLED, trained(taken(np.argsort(old_id_of(BPE, SHUFFLED))), 0.1)) == BY_TOKEN


def test_rows_that_moved_without_their_tokens(verify):
    assert verify(BPE, trained(taken(old_id_of(BPE, SWAPPED)), 0.1)) >= {EMBEDDING, HEAD}


def test_a_row_that_was_lost(verify):
    tensors = taken(old_id_of(BPE, SHUFFLED))
    tensors[HEAD][ids_of(SHUFFLED)["Ġcat"]] = 0
    assert verify(SHUFFLED, tensors) == {HEAD}


def test_a_new_token_needs_a_row_and_any_will_do(verify):
    assert verify(tiny.appended(BPE, "<new>"), WEIGHTS) == BY_TOKEN
    assert verify(tiny.appended(BPE, "<new>"), taken([*range(SIZE), 5])) == set()


def test_unused_and_reserved_rows_may_be_trained_from_nothing(verify):
    old, new = decoder(SIZE), decoder(SIZE)
    old[EMBEDDING][:20] = 0
    new[EMBEDDING][ids_of(BPE)["<|start|>"]] = old[EMBEDDING][ids_of(BPE)["<|end|>"]]
    assert verify(BPE, new, old=old) == set()


def test_an_output_layer_that_was_tied_is_held_to_the_embedding(verify):
    old = {"embed_tokens.weight": WEIGHTS[EMBEDDING]}
    moved = WEIGHTS[EMBEDDING][old_id_of(BPE, SHUFFLED)]
    assert verify(SHUFFLED, {EMBEDDING: moved, HEAD: WEIGHTS[EMBEDDING]}, old=old) == {HEAD}


@pytest.mark.parametrize(("noise", "scale"), [(0, 1), (0.05, 1), (0, 0.001)], ids=["exact", "trained", "never trained"])
def test_two_added_tokens_whose_rows_were_swapped(verify, noise, scale):
    ids = [ids_of(BPE)["<|start|>"], ids_of(BPE)["<|end|>"]]
    old, new = decoder(SIZE), decoder(SIZE)
    old[EMBEDDING][ids] *= scale
    new[EMBEDDING][ids] = old[EMBEDDING][ids[::-1]]
    assert verify(BPE, trained(new, noise), old=old) == {EMBEDDING}


CAT, DOG, END = (ids_of(BPE)[each] for each in ("Ġcat", "Ġdog", "<|end|>"))
LLAMA = {"model_type": "llama", "architectures": ["LlamaForCausalLM"]}
TIED, UNTIED = {EMBEDDING: EMBEDDING}, {EMBEDDING: EMBEDDING, HEAD: HEAD}


@pytest.mark.parametrize(
    ("old_tensors", "old_config", "tensors", "config", "fault"),
    [
        (UNTIED, LLAMA, TIED, LLAMA, "lm_head.weight is missing"),
        (UNTIED, LLAMA, TIED, LLAMA | {"tie_word_embeddings": True}, "lm_head.weight is missing"),
        (UNTIED, LLAMA, TIED, LLAMA | {"architectures": ["LlamaForSequenceClassification"]}, None),
        (TIED | {HEAD: EMBEDDING}, {}, TIED, {}, None),
        (TIED, LLAMA | {"tie_word_embeddings": True}, TIED, LLAMA, "no longer tied"),
        (TIED, {"eos_token_id": [END, CAT]}, TIED, {"eos_token_id": [END, CAT]}, "eos_token_id is"),
        (TIED, {"eos_token_id": [END, CAT]}, TIED, {"eos_token_id": [END, DOG]}, None),
        (TIED, {"eos_token_id": END}, TIED, {"eos_token_id": 5}, "eos_token_id is 5"),
        (TIED, {"eos_token_id": END}, TIED, {"eos_token_id": ids_of(BPE)["<|start|>"]}, None),
        (TIED, {"text_config": {"newline_id": CAT}}, TIED, {"text_config": {"newline_id": CAT}}, "newline_id is"),
        (TIED, {"eos_token_id": CAT}, TIED, {"text_config": {"eos_token_id": CAT}}, "eos_token_id is"),
        (TIED, {}, TIED, {"vocab_size": SIZE + 1}, f"the weights have {SIZE} rows"),
        (TIED, {"model_type": "roberta", "pad_token_id": CAT}, TIED, {"pad_token_id": DOG}, "counts positions"),
    ],
)
def test_faults_beyond_the_rows(tmp_path, capsys, old_tensors, old_config, tensors, config, fault):
    moved = taken(old_id_of(BPE, SWAPPED))
    old = model(tmp_path / "old", BPE, {name: WEIGHTS[each] for name, each in old_tensors.items()}, **old_config)
    new = model(tmp_path / "new", SWAPPED, {name: moved[each] for name, each in tensors.items()}, **config)
    assert main(["remap", old, new, "--verify", "--format", "json"]) == bool(fault)
    assert [fault in each for each in json.loads(capsys.readouterr().out)["faults"]] == [True] * bool(fault)


def test_what_the_user_reads(tmp_path, capsys):
    tied = {EMBEDDING: WEIGHTS[EMBEDDING]}
    assert main(["remap", model(tmp_path / "old", BPE, tied), model(tmp_path / "new", SWAPPED, tied), "--verify"]) == 1
    cat, dog = ids_of(BPE)["Ġcat"], ids_of(BPE)["Ġdog"]
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == "The embedding model.embed_tokens.weight did not follow 2 tokens."
    assert f'  " cat" ({cat} → {dog}) has the row of " dog"' in lines


def test_a_side_without_weights_cannot_be_checked(tmp_path, capsys):
    assert main(["remap", model(tmp_path / "old", BPE, WEIGHTS), tiny.write(tmp_path / "new", BPE), "--verify"]) == 2
    assert "new: There are no safetensors weights here." in capsys.readouterr().err
