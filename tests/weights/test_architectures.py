"""`remap --apply` on every architecture of transformers, run by torch. Run with `make test-architectures`.

Each model must give its old outputs for the same tokens, or be refused. One that is refused is tried again with a
milder change, so that what it is allowed is held to transformers too.
"""

import json
import random
import shutil
from collections import Counter

import pytest

from tests import tiny
from tests.weights.checkpoints import words
from tokcompat.api import match_tokens
from tokcompat.core.errors import TokcompatError
from tokcompat.sources.folder import from_path
from tokcompat.weights import applying, writing
from tokcompat.weights.architectures import architecture, known
from tokcompat.weights.checkpoint import TensorChoice, open_checkpoint
from tokcompat.weights.verify import verify

pytestmark = pytest.mark.installs

ORDINARY = (
    "llama llama4 mistral mistral3 mixtral qwen2 qwen2_vl qwen2_5_vl qwen3 qwen3_moe qwen3_vl qwen3_5 gemma gemma2 "
    "gemma3 gemma3_text gemma4 gpt2 gpt_neox gpt_oss phi3 olmo2 deepseek_v3 deepseek_v4 falcon mamba llava bert "
    "distilbert mobilebert modernbert deberta-v2 electra t5 mt5 bart"
)


def pytest_generate_tests(metafunc):
    if "kind" in metafunc.fixturenames:
        # torch is imported only once a test runs.
        metafunc.parametrize("kind", [kind for kind, facts in known().architectures.items() if facts.has_vocabulary])


@pytest.fixture(scope="module")
def changes(tmp_path_factory):
    """By name: the old ID at each new one, the new tokenizer, and the map, which is the same for every model."""
    from tests.weights.tiny_models import FIRST, LAST, ROWS

    def mixed(ids):
        return random.Random(0).sample(ids, len(ids))

    # The lowest IDs stay low, where a position could be taken for one.
    everything = [*range(20, 28), *mixed(range(8)), *mixed([*range(8, 20), *range(28, ROWS + 5)])]
    orders = {
        "moved": everything,
        "moved with the first IDs kept": [*range(FIRST), *mixed(range(FIRST, ROWS + 5))],
        "moved with the first and last IDs kept": [*range(FIRST), *mixed(range(FIRST, LAST)), *range(LAST, ROWS)],
    }
    root = tmp_path_factory.mktemp("tokenizers")
    old = from_path(tiny.write(root / "old", {"tokenizer.json": words(range(ROWS))}))
    sides = {name: from_path(tiny.write(root / name, {"tokenizer.json": words(orders[name])})) for name in orders}
    return {name: (orders[name], new, match_tokens(old, new)) for name, new in sides.items()}


@pytest.fixture(scope="module")
def outcomes(request):
    found = {}
    yield found
    with request.config.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
        for outcome, count in sorted(Counter(found.values()).items()):
            kinds = " ".join(kind for kind in found if found[kind] == outcome and outcome != "moved")
            print(f"\n{count} {outcome}. {kinds}", end="")


def save(model, folder):
    """Without the IDs that are the class's defaults, as older releases saved a config."""
    from transformers import CONFIG_MAPPING

    from tests.weights.tiny_models import ROWS, tables

    # transformers cannot load ShieldGemma's weights back under the names that it gives them by default.
    model.save_pretrained(folder, save_original_format=model.config.model_type != "shieldgemma2")
    config = json.loads((folder / "config.json").read_bytes())
    for table in tables(config):
        config_class = CONFIG_MAPPING[table["model_type"]] if table.get("model_type") in CONFIG_MAPPING else None
        for key in [key for key in table if key.endswith("token_id") and table[key] == getattr(config_class, key, ...)]:
            del table[key]
    tiny.write(folder, {"config.json": config, "tokenizer.json": words(range(ROWS))})


def assert_same_model(before, after, order):
    import torch

    from tests.weights.tiny_models import LAST, ROWS, TEXT, outputs, tables

    new_id = torch.tensor(order).argsort()[:ROWS]
    for old, new in zip(outputs(before, TEXT), outputs(after, new_id[TEXT]), strict=True):
        if ROWS <= old.shape[-1] <= ROWS + 8:
            old, new = old[..., :ROWS], new[..., new_id]
        elif old.shape[-1] == ROWS - 8:
            new = new[..., new_id[: ROWS - 8]]
        assert not old.isnan().any()
        torch.testing.assert_close(new, old, rtol=1e-4, atol=1e-4)
    # No image or sound is given, so the IDs that mark them are compared as they were loaded.
    for old, new in zip(tables(before.config.to_dict()), tables(after.config.to_dict()), strict=True):
        for key, id in old.items():
            if type(id) is int and LAST <= id < ROWS and str(key).endswith(("_id", "_index")):
                assert new[key] == new_id[id] or old.get("vocab_size", ROWS) != ROWS, key


def test_the_old_model_or_a_refusal(kind, changes, outcomes, tmp_path):
    from tests.weights import tiny_models

    if architecture(kind).is_untried:
        outcomes[kind] = "not run, and so refused"
        pytest.skip("does not run at a tiny size")
    outcomes[kind] = "wrong"
    model = tiny_models.build(kind)[1]
    save(model, tmp_path / "old")
    old = from_path(tmp_path / "old")
    for outcome, (order, new, matched) in changes.items():
        try:
            plan = applying.plan(old, new, TensorChoice(), lambda *_, matched=matched: matched)
        except TokcompatError as refusal:
            print(f"{kind} was not {outcome}: {refusal.cause}")
            assert kind not in ORDINARY.split()
            continue
        writing.write(plan.folder, tmp_path / "out", None)
        before, after = (type(model).from_pretrained(tmp_path / name).float() for name in ("old", "out"))
        assert_same_model(before, after, order)
        moved = open_checkpoint(from_path(tmp_path / "out"))
        assert verify(matched, open_checkpoint(old), moved, TensorChoice(), None).passed
        assert not verify(matched, open_checkpoint(old), open_checkpoint(old), TensorChoice(), None).passed
        outcomes[kind] = outcome
        break
    else:
        outcomes[kind] = "refused"
    shutil.rmtree(tmp_path)


def test_every_architecture_is_listed():
    from tests.weights import tiny_models

    assert [kind for kind, facts in known().architectures.items() if facts.has_vocabulary] == tiny_models.kinds()
