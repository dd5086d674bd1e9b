"""The side files of a folder, as transformers reads them."""

import json
import tempfile
from pathlib import Path

from tests.mutation.edits.choices import is_plain, shuffled_keys
from tests.mutation.edits.registry import breaking, conditional, respelling
from tests.mutation.sides import require
from tests.mutation.spelling import around

_ROLES = ("bos_token", "eos_token", "pad_token", "unk_token", "sep_token", "cls_token", "mask_token")


def _marker(copy):
    if "tokenizer.json" in copy:
        return copy.pick(copy.main["added_tokens"])["content"]
    tokens = copy["vocab.json"] if "vocab.json" in copy else copy["vocab.txt"].split()
    return copy.pick(token for token in tokens if not is_plain(token))


def _optional(copy, name):
    if name not in copy:
        copy[name] = {}
    return copy[name]


def _flip(copy, *keys):
    key = copy.pick(keys)
    copy.config[key] = not copy.config[key] if key in copy.config else copy.pick([True, False])


@breaking("folder")
def flip_casing_setting(copy):
    _flip(copy, "do_lower_case", "do_lower_case", "strip_accents", "tokenize_chinese_chars")


@breaking("folder")
def flip_spacing_setting(copy):
    _flip(copy, "add_prefix_space", "add_prefix_space", "legacy")


@conditional("folder")
def flip_framing_setting(copy):
    _flip(copy, "add_bos_token", "add_eos_token")


@conditional("folder", once=True)
def flip_clean_up(copy):
    copy.config["clean_up_tokenization_spaces"] = not copy.config.get("clean_up_tokenization_spaces")


@conditional("folder", once=True)
def split_special_tokens(copy):
    copy.config["split_special_tokens"] = True


@breaking("folder")
def change_role(copy):
    """Breaking at worst, because some classes hand their unknown token to the model."""
    copy.config[copy.pick(_ROLES)] = _marker(copy)


@breaking("folder")
def change_role_in_the_map(copy):
    _optional(copy, "special_tokens_map.json")[copy.pick(_ROLES)] = _marker(copy)


@breaking("folder")
def write_role_with_flags(copy):
    text, name = _marker(copy), copy.pick(["tokenizer_config.json", "special_tokens_map.json"])
    flags = {flag: copy.pick([True, False]) for flag in ("lstrip", "rstrip", "single_word", "normalized")}
    typed = {"__type": "AddedToken"} if name == "tokenizer_config.json" else {}
    _optional(copy, name)[copy.pick(_ROLES)] = {"content": text, **flags, **typed}
    return around(text)


@breaking("folder")
def list_special_token(copy):
    text, name = copy.pick(["the", "E", _marker(copy)]), copy.pick(["tokenizer_config.json", "special_tokens_map.json"])
    key = copy.pick(["additional_special_tokens", "extra_special_tokens"])
    _optional(copy, name)[key] = [*_optional(copy, name).get(key, []), text]
    return around(text)


@breaking("folder", once=True)
def list_no_added_tokens(copy):
    copy.config["added_tokens_decoder"] = {}


@breaking("folder")
def change_model_type(copy):
    require("tokenizer.json" in copy)
    # Each model type has its own rules for these sizes, and transformers checks them before it reaches the tokenizer.
    for size in ("hidden_size", "num_attention_heads", "num_key_value_heads"):
        _optional(copy, "config.json").pop(size, None)
    copy["config.json"]["model_type"] = copy.pick(["qwen2", "llama", "gpt_neox", "gemma", "bert", "mistral"])


@conditional("folder")
def cancel_role(copy):
    copy.config[copy.pick(["bos_token", "pad_token", "mask_token"])] = None


@conditional("folder")
def name_new_special_token(copy):
    key, value = copy.pick(
        [("pad_token", "<fresh>"), ("image_token", "<fresh>"), ("extra_special_tokens", ["<fresh>"])]
    )
    copy.config[key] = value
    return around("<fresh>")


@breaking("folder", once=True)
def add_token_in_side_file(copy):
    _optional(copy, "added_tokens.json")["<fresh>"] = 300_000
    return around("<fresh>")


@conditional("folder")
def flip_flag_in_the_config(copy):
    entries = copy.config.get("added_tokens_decoder") or {
        str(entry["id"]): {key: value for key, value in entry.items() if key != "id"}
        for entry in copy.main["added_tokens"]
    }
    entry, flag = copy.pick(entries.values()), copy.pick(["lstrip", "rstrip", "single_word", "special", "normalized"])
    entry[flag] = not entry[flag]
    copy.config["added_tokens_decoder"] = entries
    return around(entry["content"])


@conditional("folder")
def change_length_setting(copy):
    key, value = copy.pick([("model_max_length", 77), ("padding_side", "left"), ("truncation_side", "left")])
    copy.config[key] = value


@conditional("folder")
def change_stop_ids(copy):
    _optional(copy, "generation_config.json")["eos_token_id"] = copy.pick([7, [7, 9]])


@breaking("folder", once=True)
def shrink_embedding(copy):
    copy["config.json"]["vocab_size"] = 20


@breaking("folder")
def change_class(copy):
    copy.config["tokenizer_class"] = copy.pick(
        ["PreTrainedTokenizerFast", "GPT2Tokenizer", "Qwen2Tokenizer", "RobertaTokenizer"]
    )
    require("tokenizer.json" in copy)


@breaking("folder")
def delete_side_file(copy):
    del copy[
        copy.pick(
            name for name in ("special_tokens_map.json", "added_tokens.json", "generation_config.json") if name in copy
        )
    ]


@breaking("folder", once=True)
def save_with_transformers(copy):
    """Not a respelling: transformers 5 rebuilds the pipeline from its class, and saves what it built."""
    from transformers import AutoTokenizer

    require(not copy.files)
    with tempfile.TemporaryDirectory() as saved:
        AutoTokenizer.from_pretrained(copy.side.folder, local_files_only=True).save_pretrained(saved)
        for path in Path(saved).iterdir():
            content = path.read_bytes()
            copy[path.name] = {".json": json.loads, ".jinja": bytes.decode}.get(path.suffix, bytes)(content)


@respelling("folder")
def reformat_config(copy):
    copy["tokenizer_config.json"] = shuffled_keys(copy, copy.config)
    copy.layout = {"indent": 4}


@respelling("folder")
def write_out_config_defaults(copy):
    key, value = copy.pick(
        [
            ("padding_side", "right"),
            ("truncation_side", "right"),
            ("split_special_tokens", False),
            ("extra_special_tokens", {}),
        ]
    )
    require(key not in copy.config and "Llama" not in copy.config.get("tokenizer_class", ""))
    copy.config[key] = value


@respelling("folder")
def change_unrelated_key(copy):
    name, key = copy.pick([("config.json", "attention_dropout"), ("generation_config.json", "temperature")])
    copy[name][key] = 0.25


@respelling("folder", once=True)
def pad_embedding(copy):
    copy["config.json"]["vocab_size"] += 64


@respelling("folder", once=True)
def drop_redundant_files(copy):
    redundant = [name for name in ("vocab.txt", "vocab.json", "merges.txt") if name in copy]
    for name in require("tokenizer.json" in copy and redundant):
        del copy[name]
