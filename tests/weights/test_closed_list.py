"""What `make test-architectures` and transformers' source showed, on stand-ins that need no torch."""

import json

import numpy as np
import pytest

from tests import tiny
from tests.weights.checkpoints import (
    BPE,
    EMBEDDING,
    HEAD,
    SHUFFLED,
    SIZE,
    WIDTH,
    ids_of,
    load,
    model,
    normal,
    old_id_of,
    renumbered,
    words,
)
from tokcompat.api import match_tokens
from tokcompat.core.errors import TokcompatError
from tokcompat.sources.folder import from_path
from tokcompat.weights import applying, writing
from tokcompat.weights.checkpoint import TensorChoice, open_checkpoint
from tokcompat.weights.verify import verify

OLD = ids_of(BPE)
CAT, END = OLD["Ġcat"], OLD["<|end|>"]
IN_ORDER = sorted(OLD, key=OLD.get)
NEW_TOKENIZERS = {
    "shuffled": SHUFFLED,
    "grown": tiny.appended(BPE, "<new>"),
    "swapped": tiny.swapped(BPE, "Ġcat", "Ġdog"),
    "rotated": renumbered(BPE, IN_ORDER[1:] + IN_ORDER[:1]),
}
ORDER = old_id_of(BPE, SHUFFLED)
PER_LAYER = "model.embed_tokens_per_layer.weight"


@pytest.fixture(scope="module")
def sides(tmp_path_factory):
    root = tmp_path_factory.mktemp("tokenizers")
    old = from_path(tiny.write(root / "old", BPE))
    return {name: match_tokens(old, from_path(tiny.write(root / name, new))) for name, new in NEW_TOKENIZERS.items()}


@pytest.fixture
def remap(sides, tmp_path):
    """The new tensors and config. Whatever is written must pass `--verify`."""

    def run(change, tensors=None, config=None, files=None, theirs=None, **choice):
        files = {"config.json": {"vocab_size": SIZE} if config is None else config, **(files or {})}
        old = from_path(model(tmp_path / "old", BPE, {EMBEDDING: normal(SIZE, WIDTH), **(tensors or {})}, files=files))
        new = tiny.write(tmp_path / "new", {"tokenizer.json": NEW_TOKENIZERS[change], "config.json": theirs or {}})
        plan = applying.plan(old, from_path(new), TensorChoice(**choice), lambda *_: sides[change])
        writing.write(plan.folder, out := tmp_path / "out", None)
        checkpoints = open_checkpoint(old), open_checkpoint(from_path(out))
        assert verify(sides[change], *checkpoints, TensorChoice(**choice), None).passed
        return load(out), json.loads((out / "config.json").read_bytes())

    return run


def refusal(remap, *args, **kwargs):
    with pytest.raises(TokcompatError) as raised:
        remap(*args, **kwargs)
    return f"{raised.value.cause} {raised.value.fix}"


def test_columns_and_tables_of_integers_follow(remap):
    dense, experts = normal(WIDTH, SIZE), np.arange(SIZE * 2).reshape(SIZE, 2)
    new, _ = remap("shuffled", {"cls.predictions.dense.weight": dense, "model.layers.0.mlp.gate.tid2eid": experts})
    assert np.array_equal(new["cls.predictions.dense.weight"], dense[:, ORDER])
    assert np.array_equal(new["model.layers.0.mlp.gate.tid2eid"], experts[ORDER])


def test_a_new_token_takes_the_experts_of_an_old_one(remap):
    experts = np.arange(SIZE * 2).reshape(SIZE, 2)
    new = remap("grown", {"model.layers.0.mlp.gate.tid2eid": experts})[0]["model.layers.0.mlp.gate.tid2eid"]
    assert new[SIZE].tolist() in experts.tolist()


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("head.dense.weight", (WIDTH, SIZE)),
        ("model.layers.0.mlp.token_gate.weight", (SIZE, 2)),
        ("model.layers.0.self_attn.values.weight", (SIZE + 8, WIDTH)),
        ("medusa.0.weight", (2, 512, WIDTH)),
        ("codec.quantizer.embedding.weight", (SIZE, WIDTH)),
        ("stacked_table", (4 * SIZE, WIDTH)),
    ],
)
def test_an_unknown_tensor_of_about_the_vocabularys_length_is_refused(remap, name, shape):
    assert f"cannot tell whether token IDs index {name}" in refusal(remap, "shuffled", {name: normal(*shape)})


@pytest.mark.parametrize(
    ("kind", "tensors", "change", "cause"),
    [
        ("qwen4_exp_text", {"model.layers.1.ple.ngram_embedding.weight": (1024, 4)}, "swapped", "a hash of token IDs"),
        ("gemma3n_text", {PER_LAYER: (SIZE - 20, 8)}, "shuffled", f"IDs from {SIZE - 20} on"),
        ("mllama", {EMBEDDING: (SIZE + 8, WIDTH), HEAD: (SIZE, WIDTH)}, "grown", f"IDs from {SIZE} on"),
        ("mllama", {EMBEDDING: (SIZE + 8, WIDTH)}, "grown", f"IDs from {SIZE} on"),
        ("llama", {HEAD: (64, WIDTH)}, "swapped", "different numbers of rows"),
        (None, {PER_LAYER: (64, 8)}, "swapped", "different numbers of rows"),
        (None, {HEAD: (SIZE - 8, WIDTH)}, "swapped", "different numbers of rows"),
    ],
)
def test_no_advice_leads_to_wrong_rows(remap, kind, tensors, change, cause):
    tensors, config = (
        {name: normal(*shape) for name, shape in tensors.items()},
        {"model_type": kind, "vocab_size": SIZE},
    )
    said = refusal(remap, change, tensors, config)
    assert cause in said
    assert "--keep-tensor" not in said
    refusal(remap, change, tensors, config, keep=[list(tensors)[-1]])


def test_rows_below_the_extra_ones_move(remap):
    tensors = {EMBEDDING: normal(SIZE + 8, WIDTH), HEAD: normal(SIZE, WIDTH, seed=1)}
    new, config = remap("shuffled", tensors, {"model_type": "mllama", "text_config": {"vocab_size": SIZE}})
    assert np.array_equal(new[EMBEDDING], tensors[EMBEDDING][[*ORDER, *range(SIZE, SIZE + 8)]])
    assert np.array_equal(new[HEAD], tensors[HEAD][ORDER])
    assert config["text_config"]["vocab_size"] == SIZE


@pytest.mark.parametrize(
    ("config", "change", "cause"),
    [
        ({"model_type": "seamless_m4t_v2"}, "rotated", "counts positions from pad_token_id"),
        ({"model_type": "clap", "text_config": {"vocab_size": SIZE}}, "rotated", "counts positions from pad_token_id"),
        ({"model_type": "xglm"}, "rotated", "counts positions from pad_token_id"),
        ({"model_type": "molmo2"}, "swapped", "splits or stacks"),
        ({"model_type": "mpnet", "pad_token_id": None}, "rotated", "has this ID in its code"),
        ({"model_type": "clip", "text_config": {"vocab_size": SIZE}}, "grown", "pools at the highest ID"),
        ({"model_type": "whisper", "eos_token_id": END}, "grown", "ranges of IDs"),
        ({"model_type": "csm"}, "swapped", "several vocabularies"),
        ({"model_type": "marian", "share_encoder_decoder_embeddings": False}, "swapped", "a vocabulary of its own"),
    ],
)
def test_a_model_that_computes_with_ids_is_refused_whatever_the_flags(remap, config, change, cause):
    assert cause in refusal(remap, change, config={"vocab_size": SIZE, **config}, move=[EMBEDDING], keep_keys=["*"])


@pytest.mark.parametrize("kind", ["roberta", "mpnet", "clip_text_model", "whisper"])
def test_such_a_model_is_moved_where_the_change_leaves_that_alone(remap, kind):
    new, _ = remap("swapped", config={"model_type": kind, "vocab_size": SIZE, "eos_token_id": END})
    assert np.array_equal(new[EMBEDDING][OLD["Ġdog"]], normal(SIZE, WIDTH)[CAT])


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "unheard_of"},
        {"model_type": "lxmert"},
        {"model_type": "llama", "auto_map": {"AutoModel": "mine.Model"}},
    ],
)
def test_unknown_code_needs_the_users_word(remap, config):
    assert "does not know how" in refusal(remap, "swapped", config=config)
    remap("swapped", config=config, move=[EMBEDDING])


def test_every_size_follows(remap):
    config = {"model_type": "gemma4_text", "vocab_size": SIZE, "vocab_size_per_layer_input": SIZE, "hidden_size": SIZE}
    grown = config | {"vocab_size": SIZE + 1, "vocab_size_per_layer_input": SIZE + 1}
    assert remap("grown", {PER_LAYER: normal(SIZE, 8)}, config)[1] == grown


def test_a_size_left_to_the_class_is_written_out(tmp_path):
    bare = [from_path(tiny.write(tmp_path / str(size), words(range(size)))) for size in (32, 33)]
    files = {"config.json": {"model_type": "wav2vec2"}}
    old = model(tmp_path / "old", words(range(32)), {HEAD: normal(32, 8)}, files=files)
    plan = applying.plan(from_path(old), bare[1], TensorChoice(), lambda *_: match_tokens(*bare))
    assert plan.folder.documents["config.json"] == {"model_type": "wav2vec2", "vocab_size": 33}


def test_ids_left_to_the_class_follow(remap):
    config = remap("rotated", config={"model_type": "llava", "text_config": {"vocab_size": SIZE}})[1]
    assert config["text_config"] == {"vocab_size": SIZE, "bos_token_id": 0, "eos_token_id": 1}


def test_a_text_model_that_is_all_defaults_must_be_written_out(remap):
    assert "leaves the whole text model" in refusal(remap, "grown", config={"model_type": "llava"})


def test_a_default_does_not_override_its_alias(remap):
    config = remap("swapped", config={"model_type": "flaubert", "vocab_size": SIZE, "pad_index": CAT})[1]
    assert config == {"model_type": "flaubert", "vocab_size": SIZE, "pad_index": OLD["Ġdog"]}


def test_ids_follow_and_audio_codes_stay(remap, tmp_path):
    def config(ids):
        moving = dict.fromkeys(["newline_id", "im_start_id", "image_patch_id", "its_own_token_id"], ids["<|end|>"])
        return {"vocab_size": SIZE, **moving, "codebook_eos_token_id": 0, "heads": [{"eos_token_id": ids["Ġcat"]}]}

    files = {"processor_config.json": {"image_token_id": END}}
    assert remap("shuffled", config=config(OLD), files=files)[1] == config(ids_of(SHUFFLED))
    processor = json.loads((tmp_path / "out" / "processor_config.json").read_bytes())
    assert processor == {"image_token_id": ids_of(SHUFFLED)["<|end|>"]}


@pytest.mark.parametrize(
    ("settings", "change", "key"),
    [
        ({"stop_ids": [CAT]}, "swapped", "stop_ids"),
        ({"speech_eos_token_id": END}, "shuffled", "speech_eos_token_id"),
        ({"placeholder": END}, "shuffled", "placeholder"),
        ({"id_to_text": {str(CAT): "cat"}}, "swapped", "id_to_text"),
        ({"markers": {"Ġcat": CAT}}, "swapped", "markers.Ġcat"),
        ({"codec_config": {"eos_token_id": CAT}}, "swapped", "codec_config.eos_token_id"),
        ({"vocab_list": IN_ORDER}, "swapped", "vocab_list"),
        ({"embedding_size": SIZE}, "grown", "embedding_size"),
        ({"image_token_offset": SIZE - 10}, "shuffled", "image_token_offset"),
    ],
)
def test_a_key_that_may_hold_an_id_or_the_size_needs_the_users_word(remap, settings, change, key):
    assert f"cannot tell whether {key} holds" in refusal(remap, change, config=settings)
    assert remap(change, config=settings, keep_keys=[key])[1] == settings


def test_an_unknown_key_is_taken_from_the_new_config(remap):
    theirs = {"stop_ids": [OLD["Ġdog"]]}
    assert remap("swapped", config={"stop_ids": [CAT]}, theirs=theirs)[1] == theirs


def test_the_new_config_cannot_state_another_pad_id_either(remap):
    said = refusal(remap, "swapped", config={"model_type": "roberta"}, theirs={"pad_token_id": END})
    assert f"pad_token_id, which changes from 1 to {END}" in said


def test_a_generation_config_that_only_the_new_side_has(remap, tmp_path):
    tiny.write(tmp_path / "new", {"generation_config.json": {"eos_token_id": CAT, "top_k": 5}})
    remap("swapped", config={"eos_token_id": CAT})
    written = json.loads((tmp_path / "out" / "generation_config.json").read_bytes())
    assert written == {"eos_token_id": OLD["Ġdog"], "top_k": 5}


def test_a_new_token_may_not_take_a_placeholders_number(remap):
    assert f"image_token_id holds the ID {SIZE}" in refusal(remap, "grown", config={"image_token_id": SIZE})
