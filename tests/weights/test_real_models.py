"""Published checkpoints, run by torch before and after their IDs are shuffled. Run with `make test-weights`."""

import json
import os
import shutil

import pytest

from tests import tiny
from tests.downloads import with_weights
from tests.scratch import tokcompat
from tests.weights.checkpoints import old_id_of, shuffled

pytestmark = pytest.mark.installs

TEXT = "The quick brown fox, aged 12, jumps over the lazy dog near the naïve café."


def logits(folder, kind):
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = getattr(transformers, kind).from_pretrained(folder, dtype=torch.float32).eval()
    inputs = tokenizer(TEXT, return_tensors="pt")
    with torch.no_grad():
        # With labels, an encoder-decoder starts its decoder from the config's ID.
        scores = model(**inputs, labels=inputs["input_ids"]).logits[0]
        if not model.can_generate():
            return scores, None
        return scores, tokenizer.decode(model.generate(**inputs, max_new_tokens=8, do_sample=False)[0])


def trained(folder, kind, into):
    """A few large steps, so that every row changes."""
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = getattr(transformers, kind).from_pretrained(folder, dtype=torch.float32)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    inputs = tokenizer(TEXT, return_tensors="pt")
    for _ in range(3):
        model(**inputs, labels=inputs["input_ids"]).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.to(torch.bfloat16).save_pretrained(into, max_shard_size="100MB")
    tokenizer.save_pretrained(into)
    return into


@pytest.mark.parametrize(
    ("name", "kind", "keep"),
    [
        ("smollm2", "AutoModelForCausalLM", 0),
        ("bert", "AutoModelForMaskedLM", 0),
        # T5's class takes the third token for the unknown one.
        ("t5", "AutoModelForSeq2SeqLM", 3),
    ],
)
def test_the_logits_are_the_old_ones_permuted(name, kind, keep, tmp_path):
    import torch

    old, unmoved, out = tmp_path / "old", tmp_path / "unmoved", tmp_path / "out"
    shutil.copytree(with_weights(name), old)
    document = json.loads((old / "tokenizer.json").read_bytes())
    new = shuffled(document, keep)
    settings = json.loads((old / "tokenizer_config.json").read_bytes())
    settings.pop("added_tokens_decoder", None)
    tiny.write(unmoved, {"tokenizer.json": new, "tokenizer_config.json": settings})
    for each in ("config.json", "model.safetensors"):
        os.link(old / each, unmoved / each)

    printed = tokcompat("remap", old, unmoved, "--apply", out).stdout
    print(printed)
    assert "training" not in printed
    (before, said), (after, says) = logits(old, kind), logits(out, kind)
    order = old_id_of(document, new)
    order += range(len(order), before.shape[1])
    torch.testing.assert_close(after, before[:, order], rtol=0, atol=1e-4)
    assert says == said
    assert not torch.allclose(logits(unmoved, kind)[0], before[:, order], atol=1)

    tokcompat("remap", old, out, "--verify")
    tokcompat("remap", old, trained(out, kind, tmp_path / "out-trained"), "--verify")
    for wrong in (unmoved, trained(unmoved, kind, tmp_path / "unmoved-trained")):
        print(printed := tokcompat("remap", old, wrong, "--verify", status=1).stdout)
        assert "has the row of" in printed
    shutil.rmtree(tmp_path)
