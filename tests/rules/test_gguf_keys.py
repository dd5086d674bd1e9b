"""Each key and token type of a GGUF: the finding that it gets, and whether llama.cpp agrees that it matters."""

import re
import subprocess

import pytest

from tests import tiny
from tests.comparing import GONE, compared, edited, in_folder, needs_tokenizers_0, only, rules
from tests.formats.writers import gguf, gguf_keys

package = pytest.importorskip("gguf")
PIECES = ["▁", "h", "i", "▁h", "hi", "▁hi"]
MARKERS = ["<|endoftext|>", "<|user|>", "<mask>"]
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
USER, BYTE_A = 266, 3 + ord("A")
LLAMA = {
    "model": "llama",
    "tokens": ["<unk>", "<s>", "</s>", *BYTES, *PIECES, *MARKERS],
    "token_type": [2, 3, 3, *[6] * 256, *[1] * 6, 3, 3, 3],
    "scores": [-float(id) for id in range(268)],
}
T5 = {
    "model": "t5",
    "tokens": ["<pad>", "</s>", "<unk>", *PIECES],
    "token_type": [3, 3, 2, *[1] * 6],
    "scores": [0.0] * 3 + [-2.0] * 6,
}
BERT_TOKENS = ["[PAD]", *(f"[unused{id}]" for id in range(99)), "[UNK]", "[CLS]", "[SEP]", "[MASK]", "▁hi", "▁h", "i"]
BERT = {"model": "bert", "tokens": BERT_TOKENS, "token_type": [3, *[1] * 99, 3, 3, 3, 3, 1, 1, 1]}
BPE = gguf_keys(tiny.byte_bpe())


def typed(id, kind):
    return {"token_type": edited(LLAMA["token_type"], (id, kind))}


# The file, the keys that are then set, and the rules that report it.
CHANGES = {
    "a name that strips": (LLAMA, {"general.name": "Phi-3 Mini"}, ["token-flags-changed"]),
    "another name": (LLAMA, {"general.name": "Support"}, []),
    "a pre-tokenizer's name that strips": (LLAMA, {"pre": "jina-v2-de"}, ["token-flags-changed"]),
    "a pre-tokenizer's name that is not used": (LLAMA, {"pre": "default"}, []),
    "llama's default IDs": (LLAMA, {"unknown_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}, []),
    "t5's default IDs": (T5, {"padding_token_id": 0, "eos_token_id": 1, "unknown_token_id": 2}, []),
    "bert's default IDs": (BERT, {"bos_token_id": 101, "cls_token_id": 101, "seperator_token_id": 102}, []),
    "gpt2's default IDs": (BPE, {"bos_token_id": 11, "eos_token_id": 11}, []),
    "another BOS than the default": (LLAMA, {"bos_token_id": USER}, ["role-changed", "framing-changed"]),
    "llama's default prefix": (LLAMA, {"add_space_prefix": True}, []),
    "t5's default prefix": (T5, {"add_space_prefix": False}, []),
    "a prefix for t5": (T5, {"add_space_prefix": True}, ["pre-tokenizer-changed", "decoder-changed"]),
    "spaces merged in t5": (T5, {"remove_extra_whitespaces": True}, ["normalizer-changed"]),
    "spaces merged in llama": (LLAMA, {"remove_extra_whitespaces": True}, []),
    "flags that are off anyway": (BPE, {"add_space_prefix": False, "add_sep_token": False}, []),
    "whole scores": (LLAMA, {"scores": [-id for id in range(268)]}, []),
    "the end of a message": (LLAMA, {"eom_token_id": USER}, ["stop-ids-changed"]),
    "a separator of files": (LLAMA, {"fim_sep_token_id": USER}, ["stop-ids-changed"]),
    "a prefix to fill in": (LLAMA, {"fim_pre_token_id": USER}, ["role-changed"]),
    "a key's newer name": (LLAMA | {"prefix_token_id": USER}, {"prefix_token_id": GONE, "fim_pre_token_id": USER}, []),
    "a byte typed as text": (LLAMA, typed(BYTE_A, 1), ["token-flags-changed"]),
    "a piece with no type": (LLAMA, typed(264, 0), ["token-flags-changed"]),
}


def sides(name):
    keys, changes, _ = CHANGES[name]
    return gguf(keys), gguf(edited(keys, *changes.items()))


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=needs_tokenizers_0 if CHANGES[name][0] is T5 else ()) for name in CHANGES]
)
def test_the_finding(name):
    assert rules(compared(*sides(name))) == CHANGES[name][2]


def behaviour(files, folder, text="hi  hi A<|user|> \nhi <mask>"):
    """The IDs and pieces that llama.cpp gives, and the roles and stop tokens that it lists."""
    command = ["llama-tokenize", "-m", tiny.write(folder, files) / "model.gguf", "--no-escape", "--stdin"]
    done = subprocess.run(command, input=text.encode(), capture_output=True, check=True)
    roles = re.findall(rb"print_info: [A-Z ]+ token +=.*", done.stderr)
    assert roles
    return done.stdout, sorted(roles)


@pytest.mark.installs
@pytest.mark.parametrize("name", CHANGES)
def test_llama_cpp_behaves_differently_just_where_there_is_one(name, tmp_path):
    old, new = (behaviour(files, tmp_path) for files in sides(name))
    assert (old != new) == bool(CHANGES[name][2])


@pytest.mark.installs
@pytest.mark.parametrize("name", ["a name that strips", "a prefix for t5"])
def test_the_witness_replays(name, tmp_path):
    witness = compared(*sides(name)).findings[0].witness
    for files, expected in zip(sides(name), (witness.old, witness.new), strict=True):
        ids = [int(id) for id in re.findall(rb"(?m)^ *(\d+) ->", behaviour(files, tmp_path, witness.input)[0])]
        # Both models frame the text with ID 1.
        assert [id for id in ids if id != 1] == expected


@needs_tokenizers_0
def test_the_architecture_can_strip_and_names_the_decoders_first_token():
    assert rules(compared(gguf(LLAMA), gguf(LLAMA, architecture="mistral3"))) == []
    assert only(compared(gguf(LLAMA), gguf(LLAMA, architecture="jina-bert-v3"))).witness
    old, new = (gguf(T5 | {"t5.decoder_start_token_id": id}, architecture="t5") for id in (0, 1))
    assert only(compared(old, new)).rule == "role-changed"


@pytest.mark.parametrize(
    ("word", "kind", "expected"),
    [
        ("<think>", 4, []),
        ("<think>", 3, ["token-flags-changed"]),
        ("zyx", 3, ["token-flags-changed"]),
        ("<|a|>", 3, []),
    ],
)
@pytest.mark.slow
def test_an_added_word_that_is_typed_control_vanishes(word, kind, expected):
    document = tiny.byte_bpe()
    entry = document["added_tokens"][-1] | {"id": len(BPE["tokens"]), "content": word, "special": False}
    document = edited(document, ("added_tokens", lambda entries: [*entries, entry]))
    files = gguf(edited(gguf_keys(document), ("token_type", -1, kind)))
    assert rules(compared(document, files)) == expected
    assert rules(compared(document, {"tokenizer.json": document, **files})) == expected


@pytest.mark.parametrize(
    ("family", "prefix"), [pytest.param("unigram", GONE, marks=needs_tokenizers_0), ("metaspace_bpe", False)]
)
def test_a_conversion_that_loses_the_space_prefix_differs(family, prefix):
    document = tiny.FAMILIES[family]()
    finding = only(compared(document, gguf(edited(gguf_keys(document), ("add_space_prefix", prefix)))))
    assert (finding.rule, finding.witness.old != finding.witness.new) == ("conversion-differs", True)


@pytest.mark.slow
def test_a_conversion_that_loses_eos_stops_at_the_default():
    folder = in_folder(tiny.byte_bpe(), eos_token="<|end|>", tokenizer_class="PreTrainedTokenizerFast")
    assert only(compared(folder, gguf(BPE))).rule == "role-changed"


@pytest.mark.slow
def test_bert_as_the_gguf_package_converts_it(tmp_path):
    document = tiny.FAMILIES["wordpiece"]()
    roles = {f"{role}_token": f"[{role.upper()}]" for role in ("unk", "cls", "sep", "pad", "mask")}
    folder = tiny.write(tmp_path, in_folder(document, tokenizer_class="BertTokenizer", **roles))
    special = package.SpecialVocab(folder)
    spelled = {"unk": "unknown", "sep": "seperator", "pad": "padding"}
    keys = gguf_keys(document) | {f"add_{role}_token": flag for role, flag in special.add_special_token.items()}
    keys |= {f"{spelled.get(role, role)}_token_id": id for role, id in special.special_token_ids.items()}
    assert rules(compared(folder, gguf(keys))) == []
    assert rules(compared(folder, gguf(keys | {"bos_token_id": keys["mask_token_id"]}))) == ["role-changed"]
