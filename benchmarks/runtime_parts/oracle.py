"""A script that answers each line of JSON with what transformers gives. It shares no code with tokcompat."""

import json
import os
import sys
from contextlib import suppress
from functools import lru_cache

sys.path += sys.argv[1:]
os.environ.update(TRANSFORMERS_VERBOSITY="error", TOKENIZERS_PARALLELISM="false", HF_HUB_OFFLINE="1")

import tokenizers
import transformers


@lru_cache(maxsize=8)
def load(folder):
    os.chdir(folder)
    return transformers.AutoTokenizer.from_pretrained(".", trust_remote_code=False)


@lru_cache(maxsize=8)
def load_file(folder):
    tokenizer = tokenizers.Tokenizer.from_file(os.path.join(folder, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


@lru_cache(maxsize=8)
def takes_text(folder):
    """Classes for pages and tables take a bare text only in `tokenize`."""
    with suppress(Exception):
        return bool(load(folder)("a"))
    return False


def in_transformers(folder, kind, given, options):
    tokenizer = load(folder)
    if kind == "encode" and options.get("text_target"):
        return tokenizer(text_target=given)["input_ids"]
    if kind == "encode":
        framed = options["add_special_tokens"]
        if takes_text(folder):
            return tokenizer(given, add_special_tokens=framed)["input_ids"]
        return tokenizer.convert_tokens_to_ids(tokenizer.tokenize(given, add_special_tokens=framed))
    if kind == "pair":
        encoding = tokenizer(*given, return_token_type_ids=True)
        return {"ids": encoding["input_ids"], "type_ids": encoding["token_type_ids"]}
    if kind == "decode":
        return tokenizer.decode(given, **options)
    if kind == "chat":
        rest = {key: value for key, value in given.items() if key != "messages"}
        return tokenizer.apply_chat_template(given["messages"], tokenize=False, **rest, **options)
    roles = [getattr(tokenizer, f"{role}_token_id") for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")]
    return [roles, tokenizer.padding_side, tokenizer.truncation_side, min(tokenizer.model_max_length, 10**9)]


def in_tokenizers(folder, kind, given, options):
    tokenizer = load_file(folder)
    if kind == "pair":
        encoding = tokenizer.encode(*given)
        return {"ids": encoding.ids, "type_ids": encoding.type_ids}
    return tokenizer.decode(given, **options) if kind == "decode" else tokenizer.encode(given, **options).ids


def in_sentencepiece(folder, kind, given, options):
    import sentencepiece

    name = min(name for name in os.listdir(folder) if name.endswith((".model", ".spm")))
    return getattr(sentencepiece.SentencePieceProcessor(os.path.join(folder, name)), kind)(given)


def answer(reader, *call):
    try:
        return globals()[f"in_{reader}"](*call)
    except BaseException as error:
        return {"error": type(error).__name__}


if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        print(json.dumps([answer(*call) for call in json.loads(line)]), file=answers, flush=True)
