"""tokenizer.json: added tokens, framing and lengths."""

from tests import tiny
from tests.mutation.edits.choices import is_plain
from tests.mutation.edits.json_model import tokens_of
from tests.mutation.edits.registry import breaking, conditional
from tests.mutation.sides import require
from tests.mutation.spelling import around


def _next_id(document):
    return max([len(document["model"]["vocab"]), *(entry["id"] + 1 for entry in document["added_tokens"])])


@conditional("json")
def append_added_token(copy):
    text = copy.pick(["<tool>", "<|fim|>", "[NEW]", "zzyzx", "<think>"])
    require(all(entry["content"] != text for entry in copy.main["added_tokens"]))
    entry = tiny.added(text, _next_id(copy.main), special=copy.pick([True, False]))
    copy.main["added_tokens"].append(entry)
    return around(text)


@breaking("json")
def list_ordinary_token_as_added(copy):
    """It keeps its ID, but is now cut out of every word that holds it."""
    vocab, tokens = copy.main["model"]["vocab"], tokens_of(copy.main)
    token = copy.pick(each for each in tokens if each.isascii() and each.isalpha() and len(each) > 1 and is_plain(each))
    id = vocab[token] if isinstance(vocab, dict) else tokens.index(token)
    copy.main["added_tokens"].append(tiny.added(token, id, special=False))
    return around(token)


@breaking("json")
def unlist_added_token(copy):
    entry = copy.pick(copy.main["added_tokens"])
    copy.main["added_tokens"].remove(entry)
    return around(entry["content"])


@breaking("json")
def reorder_added_tokens(copy):
    """The library numbers those outside the model's vocabulary by their order, whatever IDs they declare."""
    entries = copy.main["added_tokens"]
    one, other = copy.pick_two(range(len(entries)))
    entries[one], entries[other] = entries[other], entries[one]
    return [entries[one]["content"], entries[other]["content"]]


def _flip(copy, flags):
    entry, flag = copy.pick(copy.main["added_tokens"]), copy.pick(flags)
    entry[flag] = not entry[flag]
    text = entry["content"]
    return [
        *around(text),
        text.upper(),
        text.lower(),
        f"{chr(ord(text[0]) + 0xFEE0)}{text[1:]}",
        f"a\u2003{text}\u2003b",
    ]


@conditional("json")
def flip_stripping_flag(copy):
    return _flip(copy, ["lstrip", "rstrip"])


@conditional("json")
def flip_matching_flag(copy):
    return _flip(copy, ["single_word", "normalized"])


@conditional("json")
def flip_special_flag(copy):
    return _flip(copy, ["special"])


@conditional("json")
def change_frame(copy):
    entry = copy.pick(copy.main["added_tokens"])
    marker = (entry["content"], entry["id"])
    copy.main["post_processor"] = copy.pick(
        [None, tiny.framed(marker), tiny.framed(None, marker), tiny.framed(marker, marker)]
    )


@conditional("json")
def change_type_id(copy):
    piece = copy.pick((copy.main["post_processor"] or {}).get("pair", []))
    (fields,) = piece.values()
    fields["type_id"] = 1 - fields["type_id"]


@conditional("json")
def store_truncation(copy):
    side, length = copy.pick(["Left", "Right"]), copy.pick([16, 128, 512])
    copy.main["truncation"] = {"direction": side, "max_length": length, "strategy": "LongestFirst", "stride": 0}


@conditional("json")
def store_padding(copy):
    entry = copy.pick(copy.main["added_tokens"])
    strategy, multiple = copy.pick([({"Fixed": 32}, None), ("BatchLongest", 8)])
    pad = {"pad_id": entry["id"], "pad_type_id": 0, "pad_token": entry["content"]}
    copy.main["padding"] = {"strategy": strategy, "direction": "Right", "pad_to_multiple_of": multiple, **pad}
