"""`diff` on everyday changes, beside tokendrift; and on a corpus, beside the library alone."""

import json
import random
import shutil
import sys

from benchmarks.processes import SCRIPTS, TOKCOMPAT, medians
from benchmarks.speed_parts.folders import CHANGES, JSON, TOKENIZERS, a_normalizer_step, gpt2
from tests import tiny
from tests.downloads import fetch
from tokcompat.impact.samples import SAMPLES

_LOAD = "import os, sys, tokenizers; kept = tokenizers.Tokenizer.from_file(sys.argv[1]); os._exit(0)"
_ROUND_TRIPS = """
import itertools, json, sys, tokenizers
for path in sys.argv[2:]:
    tokenizer, lines = tokenizers.Tokenizer.from_file(path), open(sys.argv[1], encoding="utf-8")
    while texts := [json.loads(line)["text"] for line in itertools.islice(lines, 1024)]:
        encodings = tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        tokenizer.decode_batch([each.ids for each in encodings], skip_special_tokens=False)
"""
_LAYING_OUT = """
import itertools, json, sys, transformers
tokenizer, lines = transformers.AutoTokenizer.from_pretrained(sys.argv[2]), open(sys.argv[1], encoding="utf-8")
while chats := [json.loads(line)["messages"] for line in itertools.islice(lines, 1024)]:
    tokenizer.apply_chat_template(chats)
"""
_ROLES = ("user", "assistant")
_TRAINING_DATA = {"Training rows with short answers": 16, "Training rows with long answers": 400}
_CORPUS_BYTES = 10**7
# The words in a text.
_CORPORA = {"A corpus of sentences": 16, "A corpus of documents": 400}


def change_rows(scratch, runs, wanted):
    for tokenizer, build in TOKENIZERS.items():
        names = [name for name in CHANGES if wanted(f"{tokenizer} {name}")]
        if not names:
            continue
        old = tiny.write(scratch / tokenizer, build())
        for name in names:
            change, status = CHANGES[name]
            new = tiny.write(shutil.copytree(old, scratch / "new"), change(build()))
            rival = [SCRIPTS / "tokendrift", "diff", old / JSON, new / JSON, "--text", "The cat sat with the dog."]
            floor = [sys.executable, "-c", _LOAD, new / JSON]
            commands = [([*TOKCOMPAT, "diff", old, new], scratch, status), (rival, scratch, 0), (floor, scratch, 0)]
            ours, theirs, load = medians(commands, runs)
            shutil.rmtree(new)
            yield tokenizer, name, *times(ours, theirs), f"{load.seconds / theirs.seconds:.2f}", *_memory(ours, theirs)


def corpus_rows(scratch, runs, wanted):
    for name in filter(wanted, _CORPORA):
        files = gpt2()
        old, new = tiny.write(scratch / "gpt2", files), tiny.write(scratch / "lowercased", a_normalizer_step(files))
        corpus = scratch / "corpus.jsonl"
        write_corpus(corpus, _CORPORA[name])
        commands = [
            ([*TOKCOMPAT, "diff", old, new, "--corpus", corpus], scratch, 1),
            ([sys.executable, "-c", _ROUND_TRIPS, corpus, old / JSON, new / JSON], scratch, 0),
        ]
        ours, library = medians(commands, runs)
        yield name, *times(ours, library), f"{ours.memory / 2**20:.0f} MiB"


def training_rows(scratch, runs, wanted):
    for name in filter(wanted, _TRAINING_DATA):
        corpus = scratch / "rows.jsonl"
        write_corpus(corpus, _TRAINING_DATA[name], as_chats=True)
        library = [sys.executable, "-c", _LAYING_OUT, corpus, fetch("smollm2")]
        commands = [([*TOKCOMPAT, "lint", fetch("smollm2"), "--corpus", corpus], scratch, 0), (library, scratch, 0)]
        ours, theirs = medians(commands, runs)
        yield name, *times(ours, theirs), f"{ours.memory / 2**20:.0f} MiB"


def write_corpus(path, words_a_text, size=_CORPUS_BYTES, as_chats=False):
    words = " ".join(text for kind in ("English", "Spanish", "German", "Code") for text in SAMPLES[kind]).split()
    choose = random.Random(0).choices
    with path.open("w", encoding="utf-8") as file:
        while size > 0:
            messages = [{"role": role, "content": " ".join(choose(words, k=words_a_text))} for role in _ROLES]
            row = {"messages": messages} if as_chats else {"text": messages[0]["content"]}
            size -= file.write(json.dumps(row, ensure_ascii=False) + "\n")


def times(ours, theirs):
    return f"{ours.seconds:.2f} s", f"{theirs.seconds:.2f} s", f"**{ours.seconds / theirs.seconds:.2f}**"


def _memory(ours, theirs):
    return f"{ours.memory / 2**20:.0f} MiB", f"**{ours.memory / theirs.memory:.2f}**"
