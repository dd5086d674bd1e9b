"""The tokenizer's keys in a GGUF file."""

from tests.mutation.conversions import CONTROL, NORMAL, USER_DEFINED
from tests.mutation.edits.choices import change_merges
from tests.mutation.edits.registry import breaking, conditional, respelling
from tests.mutation.sides import ENTRY, require
from tests.mutation.spelling import aimed_at, around


def _ids(copy, kind):
    return [id for id, each in enumerate(copy.main["token_type"]) if each == kind]


@breaking("gguf")
def swap_gguf_tokens(copy):
    one, other = copy.pick_two(_ids(copy, NORMAL))
    for values in (copy.main[key] for key in ("tokens", "scores") if key in copy.main):
        values[one], values[other] = values[other], values[one]
    return aimed_at([copy.main["tokens"][one], copy.main["tokens"][other]])


@breaking("gguf")
def drop_gguf_merge(copy):
    return change_merges(copy, copy.main.get("merges"), "drop", copy.main["tokens"])


@breaking("gguf")
def move_gguf_merge(copy):
    return change_merges(copy, copy.main.get("merges"), "move", copy.main["tokens"])


@breaking("gguf")
def change_gguf_score(copy):
    scores = require(copy.main.get("scores"))
    one, other = copy.pick_two(_ids(copy, NORMAL))
    scores[one] = scores[other] + 0.5
    return aimed_at([copy.main["tokens"][one]], copy.main["tokens"])


@breaking("gguf", once=True)
def flip_space_prefix(copy):
    require("add_space_prefix" in copy.main)
    copy.main["add_space_prefix"] ^= True


@breaking("gguf")
def change_pattern_name(copy):
    require(copy.main.pop("pre", None))
    copy.main.update(copy.pick([{}, {"pre": "llama-bpe"}]))


@conditional("gguf", once=True)
def append_gguf_token(copy):
    for key, value in {"tokens": "<tool>", "token_type": CONTROL, "scores": 0.0}.items():
        copy.main.get(key, []).append(value)


@conditional("gguf")
def retype_control_token(copy):
    id = copy.pick(_ids(copy, CONTROL))
    copy.main["token_type"][id] = USER_DEFINED
    return around(copy.main["tokens"][id])


@conditional("gguf")
def change_end_id(copy):
    copy.main["eos_token_id"] = copy.pick(_ids(copy, NORMAL))


@conditional("gguf", once=True)
def flip_start_token(copy):
    require("bos_token_id" in copy.main)
    copy.main["add_bos_token"] ^= True


@respelling("gguf")
def reorder_keys(copy):
    keys = [*copy.main.items(), ("general.name", "another"), ("llama.block_count", 2)]
    copy[ENTRY["gguf"]] = dict(copy.random.sample(keys, len(keys)))
