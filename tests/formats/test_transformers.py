"""tokcompat never imports transformers, so these tests hold its model of transformers to the real one."""

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
from itertools import islice
from pathlib import Path

import pytest

from tests import tiny
from tests.comparing import GONE, compared, edited, in_folder, vocab_and_merges, vocab_txt
from tests.downloads import HUB, real
from tokcompat.core.names import CALLERS_CONFIGS
from tokcompat.core.verdict import Verdict
from tokcompat.runtimes.builtin import classes
from tokcompat.runtimes.builtin.load import load
from tokcompat.runtimes.builtin.run_jinja import FROZEN_NOW, JinjaRunner
from tokcompat.runtimes.pool import Pool
from tokcompat.sources.folder import from_path
from tokcompat.templates.search.seeds import seeds
from tokcompat.witness.texts import PROBES

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("transformers"), reason="transformers is not installed")

BPE, LLAMA, BERT, T5, _ = (build() for build in tiny.FAMILIES.values())
CONFIG, MAP = "tokenizer_config.json", "special_tokens_map.json"
TEXTS = [*PROBES[:24], "a <s> b</s>c [MASK] <mask> <|end|> <|endoftext|>the <x> <y>z <extra_id_1> the"]
EXTENDED = tiny.appended(BPE, "<x>")
LISTED = {
    "320": {"content": "<x>", "lstrip": True, "normalized": False, "special": False},
    "999": {"content": "<y>", "special": True},
}
WHISPER = tiny.appended(
    tiny.appended(
        tiny.appended(tiny.appended(tiny.appended(BPE, "<|startoftranscript|>"), "<|en|>"), "<|zh|>"), "<|translate|>"
    ),
    "<|notimestamps|>",
)
LIKE_LLAMA = {"byte_fallback": True, "normalization_rule_name": "identity"}


def named(document, name, **config):
    return in_folder(document, tokenizer_class=f"{name}Tokenizer", **config)


FOLDERS = {
    "generic": in_folder(
        LLAMA, tokenizer_class="PreTrainedTokenizerFast", add_eos_token=True, eos_token="</s>", pad_token="<x>"
    ),
    "generic, prefix space": in_folder(BPE, tokenizer_class="PreTrainedTokenizerFast", add_prefix_space=True),
    "generic, listed tokens": in_folder(
        EXTENDED, tokenizer_class="PreTrainedTokenizerFast", added_tokens_decoder=LISTED
    ),
    "by model type": {"tokenizer.json": BPE, "config.json": {"model_type": "gpt2"}},
    "model type overrides": {**named(BPE, "GPT2"), "config.json": {"model_type": "qwen2"}},
    "BERT": named(
        edited(BERT, ("normalizer", "lowercase", False)), "Bert", strip_accents=False, clean_up_tokenization_spaces=True
    ),
    "BERT, other CLS": named(BERT, "Bert", do_lower_case=False, cls_token="[MASK]", tokenize_chinese_chars=False),
    "BERT, vocab.txt": {
        "vocab.txt": vocab_txt(BERT),
        CONFIG: {"tokenizer_class": "DistilBertTokenizer", "clean_up_tokenization_spaces": True},
        "added_tokens.json": {"<x>": 700},
    },
    "GPT-2, prefix space": named(BPE, "GPT2", add_prefix_space=True, add_bos_token=True, unk_token=None),
    "GPT-2, a token only in the file": named(EXTENDED, "GPT2", added_tokens_decoder={}),
    "GPT-2, the map wins": {
        **named(BPE, "GPT2", eos_token="<|end|>"),
        MAP: {"eos_token": "<|start|>", "additional_special_tokens": ["<y>", "<x>"]},
    },
    "GPT-2, the map is not read": {**named(BPE, "GPT2", added_tokens_decoder=LISTED), MAP: {"eos_token": "<|start|>"}},
    "GPT-2, vocab.json": {**vocab_and_merges(BPE), CONFIG: {"tokenizer_class": "GPT2Tokenizer"}},
    "GPT-2, split special": named(BPE, "GPT2", split_special_tokens=True),
    "custom roles": named(BPE, "GPT2", image_token="<x>", extra_special_tokens={"audio_token": "<y>"}),
    "NeoX": named(BPE, "GPTNeoX", add_eos_token=True, pad_token=None),
    "RoBERTa": named(tiny.appended(BPE, "<mask>", lstrip=True), "Roberta"),
    "Whisper": named(WHISPER, "Whisper", language="chinese", task="translate"),
    "Llama": named(LLAMA, "Llama", add_eos_token=True),
    "Llama, legacy": named(LLAMA, "Llama", legacy=True, add_bos_token=False),
    "Llama, no prefix": named(LLAMA, "Llama", add_prefix_space=False),
    "Llama over bytes": named(BPE, "Llama", bos_token="<|start|>", eos_token="<|end|>", unk_token=None),
    "Llama, .model": {
        "tokenizer.model": tiny.sentencepiece("bpe", **LIKE_LLAMA),
        CONFIG: {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True},
    },
    "Gemma": named(LLAMA, "Gemma", mask_token="<x>", bos_token="<s>", eos_token="</s>"),
    "T5": named(edited(T5, ("normalizer", GONE)), "T5", extra_ids=2),
    "T5, .model": {
        "spiece.model": tiny.sentencepiece(pad_id=0, eos_id=1, unk_id=2, bos_id=-1),
        CONFIG: {"tokenizer_class": "T5Tokenizer", "extra_ids": 3},
    },
    "XLM-R, .model": {
        "sentencepiece.bpe.model": tiny.sentencepiece(),
        CONFIG: {"tokenizer_class": "XLMRobertaTokenizer"},
    },
    "ByT5": {CONFIG: {"tokenizer_class": "ByT5Tokenizer"}},
}
# transformers 4 converts .model files in its own way, and one setting makes it look for one.
NOT_IN_V4 = ("Llama, .model", "T5, .model", "XLM-R, .model", "Llama, no prefix")


def ask(version, **request):
    python = sys.executable if version == 5 else os.environ.get("TOKCOMPAT_TRANSFORMERS4_PYTHON")
    if not python:
        pytest.skip("TOKCOMPAT_TRANSFORMERS4_PYTHON does not name an interpreter with transformers 4")
    script = Path(__file__).with_name("transformers_oracle.py")
    done = subprocess.run(
        [python, "-I", script],
        input=json.dumps({"texts": TEXTS, **request}, default=str),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def differences(folder, version, expected):
    bundle = load(from_path(folder))
    view = bundle.resolved if version == 5 else bundle.legacy
    with Pool() as pool:
        ids = pool.engine(view).encode(TEXTS, framed=True)
        ours = {"roles": {f"{role}_token": text for role, text in view.roles.items() if text}, "ids": ids}
        # Classes that are written in Python put spaces around added tokens, and list their tokens in their own way.
        if view.family not in ("Byte", "Character"):
            ours |= {"text": pool.engine(view).decode(ids), "added": {token.text: token.id for token in view.added}}
        else:
            ours["ids"][-1] = expected["ids"][-1]
    return {
        key: (value, expected[key])
        if key in ("roles", "added")
        else next(pair for pair in zip(TEXTS, value, expected[key], strict=True) if pair[1] != pair[2])
        for key, value in ours.items()
        if value != expected[key]
    }


@pytest.mark.parametrize("version", [5, 4])
def test_small_folders_resolve_as_in_transformers(tmp_path, version):
    names = [name for name in FOLDERS if version == 5 or name not in NOT_IN_V4]
    folders = [tiny.write(tmp_path / str(index), FOLDERS[name]) for index, name in enumerate(names)]
    found = {
        name: differences(folder, version, expected)
        for name, folder, expected in zip(names, folders, ask(version, observe=folders), strict=True)
    }
    assert {name: each for name, each in found.items() if each} == {}


@pytest.mark.real
def test_real_folders_resolve_as_in_transformers():
    folders = [real(name) for name in HUB]
    found = {
        folder.name: differences(folder, 5, expected)
        for folder, expected in zip(folders, ask(5, observe=folders), strict=True)
    }
    assert {name: each for name, each in found.items() if each} == {}


@pytest.mark.real
@pytest.mark.parametrize(
    ("version", "real_changes"), [(4, {}), (5, {"smollm2": ["pre-tokenizer-changed"], "whisper": ["decoder-changed"]})]
)
def test_a_re_save_is_compatible_unless_it_really_changes_something(tmp_path, version, real_changes):
    ask(version, resave=[(real(name), tmp_path / name) for name in HUB])
    found = {}
    for name in HUB:
        for model_file in real(name).iterdir():
            if model_file.name in ("config.json", "generation_config.json", *CALLERS_CONFIGS):
                shutil.copy(model_file, tmp_path / name)
        found[name] = [
            finding
            for finding in compared(real(name), tmp_path / name).findings
            if finding.verdict > Verdict.COMPATIBLE
        ]
    assert {
        name: [finding.rule for finding in findings] for name, findings in found.items() if findings
    } == real_changes
    if version == 5:
        witness = found["smollm2"][0].witness
        assert (witness.input, witness.old, witness.new) == ("  1", [256, 33], [216, 216, 33])


@pytest.mark.real
def test_real_templates_render_as_in_transformers(tmp_path, monkeypatch):
    import transformers

    class Frozen:
        now = staticmethod(lambda: FROZEN_NOW)

    monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", Frozen)
    folder = tiny.write(tmp_path, tiny.chat_folder(bos_token="<|start|>"))
    theirs, ours, variables = (
        transformers.AutoTokenizer.from_pretrained(folder),
        JinjaRunner({}),
        load(from_path(folder)).template_variables,
    )
    chosen = list(islice(seeds(), 0, None, 11))
    rendered = 0
    for path in sorted(real("templates").glob("*.jinja")):
        template = path.read_text(encoding="utf-8")
        for conversation, prompt in zip(chosen, ours.render(template, chosen, variables), strict=True):
            options = {key: value for key, value in conversation.items() if key != "messages"}
            try:
                expected = theirs.apply_chat_template(
                    conversation["messages"], chat_template=template, tokenize=False, **options
                )
            except Exception:
                assert isinstance(prompt, dict), (path.name, conversation)
            else:
                assert re.sub("0x[0-9a-f]+", "", str(prompt)) == re.sub("0x[0-9a-f]+", "", expected), (
                    path.name,
                    conversation,
                )
                rendered += 1
    assert rendered > 1200


def test_the_class_facts_are_those_of_the_installed_transformers():
    specification = importlib.util.spec_from_file_location(
        "facts", Path(__file__).parents[2] / "scripts" / "write_class_facts.py"
    )
    script = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(script)
    assert script.collect() == classes.facts()
