"""Run as a script under either major version of transformers: what it makes of folders, as JSON."""

import json
import sys

import transformers


def observed(folder, texts):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    encoded = [tokenizer(text)["input_ids"] for text in texts]
    return {
        "roles": {key: value for key, value in tokenizer.special_tokens_map.items() if isinstance(value, str)},
        "added": {token.content: id for id, token in tokenizer.added_tokens_decoder.items()},
        "ids": encoded,
        "text": [tokenizer.decode(ids) for ids in encoded],
    }


def behaviour(folder, texts):
    """More than `observed`, and for folders that may not load."""
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        return observed(folder, texts) | {
            "special": sorted(tokenizer.all_special_ids),
            "truncated": tokenizer(texts, truncation=True)["input_ids"],
        }
    except Exception:
        return "fails"


if __name__ == "__main__":
    request = json.load(sys.stdin)
    for folder, copy in request.get("resave", []):
        transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(copy)
    answers = [observed(folder, request["texts"]) for folder in request.get("observe", [])]
    print(json.dumps(answers + [behaviour(folder, request["texts"]) for folder in request.get("attempt", [])]))
