"""Rewrite tokcompat/weights/architectures.json from the installed transformers 5. Run with `make architectures`.

`remap` never imports transformers, so it carries what it must know of each architecture as data. Tensors are found by
building each model with two vocabulary sizes, keys are read from the config classes, and the commonest ways of
computing with IDs are found in the source. The tables below hold the rest, from reading that source.
"""

import dataclasses
import inspect
import json
import re
import warnings
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import torch
import transformers
from transformers.core_model_loading import revert_weight_conversion
from transformers.models.auto.configuration_auto import CONFIG_MAPPING

from tests.weights import tiny_models
from tokcompat.weights.architectures import short_name
from tokcompat.weights.model_configs import SIZE_KEYS

FACTS = Path(__file__).parent.parent / "tokcompat" / "weights" / "architectures.json"

ID_KEY = re.compile(
    r"(\w+_)?token_(ids?|index)|(bos|eos|pad|unk|mask)_index|(begin_)?suppress_tokens"
    r"|(im|image|slice)_(start|end)_id|(im_)?newline_id|(image|center|point)_(sub)?patch_id"
    r"|image_low_res_id|point_loc_id|seg_mask_id"
)
# These number audio codes or speech units.
OTHER_VOCABULARY = re.compile(r"(codebook|codec|tts_codec|t2u)_")
# Read by `generate` or by a model, though no config class declares them.
UNDECLARED_ID_KEYS = (
    "_pad_token_id bad_words_ids force_words_ids forced_bos_token_id forced_decoder_ids sequence_bias lang_to_id "
    "task_to_id no_timestamps_token_id prev_sot_token_id unk_token_id vision_token_id yes_token_index no_token_index"
)
# Harmless in transformers' own classes, but other code keeps the vocabulary's size under these names.
MAYBE_SIZE = re.compile(r".*(vocab|token_offset).*|embedding_size|num_embeddings|num_tokens|n_words")
UNDECLARED_DEFAULTS = {"shieldgemma2": {"yes_token_index": 10784, "no_token_index": 3771}}

COUNTS_FROM_PAD = re.compile(
    r"create_position_ids_from_input_ids|make_positions|int\(self\.padding_idx \+|\[padding_idx, :\] = 0"
)
POOLS_AT_HIGHEST = re.compile(r"input_ids(\.to\([^)]*\))?\.argmax\(")
# By the folder of the model's code.
SPELLED_IDS = {
    "cpmant": [0],
    "fastspeech2_conformer": [0],
    "fuyu": [0],
    "grounding_dino": [101, 102, 1012, 1029],
    "mm_grounding_dino": [101, 102, 1012, 1029],
    "mpnet": [1],
    "owlv2": [0],
    "owlvit": [0],
    "seamless_m4t_v2": [0, 1],
    "vits": [0],
    "voxtral": [24],
}
ORDERED_FROM = {"whisper": "eos_token_id"}
FIXED = {
    "has several vocabularies": "bark clvp csm dia fsmt instructblip instructblipvideo kyutai_speech_to_text mgp_str "
    "moshi musicgen musicgen_melody qwen2_5_omni qwen3_omni_moe rag",
    "reads the codes of images from ranges of IDs": "apertus1p5 chameleon emu3 glm_image imagegpt",
    "reads the IDs past vocab_size from a second table": "idefics",
    "takes bytes or characters for its IDs": "blt canine perceiver",
}


def default_of(field):
    return None if field.default is dataclasses.MISSING else field.default


def from_config_class(kind):
    config_class = CONFIG_MAPPING[kind]
    fields = {field.name: default_of(field) for field in dataclasses.fields(config_class)}
    defaults = {
        key: value
        for key, value in fields.items()
        if value is not None and isinstance(value, int | list | tuple)
        if is_id_key(key) or SIZE_KEYS.fullmatch(key) or key.endswith("_offset") or key == "tie_word_embeddings"
        if not key.endswith("layer_offset")
    }
    parts = {name: getattr(part, "model_type", "") for name, part in config_class.sub_configs.items()}
    with suppress(Exception):
        config = config_class()
        parts |= {name: getattr(config, name).model_type for name in parts if getattr(config, name, None)}
    aliases = {alias: key for alias, key in config_class.attribute_map.items() if key in defaults}
    facts = {"defaults": defaults | UNDECLARED_DEFAULTS.get(kind, {}), "aliases": aliases}
    return facts | {"parts": {name: part for name, part in parts.items() if part}}, fields


def is_id_key(key):
    return bool(ID_KEY.fullmatch(key)) and not OTHER_VOCABULARY.match(key)


def from_source(kind):
    folder = Path(inspect.getfile(CONFIG_MAPPING[kind])).parent
    code = "".join(path.read_text(encoding="utf-8") for path in folder.glob("modeling_*.py"))
    return {
        "counts_from_pad": bool(COUNTS_FROM_PAD.search(code)),
        "spelled_ids": SPELLED_IDS.get(folder.name),
        "pools_at_highest": bool(POOLS_AT_HIGHEST.search(code)),
        "ordered_from": ORDERED_FROM.get(folder.name),
        "fixed": next((reason for reason, names in FIXED.items() if folder.name in names.split()), None),
    }


def shapes(model_class, config):
    """Under the names in memory and those on disk. Older releases saved every buffer."""
    with torch.device("meta"):
        model = model_class(config)
    tensors = model.state_dict() | dict(model.named_buffers())
    with suppress(Exception):
        tensors |= revert_weight_conversion(model, model.state_dict())
    return {name: tuple(tensor.shape) for name, tensor in tensors.items() if torch.is_tensor(tensor)}


def from_models(kind):
    """The facts, the axis of each tensor that grows with the vocabulary, and the names of those that do not."""
    try:
        shape, is_untried = tiny_models.build(kind)[0], False
    except Exception:
        shape, is_untried = tiny_models.SHAPES[0], True
    facts, axes, others = {"has_vocabulary": True, "is_untried": is_untried}, {}, set()
    for model_class in tiny_models.model_classes(kind):
        try:
            sizes = (tiny_models.ROWS, tiny_models.ROWS + 64)
            small, large = (shapes(model_class, tiny_models.config_for(kind, shape, rows)) for rows in sizes)
        except Exception:
            continue
        for name, before in small.items():
            grown = [axis for axis, length in enumerate(before) if length != large[name][axis]]
            if not grown:
                others.add(short_name(name))
            elif len(grown) == 1 and large[name][grown[0]] - before[grown[0]] == 64:
                axes[short_name(name)] = grown[0]
                facts["is_uneven"] = facts.get("is_uneven") or before[grown[0]] != tiny_models.ROWS
            else:
                facts["fixed"] = "splits or stacks the rows of its tokens"
    return facts, axes, others


def collect():
    architectures, keys, axes, others = {}, set(transformers.GenerationConfig().to_dict()), defaultdict(set), set()
    with_vocabulary = tiny_models.kinds()
    for kind in sorted(CONFIG_MAPPING.keys()):
        facts, fields = from_config_class(kind)
        keys |= {key for key, value in fields.items() if is_id_key(key) or not isinstance(value, bool | str | float)}
        if kind in with_vocabulary or "vocab_size" in fields:
            facts |= from_source(kind)
        if kind in with_vocabulary:
            built, its_axes, its_others = from_models(kind)
            facts |= built
            others |= its_others
            for name, axis in its_axes.items() if not facts["fixed"] else ():
                axes[name].add(axis)
        architectures[kind] = {key: value for key, value in facts.items() if value}
    id_keys = {*filter(is_id_key, keys), *UNDECLARED_ID_KEYS.split()}
    return {
        "architectures": architectures,
        "id_keys": sorted(id_keys),
        "other_keys": sorted(key for key in keys - id_keys if not MAYBE_SIZE.fullmatch(key)),
        "token_axes": {name: axis for name, (axis,) in sorted(axes.items())},
        "other_tensors": sorted(name for name in others - axes.keys() if "ngram_embedding." not in name),
    }


def render(facts):
    """One entry a line, so that an update is a readable diff."""
    sections = []
    for name, table in facts.items():
        if isinstance(table, dict):
            rows, brackets = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in table.items()], "{}"
        else:
            rows, brackets = list(map(json.dumps, table)), "[]"
        sections.append(f'"{name}": {brackets[0]}\n' + ",\n".join(rows) + f"\n{brackets[1]}")
    return "{\n" + ",\n".join(sections) + "\n}\n"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    FACTS.write_text(render(collect()), encoding="utf-8")
