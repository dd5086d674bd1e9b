"""tokenizer.json: other ways to write the same tokenizer."""

import json

import tokenizers

from tests import tiny
from tests.mutation.conversions import merge_pairs
from tests.mutation.edits.choices import shuffled_keys
from tests.mutation.edits.json_stages import LIST_KEYS, spell_out_pattern, steps_of
from tests.mutation.edits.registry import respelling
from tests.mutation.readers import COMPILES, REFUSED, attempt
from tests.mutation.sides import require


@respelling("json", "json_lists")
def reformat(copy):
    copy["tokenizer.json"] = shuffled_keys(copy, copy.main)
    copy.layout = {"indent": copy.pick([None, 1, "\t"]), "ensure_ascii": copy.pick([True, False])}


@respelling("json", once=True)
def save_with_the_library(copy):
    # 1.x saves another format, which older readers refuse.
    require(not COMPILES)
    saved = attempt(lambda: tokenizers.Tokenizer.from_str(json.dumps(copy.main)).to_str())
    require(saved is not REFUSED)
    copy["tokenizer.json"] = json.loads(saved)


@respelling("json", once=True)
def respell_merges(copy):
    model = copy.main["model"]
    pairs = require("merges" in model and merge_pairs(model))
    model["merges"] = [list(pair) if isinstance(model["merges"][0], str) else " ".join(pair) for pair in pairs]


@respelling("json", once=True)
def write_out_defaults(copy):
    model = copy.main["model"]
    require("merges" in model)
    model.update({"type": "BPE", "byte_fallback": False, "ignore_merges": False} | model)
    model.update({key: model.get(key) or "" for key in ("continuing_subword_prefix", "end_of_word_suffix")})


@respelling("json")
def nest_in_sequences(copy):
    stage = copy.pick(["normalizer", "pre_tokenizer", *["decoder"] * bool(copy.main["decoder"])])
    inner = {"type": "Sequence", LIST_KEYS[stage]: steps_of(copy, stage)}
    copy.main[stage] = copy.pick([inner, {"type": "Sequence", LIST_KEYS[stage]: [inner]}])
    # tokenizers 1.x refuses some of these.
    require(
        not COMPILES or attempt(lambda: tokenizers.Tokenizer.from_str(json.dumps(copy.main)).compile()) is not REFUSED
    )


@respelling("json", once=True)
def write_byte_level_as_split(copy):
    require(not any(step["type"] == "Split" for step in steps_of(copy, "pre_tokenizer")))
    spell_out_pattern(copy)


@respelling("json", once=True)
def respell_metaspace(copy):
    step = copy.pick(step for step in steps_of(copy, "pre_tokenizer") if step["type"] == "Metaspace")
    require(
        step.get("prepend_scheme", "always") == "always"
        and step.get("split", True)
        and step.get("add_prefix_space", True)
    )
    modern = "add_prefix_space" in step
    step.clear()
    step.update(tiny.METASPACE if modern else {"type": "Metaspace", "replacement": "▁", "add_prefix_space": True})


@respelling("json", once=True)
def write_frame_as_template(copy):
    frame = copy.main["post_processor"]
    require(frame is None or frame["type"] == "BertProcessing")
    template = tiny.framed(frame["cls"], frame["sep"]) if frame else tiny.framed()
    if frame:
        del template["pair"][3]
    copy.main["post_processor"] = template


@respelling("json")
def flip_flag_that_cannot_matter(copy):
    model = copy.main["model"]
    idle = [(step, "trim_offsets") for step in steps_of(copy, "pre_tokenizer") if step["type"] == "ByteLevel"]
    idle += [(step, "add_prefix_space") for step in steps_of(copy, "decoder") if step["type"] == "ByteLevel"]
    idle += [(model, "fuse_unk")] * ("merges" in model and not model.get("unk_token"))
    holder, flag = copy.pick(idle)
    holder[flag] = not holder.get(flag)
