"""`tokcompat key`, held to the real libraries on the same edits as the analyzer."""

import os
import shutil
import sys
from dataclasses import replace
from itertools import islice

import pytest
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from tests import tiny
from tests.downloads import real
from tests.mutation import probes, trial
from tests.mutation.judge import HARMLESS
from tests.mutation.loading import readers_of
from tests.mutation.readers import REFUSED, attempt
from tests.mutation.specimens import TINY, missing_library
from tests.mutation.spelling import around
from tests.scratch import EXAMPLE, swapped_copy, tokcompat
from tokcompat.analysis.cache_key import cache_key
from tokcompat.core.errors import TokcompatError
from tokcompat.core.runtime_spec import parse_runtime
from tokcompat.core.source import RankSettings
from tokcompat.sources.folder import from_path

pytestmark = pytest.mark.filterwarnings("ignore:`get_added_tokens_decoder:DeprecationWarning")

EDITS = int(os.environ.get("TOKCOMPAT_MUTATIONS", "4"))
SEED = int(os.environ.get("TOKCOMPAT_MUTATION_SEED", "0"))
RESAVES = ("reformat", "reformat_config", "save_with_the_library", "respell_merges", "write_out_defaults")


def key_of(side):
    try:
        return cache_key(replace(from_path(side.path), ranks=RankSettings(pattern=side.pattern)))
    except TokcompatError:
        return None


def behaviour(reader, aimed):
    """All that a cache could hold."""
    markers = [text for marker in sorted(reader.added)[:6] for text in around(marker)]
    texts = [*aimed[:300], *probes.PROSE, *probes.ODDITIES, *markers]
    found = [reader.vocabulary, *(attempt(reader.encode, text) for text in texts)]
    for text in ("the cat", "the cat and " * 400):
        found += [attempt(reader.encode, text, add_special_tokens=True, stored_lengths=each) for each in (False, True)]
    if hasattr(reader, "pair"):
        found += [attempt(reader.pair, pair) for pair in probes.PAIRS]
    if hasattr(reader, "chat"):
        found += [attempt(reader.chat, conversation) for conversation in probes.CONVERSATIONS]
    return found


@pytest.mark.parametrize("name", [name for name in TINY if "_to_" not in name])
def test_one_key_means_the_same_ids_and_a_resave_keeps_it(name, tmp_path):
    if library := missing_library(name):
        pytest.skip(f"needs {library}")
    specimen = TINY[name](name, tmp_path)
    key, faults = key_of(specimen.old), []
    assert key
    for pair in islice(trial.pairs(specimen, tmp_path, SEED), EDITS):
        if key_of(pair.new) != key:
            faults += [f"{pair.name}: a new key"] * (pair.edit.name in RESAVES)
        elif pair.edit.ceiling != HARMLESS:
            for old, new in zip(reversed(readers_of(pair.old)), reversed(readers_of(pair.new)), strict=False):
                if new is not REFUSED and behaviour(old, pair.aimed) != behaviour(new, pair.aimed):
                    faults.append(f"{pair.name}: the same key, and other IDs from {old.library}")
    assert not faults, "\n".join(faults)


@pytest.mark.real
@pytest.mark.parametrize("name", ["gpt2", "bert", "t5", "whisper"])
def test_saving_a_real_tokenizer_with_transformers_keeps_its_key(name, tmp_path):
    transformers = pytest.importorskip("transformers")
    transformers.AutoTokenizer.from_pretrained(real(name)).save_pretrained(tmp_path)
    assert cache_key(from_path(tmp_path)) == cache_key(from_path(real(name)))


@pytest.mark.real
def test_a_save_that_drops_a_stage_does_not(tmp_path):
    """transformers 5 rebuilds SmolLM2's pipeline without Digits, and tokenizers then reads what it saved."""
    transformers = pytest.importorskip("transformers")
    transformers.AutoTokenizer.from_pretrained(real("smollm2")).save_pretrained(tmp_path)
    assert b"Digits" not in (tmp_path / "tokenizer.json").read_bytes()
    assert cache_key(from_path(tmp_path)) != cache_key(from_path(real("smollm2")))


@pytest.mark.real
def test_the_sentencepiece_model_beside_a_tokenizer_json_counts(tmp_path):
    folder = shutil.copytree(real("t5"), tmp_path / "t5")
    model = ModelProto.FromString((folder / "spiece.model").read_bytes())
    model.normalizer_spec.add_dummy_prefix = False
    assert cache_key(from_path(tiny.write(folder, {"spiece.model": model}))) != cache_key(from_path(real("t5")))


def test_prompts_class_and_callers_count_and_notes_do_not(tmp_path):
    def key(name, files):
        return cache_key(from_path(tiny.write(tmp_path / name, files)))

    template_in_a_file = {**tiny.chat_folder(None), "chat_template.jinja": tiny.CHAT_TEMPLATE}
    same = [tiny.chat_folder(), tiny.chat_folder(name_or_path="elsewhere"), template_in_a_file]
    others = [
        tiny.chat_folder(tiny.CHAT_TEMPLATE + " "),
        tiny.chat_folder(tokenizer_class="GPT2Tokenizer"),
        tiny.chat_folder(eos_token="<|start|>"),
        tiny.chat_folder(truncation_side="left"),
        tiny.chat_folder(unheard_of=1),
        {**tiny.chat_folder(), "sentence_bert_config.json": {"do_lower_case": True}},
    ]
    keys = [key(str(index), files) for index, files in enumerate(same + others)]
    assert len(set(keys[: len(same)])) == 1
    assert len(set(keys)) == len(others) + 1


def test_a_named_runtime_adds_its_release():
    pytest.importorskip("transformers")
    source = from_path(EXAMPLE)
    assert cache_key(source, parse_runtime(f"python:{sys.executable}")) != cache_key(source)


def test_the_command_prints_the_key_alone(tmp_path):
    keys = [tokcompat("key", folder).stdout for folder in (EXAMPLE, swapped_copy(tmp_path / "swapped"))]
    assert keys[0] == f"{cache_key(from_path(EXAMPLE))}\n" != keys[1]
