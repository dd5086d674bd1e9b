"""Run as a script under either major version of transformers: what it makes of folders, as JSON."""

import json
import re
import sys
import traceback
from pathlib import Path

import transformers

load = transformers.AutoTokenizer.from_pretrained


def observed(tokenizer, texts):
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
        tokenizer = load(folder)
        return observed(tokenizer, texts) | {
            "special": sorted(tokenizer.all_special_ids),
            "truncated": tokenizer(texts, truncation=True)["input_ids"],
        }
    except Exception:
        return "fails"


def survey(folder, texts):
    """All that a folder's configs can do to text and IDs, short of running its model.

    None where the model's own class refuses config.json, as for layer sizes that do not fit together.
    """
    try:
        tokenizer = load(folder)
        found = observed(tokenizer, texts) | {
            "special": sorted(tokenizer.all_special_ids),
            "batch": dict(tokenizer(["a", "a b c"], ["d", "e"], padding=tokenizer.pad_token is not None)),
            "length": [tokenizer.model_max_length, tokenizer.truncation_side],
            "template": tokenizer.chat_template,
        }
        return {"tokenizer": found, "generation": generation(folder)}
    except Exception as error:
        raised_in = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
        is_layers = raised_in.match("models/*/configuration_*.py") and raised_in.parent.name != "auto"
        return None if is_layers or type(error).__name__.startswith("StrictDataclass") else {"tokenizer": "fails"}


def generation(folder):
    """The settings of generate() that name tokens or strings."""
    if not Path(folder, "generation_config.json").exists():
        return None
    settings = transformers.GenerationConfig.from_pretrained(folder).to_dict()
    if settings["pad_token_id"] is None:
        # As generate() does.
        settings["pad_token_id"] = settings["eos_token_id"]
    return {key: value for key, value in settings.items() if re.search(r"_ids?$|suppress|stop_strings", key)}


if __name__ == "__main__":
    request = json.load(sys.stdin)
    for folder, copy in request.get("resave", []):
        load(folder).save_pretrained(copy)
    answers = [observed(load(folder), request["texts"]) for folder in request.get("observe", [])]
    answers += [survey(folder, request["texts"]) for folder in request.get("survey", [])]
    print(json.dumps(answers + [behaviour(folder, request["texts"]) for folder in request.get("attempt", [])]))
