"""What each key of a config, a GGUF, a SentencePiece model or a tekken.json does to text or IDs.

For each kind of file, the table maps an effect to the keys that have it. `*` stands for any text, and the first match
counts. None stands for no effect. A key that matches nothing is unknown, and a change to it is a finding.
`make test-keys` holds the harmless keys to the real readers.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache, partial

from tokcompat.formats.side_files import TOKEN_LISTS


@dataclass(frozen=True, eq=False)
class Effect:
    """The id of the rule that reports a change to a key, and the finding's message."""

    rule: str = "unproven-change"
    message: str = "Keys changed that tokcompat does not know, and that may reach text or IDs."
    # Whether the values hold token IDs, which may follow their tokens to new places.
    names_ids: bool = False


UNKNOWN = Effect()
RECUTS = Effect(message="transformers builds the pipeline in another way, so it may cut text differently.")
PATTERN_NAME = Effect(
    "pre-tokenizer-changed",
    "The name by which llama.cpp picks its split pattern changed, so it may cut text differently.",
)
_DECODES = Effect("decoder-changed", "Bytes that are not valid UTF-8 are decoded in another way.")
_STOPS = Effect("stop-ids-changed", "Other strings end generation, so it stops in other places.")
_STEERS = Effect("role-changed", "Generation bans, favours or forces other tokens.", names_ids=True)
_NAMES_IDS = Effect("role-changed", "The model's configs give a role to other IDs.", names_ids=True)
_STARTS = Effect("framing-changed", "Generation starts from other tokens.", names_ids=True)
_PROMPTS = Effect("framing-changed", "Other text is put before each input than the model was trained with.")
_MARKS = Effect("role-changed", "The processor marks images, video or audio with other tokens.")
_EXPANDS = Effect("framing-changed", "An image, a video or a sound may become another number of tokens in the prompt.")
_PROCESSOR = Effect("class-changed", "Another processor builds the model's inputs, or none does.")
_MODULES = Effect("class-changed", "sentence-transformers reads text with another module, or from another folder.")
_TRUNCATES = Effect("length-changed", "sentence-transformers cuts inputs at another length.")
_LOWERS = Effect("normalizer-changed", "sentence-transformers starts or stops lower-casing text before it is cut.")

_ENDS = Effect(
    "stop-ids-changed", "A token at which llama.cpp ends generation changed, so it may run on or stop too early."
)
_FILLS = Effect("role-changed", "llama.cpp builds fill-in-the-middle prompts from other tokens.")
_SPACES = Effect("decoder-changed", "llama.cpp treats a leading space differently in decoding.")

# Other rules compare these keys. Those of the second kind mean the same in every class.
COMPARED, COMPARED_IN_ANY_CLASS = Effect(), Effect()
# A class whose pipeline is known either obeys these, which then shows in it, or ignores them.
CUTS_IN_PIPELINE, FRAMES_IN_PIPELINE = Effect(), Effect()
# Whatever the class, these leave alone how a text is cut, and so does FRAMES_IN_PIPELINE.
AROUND_THE_TEXT, OF_RESPONSES = Effect(), Effect()
# transformers follows these paths, even out of the folder. tokcompat does not.
PATH = Effect()

_LISTS = " ".join(TOKEN_LISTS)
_STAMPS = "transformers_version _commit_hash _name_or_path name_or_path"
_SIZES = """size crop_size *image_size *patch_size *merge_size *_pixels do_resize do_center_crop do_pad pad_size
    size_divisor do_image_splitting do_pan_and_scan image_grid_pinpoints *_patches *_tiles *_frames fps
    chunk_length hop_length n_samples sampling_rate"""
_OF_A_PROCESSOR: Mapping[Effect | None, str] = {
    _PROCESSOR: "processor_class *_processor_type feature_extractor_type audio_tokenizer_* auto_map",
    _EXPANDS: f"{_SIZES} num_*_tokens *_seq_len *_seq_length vision_feature_select_strategy vision_aspect_ratio",
    _MARKS: "*_token *_token_id",
    _PROMPTS: "*_prefix *_prompt",
    # The template has a rule of its own. The rest sets the values of pixels and samples, and never their number.
    None: f"""chat_template {_STAMPS} _valid_processor_keys image_mean image_std do_normalize do_rescale
        rescale_factor do_convert_rgb resample background_color data_format input_data_format device disable_grouping
        return_tensors return_metadata feature_size num_mel_bins mel_filters n_fft dither padding_value padding_side
        return_attention_mask""",
}


def _under(prefix: str, keys: str) -> str:
    return "".join(f"{prefix}.{key} " for key in keys.split())


_ggml = partial(_under, "tokenizer.ggml")

KEYS: Mapping[str, Mapping[Effect | None, str]] = {
    "tokenizer_config.json": {
        COMPARED: f"""tokenizer_class added_tokens_decoder model_input_names clean_up_tokenization_spaces
            split_special_tokens model_specific_special_tokens from_slow errors {_LISTS}""",
        COMPARED_IN_ANY_CLASS: "chat_template processor_class model_max_length max_len padding_side truncation_side",
        CUTS_IN_PIPELINE: """do_lower_case strip_accents tokenize_chinese_chars add_prefix_space legacy extra_ids
            target_lang unk_id""",
        FRAMES_IN_PIPELINE: "add_bos_token add_eos_token trim_offsets language task predict_timestamps",
        AROUND_THE_TEXT: "src_lang tgt_lang legacy_behaviour spaces_between_special_tokens",
        OF_RESPONSES: "response_schema response_template",
        RECUTS: "fix_mistral_regex",
        PATH: "tokenizer_file vocab_file merges_file fast_tokenizer_files",
        # Where a tokenizer was saved from and how it was last called, and settings of the processor around it.
        None: f"""{_STAMPS} backend is_local local_files_only vocab_size use_fast is_fast special_tokens_map_file
            full_tokenizer_file max_length stride truncation_strategy pad_to_multiple_of pad_token_type_id
            return_attention_mask do_normalize use_default_system_prompt""",
    },
    # The switches that transformers takes from any config as it loads the tokenizer.
    "tokenizer": {RECUTS: "from_slow fix_mistral_regex model_name encoder.model_type", _DECODES: "errors"},
    "generation": {
        _STOPS: "stop_strings",
        _STEERS: "suppress_tokens begin_suppress_tokens bad_words_ids force_words_ids sequence_bias constraints",
        _STARTS: "forced_decoder_ids force_bos_token_to_be_generated language task return_timestamps is_multilingual "
        "token_healing",
        _NAMES_IDS: "lang_to_id task_to_id *_token_ids *.*_token_id *.*_token_index",
        _PROMPTS: "prefix *.prefix",
        # The first two are the role rules' to compare. The rest is sampling, search, lengths, caches and outputs.
        None: f"""*_token_id *_token_index {_STAMPS} _from_model_config do_sample temperature top_k top_p top_h min_p
            typical_p epsilon_cutoff eta_cutoff *_penalty penalty_alpha seed *no_repeat_ngram_size renormalize_logits
            remove_invalid_values guidance_scale watermarking_config dola_layers num_beams num_beam_groups
            num_return_sequences early_stopping max_length min_length max_new_tokens min_new_tokens max_time use_cache
            cache_implementation cache_config max_cache_len return_legacy_cache low_memory compile_config
            disable_compile prefill_chunk_size continuous_batching_config attn_implementation output_attentions
            output_hidden_states output_scores output_logits return_dict_in_generate is_assistant assistant_*
            num_assistant_tokens* target_lookbehind prompt_lookup_num_tokens use_mtp max_matching_ngram_size
            speculation_type alignment_heads max_initial_timestamp_index no_speech_threshold logprob_threshold
            compression_ratio_threshold trust_remote_code""",
    },
    "processor": _OF_A_PROCESSOR,
    "plain processor": {None: f"{_OF_A_PROCESSOR[None]} {_SIZES}"}
    | {effect: keys for effect, keys in _OF_A_PROCESSOR.items() if effect},
    "sentence": {
        _MODULES: "modules transformer_task tokenizer_name_or_path",
        _TRUNCATES: "max_seq_length query_length document_length",
        _LOWERS: "do_lower_case",
        _PROMPTS: "prompts default_prompt_name query_prefix document_prefix query_expansion",
        # Version stamps, how the weights are loaded, and what becomes of the embeddings.
        None: """__version__ requirements model_type model_args model_kwargs config_args config_kwargs backend
            unpad_inputs module_output_name similarity_fn_name truncate_dim max_active_dims activation_fn
            keep_in_fp32_modules""",
    },
    "SentencePiece": {
        # How the model was trained. Only the pieces and the compiled character map act on text.
        None: _under("normalizer_spec", "name normalization_rule_tsv")
        + _under("denormalizer_spec", "name normalization_rule_tsv")
        + _under(
            "trainer_spec",
            """input input_format model_prefix vocab_size accept_language self_test_sample_size num_threads pad_id
            character_coverage auto_character_coverage input_sentence_size mining_sentence_size training_sentence_size
            shuffle_input_sentence seed_sentencepiece_size seed_sentencepieces_file shrinking_factor num_sub_iterations
            required_chars max_sentence_length max_sentencepiece_length split_by_unicode_script split_by_number
            split_by_whitespace split_digits use_all_vocab allow_whitespace_only_pieces pretokenization_delimiter
            control_symbols user_defined_symbols hard_vocab_limit vocabulary_output_piece_score
            train_extremely_large_corpus enable_differential_privacy differential_privacy_noise_level
            differential_privacy_clipping_threshold""",
        )
    },
    # In this and the next, the gravest effect comes first.
    "tekken.json": {
        Effect(
            "chat-template-changed",
            "The settings by which mistral-common lays out a conversation changed, so prompts may differ.",
        ): "config.version model_settings_builder",
        Effect(
            "framing-changed",
            "The settings changed by which mistral-common turns an image or a sound into placeholder tokens.",
        ): "image multimodal audio",
        None: "version type",
    },
    "GGUF": {
        Effect("model-changed", "llama.cpp runs the vocabulary with another algorithm."): _ggml("model"),
        Effect(
            "normalizer-changed", "llama.cpp treats runs of spaces differently, so text that has them gets other IDs."
        ): _ggml("remove_extra_whitespaces"),
        Effect("normalizer-changed", "llama.cpp is told to normalize text differently."): _ggml("normalizer.*"),
        PATTERN_NAME: _ggml("pre"),
        _ENDS: _ggml("eot_token_id eom_token_id fim_pad_token_id fim_rep_token_id fim_sep_token_id"),
        _FILLS: _ggml(
            "fim_pre_token_id fim_suf_token_id fim_mid_token_id prefix_token_id suffix_token_id middle_token_id"
        ),
        Effect("framing-changed", "llama.cpp joins the two texts of a pair differently."): _ggml("add_sep_token"),
        _SPACES: _ggml("add_space_prefix"),
        COMPARED: "tokenizer.chat_templates",
        UNKNOWN: "tokenizer.* *_token_id *_token_ids",
        # Keys of other namespaces describe the weights.
        None: "*.*",
    },
    # The keys that llama.cpp ignores under each algorithm.
    "GGUF gpt2": {None: _ggml("scores remove_extra_whitespaces precompiled_charsmap")},
    "GGUF bert": {None: _ggml("pre scores remove_extra_whitespaces precompiled_charsmap")},
    "GGUF llama": {None: _ggml("pre remove_extra_whitespaces precompiled_charsmap")},
    "GGUF t5": {None: _ggml("pre")},
}


@lru_cache(maxsize=4096)
def effect_of(kind: str, key: str) -> Effect | None:
    for effect, keys in KEYS.get(kind, {}).items():
        if any(fnmatchcase(key, each) if "*" in each else key == each for each in keys.split()):
            return effect
    return UNKNOWN
