"""Every format on a real tokenizer: unchanged, respelled, two IDs swapped, a token appended, and an option changed."""

import base64
import json

import pytest
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from tests import tiny
from tests.comparing import compared, edited, only, rules
from tests.downloads import real
from tests.formats.writers import from_ranks, gguf, gguf_keys
from tokcompat.core.source import RankSettings
from tokcompat.core.verdict import Verdict
from tokcompat.formats.canonical import stand_ins

pytestmark = pytest.mark.real
LLAMA3 = RankSettings(pattern=stand_ins.LLAMA3)


def parsed(path):
    return json.loads(path.read_bytes())


def traded(items, one=2000, other=3000):
    items = list(items)
    items[one], items[other] = items[other], items[one]
    return items


def tokenizer_json(name, words, option):
    document = parsed(real(name) / "tokenizer.json")
    variants = [tiny.swapped(document, *words), tiny.appended(document, "<|new|>"), edited(document, option)]
    return [
        {"tokenizer.json": each}
        for each in (
            (real(name) / "tokenizer.json").read_bytes(),
            json.dumps(document, sort_keys=True),
            *map(json.dumps, variants),
        )
    ]


def sentencepiece(path):
    _, respelled, swapped, appended, changed = models = [ModelProto.FromString(path.read_bytes()) for _ in range(5)]
    respelled.trainer_spec.model_prefix = "other"
    one, other = swapped.pieces[2000], swapped.pieces[3000]
    one.piece, one.score, other.piece, other.score = other.piece, other.score, one.piece, one.score
    appended.pieces.add(piece="<|new|>", type=4)
    changed.normalizer_spec.add_dummy_prefix = False
    return [{"spiece.model": model} for model in models]


def rank_file():
    data = real("llama3").read_bytes()
    tokens = traded(data.split()[::2])
    swapped = b"".join(b"%s %d\n" % (token, rank) for rank, token in enumerate(tokens))
    appended = data + base64.b64encode(b" tokcompat") + b" 128000\n"
    return [{"tokenizer.model": each} for each in (data, data.replace(b"\n", b"\r\n"), swapped, appended)]


def tekken_json():
    document = parsed(real("tekken"))
    swapped = [{**entry, "rank": rank} for rank, entry in enumerate(traded(document["vocab"]))]
    config = document["config"]
    changes = [
        {"vocab": document["vocab"][:140_000]},
        {"vocab": swapped},
        {"config": {**config, "default_vocab_size": 131_073}},
        {"config": {**config, "pattern": stand_ins.LLAMA3}},
    ]
    return [{"tekken.json": json.dumps(document | change)} for change in ({}, *changes)]


def gguf_file():
    keys = gguf_keys(parsed(real("smollm2") / "tokenizer.json"))
    appended = {"tokens": [*keys["tokens"], "<|new|>"], "token_type": [*keys["token_type"], 3]}
    changes = [
        {},
        {"add_bos_token": False},
        {"tokens": traded(keys["tokens"])},
        appended,
        {"merges": keys["merges"][:-1]},
    ]
    return [gguf(keys | change) for change in changes]


def vocab_txt():
    lines = (real("bert") / "vocab.txt").read_bytes().split(b"\n")[:-1]
    files = [
        {"vocab.txt": data, "config.json": {"model_type": "bert"}}
        for data in (
            b"\n".join(lines),
            b"\r\n".join(lines),
            b"\n".join(traded(lines)),
            b"\n".join([*lines, b"tokcompat"]),
        )
    ]
    return [*files, {**files[0], "tokenizer_config.json": {"do_lower_case": False}}]


def vocab_json(name, words, token):
    vocab = parsed(real(name) / "vocab.json")
    rest = {path.name: path.read_bytes() for path in real(name).glob("merges.txt")}
    rest["config.json"] = {"model_type": parsed(real(name) / "config.json")["model_type"]}
    swapped = vocab | {words[0]: vocab[words[1]], words[1]: vocab[words[0]]}
    files = [
        {**rest, "vocab.json": each}
        for each in (vocab, dict(sorted(vocab.items())), swapped, vocab | {token: len(vocab)})
    ]
    return [*files, {**files[0], "tokenizer_config.json": {"add_prefix_space": True, "do_lower_case": True}}]


FORMATS = {
    "GPT-2": lambda: tokenizer_json("gpt2", ("Ġcat", "Ġdog"), ("pre_tokenizer", "add_prefix_space", True)),
    "BERT": lambda: tokenizer_json("bert", ("cat", "dog"), ("normalizer", "strip_accents", False)),
    "T5": lambda: tokenizer_json("t5", ("▁cat", "▁dog"), ("normalizer", None)),
    "T5's spiece.model": lambda: sentencepiece(real("t5") / "spiece.model"),
    "Mistral": lambda: sentencepiece(real("mistral-v3")),
    "Llama 3": rank_file,
    "tekken": tekken_json,
    "GGUF": gguf_file,
    "vocab.txt": vocab_txt,
    "vocab.json with merges.txt": lambda: vocab_json("gpt2", ("Ġcat", "Ġdog"), "Ġtokcompat"),
    "wav2vec2": lambda: vocab_json("wav2vec2", "AB", "É"),
}


@pytest.mark.parametrize("name", list(FORMATS))
def test_each_format(tmp_path, name):
    old, respelled, swapped, appended, *changed = (
        tiny.write(tmp_path / str(index), files) for index, files in enumerate(FORMATS[name]())
    )
    assert rules(compared(old, old)) == rules(compared(old, respelled)) == []
    moved, added = only(compared(old, swapped)), only(compared(old, appended))
    assert (moved.rule, moved.count, moved.witness.kind) == ("token-moved", 2, "encode")
    assert (added.rule, added.verdict) == ("token-added", Verdict.CONDITIONALLY_COMPATIBLE)
    # A rank file's one option is its pattern, which is not in the file.
    option = only(
        compared(old, changed[0]) if changed else compared(old, old, (LLAMA3, RankSettings(pattern=stand_ins.GPT2)))
    )
    assert (option.verdict, option.witness.kind) == (Verdict.INCOMPATIBLE, "encode")


def test_mistral_v1_to_v2_is_one_cause():
    finding = only(compared(real("mistral-v1"), real("mistral-v2")))
    assert finding.verdict == Verdict.INCOMPATIBLE
    assert finding.message.startswith("768 tokens inserted at ID 3 moved 31,997 IDs")


def test_llama_3s_ranks_against_their_conversion():
    right = from_ranks(real("llama3").read_bytes(), stand_ins.LLAMA3)
    comparison = compared(real("llama3"), {"tokenizer.json": json.dumps(right)}, (LLAMA3, None))
    assert (rules(comparison), comparison.swept is not None) == ([], True)
    wrong = json.dumps(right).replace("{1,3}", "")
    witness = only(compared(real("llama3"), {"tokenizer.json": wrong}, (LLAMA3, None))).witness
    assert (witness.input.isdigit(), witness.old_reader, witness.reader) == (True, "tiktoken", "tokenizers")


@pytest.mark.parametrize(("name", "file"), [("t5", "spiece.model"), ("bert", "vocab.txt"), ("gpt2", "vocab.json")])
def test_published_conversions_are_faithful(name, file):
    assert rules(compared(real(name) / file, real(name) / "tokenizer.json")) == []


@pytest.mark.parametrize("name", ["t5", "xlmr"])
def test_known_offsets_within_a_folder_are_no_alarm(name):
    without = {path.name: path.read_bytes() for path in real(name).glob("*.json")}
    assert rules(compared(without, real(name))) == []
