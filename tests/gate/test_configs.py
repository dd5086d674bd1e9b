"""A commit that touches only the files around a tokenizer is reviewed too."""

import json

import pytest

from tests.gate.repos import CHAT, expect

MODULE = "embedder/0_Transformer"
PROMPTS = "embedder/config_sentence_transformers.json"


def test_a_sentence_config_alone_is_guarded(repo):
    repo.write(f"{CHAT}/sentence_bert_config.json", '{"max_seq_length": 64}')
    repo.git("add", "--all")
    expect(repo.check(staged=True), 1, "length-changed")


@pytest.mark.parametrize("listed", [True, False], ids=["in the manifest", "discovered"])
def test_prompts_above_a_modules_folder_are_guarded(bare, listed):
    bare.add_tokenizer(MODULE)
    bare.write(
        "embedder/modules.json",
        json.dumps([{"path": "0_Transformer", "type": "sentence_transformers.models.Transformer"}]),
    )
    bare.write(PROMPTS, '{"prompts": {"query": "query: "}}')
    if listed:
        bare.write("tokcompat.yaml", f"schema: 1\ntokenizers:\n  embedder: {{path: {MODULE}, version: 1.0.0}}\n")
    bare.commit()
    bare.branch()
    bare.write(PROMPTS, '{"prompts": {}}')
    bare.commit()
    expect(bare.check(), 1, "framing-changed", PROMPTS)
