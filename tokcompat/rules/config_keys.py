"""What each key of the configs around a tokenizer does to text or IDs.

Each table maps an effect to the keys that have it, as shell patterns, and the first match counts. A key that matches
none is unknown, and a change to it is a finding.
"""

from __future__ import annotations

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from tokcompat.rules.framing import FRAMING_CHANGED, LENGTH_CHANGED
from tokcompat.rules.roles import ROLE_CHANGED, STOP_IDS_CHANGED
from tokcompat.rules.rule import UNPROVEN_CHANGE, Rule
from tokcompat.rules.settings import CLASS_CHANGED
from tokcompat.rules.stages import DECODER_CHANGED, NORMALIZER_CHANGED
from tokcompat.runtimes.interface import ConfigKind


class Effect(NamedTuple):
    rule: Rule
    message: str
    # Whether the values hold token IDs, which may follow their tokens to new places.
    names_ids: bool = False


# None stands for no effect.
Table = Mapping[Effect | None, str]

UNKNOWN = Effect(UNPROVEN_CHANGE, "Keys changed that tokcompat does not know, and that may reach text or IDs.")
RECUTS = Effect(UNPROVEN_CHANGE, "transformers builds the pipeline in another way, so it may cut text differently.")
_DECODES = Effect(DECODER_CHANGED, "Bytes that are not valid UTF-8 are decoded in another way.")
_STOPS = Effect(STOP_IDS_CHANGED, "Other strings end generation, so it stops in other places.")
_STEERS = Effect(ROLE_CHANGED, "Generation bans, favours or forces other tokens.", names_ids=True)
_NAMES_IDS = Effect(ROLE_CHANGED, "The model's configs give a role to other IDs.", names_ids=True)
_STARTS = Effect(FRAMING_CHANGED, "Generation starts from other tokens.", names_ids=True)
_PROMPTS = Effect(FRAMING_CHANGED, "Other text is put before each input than the model was trained with.")
_MARKS = Effect(ROLE_CHANGED, "The processor marks images, video or audio with other tokens.")
_EXPANDS = Effect(FRAMING_CHANGED, "An image, a video or a sound may become another number of tokens in the prompt.")
_PROCESSOR = Effect(CLASS_CHANGED, "Another processor builds the model's inputs, or none does.")
_MODULES = Effect(CLASS_CHANGED, "sentence-transformers reads text with another module, or from another folder.")
_TRUNCATES = Effect(LENGTH_CHANGED, "sentence-transformers cuts inputs at another length.")
_LOWERS = Effect(NORMALIZER_CHANGED, "sentence-transformers starts or stops lower-casing text before it is cut.")

_STAMPS = "transformers_version _commit_hash _name_or_path name_or_path"

TOKENIZER: Table = {RECUTS: "from_slow fix_mistral_regex model_name encoder.model_type", _DECODES: "errors"}

GENERATION: Table = {
    _STOPS: "stop_strings",
    _STEERS: "suppress_tokens begin_suppress_tokens bad_words_ids force_words_ids sequence_bias constraints",
    _STARTS: "forced_decoder_ids force_bos_token_to_be_generated language task return_timestamps is_multilingual "
    "token_healing",
    _NAMES_IDS: "lang_to_id task_to_id *_token_ids *.*_token_id *.*_token_index",
    _PROMPTS: "prefix *.prefix",
    # The first two are the role rules' to compare. The rest is sampling, search, lengths, caches and outputs.
    None: f"""*_token_id *_token_index {_STAMPS} _from_model_config
        do_sample temperature top_k top_p top_h min_p typical_p epsilon_cutoff eta_cutoff *_penalty penalty_alpha seed
        *no_repeat_ngram_size renormalize_logits remove_invalid_values guidance_scale watermarking_config dola_layers
        num_beams num_beam_groups num_return_sequences early_stopping max_length min_length max_new_tokens
        min_new_tokens max_time use_cache cache_implementation cache_config max_cache_len return_legacy_cache low_memory
        compile_config disable_compile prefill_chunk_size continuous_batching_config attn_implementation
        output_attentions output_hidden_states output_scores output_logits return_dict_in_generate
        is_assistant assistant_* num_assistant_tokens* target_lookbehind prompt_lookup_num_tokens use_mtp
        max_matching_ngram_size speculation_type alignment_heads max_initial_timestamp_index no_speech_threshold
        logprob_threshold compression_ratio_threshold trust_remote_code""",
}

_SIZES = """size crop_size *image_size *patch_size *merge_size *_pixels do_resize do_center_crop do_pad pad_size
    size_divisor do_image_splitting do_pan_and_scan image_grid_pinpoints *_patches *_tiles *_frames fps
    chunk_length hop_length n_samples sampling_rate"""
PROCESSOR: Table = {
    _PROCESSOR: "processor_class *_processor_type feature_extractor_type audio_tokenizer_* auto_map",
    _EXPANDS: f"{_SIZES} num_*_tokens *_seq_len *_seq_length vision_feature_select_strategy vision_aspect_ratio",
    _MARKS: "*_token *_token_id",
    _PROMPTS: "*_prefix *_prompt",
    # The template has a rule of its own. The rest sets the values of pixels and samples, and never their number.
    None: f"""chat_template {_STAMPS} _valid_processor_keys image_mean image_std do_normalize do_rescale rescale_factor
        do_convert_rgb resample background_color data_format input_data_format device disable_grouping return_tensors
        return_metadata feature_size num_mel_bins mel_filters n_fft dither padding_value padding_side
        return_attention_mask""",
}
PLAIN_PROCESSOR: Table = {None: f"{PROCESSOR[None]} {_SIZES}"} | {
    effect: keys for effect, keys in PROCESSOR.items() if effect
}

SENTENCE: Table = {
    _MODULES: "modules transformer_task tokenizer_name_or_path",
    _TRUNCATES: "max_seq_length query_length document_length",
    _LOWERS: "do_lower_case",
    _PROMPTS: "prompts default_prompt_name query_prefix document_prefix query_expansion",
    # Version stamps, how the weights are loaded, and what becomes of the embeddings.
    None: """__version__ requirements model_type model_args model_kwargs config_args config_kwargs backend unpad_inputs
        module_output_name similarity_fn_name truncate_dim max_active_dims activation_fn keep_in_fp32_modules""",
}
TABLES: Mapping[ConfigKind, Table] = {
    "tokenizer": TOKENIZER,
    "generation": GENERATION,
    "processor": PROCESSOR,
    "plain processor": PLAIN_PROCESSOR,
    "sentence": SENTENCE,
}


def effect_of(kind: ConfigKind, key: str) -> Effect | None:
    for effect, patterns in TABLES[kind].items():
        if any(fnmatchcase(key, pattern) for pattern in patterns.split()):
            return effect
    return UNKNOWN
