import json
import signal
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from tests import tiny
from tests.comparing import edited, vocab_and_merges
from tests.weights import checkpoints
from tests.weights.checkpoints import (
    BPE,
    EMBEDDING,
    HEAD,
    OTHER,
    PRUNED,
    SHUFFLED,
    SIZE,
    WIDTH,
    decoder,
    ids_of,
    load,
    model,
    normal,
    old_id_of,
)
from tokcompat.api import match_tokens
from tokcompat.cli import main
from tokcompat.sources.folder import from_path
from tokcompat.weights import applying, writing
from tokcompat.weights.checkpoint import TensorChoice

ORDER = old_id_of(BPE, SHUFFLED)
OLD, NEW = ids_of(BPE), ids_of(SHUFFLED)


@pytest.fixture
def apply(tmp_path, capsys):
    """Runs the command on tmp_path/old, and gives what it printed."""

    def run(new, *flags, status=0, out="out"):
        place = tiny.write(tmp_path / "new", new)
        before = contents(tmp_path)
        found = main(["remap", tmp_path / "old", place, "--apply", tmp_path / out, *flags])
        printed = "".join(capsys.readouterr())
        assert found == status, printed
        after = contents(tmp_path)
        assert {path: data for path, data in after.items() if status or out not in path.parts} == before
        return printed

    return run


def contents(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def config(tmp_path, name="config.json"):
    return json.loads((tmp_path / "out" / name).read_bytes())


@pytest.mark.parametrize(("dtype", "sharded"), [("F32", False), ("F16", True), ("BF16", False), ("BF16", True)])
def test_rows_follow_their_tokens_and_other_tensors_stay(apply, tmp_path, dtype, sharded):
    old = load(model(tmp_path / "old", BPE, decoder(SIZE), dtype, sharded))
    assert "training" not in apply(SHUFFLED)
    new = load(tmp_path / "out")
    assert new.keys() == old.keys()
    for name in old:
        assert np.array_equal(new[name], old[name] if name == OTHER else old[name][ORDER])
    assert config(tmp_path, "tokenizer.json") == SHUFFLED


def test_the_names_of_encoders_and_encoder_decoders(apply, tmp_path):
    by_token = [
        *("bert.embeddings.word_embeddings.weight", "cls.predictions.decoder.weight", "model.shared.weight"),
        *("model.decoder.embed_tokens.weight", "wte.weight", "vocab_projector.weight", "output.weight"),
    ]
    by_chance = ["bert.embeddings.position_embeddings.weight", "wpe.weight", "layer.0.intermediate.dense.weight"]
    tensors = {name: normal(SIZE, WIDTH, seed=seed) for seed, name in enumerate(by_token + by_chance)}
    tensors |= {"cls.predictions.bias": normal(SIZE), "final_logits_bias": normal(1, SIZE)}
    tensors |= {"bert.embeddings.position_ids": np.arange(SIZE)[None]}
    model(tmp_path / "old", BPE, tensors)
    apply(SHUFFLED)
    expected = tensors | {name: tensors[name][ORDER] for name in (*by_token, "cls.predictions.bias")}
    expected["final_logits_bias"] = tensors["final_logits_bias"][:, ORDER]
    assert {name: values.tolist() for name, values in load(tmp_path / "out").items()} == {
        name: values.tolist() for name, values in expected.items()
    }


@pytest.mark.parametrize(("dtype", "precision"), [("F32", 2**-23), ("F16", 2**-11), ("BF16", 2**-8)])
def test_a_new_row_is_the_mean_of_its_old_pieces(apply, tmp_path, dtype, precision):
    old = load(model(tmp_path / "old", BPE, decoder(SIZE), dtype, sharded=True))
    assert "1 new row started from a mean" in apply(tiny.appended(BPE, " cat dog the"))
    new, pieces = load(tmp_path / "out"), [OLD[each] for each in ("Ġcat", "Ġdog", "Ġthe")]
    for name in (EMBEDDING, HEAD, "lm_head.bias"):
        assert np.array_equal(new[name][:SIZE], old[name])
        np.testing.assert_allclose(new[name][SIZE], old[name][pieces].astype(float).mean(axis=0), rtol=precision)
    assert config(tmp_path)["vocab_size"] == SIZE + 1
    total = sum(each.size for each in new.values()) * (4 if dtype == "F32" else 2)
    assert config(tmp_path, "model.safetensors.index.json")["metadata"]["total_size"] == total


def test_a_token_that_nothing_spells_starts_from_the_mean_of_all_tokens(apply, tmp_path):
    document = tiny.wordpiece()
    size = len(ids_of(document))
    old = load(model(tmp_path / "old", document, decoder(256)))
    apply(tiny.appended(document, "Ω"))
    np.testing.assert_allclose(load(tmp_path / "out")[HEAD][size], old[HEAD][:size].mean(axis=0), atol=1e-6)


@pytest.mark.parametrize(("added", "rows"), [(0, 352), (352 - SIZE, 352), (353 - SIZE, 384), (-2, 320)])
def test_padding_is_used_first_and_keeps_its_multiple(apply, tmp_path, added, rows):
    old = load(model(tmp_path / "old", BPE, decoder(352)))
    new = PRUNED if added < 0 else BPE
    for index in range(added):
        new = tiny.appended(new, f"<{index}>")
    apply(new)
    embedding, first = load(tmp_path / "out")[EMBEDDING], SIZE + max(0, added)
    assert len(embedding) == config(tmp_path)["vocab_size"] == rows
    assert np.array_equal(embedding[first:352], old[EMBEDDING][first:rows])


def test_pruning_says_that_training_is_needed(apply, tmp_path):
    old = load(model(tmp_path / "old", BPE, decoder(SIZE)))
    assert "Text is also cut differently (2 tokens dropped), so the model still needs training." in apply(PRUNED)
    assert np.array_equal(load(tmp_path / "out")[HEAD], old[HEAD][old_id_of(BPE, PRUNED)])


def test_a_vocabulary_file_that_was_left_behind_is_named(apply, tmp_path):
    model(tmp_path / "old", BPE, decoder(SIZE), files=vocab_and_merges(BPE))
    printed = apply({"tokenizer.json": SHUFFLED, **vocab_and_merges(BPE)})
    assert 'Regenerate "vocab.json" from "tokenizer.json"' in printed


def test_other_merges_say_so_too(apply, tmp_path):
    model(tmp_path / "old", BPE, decoder(SIZE))
    new = edited(SHUFFLED, ("model", "merges", lambda merges: merges[:-1]))
    assert "Text is also cut differently (merges-changed)" in apply(new)


def test_every_id_in_the_configs_follows(apply, tmp_path):
    def configs(ids):
        end, start, cat = ids["<|end|>"], ids["<|start|>"], ids["Ġcat"]
        text = {"vocab_size": SIZE, "bos_token_id": start, "pad_token_id": -1, "unk_token_id": None}
        codec = {"vocab_size": 64, "eos_token_id": 3}
        return {
            "config.json": {"text_config": text, "codec_config": codec, "image_token_index": cat, "max_length": 20},
            "generation_config.json": {
                **{"eos_token_id": [end, start], "suppress_tokens": [cat], "bad_words_ids": [[cat, end]]},
                **{"forced_decoder_ids": [[1, None], [2, cat]], "lang_to_id": {"<|en|>": start}},
                **{"sequence_bias": [[[cat], 2]], "top_k": 50},
            },
        }

    model(tmp_path / "old", BPE, decoder(SIZE), files=configs(OLD))
    apply(SHUFFLED)
    assert {name: config(tmp_path, name) for name in configs(NEW)} == configs(NEW)


def test_a_ban_goes_with_its_token_but_a_needed_id_must_be_stated(apply, tmp_path):
    cat, the = OLD["Ġcat"], OLD["Ġthe"]
    model(
        tmp_path / "old", BPE, decoder(SIZE), eos_token_id=cat, suppress_tokens=[cat, the], bad_words_ids=[[the, cat]]
    )
    assert f"eos_token_id holds the ID {cat}, which has no counterpart" in apply(PRUNED, status=2)
    apply({"tokenizer.json": PRUNED, "config.json": {"eos_token_id": 7, "hidden_size": 1}})
    kept = {"suppress_tokens": [ids_of(PRUNED)["Ġthe"]], "bad_words_ids": []}
    assert config(tmp_path) == {"vocab_size": SIZE - 2, "eos_token_id": 7, **kept}


def test_the_models_other_files_come_along_and_stale_ones_do_not(apply, tmp_path):
    carried = {"preprocessor_config.json": "{}", "1_Pooling/config.json": "{}", "README.md": "A model"}
    stale = {"pytorch_model.bin": "x", "onnx/model.onnx": "x", "added_tokens.json": "{}"}
    model(tmp_path / "old", BPE, decoder(SIZE), files=carried | stale)
    assert "Not copied: added_tokens.json, onnx, pytorch_model.bin\n" in apply(SHUFFLED)
    written = {path.as_posix() for path, data in contents(tmp_path / "out").items() if data}
    assert written == {*carried, "config.json", "tokenizer.json", "model.safetensors"}


def test_a_tensor_that_cannot_be_told_must_be_named(apply, tmp_path):
    tensors = {"table": normal(SIZE, WIDTH), "readout": normal(WIDTH, SIZE, seed=1), "codes": normal(SIZE, 4)}
    model(tmp_path / "old", BPE, tensors)
    assert f"table [{SIZE}, {WIDTH}], readout" in apply(SHUFFLED, status=2)
    assert "No tensor is named tabel." in apply(SHUFFLED, "--tensor", "tabel", status=2)
    apply(SHUFFLED, "--tensor", "table", "--tensor", "read*", "--keep-tensor", "codes")
    new = load(tmp_path / "out")
    assert np.array_equal(new["table"], tensors["table"][ORDER])
    assert np.array_equal(new["readout"], tensors["readout"][:, ORDER])
    assert np.array_equal(new["codes"], tensors["codes"])


WHOLE = checkpoints.serialized(decoder(SIZE))


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"pytorch_model.bin": b"PK"}, "pytorch_model.bin: These weights are pickled"),
        ({"adapter_model.safetensors": WHOLE}, "only an adapter"),
        ({}, "There are no safetensors weights here"),
        ({"model.safetensors": WHOLE, "config.json": {"quantization_config": {"bits": 4}}}, "are quantized"),
        (checkpoints.weights({EMBEDDING: np.zeros((SIZE, 8), np.int8)}), "is quantized: its type is I8"),
        (checkpoints.weights({**decoder(SIZE), "lm_head.qweight": np.zeros(4, np.int8)}), "are quantized"),
        (checkpoints.weights({**decoder(SIZE), HEAD: normal(64, WIDTH)}), "--keep-tensor"),
        (checkpoints.weights(decoder(100)), "has 100 rows, and OLD's tokenizer has"),
        ({"model.safetensors": WHOLE[:-4]}, "and its header describes"),
        ({"model.safetensors": b""}, "does not start with a safetensors header"),
        ({"model.safetensors": WHOLE.replace(b"shape", b"sh4pe")}, "header is damaged"),
        ({"model.safetensors": "version https://git-lfs.github.com/spec/v1\n"}, "git lfs pull"),
        ({"model.safetensors.index.json": {"weight_map": {HEAD: "gone.safetensors"}}}, "lists gone.safetensors"),
        ({"model.safetensors": WHOLE, "config.json": {"model_type": "mpnet", "pad_token_id": 1}}, "counts positions"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_refusals(apply, tmp_path, files, cause):
    tiny.write(tmp_path / "old", {"tokenizer.json": BPE, **files})
    assert cause in apply(SHUFFLED, status=2)


@pytest.mark.parametrize("out", ["old", "new", "old/moved", "taken"])
def test_nothing_is_written_over(apply, tmp_path, out):
    model(tmp_path / "old", BPE, decoder(SIZE))
    tiny.write(tmp_path / "taken", {"notes.txt": "mine"})
    assert "Name a new folder" in apply(SHUFFLED, status=2, out=out)


def planned(tmp_path, tensors):
    old, new = model(tmp_path / "old", BPE, tensors, vocab_size=SIZE), tiny.write(tmp_path / "new", SHUFFLED)
    return applying.plan(from_path(old), from_path(new), TensorChoice(), match_tokens).folder


def test_an_interrupt_leaves_nothing(tmp_path):
    def interrupt(step):
        assert step.startswith("Writing model.safetensors")
        assert not (tmp_path / "out").exists()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        writing.write(planned(tmp_path, decoder(SIZE)), tmp_path / "out", interrupt)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new", "old"]


STALLING = """
import sys
from tokcompat.cli import main
from tokcompat.weights import writing

def stalled(*arguments, whole=writing._new_data):
    yield next(whole(*arguments))
    print("writing", flush=True)
    sys.stdin.read()

writing._new_data = stalled
sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_what_a_kill_leaves_is_no_model_and_is_swept(tmp_path, name):
    old, new = model(tmp_path / "old", BPE, decoder(SIZE), sharded=True), tiny.write(tmp_path / "new", SHUFFLED)
    command = [sys.executable, "-c", STALLING, "remap", old, new, "--apply", tmp_path / "out"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"writing\n"
        assert main(["remap", old, new, "--apply", tmp_path / "meanwhile"]) == 0
        assert {path.suffix for path in tmp_path.glob(".out*/model/*")} == {".part"}
        process.send_signal(getattr(signal, name))
        process.wait()
    assert len(list(tmp_path.glob("*out*"))) == (name == "SIGKILL")
    assert main(["remap", old, new, "--apply", tmp_path / "out"]) == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["meanwhile", "new", "old", "out"]


def test_other_tensors_are_streamed(tmp_path):
    folder = planned(tmp_path, {**decoder(SIZE), OTHER: normal(2048, 2048)})
    tracemalloc.start()
    writing.write(folder, tmp_path / "out", None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2048 * 2048
    assert np.array_equal(load(tmp_path / "out")[OTHER], normal(2048, 2048))
