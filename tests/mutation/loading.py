"""Which libraries read a side."""

import base64
import json
import re

from tokenizers import models

from tests.mutation import conversions, gguf_files
from tests.mutation.readers import SentencePiece, Tiktoken, Tokenizers, Transformers, attempt, parse_ranks


def readers_of(side):
    """The file's own library first, then transformers for a folder. One that cannot load it is REFUSED."""
    if side.format != "folder":
        return [attempt(_BY_FORMAT[side.format], side)]
    files = [side.folder / name for name in (side.companion, "tokenizer.json") if name]
    return [*(attempt(file_reader, path) for path in files if path.exists()), attempt(Transformers, side.folder)]


def file_reader(path):
    if path.suffix == ".model":
        return SentencePiece(path.read_bytes())
    if path.name == "vocab.txt":
        return _running(conversions.wordpiece_document(models.WordPiece.read_file(str(path))))
    if path.name in ("vocab.json", "merges.txt"):
        halves = (str(path.with_name(name)) for name in ("vocab.json", "merges.txt"))
        return _running(conversions.byte_level_document(*models.BPE.read_file(*halves)))
    return Tokenizers(path.read_bytes().decode())


def _running(document):
    return Tokenizers(json.dumps(document))


def _tekken(side):
    document = json.loads(side.path.read_bytes())
    config = document["config"]
    reserved = config["default_num_special_tokens"]
    used = document["vocab"][: config["default_vocab_size"] - reserved]
    named = [entry["token_str"] for entry in document.get("special_tokens", [])]
    control = named + [f"<SPECIAL_{id}>" for id in range(len(named), reserved)]
    ranks = {base64.b64decode(entry["token_bytes"]): entry["rank"] for entry in used}
    return Tiktoken(ranks, config["pattern"], control)


class _MatchingMarkers(SentencePiece):
    """llama.cpp cuts special tokens out of the text first, and frames it by the file's keys."""

    start = ()

    def encode(self, text, add_special_tokens=False, stored_lengths=False):
        markers = "|".join(map(re.escape, sorted(self.added, key=len, reverse=True)))
        ids = list(self.start if add_special_tokens else ())
        for part in re.split(f"({markers})", text):
            ids += [self.vocabulary[part]] if part in self.added else self.processor.encode(part)
        return ids


def _gguf(side):
    """llama.cpp reads one text a process, so the metadata goes back to the library that it was converted from."""
    keys = gguf_files.metadata(side.path)
    if keys["model"] == "llama":
        reader = _MatchingMarkers(conversions.gguf_to_pieces(keys).SerializeToString())
        reader.start = [keys["bos_token_id"]] * keys["add_bos_token"]
    else:
        reader = _running(conversions.gguf_to_document(keys))
    obeyed = ("pre", "bos_token_id", "eos_token_id", "add_bos_token", "tokenizer.chat_template")
    reader.settings = lambda: {key: keys.get(key) for key in obeyed}
    return reader


_BY_FORMAT = {
    **dict.fromkeys(("json", "pieces", "lines", "merges"), lambda side: file_reader(side.path)),
    "ranks": lambda side: Tiktoken(parse_ranks(side.path.read_text()), side.pattern),
    "tekken": _tekken,
    "gguf": _gguf,
}
