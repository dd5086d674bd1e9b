"""Holds what we make of a training config to the trainers' own loaders. Run with `make test-trainers`."""

import json
import os
import shutil
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec

import pytest
import yaml

import tokcompat
from tests import tiny
from tests.downloads import real
from tokcompat.api import opened
from tokcompat.core.runtime_spec import TRANSFORMERS
from tokcompat.runtimes.pool import Pool

pytestmark = pytest.mark.installs

TEXTS = ["the other thing is singing", "a<tool> b </s><|im_end|> <A>x<B> <a>", "<|start|>user<extra_id_3>  12 <slot>"]


def by_axolotl(config):
    os.environ["AXOLOTL_DO_NOT_TRACK"] = "1"
    from axolotl.loaders.tokenizer import load_tokenizer
    from axolotl.utils.dict import DictDefault
    from axolotl.utils.schemas.model import SpecialTokensConfig

    special = SpecialTokensConfig(**config.get("special_tokens", {})).model_dump(exclude_none=True)
    paths = dict.fromkeys(("tokenizer_config", "base_model_config"), config["base_model"])
    return load_tokenizer(DictDefault(config | paths | {"special_tokens": special, "output_dir": "out"}))


def by_trl(config):
    from datasets import Dataset
    from transformers import AutoConfig, AutoModelForCausalLM
    from trl import SFTConfig, SFTTrainer

    small = {"num_hidden_layers": 1, "hidden_size": 18, "intermediate_size": 8, "head_dim": 2}
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(config.pop("model_name_or_path"), **small))
    arguments = SFTConfig("out", use_cpu=True, bf16=False, report_to=[], **config)
    return SFTTrainer(model, arguments, train_dataset=Dataset.from_list([{"text": "a"}])).processing_class


def by_llama_factory(config):
    os.environ["DISABLE_VERSION_CHECK"] = "1"
    # It imports a class for reward models that this TRL no longer has, and that plays no part here.
    vars(import_module("trl"))["AutoModelForCausalLMWithValueHead"] = object
    # It imports torchaudio too, whose build would have to match torch's.
    sys.modules.setdefault("torchaudio", module_from_spec(ModuleSpec("torchaudio", None)))
    from llamafactory.data import get_template_and_fix_tokenizer
    from llamafactory.hparams import DataArguments, ModelArguments
    from llamafactory.model import load_tokenizer

    tokenizer = load_tokenizer(ModelArguments(**{key: config[key] for key in config if key != "stage"}))["tokenizer"]
    get_template_and_fix_tokenizer(tokenizer, DataArguments())
    return tokenizer


AXOLOTL = [
    {},
    {"tokens": ["<tool>", "the", "ing"], "special_tokens": {"eos_token": "</s>"}},
    {
        "tokens": ["<a>"],
        "special_tokens": {"additional_special_tokens": ["<B>"], "pad_token": "<A>", "bos_token": "<b>"},
    },
    {"added_tokens_overrides": {5: "<slot>"}},
    {"tokenizer_type": "PreTrainedTokenizerFast", "chat_template": "jinja", "chat_template_jinja": "own.jinja"},
]
TRL = [
    {},
    {"eos_token": "<|endoftext|>", "pad_token": "<filename>", "chat_template_path": "own.jinja"},
    {"eos_token": "<|endoftext|>", "chat_template_path": "other"},
]
FACTORY = [
    {"add_tokens": "<tool>, the,ing", "add_special_tokens": "<B>,<A>"},
    {"add_special_tokens": "<a>", "new_special_tokens_config": "tokens.yaml", "split_special_tokens": True},
]
CASES = [
    *((by_axolotl, {"base_model": "base", **each}) for each in AXOLOTL),
    *((by_trl, {"model_name_or_path": "base", **each}) for each in TRL),
    *((by_llama_factory, {"model_name_or_path": "base", "stage": "sft", **each}) for each in FACTORY),
]


@pytest.mark.parametrize(("load", "config"), CASES)
def test_the_trainer_makes_the_same_tokenizer(load, config, bare, monkeypatch):
    shutil.copytree(real("smollm2"), bare.root / "base")
    tiny.write(bare.root / "other", tiny.chat_folder())
    files = {"own.jinja": tiny.CHAT_TEMPLATE, "tokens.yaml": "<B>: one\n<A>: two"}
    tiny.write(bare.root, files | {"train.yaml": yaml.safe_dump(config, sort_keys=False)})
    monkeypatch.chdir(bare.root)
    theirs = load(dict(config))
    with Pool() as pool:
        side = pool.load(opened("train.yaml"), TRANSFORMERS)
        assert side.effective.ids == theirs.get_vocab()
        roles = {key: text for key, text in theirs.special_tokens_map.items() if isinstance(text, str)}
        assert side.template_variables == roles
        assert pool.engine(side.effective).encode(TEXTS, framed=True) == theirs(TEXTS)["input_ids"]
        assert side.templates["default"].text == theirs.chat_template


@pytest.mark.parametrize(
    ("settings", "verdict"),
    [
        ({"modules_to_save": ["embed_tokens", "lm_head"]}, None),
        ({"trainable_token_indices": [49152]}, None),
        ({"target_modules": ["embed_tokens", "lm_head"]}, None),
        ({}, "holds rows"),
        ({"trainable_token_indices": [7]}, "adapter"),
    ],
)
def test_an_adapter_as_peft_saves_it(settings, verdict, tmp_path):
    from peft import LoraConfig, get_peft_model
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    base, small = tmp_path / "base", {"num_hidden_layers": 1, "hidden_size": 18, "intermediate_size": 8, "head_dim": 2}
    AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(real("smollm2"), **small)).save_pretrained(base)
    tokenizer, model = AutoTokenizer.from_pretrained(real("smollm2")), AutoModelForCausalLM.from_pretrained(base)
    tokenizer.save_pretrained(base)
    tokenizer.add_tokens(["<tool>"])
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    for each in (tokenizer, get_peft_model(model, LoraConfig(**{"target_modules": ["q_proj"]} | settings))):
        each.save_pretrained(tmp_path / "adapter")
    assert json.loads((tmp_path / "adapter" / "adapter_config.json").read_bytes())["base_model_name_or_path"] == str(
        base
    )
    for result in (tokcompat.lint(tmp_path / "adapter"), tokcompat.compare(base, tmp_path / "adapter")):
        found = [each.message for each in result.findings if each.rule not in ("token-added", "pad-is-eos")]
        assert [verdict in each for each in found] == [True] if verdict else found == []
