"""Run as a script by an interpreter that has the reader: what it makes of each folder, as JSON.

"ids" is all that a cache of tokenized text could hold, and "rest" is decoded text and roles.
"""

import base64
import json
import os
import re
import subprocess
import sys
from pathlib import Path

MESSAGES = [{"role": "user", "content": "the cat"}]


def attempt(call, *arguments, **options):
    try:
        return call(*arguments, **options)
    except BaseException:  # A Rust panic is no Exception.
        return "refused"


def tokenizers(folder, texts):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    encodings = [attempt(tokenizer.encode, text) for text in texts] + [attempt(tokenizer.encode, "a cat", "the dog")]
    every = [[id] for id in range(tokenizer.get_vocab_size() + 2)] + [
        each.ids for each in encodings if each != "refused"
    ]
    ids = [each if each == "refused" else [each.ids, each.type_ids] for each in encodings]
    return ids, [attempt(tokenizer.decode_batch, every, skip_special_tokens=skip) for skip in (False, True)]


def sentencepiece(folder, texts):
    from sentencepiece import SentencePieceProcessor

    processor = SentencePieceProcessor(model_file=str(next(folder.glob("*.model"))))
    ids = processor.encode(texts)
    roles = [getattr(processor, f"{role}_id")() for role in ("bos", "eos", "pad", "unk")]
    return ids, [roles, [attempt(processor.decode, each) for each in (*ids, list(range(len(processor))))]]


def tiktoken(folder, texts):
    from tiktoken import Encoding
    from tiktoken.load import load_tiktoken_bpe

    ranks = load_tiktoken_bpe(str(folder / "tokenizer.model"))
    encoding = Encoding("", pat_str=r"\s*\S+|\s+", mergeable_ranks=ranks, special_tokens={})
    return [attempt(encoding.encode, text) for text in texts], sorted(
        (rank, base64.b64encode(token).decode()) for token, rank in ranks.items()
    )


def mistral_common(folder, texts):
    from mistral_common.tokens.tokenizers.tekken import SpecialTokenPolicy, Tekkenizer

    tokenizer = Tekkenizer.from_file(folder / "tekken.json")
    every = list(range(tokenizer.n_words))
    decoded = [tokenizer.decode(every, policy) for policy in (SpecialTokenPolicy.KEEP, SpecialTokenPolicy.IGNORE)]
    return [attempt(tokenizer.encode, text, True, True) for text in texts], [decoded, tokenizer.version.value]


def llama_cpp(folder, texts):
    ids, roles = [], []
    for flags in ([], ["--no-parse-special"]):
        command = ["llama-tokenize", "-m", folder / "model.gguf", "--no-escape", "--stdin", *flags]
        done = subprocess.run(command, input=" ".join(texts).encode(), capture_output=True, check=True)
        ids.append([int(id) for id in re.findall(rb"(?m)^ *(\d+) ->", done.stdout)])
        roles.append(repr((done.stdout, sorted(re.findall(rb"print_info: [A-Z ]+ token += \d+", done.stderr)))))
    return ids, roles


def transformers(folder, texts, **options):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder, **options)
    ids = [attempt(tokenizer.encode, text) for text in texts]
    prompt = attempt(tokenizer.apply_chat_template, MESSAGES, tokenize=False)
    batch = attempt(lambda: dict(tokenizer(["a", "a cat " * 40], ["the", "dog"], truncation=True)))
    sequences = [list(range(len(tokenizer))), *(each for each in ids if each != "refused")]
    decoded = [
        attempt(tokenizer.decode, each, skip_special_tokens=skip) for each in sequences for skip in (False, True)
    ]
    roles = {key: str(value) for key, value in tokenizer.special_tokens_map.items() if key.endswith("_token")}
    return [ids, prompt, batch], [decoded, roles]


def slow_transformers(folder, texts):
    return transformers(folder, texts, use_fast=False)


def every_language(folder, texts):
    """A vocab.json may hold one vocabulary a language, which the caller picks."""
    languages = json.loads((folder / "vocab.json").read_bytes())
    return [attempt(transformers, folder, texts, target_lang=language) for language in languages], None


if __name__ == "__main__":
    os.environ |= {"TIKTOKEN_CACHE_DIR": "", "HF_HUB_OFFLINE": "1"}
    request = json.load(sys.stdin)
    sys.path[:0] = request["packages"]
    answers = [attempt(globals()[request["reader"]], Path(folder), request["texts"]) for folder in request["folders"]]
    print(json.dumps(answers))
