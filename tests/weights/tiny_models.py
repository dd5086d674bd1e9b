"""Every architecture of transformers that has a vocabulary, at a tiny size. Needs torch, and nothing of tokcompat."""

import copy
import inspect
import re

import torch
import transformers
from transformers.models.auto import modeling_auto
from transformers.models.auto.configuration_auto import CONFIG_MAPPING

# A prime, so that no other axis has this length by chance.
ROWS = 331
# The IDs between these have no meaning to any tiny config. Large IDs are brought down to those from LAST on.
FIRST, LAST = 110, 290
# Words, and the IDs that often have a role. No large ID, since those stand for images and the like.
TEXT = torch.tensor([[*range(FIRST, LAST, 9), 3, 2, 1, 0, *range(FIRST + 1, FIRST + 9)]])
_HEADS = "IMAGE_TEXT_TO_TEXT MULTIMODAL_LM SEQ_TO_SEQ_CAUSAL_LM SPEECH_SEQ_2_SEQ MASKED_LM CAUSAL_LM CTC PRETRAINING"
_MAPPINGS = [*(f"MODEL_FOR_{head}_MAPPING_NAMES" for head in _HEADS.split()), "MODEL_MAPPING_NAMES"]
_MAPPINGS += [name for name in dir(modeling_auto) if name.endswith("_MAPPING_NAMES") and name.startswith("MODEL_")]
_ID = re.compile(r"token_(ids?|index)$|(start|end|newline|patch|res|loc|mask)_id$|suppress_tokens$")
_LAYERS = re.compile(r"(num_|n_)?(hidden_|encoder_|decoder_)?layers?|depth|num_blocks")
_HEAD_COUNTS = re.compile(r"(num_|n_)?(encoder_|decoder_)?(attention_)?heads?")
_WIDTHS = re.compile(r"hidden_size|d_model|n_embd|dim|emb_dim|embed_dim|embedding_size|embedding_dim|hidden_dim")
_AT_MOST = {
    r".*(intermediate|ffn|_ff|inner|mlp_dim|feed_?forward|lora_rank|dff).*": 64,
    r".*(num|n)_(local_|routed_)?experts": 8,
    r"num_experts_per_tok.*|(?!index).*top_?k(_experts)?|moe_k": 2,
    r"n_group|topk_group|first_k_dense_replace|num_dense_layers": 1,
    r"num_kv_shared_layers": 0,
    r".*(position_embeddings|n_positions|max_seq_len)": 4096,
    r"(ngram|entity|encoder_hash).*vocab.*": 1000,
}
_MOST_PARAMETERS = 120_000_000
# The numbers of layers and of heads to try. None keeps the default.
SHAPES = ((2, 2), (4, 4), (None, 2), (2, None))
_BERT = {"model_type": "bert"}
_DECODER = _BERT | {"is_decoder": True, "add_cross_attention": True}
# For configs that have no default parts.
_PARTS = {
    "encoder-decoder": {"encoder": _BERT, "decoder": _DECODER},
    "speech-encoder-decoder": {"encoder": {"model_type": "wav2vec2"}, "decoder": _DECODER},
    "vision-encoder-decoder": {"encoder": {"model_type": "vit"}, "decoder": _DECODER},
    "vision-text-dual-encoder": {"vision_config": {"model_type": "vit"}, "text_config": _BERT},
}
# What the general rules below cannot work out.
_EXPERTS = {"n_routed_experts": 8, "num_experts_per_tok": 2, "n_shared_experts": 1}
_GLM = {
    "head_dim": 64,
    "hidden_size": 128,
    "partial_rotary_factor": 1.0,
    "rope_parameters": {"partial_rotary_factor": 1.0},
}
_HUNYUAN = {"head_dim": 128, "rope_parameters": {"mrope_section": [16, 16, 16, 16]}}
_QWEN4 = {"indexer_n_heads": 2, "indexer_kv_heads": 1, "indexer_head_dim": 256, "indexer_budget": 8}
_QWEN4 |= {"indexer_compress_ratio": 2, "ple_layer_ids": [1], "eos_token_id": 2}
_SETTINGS = {
    "bailing_hybrid": {"num_experts": 8, "num_expert_groups": 1},
    "blip-2": {"image_token_index": LAST},
    "dbrx": {"attn_config": {"rope_theta": 1e4, "clip_qkv": 8.0}},
    "deepseek_ocr2": {"text_config": _EXPERTS | {"mlp_layer_types": ["dense", "sparse"]}},
    "deepseek_v2": _EXPERTS,
    "diffusion_gemma": {"text_config": {"num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 16}},
    "dots1": _EXPERTS,
    "esm": {"vocab_size": ROWS, "pad_token_id": 1, "mask_token_id": 4},
    **{kind: {"text_config": _GLM} for kind in ["glm46v", "glm4v", "glm4v_moe", "glmga"]},
    **dict.fromkeys(["glm4v_text", "glm4v_moe_text"], _GLM),
    "granite4_vision": {"deepstack_layer_map": [[-1, 0]], "downsample_rate": "1/2"},
    "granitemoehybrid": {"layer_types": ["linear_attention", "full_attention"]},
    **{kind: {"head_dim": 32} for kind in ["hunyuan_v1_dense", "hunyuan_v1_moe", "ministral"]},
    "hunyuan_vl": {"text_config": _HUNYUAN},
    "hunyuan_vl_text": _HUNYUAN,
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "mimo_v2_flash": {"num_key_value_heads": 1},
    "nemotron": {"num_key_value_heads": 2},
    **{kind: {"text_config": {"max_position_embeddings": 64}} for kind in ["owlv2", "owlvit"]},
    "qwen4_exp": {"text_config": _QWEN4},
    "qwen4_exp_text": _QWEN4,
    "qwen4_moe": {"text_config": {"ple_layer_ids": [1], "eos_token_id": 2}},
    "qwen4_moe_text": {"ple_layer_ids": [1], "eos_token_id": 2},
    "splinter": {"question_token_id": 3},
    "step3p7": {"text_config": {"sliding_window": 8}},
    **{kind: {"vocab_size": ROWS} for kind in ["wav2vec2-bert", "wav2vec2-conformer"]},
    "xmod": {"default_language": "en_XX"},
    "zamba": {"num_hidden_layers": 3, "layers_block_type": ["linear_attention", "hybrid", "hybrid"]}
    | {"hidden_size": 64, "attention_hidden_size": 128, "attention_head_dim": 64},
    "zamba2": {"attention_hidden_size": 320, "hidden_size": 160, "attention_head_dim": 160, "mamba_headdim": 40},
}


def model_classes(kind):
    """The one with the fullest head comes first."""
    names = [getattr(modeling_auto, mapping).get(kind, ()) for mapping in _MAPPINGS]
    names = dict.fromkeys(name for each in names for name in ([each] if isinstance(each, str) else each))
    return [getattr(transformers, name) for name in names if hasattr(transformers, name)]


def _has_vocabulary(config_class, depth=0):
    fields = getattr(config_class, "__dataclass_fields__", {})
    parts = getattr(config_class, "sub_configs", {})
    return (
        any(re.fullmatch(r"(text_|src_|input_|text_encoder_)?vocab_size", field) for field in fields)
        or any(re.search("text|decoder$|vlm|llm|generator", name) for name in parts)
        or (depth < 2 and any(_has_vocabulary(part, depth + 1) for part in parts.values()))
    )


def kinds():
    named = {kind for mapping in _MAPPINGS for kind in getattr(modeling_auto, mapping)}
    return sorted(kind for kind in named if kind in CONFIG_MAPPING and _has_vocabulary(CONFIG_MAPPING[kind]))


def tables(document):
    yield document
    for value in document.values():
        if isinstance(value, dict):
            yield from tables(value)


def _shrink(table, layers, heads):
    """Heads keep their width, which rotary sections and the like depend on."""
    numbers = {key: value for key, value in table.items() if type(value) is int and isinstance(key, str)}
    old_heads = next((value for key, value in numbers.items() if _HEAD_COUNTS.fullmatch(key)), None)
    old_layers = [value for key, value in numbers.items() if _LAYERS.fullmatch(key) and layers and value > layers]
    for key, value in numbers.items():
        if _LAYERS.fullmatch(key):
            table[key] = min(value, layers or value)
        elif heads and re.search(r"(key_value|kv|query)_(heads?|groups)$|^o_groups$", key):
            table[key] = min(value, heads)
        elif heads and (_HEAD_COUNTS.fullmatch(key) or re.search(r"mamba_n(um)?_heads", key)):
            table[key] = heads
        elif heads and _WIDTHS.fullmatch(key) and value > 64:
            table[key] = max(16, value // old_heads // 8 * 8) * heads if old_heads else 64
        for pattern, most in _AT_MOST.items():
            if re.fullmatch(pattern, key):
                table[key] = min(value, most)
    for key, value in list(table.items()):
        if isinstance(value, list) and len(value) in old_layers:
            # One layer of each kind, ending as the model does.
            others = [each for index, each in enumerate(value) if each not in (*value[:index], value[-1])]
            table[key] = [*others, *value[-layers:]][: layers - 1] + value[-1:]
        elif key == "per_layer_config" and old_layers:
            del table[key]
    if "mamba_n_heads" in table and "mamba_d_head" in table:
        table["mamba_d_head"] = "auto"
    table |= {key: 1 for key in ("n_groups", "mamba_n_groups") if key in table}


def _size(document):
    """Of the text's vocabulary."""
    parts = [table.get(key) for key in ("text_config", "decoder") for table in tables(document)]
    texts = [part for part in parts if isinstance(part, dict)]
    keys = ("text_vocab_size", "vocab_size", "src_vocab_size")
    return next(table[key] for table in (*texts, *tables(document)) for key in keys if table.get(key))


def _merge(document, settings):
    for key, value in settings.items():
        if isinstance(value, dict) and isinstance(document.get(key), dict):
            _merge(document[key], value)
        else:
            document[key] = copy.deepcopy(value)


def _document(kind, layers, heads, rows):
    document = CONFIG_MAPPING[kind](**copy.deepcopy(_PARTS.get(kind, {}))).to_dict()
    widths = {}
    for table in tables(document):
        width = table.get("hidden_size")
        _shrink(table, layers, heads)
        widths[str(width)] = table.get("hidden_size")
    # A part that feeds another states that one's width.
    for table in tables(document):
        for key in table.keys() & {
            "out_hidden_size",
            "text_hidden_size",
            "audio_hidden_size",
            "adapter_in_dim",
            "adapter_input_size",
        }:
            table[key] = widths.get(str(table[key]), table[key])
    _merge(document, _SETTINGS.get(kind, {}))
    size, brought_down = _size(document), {}

    def small(id):
        if isinstance(id, list | tuple):
            return [small(each) for each in id]
        return brought_down.setdefault(id, LAST + len(brought_down)) if type(id) is int and id >= FIRST else id

    for table in tables(document):
        for key, value in table.items():
            if type(value) is int and re.search("vocab_(size|offset)|token_offset", str(key)):
                # A limit that stands near the vocabulary's end stays near it.
                if value == size or (abs(value - size) < size / 20 and size > 1000):
                    table[key] = rows + (value > size) * 8 - (value < size) * 8
            elif _ID.search(str(key)):
                table[key] = small(value)
        if "pad_token_id" in table and table["pad_token_id"] is None and table.get("vocab_size") == rows:
            table["pad_token_id"] = 0
    return document


def config_for(kind, shape, rows=ROWS):
    return CONFIG_MAPPING[kind].from_dict(_document(kind, *shape, rows))


def outputs(model, ids):
    """The logits if there are any, and else what the model makes of the text."""
    accepted = inspect.signature(model.forward).parameters
    text = {"input_ids": ids} | ({"decoder_input_ids": ids} if "decoder_input_ids" in accepted else {})
    failures = []
    for call, inputs in _ways_to_call(model, text, accepted):
        torch.manual_seed(0)
        try:
            with torch.no_grad():
                found = call(**inputs)
        except Exception as error:
            failures.append(error)
            continue
        if torch.is_tensor(found):
            return [found]
        if logits := [found[key] for key in ("logits", "prediction_logits") if torch.is_tensor(found.get(key))]:
            return logits
        return [each for each in found.values() if torch.is_tensor(each) and each.is_floating_point()]
    raise failures[-1]


def _ways_to_call(model, text, accepted):
    ids = text["input_ids"]
    text = text | ({"use_cache": False} if "use_cache" in accepted else {})
    yield model, text
    if hasattr(model, "get_text_features"):
        yield model.get_text_features, {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    config, noise = model.config, torch.Generator().manual_seed(0)
    vision = getattr(config, "vision_config", getattr(config, "encoder", config))
    side = getattr(vision, "image_size", 64)
    bins = getattr(getattr(config, "encoder_config", config), "num_mel_bins", 80)
    shapes = {
        "pixel_values": [(1, 3, side, side) if isinstance(side, int) else (1, 3, *side)],
        "flattened_patches": [(1, 4, 2 + getattr(vision, "patch_embed_hidden_size", 0))],
        "input_values": [(1, 2000)],
        "input_features": [
            (1, 64, 320),
            (1, 64, bins),
            (1, bins, 2 * getattr(config, "max_source_positions", 32)),
            (1, 64, 160),
        ],
    }
    if "input_ids" not in accepted:
        del text["input_ids"]
    if "bbox" in accepted:
        text["bbox"] = torch.zeros(*ids.shape, 4, dtype=torch.long)
        yield model, text
    for name in sorted(shapes.keys() & accepted):
        for shape in shapes[name]:
            yield model, text | {name: torch.randn(shape, generator=noise)}


def build(kind):
    """The shape that works for `config_for`, and a model with random weights that runs. Raises if there is none."""
    failures = []
    for shape in SHAPES:
        try:
            model_class, config = model_classes(kind)[0], config_for(kind, shape)
            with torch.device("meta"):
                if model_class(config).num_parameters() > _MOST_PARAMETERS:
                    raise MemoryError("too large")
            torch.manual_seed(0)
            model = model_class(config).float().eval()
            for values in model.state_dict().values():
                if ROWS not in values.shape:
                    continue
                # Biases and routing tables start as zeros, which would hide their order.
                values.copy_(
                    torch.randn(values.shape) / 4 if values.is_floating_point() else torch.randint_like(values, 2)
                )
            assert outputs(model, TEXT), "no output"
            return shape, model
        except Exception as error:
            failures.append(error)
    raise failures[0]
