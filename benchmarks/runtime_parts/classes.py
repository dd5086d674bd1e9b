"""Every tokenizer class of transformers on a small vocabulary, and edits to what it saves."""

import inspect
import json
import shutil
from contextlib import suppress

import transformers

from tests import tiny
from tests.comparing import vocab_and_merges, vocab_txt
from tokcompat.runtimes.transformers_model import facts

CONFIG = "tokenizer_config.json"
_MARKERS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "__unk__"]
_SWITCHES_A_CLASS = 4
_NEEDED = {
    "AlbertTokenizer": {"cls_token": "<s>", "sep_token": "</s>"},
    "FSMTTokenizer": {"langs": ["en", "de"]},
    "MarkupLMTokenizer": {"tags_dict": {"html": 0}},
    "VitsTokenizer": {"phonemize": False},
    "Wav2Vec2PhonemeCTCTokenizer": {"do_phonemize": False},
}


def names():
    return sorted(facts()["defaults"])


def build(name, folder):
    """Save the class into the folder, from the first set of files that it cuts two words apart with."""
    wanted = facts()["vocabulary_files"].get(name) or []
    config = {"tokenizer_class": name, **_NEEDED.get(name, {})}
    for index, files in enumerate(_starting_points(wanted)):
        start = tiny.write(folder.with_name(f"{folder.name}-{index}"), {**files, CONFIG: config})
        with suppress(Exception):
            transformers.AutoTokenizer.from_pretrained(start).save_pretrained(folder)
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
            cat, dog = (tokenizer.convert_tokens_to_ids(tokenizer.tokenize(word)) for word in ("the cat", "the dog"))
            if cat != dog and type(tokenizer).__name__ == name:
                return tokenizer
        shutil.rmtree(folder, ignore_errors=True)
    return None


def edits(tokenizer):
    """By name, a function that edits a copy of the saved folder."""
    found = {"saved again": _save_again, "two IDs swapped": _swap, "a token added": _add_token}
    if others := sorted(set(tokenizer.all_special_tokens) - {tokenizer.eos_token}):
        found["another EOS"] = _setting("eos_token", others[0])
    parameters = inspect.signature(type(tokenizer).__init__).parameters.values()
    switches = [each for each in parameters if isinstance(each.default, bool)]
    for switch in switches[:_SWITCHES_A_CLASS]:
        found[switch.name] = _setting(switch.name, not tokenizer.init_kwargs.get(switch.name, switch.default))
    return found


def _starting_points(wanted):
    bpe, words = tiny.byte_bpe(), tiny.wordpiece()
    pieces = tiny.sentencepiece()
    endings = [f"{letter}</w>" for letter in "abcdefghijklmnopqrstuvwxyz"]
    tokens = dict.fromkeys([*_MARKERS, *bpe["model"]["vocab"], *endings, *(each.piece for each in pieces.pieces), "|"])
    vocab = {token: id for id, token in enumerate(tokens)}
    counts = "".join(f"{token} 1\n" for token in [*tiny.TEXT.split(), *(each.piece for each in pieces.pieces[3:])])
    by_name = {
        "merges.txt": vocab_and_merges(bpe)["merges.txt"],
        "bpe.codes": "t h 9\nth e</w> 8\nc a 7\nca t</w> 6\nd o 5\ndo g</w> 4\n",
        "dict.txt": counts,
        "entity_vocab.json": {"[PAD]": 0, "[UNK]": 1, "[MASK]": 2, "[MASK2]": 3},
        "emoji.json": {"emoji": {}, "emoji_inv": {}},
        "byte_maps.json": {"decompose_map": {}, "merge_map": {}},
        "normalizer.json": {},
    }

    if wanted == ["vocab.json"]:
        # With no merges, these classes spell text out.
        letters = dict.fromkeys([*_MARKERS, "|", *tiny.TEXT.upper().replace(" ", ""), *tiny.TEXT.replace(" ", "")])
        by_name["vocab.json"] = {letter: id for id, letter in enumerate(letters)}

    def content(name):
        if name.endswith((".model", ".spm")):
            return pieces
        if name.endswith(".json"):
            return by_name.get(name, vocab)
        return by_name.get(name, counts if "bpe.codes" in wanted else vocab_txt(words) + "\n".join(_MARKERS) + "\n")

    yield {name: content(name) for name in wanted}
    yield {"tokenizer.json": tiny.appended(tiny.appended(tiny.unigram(), "<s>"), "<mask>")}
    for document in (tiny.metaspace_bpe(), bpe, words):
        yield {"tokenizer.json": document}


def _setting(key, value):
    def apply(folder):
        tiny.write(folder, {CONFIG: {**json.loads((folder / CONFIG).read_bytes()), key: value}})

    return apply


def _save_again(folder):
    transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(folder)


def _add_token(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(["<new>"])
    tokenizer.save_pretrained(folder)


def _swap(folder):
    """The last tokens of two words trade places, in each text file that lists them."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    one, other = (tokenizer.tokenize(words)[-1] for words in ("the cat", "the dog"))
    for path in folder.iterdir():
        if path.name in ("tokenizer.json", "vocab.json", "vocab-src.json"):
            document = json.loads(path.read_bytes())
            vocab = document["model"]["vocab"] if path.name == "tokenizer.json" else document
            keys = [[row[0] for row in vocab].index(each) for each in (one, other)] if isinstance(vocab, list) else None
            first, second = keys or (one, other)
            vocab[first], vocab[second] = vocab[second], vocab[first]
            path.write_text(json.dumps(document), encoding="utf-8")
        elif path.name in ("vocab.txt", "dict.txt", "prophetnet.tokenizer"):
            lines = path.read_text(encoding="utf-8").split("\n")
            first, second = ([line.split(" ")[0] for line in lines].index(each) for each in (one, other))
            lines[first], lines[second] = lines[second], lines[first]
            path.write_text("\n".join(lines), encoding="utf-8")
